"""A command's output, however much there is: both ends in memory, the whole in a file."""

import re
from collections.abc import Callable
from pathlib import Path

from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import size

KEPT_BYTES = 1 << 20
MAX_SPILL_BYTES = 32 << 20
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def strip_terminal_codes(data: bytes | bytearray) -> str:
    """Return what a terminal would show: no colours, and only a progress bar's last state."""
    text = _ESCAPES.sub("", data.decode("utf-8", "replace"))
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return _CONTROL.sub("", text)


class Capture:
    def __init__(self, new_file: Callable[[], Path], mask: Callable[[str], str] = str) -> None:
        self._new_file, self._mask = new_file, mask
        self._unsaved = b""
        """The last line so far. It waits for its end, or a secret could be saved in two halves."""
        self._head, self._tail = bytearray(), bytearray()
        self._total = 0
        self._file: Path | None = None
        self._saved = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        if len(self._head) < KEPT_BYTES:
            self._head += data
            return
        if not self._tail:
            self._save(bytes(self._head))
        self._save(data)
        self._tail += data
        del self._tail[:-KEPT_BYTES]

    def latest(self) -> str:
        """Return the end of the output so far."""
        return self._mask(strip_terminal_codes((self._tail or self._head)[-8000:]))[-2000:]

    def text(self, limit: int) -> str:
        """Return at most `limit` characters, with a note on where the rest is saved."""
        whole = self._total == len(self._head) + len(self._tail)
        head = self._mask(strip_terminal_codes(self._head + self._tail if whole else self._head))
        if whole and len(head) <= limit:
            return head
        tail = head if whole else self._mask(strip_terminal_codes(self._tail))
        self._save(b"" if self._tail else bytes(self._head), is_last=True)
        if not self._saved:
            rest = "it could not be saved"
        else:
            part = "it" if self._saved == self._total else f"the first {size(self._saved)}"
            rest = f"Read or Grep {self._file} for {part}"
        gap = f"\n[The output is {size(self._total)} and its middle is left out; {rest}]\n"
        room = max(limit - len(gap), 6)
        first, last = head[: room // 3], tail[-(room - room // 3) :]
        return (first.rpartition("\n")[0] or first) + gap + (last.partition("\n")[2] or last)

    def _save(self, data: bytes, *, is_last: bool = False) -> None:
        if self._saved >= MAX_SPILL_BYTES:
            return
        data = self._unsaved + data
        end = len(data) if is_last else data.rfind(b"\n") + 1
        if len(data) - end > KEPT_BYTES:
            end = len(data)
        data, self._unsaved = data[:end], data[end:]
        try:
            self._file = self._file or self._new_file()
            with self._file.open("ab") as file:
                file.write(self._mask(strip_terminal_codes(data)).encode())
            self._saved += len(data)
        except (OSError, KthuluError):
            pass  # a full disk costs the middle of the output, not the command
