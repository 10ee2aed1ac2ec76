"""Searches files in a child process, which can be ended if the pattern is slow."""

import asyncio
import json
import sys
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from msgspec import Struct

from kthulu.runtime import programs

# With -E, since PYTHONPATH may name a folder that a model has written to.
_WORKER = (sys.executable, "-E", "-P", "-m", "kthulu.workspace.grep_worker")


class Hit(Struct, frozen=True):
    file: str
    line: int
    text: str
    matches: bool
    """This is False for a line that is only near a match."""


class PatternError(ValueError):
    pass


async def grep(
    pattern: str,
    folder: Path,
    files: Sequence[str],
    around: tuple[int, int] = (0, 0),
    most: int = 0,
) -> AsyncGenerator[Hit, None]:
    """Yield each file's matches, or its first `most`, with `around` lines before and after."""
    arguments = json.dumps([pattern, files, programs.program("rg"), around, most])
    process = await asyncio.create_subprocess_exec(
        *_WORKER, cwd=folder, stdin=PIPE, stdout=PIPE, stderr=DEVNULL
    )
    assert process.stdin and process.stdout
    try:
        process.stdin.write(f"{arguments}\n".encode())
        async for line in process.stdout:
            yield Hit(*json.loads(line))
    finally:
        if not process.stdout.at_eof():
            with suppress(ProcessLookupError):
                process.kill()
        await process.communicate()
    if process.returncode:
        raise PatternError(pattern)
