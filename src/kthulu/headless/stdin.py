"""Reads piped input to its end, but does not hang on a stdin that the caller only left open."""

import os
import select
import stat
import sys
from contextlib import suppress

from kthulu.protocol.errors import UsageError
from kthulu.runtime.folders import entries

SILENT_SECONDS = 3
MAX_BYTES = 16 << 20


def read_piped(*, needed: bool) -> str:
    """Read stdin. It is always waited for if it is `needed` as the whole prompt."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    data, waiting = bytearray(), needed
    with suppress(OSError):
        while True:
            if not waiting and not select.select([0], [], [], SILENT_SECONDS)[0]:
                waiting = bool(data) or not _is_left_open()
                what = "waiting for its end" if waiting else "going on without it"
                print(f"kthulu: stdin is silent; {what}. </dev/null skips this.", file=sys.stderr)
                if not waiting:
                    break
            if not (chunk := os.read(0, 1 << 20)):
                break
            data += chunk
            if len(data) > MAX_BYTES:
                raise UsageError(
                    "Over 16 MiB was piped in. Save it to a file and name that instead."
                )
    wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = data.decode("utf-16" if wide else "utf-8-sig", "replace")
    if "\0" in text:
        raise UsageError("What was piped in is not text. Name the file in the prompt instead.")
    return text.replace("\r\n", "\n").strip("\n")


def refuse_late_input() -> None:
    """Raise UsageError if text has arrived on stdin since it was given up on."""
    with suppress(OSError):
        if not os.isatty(0) and select.select([0], [], [], 0)[0] and os.read(0, 1):
            raise UsageError(
                "Text arrived on stdin too late, so the model did not see it. "
                "Pipe in the prompt too, or save the text to a file first."
            )


def _is_left_open() -> bool:
    """Return whether stdin comes from a program that started this one, and not a pipeline."""
    import psutil

    own = os.fstat(0)
    for parent in psutil.Process().parents():
        for link in entries(f"/proc/{parent.pid}/fd"):
            with suppress(OSError):
                if os.path.samestat(os.stat(link), own) and os.lstat(link).st_mode & stat.S_IWUSR:
                    return True
    return not stat.S_ISFIFO(own.st_mode)  # Node, for one, connects its children by sockets
