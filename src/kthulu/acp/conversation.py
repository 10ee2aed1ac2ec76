"""Runs one editor session's prompts, one at a time, and forwards its permission requests."""

import asyncio
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from acp import helpers, schema
from acp.connection import Connection

from kthulu.acp.markdown import escape, quote
from kthulu.acp.permissions import ask_editor
from kthulu.acp.prompt import AttachmentSender, Prompt
from kthulu.acp.transport import StdioTransport
from kthulu.acp.updates import UpdateSender
from kthulu.app.session import open_session, project_folder
from kthulu.core.session import Session
from kthulu.protocol import events as ev
from kthulu.protocol.commands import parse
from kthulu.protocol.display import fence_code, unknown_command
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.messages import Mode, Usage
from kthulu.protocol.text import one_line, printable
from kthulu.runtime.tasks import cancel_and_wait

MODES: dict[Mode, str] = {"act": "Change files and run commands", "plan": "Look and plan only"}


class Conversation:
    session: Session

    def __init__(
        self, named: Sequence[Path], transport: StdioTransport, connection: Connection
    ) -> None:
        """Take the project folder, then any additional folders, as the editor spelled them."""
        self.folder, *self._other_folders = map(project_folder, named)
        self._transport, self._connection = transport, connection
        self.updates = UpdateSender(self.folder, self._send, named)
        self._stack = AsyncExitStack()
        self._attachments = AttachmentSender()
        self._early_events: list[ev.Event] | None = []
        """Events wait here until the editor has been told the session's id."""
        self._commands: list[schema.AvailableCommand] = []
        self._jobs: list[asyncio.Task[schema.StopReason]] = []
        self._prompt_lock = asyncio.Lock()
        self._questions: dict[str, asyncio.Task[None]] = {}
        self._follow_ups: deque[str] = deque()
        self._usages: list[Usage] = []

    async def open(self, options: Mapping[str, Any]) -> None:
        """Open the session with these `open_session` options."""
        opening = open_session(
            self.folder,
            **{**options, "add_dirs": (*options["add_dirs"], *self._other_folders)},
            interactive=True,
            extensions=[self._attachments],
            on_event=self._on_event,
        )
        self.session = await self._stack.enter_async_context(opening)
        self._attachments.owner = self.session.id
        self.updates.window = next(
            (e.profile.window for e in self.session.state.events[::-1] if isinstance(e, ev.Setup)),
            0,
        )

    def begin(self) -> None:
        """Start sending updates, once the editor has received the session's id."""
        early, self._early_events = self._early_events or [], None
        self._offer_commands()
        for event in early:
            self._on_event(event)

    async def close(self) -> None:
        self.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        await cancel_and_wait(self._questions.values())
        await self._stack.aclose()

    def modes(self) -> schema.SessionModeState:
        offered = [
            schema.SessionMode(id=mode, name=mode.title(), description=text)
            for mode, text in MODES.items()
        ]
        return schema.SessionModeState(
            current_mode_id=self.session.state.mode, available_modes=offered
        )

    def set_mode(self, wanted: str) -> None:
        mode = next((each for each in MODES if each == wanted), None)
        if mode is None:
            raise UsageError(f"There is no mode {one_line(wanted, 40)}. Choose act or plan.")
        if mode != self.session.state.mode:
            self.session.emit(ev.ModeChange(mode))

    async def prompt(self, blocks: Sequence[helpers.ContentBlock]) -> schema.PromptResponse:
        """Run a prompt, after any earlier prompt has finished."""
        usages: list[Usage] = []
        job = asyncio.create_task(self._run_prompt(Prompt(blocks, self.folder), usages))
        self._jobs.append(job)
        try:
            await asyncio.wait([job])
        finally:
            self._jobs.remove(job)
        reason: schema.StopReason = "cancelled"
        if not (job.cancelled() or (job.exception() and job.cancelling())):
            reason = job.result()
        return schema.PromptResponse(stop_reason=reason, usage=_usage(usages))

    def cancel(self) -> None:
        for job in self._jobs:
            _cancel_once(job)

    async def _run_prompt(self, prompt: Prompt, usages: list[Usage]) -> schema.StopReason:
        async with self._prompt_lock:
            self.updates.new_turn()
            self._attachments.waiting, self._usages = prompt.attachments, usages
            reason: schema.StopReason = "end_turn"
            finished = False
            try:
                await self._dispatch(prompt.text)
                while self._follow_ups and reason == "end_turn":
                    reason = await self._turn(self._follow_ups.popleft())
                finished = reason == "end_turn"
            finally:
                self._follow_ups.clear()
                self._attachments.waiting = []
                self.updates.end_activity(failed=not finished)
            return reason

    async def _dispatch(self, text: str) -> None:
        """Run a slash command, and queue any text for the model as a follow-up."""
        name, arguments = parse(text)
        if not name:
            self._follow_ups.append(text)
            return
        if name in self.session.commands:
            output = await self.session.command(f"/{name} {arguments}")
            output = f"In {name} mode." if name in MODES and not arguments else output
        elif name == "help":
            output = "\n".join(f"/{each.name:<13} {each.description}" for each in self._commands)
        else:
            raise unknown_command(name, self.session.commands)
        language = "diff" if "\n+++ " in output else ""
        self.updates.say(
            fence_code(output, language) if "\n" in output.strip() else escape(output.strip())
        )

    async def _turn(self, text: str) -> schema.StopReason:
        """Run one turn, raising on failure since the protocol has no stop reason for that."""
        before = len(self.session.state.events)
        result = await self.session.submit(text)
        if result.outcome == "failed":
            raise KthuluError(result.result)
        if result.outcome != "stopped":
            return "end_turn" if result.outcome == "done" else "cancelled"
        self.updates.say(quote(result.result))
        events = self.session.state.events[before:]
        if not any(isinstance(e, ev.UserMessage) for e in events):
            return "refusal"  # which tells the editor that the prompt is no part of the history
        if any(isinstance(e, ev.BudgetExceeded) and e.budget == "tokens" for e in events):
            return "max_tokens"
        return "max_turn_requests"

    def _on_event(self, event: ev.Event) -> None:
        if self._early_events is not None:
            self._early_events.append(event)
            return
        self.updates(event)
        match event:
            case ev.ApprovalRequest():
                self._questions[event.id] = asyncio.create_task(self._ask(event))
            case ev.Approval() if event.id in self._questions:
                self._questions.pop(event.id).cancel()
            case ev.UserMessage():
                self._set_title(event)
            case ev.Result():
                self._usages.append(event.usage)
            case ev.FollowUp():
                self._follow_ups.append(event.prompt)

    async def _ask(self, request: ev.ApprovalRequest) -> None:
        """Ask the editor. A sub-agent's question may outlive the prompt; others end with it."""
        job = next((each for each in self._jobs if not (each.done() or request.agent)), None)
        if job and (asking := asyncio.current_task()):
            job.add_done_callback(lambda _: asking.cancel())
        answer = await ask_editor(request, self.session, self.updates, self._connection)
        if answer is None and job is not None:
            _cancel_once(job)  # and no refusal, which for trust or a download would be remembered
            return
        answer = answer or ev.Approval(request.id, allowed=False)
        with suppress(UsageError):  # it has expired
            self.session.answer(
                answer.id, answer.allowed, always=answer.always, reason=answer.reason
            )

    def _set_title(self, prompt: ev.UserMessage) -> None:
        first = next((e for e in self.session.state.events if isinstance(e, ev.UserMessage)), None)
        if prompt is first:
            kind, title = schema.SessionInfoUpdate, one_line(printable(prompt.text))
            self._send(kind(session_update="session_info_update", title=title))

    def _offer_commands(self) -> None:
        offered = []
        for name, command in sorted(self.session.commands.items()):
            # A command does not say whether it takes words, so each is offered as if it did.
            hint = schema.UnstructuredCommandInput(hint=" | ".join(command.choices) or "optional")
            taken = schema.AvailableCommandInput(hint)
            offered.append(
                schema.AvailableCommand(name=name, description=command.help, input=taken)
            )
        offered.append(schema.AvailableCommand(name="help", description="List the commands"))
        self._commands = offered
        self._send(helpers.update_available_commands(offered))

    def _send(self, update: schema.BaseModel) -> None:
        values = update.model_dump(by_alias=True, exclude_none=True)
        params = {"sessionId": self.session.id, "update": values}
        self._transport.post({"method": "session/update", "params": params})


def _cancel_once(job: "asyncio.Task[Any]") -> None:
    """Cancel a task at most once, since a second cancellation would interrupt its cleanup."""
    if not job.cancelling():
        job.cancel()


def _usage(usages: Sequence[Usage]) -> schema.Usage:
    usage = sum(usages, Usage())
    return schema.Usage(
        total_tokens=usage.prompt_tokens + usage.completion_tokens,
        input_tokens=usage.prompt_tokens,
        output_tokens=usage.completion_tokens,
        cached_read_tokens=usage.cached_tokens,
    )
