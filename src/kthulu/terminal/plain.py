"""Runs the REPL on a pipe or a dumb terminal, line by line and without escape sequences."""

import asyncio
import math
import os
import shutil
import signal
import sys
import termios
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from rich.text import Text

from kthulu.protocol import events as ev
from kthulu.protocol.answers import hint
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import printable
from kthulu.terminal.repl import Repl


class PlainView:
    has_keys = False

    def __init__(self, options: Mapping[str, Any], *, verbose: bool) -> None:
        self._interactive = os.isatty(0)
        """Lines from a pipe were written before any question, so they never answer one."""
        self.echoes = self._interactive and os.isatty(1)
        self._repl = Repl(self, {**options, "interactive": self._interactive}, verbose=verbose)
        self._lines: asyncio.Queue[tuple[str | None, float]] = asyncio.Queue()
        """Each line is queued with the time that it was read, and None marks the end of input."""
        self._asked_at = 0.0
        self._change = asyncio.Event()
        self._progress = ("", 0)
        self._shown_hints: set[str] = set()

    async def run(self, prompt: str | None) -> int:
        """Run the REPL and return its exit status, which for a pipe is that of the last line."""
        repl, loop = self._repl, asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, self._interrupt)
        for number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, repl.quit)
        threading.Thread(target=self._read, args=(loop,), daemon=True).start()
        feeding = asyncio.create_task(self._feed(prompt))
        try:
            await repl.run()
        finally:
            feeding.cancel()
        return 0 if self._interactive else repl.exit_status

    def width(self) -> int:
        return max(shutil.get_terminal_size((100, 24)).columns - 1, 16)

    def show(self, rows: list[Text]) -> None:
        self._write("".join(f"{row.plain}\n" for row in rows))

    def changed(self, event: ev.Event | None = None) -> None:
        self._change.set()
        if isinstance(event, ev.Progress) and not event.finished:
            # A line for each quarter, since none can be redrawn.
            quarter = 4 * event.done // event.total if event.total else 0
            if self._progress != (event.activity, quarter):
                self._progress = (event.activity, quarter)
                self._write(printable(event.activity) + f" {quarter * 25}%" * bool(quarter) + "\n")
        elif isinstance(event, ev.ApprovalRequest):
            self._asked_at = math.inf
            if event.wait_seconds:
                asyncio.get_running_loop().call_later(event.wait_seconds, self._invite, event)
            else:
                self._invite(event)
        elif isinstance(event, ev.Approval) and event.by == "nobody":
            cure = event.reason or "--yes gives it."
            if cure not in self._shown_hints:
                self._shown_hints.add(cure)
                self._write(printable(f"! Refused a step that needs your approval. {cure}\n"))

    def ring(self) -> None:
        pass

    def offer(self, text: str) -> None:
        pass  # there is no input to put it in, and it is still on the screen

    async def start_voice(self, words: str) -> None:
        raise UsageError("Voice needs a full terminal, since transcripts land in its input.")

    def voice_command(self, words: str) -> None:
        self._write("Voice is off.\n")

    def _invite(self, request: ev.ApprovalRequest) -> None:
        """Take lines as answers from now on."""
        if request in self._repl.questions:
            with suppress(termios.error):  # half a line from before is no answer
                termios.tcflush(0, termios.TCIFLUSH)
            self._asked_at = time.monotonic()
            self._write(printable(f"    Answer {hint(request)}: "))

    async def _feed(self, line: str | None) -> None:
        repl = self._repl
        await repl.opened.wait()
        while True:
            if line and line.strip():
                repl.enter(line)
            while repl.working and not repl.questions:
                self._change.clear()
                await self._change.wait()
            if self._interactive and not repl.questions:
                self._write("\n> ")
            line, typed = await self._lines.get()
            if line is None:
                return repl.quit()
            if repl.questions and typed > self._asked_at:
                if not (line.strip() and repl.answer(line)):
                    self._write(printable(f"    Answer {hint(repl.questions[0])}: "))
                line = None

    def _interrupt(self) -> None:
        if not self._interactive:
            self._repl.exit_status = ev.EXIT_STATUS["interrupted"]
            self._repl.quit()
        elif not self._repl.skip_or_interrupt():
            self._write("\n/quit or Ctrl-D leaves.\n> ")

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        """Read stdin in a thread, since the event loop cannot watch a regular file."""
        with suppress(RuntimeError):  # the loop has ended
            for line in chain(_stdin(), [None]):
                loop.call_soon_threadsafe(self._on_line, line, time.monotonic())

    def _on_line(self, line: str | None, typed: float) -> None:
        """Let a typed line steer the running turn, and queue any other line."""
        repl = self._repl
        running = repl.opened.is_set() and repl.session.busy and not repl.questions
        if line is None or not (self._interactive and running and self._lines.empty()):
            self._lines.put_nowait((line, typed))
        elif line.strip():
            repl.enter(line)

    def _write(self, text: str) -> None:
        try:
            sys.stdout.write(text)
            sys.stdout.flush()
        except OSError:  # nobody is reading any more
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            self._repl.quit()


def _stdin() -> Iterator[str]:
    with suppress(OSError), open(0, encoding="utf-8-sig", errors="replace", closefd=False) as file:
        yield from (line.rstrip() for line in file)
