"""Searching files with ripgrep or, where it is missing or refuses the pattern, with Python."""

import asyncio
import os
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from msgspec import Struct

from kthulu.runtime import programs
from kthulu.workspace.text import SNIFFED_BYTES, is_binary

MAX_LINE_WIDTH = 300
_BATCH_BYTES = 100_000
_RIPGREP = ["--no-config", "-j1", "--text", "--crlf", "--null", "--column", "-H", "--no-heading"]
_FALLBACK = programs.script(Path(__file__).with_name("grep_fallback.py"))


class Hit(Struct, frozen=True):
    file: str
    line: int
    text: str


class PatternError(ValueError):
    pass


async def grep(pattern: str, folder: Path, files: Sequence[str]) -> AsyncGenerator[Hit, None]:
    """Yield matches in the order of `files`, from a process that can be ended if it is slow."""
    program = _FALLBACK
    if ripgrep := programs.program("rg"):
        candidate = [ripgrep, *_RIPGREP, "-e"]
        program = candidate if await _accepts(candidate, pattern) else program
    if program is _FALLBACK and not await _accepts(program, pattern):
        raise PatternError(pattern)
    binary: dict[str, bool] = {}
    for batch in _batches(files):
        async with _output_of([*program, pattern, "--", *batch], folder) as lines:
            async for line in lines:
                name, _, rest = line.removesuffix(b"\n").partition(b"\0")
                file, fields = os.fsdecode(name).removeprefix("./"), rest.split(b":", 2)
                if file not in binary:
                    binary[file] = _is_binary(folder / file)
                if len(fields) == 3 and not binary[file]:
                    yield Hit(file, int(fields[0]), _excerpt(fields[2], int(fields[1])))


async def _accepts(program: list[str], pattern: str) -> bool:
    process = await asyncio.create_subprocess_exec(
        *program, pattern, "--", os.devnull, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL
    )
    return await process.wait() < 2


def _batches(files: Sequence[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    length = 0
    for file in files:
        batch.append(f"./{file}")  # or a file named "-" would be standard input
        length += len(file) + 11
        if length > _BATCH_BYTES:
            yield batch
            batch, length = [], 0
    if batch:
        yield batch


@asynccontextmanager
async def _output_of(command: list[str], folder: Path) -> AsyncIterator[asyncio.StreamReader]:
    process = await asyncio.create_subprocess_exec(  # a minified file is one very long line
        *command, cwd=folder, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, limit=sys.maxsize
    )
    assert process.stdout is not None
    try:
        yield process.stdout
    finally:
        if not process.stdout.at_eof():
            with suppress(ProcessLookupError):
                process.kill()
        await process.communicate()


def _is_binary(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return is_binary(file.read(SNIFFED_BYTES))
    except (OSError, ValueError):
        return True


def _excerpt(line: bytes, column: int) -> str:
    line = line.removesuffix(b"\r")
    start = max(0, column - MAX_LINE_WIDTH // 3) if len(line) > MAX_LINE_WIDTH else 0
    text = line[start : start + MAX_LINE_WIDTH].decode("utf-8", "replace")
    return ("…" if start else "") + text + ("…" if len(line) > start + MAX_LINE_WIDTH else "")
