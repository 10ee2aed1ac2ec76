"""Implements `kthulu -p`, which runs one turn and prints only the answer on stdout."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping
from typing import Any

import msgspec

from kthulu.app.session import open_session
from kthulu.config.settings import ServerSettings
from kthulu.core.session import Session
from kthulu.headless.reporter import Reporter, ask, can_ask, print_status
from kthulu.protocol import events as ev
from kthulu.protocol.commands import OWN, parse
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.messages import Usage
from kthulu.protocol.text import one_line, printable
from kthulu.runtime.http import endpoint


class HeadlessRun:
    def __init__(self, output_format: str, *, verbose: bool) -> None:
        self._format = output_format
        self._reporter = Reporter(verbose=verbose)
        self._session: Session | None = None
        self._unattended = False
        self._question: asyncio.Task[None] | None = None
        self._command: asyncio.Task[str] | None = None

    async def __call__(self, prompt: str, options: Mapping[str, Any]) -> int:
        """Run the prompt with these `open_session` options, and return the exit status."""
        self._unattended = bool(options.get("yes"))
        try:
            if options.get("base_url"):
                endpoint(options["base_url"], None, ServerSettings())  # a wrong flag exits with 2
            # There is no later turn for a background agent's report.
            overrides = {"interactive": can_ask(), "settings": {"agents": {"wait": True}}}
            async with open_session(**{**options, **overrides}, on_event=self._on_event) as session:
                self._session = session
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
                        asyncio.get_running_loop().add_signal_handler(number, self._interrupt)
                result = await self._run_prompt(session, prompt)
        except KthuluError as error:
            self._print_result(ev.Result(True, str(error), "", 0, Usage(), "failed"))
            return error.exit_status
        self._print_result(result)
        return ev.EXIT_STATUS[result.outcome]

    async def _run_prompt(self, session: Session, prompt: str) -> ev.Result:
        name, arguments = parse(prompt)
        if name in OWN:
            raise UsageError(f"/{name} works only in a conversation. Run `kthulu` without -p.")
        if name and not arguments and name not in session.commands:
            names = ", ".join(f"/{each}" for each in sorted(session.commands))
            raise UsageError(f"There is no command /{one_line(name, 40)}. There are {names}.")
        if name not in session.commands:  # such as `/tmp is full`
            return await session.submit(prompt)
        prompts: list[str] = []
        session.subscribe(
            lambda e: prompts.append(e.prompt) if isinstance(e, ev.FollowUp) else None
        )
        self._command = asyncio.create_task(session.command(prompt))
        await asyncio.wait([self._command])
        if self._command.cancelled():
            return ev.Result(True, "Interrupted.", session.id, 0, Usage(), "interrupted")
        output = self._command.result()
        if [each.lower().split() for each in prompts] == [prompt.lower().split()]:
            return await session.submit(prompt)  # keeps the blank line before piped text
        if prompts:
            return await session.submit("\n\n".join(prompts))
        return ev.Result(False, output, session.id, 0, Usage(), "done")

    def _interrupt(self) -> None:
        if self._command and not self._command.cancelling():
            self._command.cancel()
        if self._session:
            self._session.cancel()

    def _on_event(self, event: ev.Event) -> None:
        self._reporter(event)
        if self._format == "stream-json" and not isinstance(event, ev.Result):
            self._write(encoded(event) + b"\n")
        if isinstance(event, ev.ApprovalRequest):
            self._question = asyncio.create_task(self._answer(event))
        elif isinstance(event, ev.Approval) and self._question is not None:
            self._question.cancel()  # it may have expired

    async def _answer(self, request: ev.ApprovalRequest) -> None:
        assert self._session is not None
        if self._unattended and request.kind == "question":
            self._session.answer(request.id, False, reason="The run is unattended.", by="nobody")
            return
        answer = await ask(request)
        self._session.answer(request.id, answer.allowed, always=answer.always, reason=answer.reason)

    def _print_result(self, result: ev.Result) -> None:
        refused = self._reporter.refused
        if result.is_error:
            print_status(f"kthulu: {result.result}")
        if self._format != "text":
            self._write(encoded(msgspec.to_builtins(result) | {"refused": refused}) + b"\n")
        elif not result.is_error:
            self._write(printable(result.result).encode() + b"\n")
        if refused and not result.is_error:
            steps = f"{len(refused)} steps were" if refused[1:] else "1 step was"
            print_status(f"kthulu: {steps} not run, whatever the answer says.")

    def _write(self, data: bytes) -> None:
        if sys.stdout is None:  # it was closed
            return
        try:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        except BrokenPipeError:  # nobody is listening any more
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            if self._session is not None:
                self._session.cancel()
