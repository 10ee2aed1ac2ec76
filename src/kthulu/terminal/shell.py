"""Runs the user's `!command` outside the sandbox, and tells the model what it printed."""

import asyncio
import os
import re
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rich.text import Text

from kthulu.core.session import Session
from kthulu.protocol.errors import UsageError
from kthulu.protocol.events import Note
from kthulu.terminal.rows import literal
from kthulu.workspace.capture import strip_terminal_codes

MAX_SHOWN_LINES = 2000
MAX_LINE_LENGTH = 4000
KEPT_CHARACTERS = 20_000
"""This many characters are kept from each end of the output."""


class _Output(asyncio.SubprocessProtocol):
    def __init__(self, show: Callable[[list[Text]], None]) -> None:
        self.exited, self.drained = asyncio.Event(), asyncio.Event()
        self._show = show
        self._line, self._head, self._tail = b"", "", ""
        self._lines = self._length = 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        whole, newline, self._line = (self._line + data).rpartition(b"\n")
        if newline:
            self._add(whole)
        if len(self._line) > KEPT_CHARACTERS:
            self.flush()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()

    def flush(self) -> None:
        line, self._line = self._line, b""
        if line:
            self._add(line)

    def text(self, limit: int) -> str:
        if self._length <= min(limit, KEPT_CHARACTERS):
            return self._head.rstrip() or "(It printed nothing.)"
        half = min(limit, KEPT_CHARACTERS) // 2
        gap = f"\n[{self._length - 2 * half} characters left out]\n"
        return self._head[:half] + gap + self._tail[-half:].rstrip()

    def _add(self, data: bytes) -> None:
        text = strip_terminal_codes(data) + "\n"
        self._head = (self._head + text)[:KEPT_CHARACTERS]
        self._tail = (self._tail + text)[-KEPT_CHARACTERS:]
        self._length += len(text)
        if (room := MAX_SHOWN_LINES - self._lines) >= 0:
            lines = text[:-1].split("\n")
            self._lines += len(lines)
            rows = [literal(f"  {line[:MAX_LINE_LENGTH]}") for line in lines[:room]]
            self._show(rows + [Text("  … the rest is not shown", "dim")] * (len(lines) > room))


async def run(
    command: str, folder: Path, session: Session, show: Callable[[list[Text]], None]
) -> None:
    if not command:
        raise UsageError("Put a command after the !, as in !git status.")
    if re.fullmatch(r"cd(\s[^;&|\n]*)?", command):
        raise UsageError("Each ! command starts in the project's folder. Write !cd DIR && COMMAND.")
    output = _Output(show)
    process, _ = await asyncio.get_running_loop().subprocess_exec(
        lambda: output,
        *(os.environ.get("SHELL") or "/bin/sh", "-c", command.replace("\0", "")),
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # it must not read the keys that are meant for the prompt
    )
    status = "interrupted"
    try:
        await output.exited.wait()
        status = f"exit status {process.get_returncode()}"
        await _wait_briefly(output.drained)  # something started with & may hold the pipe for ever
    except asyncio.CancelledError:
        for number in (signal.SIGINT, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.get_pid(), number)
            await _wait_briefly(output.exited)
        raise
    finally:
        process.close()
        output.flush()
        if status != "exit status 0":
            show([Text(f"  ✗ {status}", "red")])
        text = output.text(session.state.output_limit)
        session.emit(Note(f"The user ran `{command}` ({status}):\n{text}", "user_command"))


async def _wait_briefly(event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), 0.5)
