"""A file as plain text with `\\n` line ends, and the way back to the bytes it came from."""

import codecs
import io
import re
from contextlib import suppress
from itertools import islice
from typing import TextIO

from kthulu.protocol.errors import ToolError
from kthulu.workspace.spans import changed

_BOMS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
SNIFFED_BYTES = 8192
SAMPLE_BYTES = 1 << 20
# Among all encodings, a few short comments are too often taken for a rare one.
_LEGACY = ("cp1252", "cp1251", "gb18030", "big5", "cp932", "euc-jp", "cp949")


def is_binary(data: bytes) -> bool:
    wide = data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) and data[2:4] != b"\0\0"
    return not wide and b"\0" in data[:SNIFFED_BYTES]


def open_text(path: str) -> TextIO:
    """Open a file of any size, in the encoding of its start. A binary file reads as empty."""
    with open(path, "rb") as file:
        start = file.read(SAMPLE_BYTES) + file.readline(SAMPLE_BYTES)
    if is_binary(start):
        return io.StringIO()
    wide = start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    encoding = "utf-16" if wide else _decoded(start)[1].replace("utf-8", "utf-8-sig")
    return open(path, encoding=encoding, errors="replace", newline="\n")


def lines_of(text: str) -> list[str]:
    """Split after each `\\n`, as editors and git do and `str.splitlines` does not."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


class Text:
    """`Text(data).encode(Text(data).content) == data`, whatever the bytes are."""

    def __init__(self, data: bytes) -> None:
        self._mark, self._encoding, self._raw = _decoded(data)
        self._newline = "\r" if "\r" in self._raw and "\n" not in self._raw else "\r\n"
        self.content = self._raw.replace(self._newline, "\n")

    def encode(self, content: str) -> bytes:
        """Encode new content as this file is. Unchanged lines keep their own line endings."""
        foreign = self._raw.count(self._newline)
        if foreign == 0:
            raw = content
        elif foreign == self.content.count("\n"):
            raw = content.replace("\n", self._newline)
        else:
            raw = "".join(_with_line_endings(lines_of(content), lines_of(self._raw)))
        try:
            return self._mark + raw.encode(self._encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            raise ToolError(
                f"This file's encoding has no {error.object[error.start]!a}. "
                "Write it as an escape, or use another character."
            ) from None


def _decoded(data: bytes) -> tuple[bytes, str, str]:
    mark, encoding = next((each for each in _BOMS if data.startswith(each[0])), (b"", "utf-8"))
    try:
        return mark, encoding, data[len(mark) :].decode(encoding)
    except UnicodeDecodeError:
        pass
    mark = mark if encoding == "utf-8" else b""
    lines = (found[0] for found in re.finditer(rb"[\x80-\xff][^\n]{0,300}", data))
    sample = b"\n".join(islice(lines, 200)).decode("utf-8", "surrogateescape")
    stray = len(re.findall("[\udc80-\udcff]", sample))
    if mark or len(re.findall("[^\0-\x7f]", sample)) > 2 * stray:  # UTF-8 with some damage
        return mark, "utf-8", data[len(mark) :].decode("utf-8", "surrogateescape")
    encoding = _guess(data)
    # A guess is used only if it leads back to every byte, as Latin-1 always does.
    with suppress(UnicodeError):
        if (text := data.decode(encoding)).encode(encoding) == data:
            return b"", encoding, text
    return b"", "latin-1", data.decode("latin-1")


def _guess(data: bytes) -> str:
    """Guess from the lines beyond ASCII, since the code around them would pass for English."""
    sample = b"".join(islice((line for line in io.BytesIO(data) if not line.isascii()), 200))
    # chardet misjudges two kinds of short text: kana without kanji, and scattered accents.
    if re.search(rb"(?:[\x82\x83][\x40-\xf1]){3}", sample):
        return "cp932"
    if not re.search(rb"[\x80-\xff]{3}|[\x81-\x83]", sample):
        return "cp1252"
    import chardet

    found = chardet.detect(sample, include_encodings=_LEGACY, compat_names=False)
    return found["encoding"] or "latin-1"


def _with_line_endings(new: list[str], raw: list[str]) -> list[str]:
    old = [line[:-2] + "\n" if line.endswith("\r\n") else line for line in raw]
    result, at = list[str](), 0
    for gone, come in changed(old, new):
        result += raw[at : gone.start]
        for offset, line in enumerate(new[come.start : come.stop]):
            like = raw[max(0, min(gone.start + offset, gone.stop - 1))]
            result.append(line.replace("\n", "\r\n") if like.endswith("\r\n") else line)
        at = gone.stop
    return result + raw[at:]
