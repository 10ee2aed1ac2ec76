"""The program behind `grep`. It reads its arguments as JSON, and prints each hit as JSON."""

import json
import os
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import regex

from kthulu.workspace.text import open_text

MAX_LINE_WIDTH = 300
BATCH = 500


def main(pattern: str, files: list[str], ripgrep: str | None, around: list[int], most: int) -> None:
    words = {r"\<": r"\m", r"\>": r"\M"}  # the start and the end of a word, as grep writes them
    compiled = regex.compile(
        regex.sub(r"\\.", lambda found: words.get(found[0], found[0]), pattern)
    )
    for at in range(0, len(files), BATCH):
        batch = files[at : at + BATCH]
        # Beyond ASCII, ripgrep would miss what is not saved as UTF-8.
        for name in _likely(ripgrep, pattern, batch) if ripgrep and pattern.isascii() else batch:
            with suppress(OSError, UnicodeError):
                for hit in islice(_search(compiled, name, *around), most or None):
                    print(json.dumps([name, *hit]), flush=True)


def _likely(ripgrep: str, pattern: str, files: list[str]) -> list[str]:
    """Have ripgrep, which is many times faster, rule out the files without a match."""
    options = ("--no-config", "--text", "--crlf", "--null", "--files-with-matches")
    paths = {os.fsencode(os.path.abspath(name)): name for name in files}  # "-" is standard input
    done = subprocess.run([ripgrep, *options, "-e", pattern, "--", *paths], capture_output=True)
    found = set(done.stdout.split(b"\0"))
    return [name for path, name in paths.items() if path in found or done.returncode > 1]


def _search(
    pattern: regex.Pattern[str], name: str, before: int, after: int
) -> Iterator[tuple[int, str, bool]]:
    earlier, last_shown = deque[tuple[int, str]](maxlen=before), 0
    with open_text(name) as lines:
        for number, line in enumerate(lines, 1):
            line = line.removesuffix("\n").removesuffix("\r")
            if found := pattern.search(line):
                yield from ((at, _excerpt(text, 0), False) for at, text in earlier)
                yield number, _excerpt(line, found.start()), True
                earlier.clear()
                last_shown = number + after
            elif number <= last_shown:
                yield number, _excerpt(line, 0), False
            elif before:
                earlier.append((number, line))


def _excerpt(line: str, column: int) -> str:
    start = max(0, column - MAX_LINE_WIDTH // 3) if len(line) > MAX_LINE_WIDTH else 0
    end = start + MAX_LINE_WIDTH
    return ("…" if start else "") + line[start:end] + ("…" if len(line) > end else "")


if __name__ == "__main__":
    main(*json.loads(sys.stdin.readline()))
