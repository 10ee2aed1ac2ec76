"""A file as plain text with `\\n` line ends, and the way back to the bytes it came from."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TextIO

from kthulu.protocol.errors import ToolError
from kthulu.workspace.spans import LINE, PIECE, changed, pieces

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
    return LINE.findall(text)


class Text:
    """`Text(data).encode(Text(data).content) == data`, whatever the bytes are."""

    def __init__(self, data: bytes) -> None:
        self._mark, self._encoding, raw = _decoded(data)
        self._newline, self._is_crlf = "\n", b""
        """In a file with mixed line endings, `_is_crlf` has a byte for each line."""
        if "\r" in raw and "\n" not in raw:
            self._newline = "\r"
        elif "\r" in raw and (count := raw.count("\r\n")):
            self._newline = "\r\n"
            if count != raw.count("\n"):
                self._is_crlf = bytes(line[0].endswith("\r\n") for line in LINE.finditer(raw))
        self.content = raw.replace(self._newline, "\n")

    def encode(self, content: str) -> bytes:
        """Encode new content as this file is. Unchanged lines keep their own line endings."""
        data = io.BytesIO()
        data.write(self._mark)
        try:
            for piece in self._raw_pieces(content):
                data.write(piece.encode(self._encoding, "surrogateescape"))
        except UnicodeEncodeError as error:
            raise ToolError(
                f"This file's encoding has no {error.object[error.start]!a}. "
                "Write it as an escape, or use another character."
            ) from None
        return data.getvalue()

    def _raw_pieces(self, content: str) -> Iterator[str]:
        """Restore the line endings a piece at a time, since a whole copy may be 200 MB."""
        if not self._is_crlf:
            for at in range(0, len(content), PIECE):
                yield content[at : at + PIECE].replace("\n", self._newline)
            return
        first = 0
        for old, new in pieces(self.content, content):
            lines = lines_of(old)
            is_crlf, first = self._is_crlf[first : first + len(lines)], first + len(lines)
            if len(set(is_crlf)) == 1:
                yield new.replace("\n", "\r\n") if is_crlf[0] else new
            else:
                yield "".join(_with_line_endings(lines, lines_of(new), is_crlf))


def _decoded(data: bytes) -> tuple[bytes, str, str]:
    mark, encoding = next((each for each in _BOMS if data.startswith(each[0])), (b"", "utf-8"))
    try:
        return mark, encoding, str(memoryview(data)[len(mark) :], encoding)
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


def _with_line_endings(old: list[str], new: list[str], is_crlf: bytes) -> Iterator[str]:
    """End each new line as the old line in its place does."""
    likes, at = list[int](), 0
    for gone, come in changed(old, new):
        likes += range(at, gone.start)
        likes += (max(0, min(gone.start + offset, gone.stop - 1)) for offset in range(len(come)))
        at = gone.stop
    for line, like in zip(new, [*likes, *range(at, len(old))], strict=True):
        yield line.replace("\n", "\r\n") if is_crlf[like] else line
