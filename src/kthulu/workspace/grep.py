"""Searching files with ripgrep or, where it is missing or refuses the pattern, with Python."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, suppress
from pathlib import Path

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
        async with aclosing(_lines([*program, pattern, "--", *batch], folder)) as lines:
            async for line in lines:
                name, _, rest = line.partition(b"\0")
                file, fields = os.fsdecode(name).removeprefix("./"), rest.split(b":", 2)
                if file not in binary:
                    binary[file] = _is_binary(folder / file)
                if len(fields) == 3 and not binary[file]:
                    yield Hit(file, int(fields[0]), _excerpt(fields[2], int(fields[1])))


async def _accepts(program: list[str], pattern: str) -> bool:
    nowhere = asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        *program, pattern, "--", os.devnull, stdin=nowhere, stdout=nowhere, stderr=nowhere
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


async def _lines(command: list[str], folder: Path) -> AsyncGenerator[bytes, None]:
    nowhere = asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        *command, cwd=folder, stdin=nowhere, stdout=asyncio.subprocess.PIPE, stderr=nowhere
    )
    assert process.stdout is not None
    pending, finished = bytearray(), False
    try:
        while data := await process.stdout.read(1 << 16):
            pending += data
            if b"\n" in data:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    yield bytes(line)
        finished = True
    finally:
        if not finished:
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
