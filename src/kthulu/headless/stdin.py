"""Reads piped input without hanging on a pipe that stays open and silent."""

import os
import select
import sys

from kthulu.protocol.errors import UsageError

FIRST_BYTE_SECONDS = 3
IDLE_SECONDS = 10
MAX_BYTES = 16 << 20


def read_piped(*, needed: bool) -> str:
    """Read stdin, with no timeout if it is `needed` as the whole prompt."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    data = bytearray()
    while True:
        seconds = IDLE_SECONDS if data else FIRST_BYTE_SECONDS
        try:
            if not select.select([0], [], [], None if needed else seconds)[0]:
                print(
                    f"kthulu: stdin was silent for {seconds} s; going on without the rest. "
                    "Save slow output to a file first, or skip this wait with </dev/null.",
                    file=sys.stderr,
                )
                break
            if not (chunk := os.read(0, 1 << 20)):
                break
        except OSError:
            break
        data += chunk
        if len(data) > MAX_BYTES:
            raise UsageError("Over 16 MiB was piped in. Save it to a file and name that instead.")
    wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = data.decode("utf-16" if wide else "utf-8-sig", "replace")
    if "\0" in text:
        raise UsageError("What was piped in is not text. Name the file in the prompt instead.")
    return text.replace("\r\n", "\n").strip("\n")
