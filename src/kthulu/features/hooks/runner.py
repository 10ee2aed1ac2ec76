"""Runs the hooks of one event side by side, and tells the user how each went."""

import asyncio
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kthulu.config.home import private_folder
from kthulu.features.hooks import output_parsing, process
from kthulu.features.hooks.env_file import parse_env_file
from kthulu.features.hooks.hook import Hook, HookAnswer
from kthulu.features.hooks.script_guard import ScriptGuard
from kthulu.features.hooks.table import HookTable
from kthulu.protocol.children import Role
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ModelError, ToolError
from kthulu.protocol.events import Note, Notice, Progress
from kthulu.protocol.extension import Context, Halt
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line
from kthulu.runtime.tasks import cancel_and_wait
from kthulu.store.sessions import log_path
from kthulu.workspace.secrets.variables import harmless_variables, without_secrets
from kthulu.workspace.workspace import Workspace

SHOWN_AFTER_SECONDS = 0.5
SLOW_SECONDS = 5
SHUTDOWN_SECONDS = 10
"""Background hooks get this long to finish once the session ends."""
MAX_TEXT_CHARACTERS = 10_000
MAX_ENV_FILE_CHARACTERS = 100_000
_CLAUDE_AGENTS = {"general": "general-purpose", "explore": "Explore"}
HookAnswers = list[tuple[Hook, HookAnswer]]


class HookRunner:
    def __init__(self, workspace: Workspace, context: Context, agent: Role | None) -> None:
        """`agent` is the role of the sub-agent that the hooks run for, if they run for one."""
        self._workspace, self._context = workspace, context
        names = [role.name for role in (agent, agent and agent.base) if role]
        self.agent_types = [*(_CLAUDE_AGENTS.get(name, name) for name in names), *names]
        self._running: set[Hook] = set()
        self._background: set[asyncio.Task[Any]] = set()
        self.halt: Halt | None = None
        """This is set when a hook has asked to end the turn."""

    def load(self, table: HookTable, fingerprints: dict[Path, str]) -> None:
        """Puts these hooks in force. Earlier ones that run in the background go on."""
        self.table, self.scripts = table, ScriptGuard(table, self._workspace, fingerprints)
        kept = self._workspace.guard.sandbox.variables
        self._workspace.shell.variables |= without_secrets(table.project_env, kept)

    async def fire(self, event: str, *values: str, **fields: object) -> HookAnswers:
        """Runs the hooks of an event whose matchers match any of `values`."""
        hooks = (hook for hook in self.table.hooks if hook.event == event)
        return await self.run([(h, fields) for h in hooks if any(map(h.matches, values or [""]))])

    def detach(self, event: str, value: str, fields: Json) -> None:
        """Fires an event without waiting for its hooks, whose answers count for nothing."""
        self._keep(asyncio.create_task(self.fire(event, value, **fields)))

    async def announce(self, event: str, *values: str, **fields: object) -> HookAnswers:
        """Fires an event that cannot be blocked, so objections are only shown."""
        for hook, answer in (answers := await self.fire(event, *values, **fields)):
            if answer.decision == "deny":
                self._context.warn(f"{hook.title} says: {answer.reason or 'exit status 2'}")
        return answers

    async def run(self, due: Sequence[tuple[Hook, Json]]) -> HookAnswers:
        """Runs each hook with its event's fields, and returns the answers in the order given."""
        once: dict[object, tuple[Hook, Json]] = {}
        for hook, fields in due:
            once.setdefault((hook.kind, hook.text, hook.background, hook.variables), (hook, fields))
        waited: dict[Hook, asyncio.Task[HookAnswer]] = {}
        for hook, fields in once.values():
            task = asyncio.create_task(self._one(hook, fields))
            if hook.background:
                self._keep(task)
            else:
                waited[hook] = task
        shown = ""
        try:
            while waited and (await asyncio.wait(waited.values(), timeout=SHOWN_AFTER_SECONDS))[1]:
                busy = (h for h in waited if h in self._running and h.event != "Notification")
                slow = next(busy, None)
                if slow and shown != slow.title:
                    self._context.notify(Progress(f"Running {(shown := slow.title)}"))
        finally:
            await cancel_and_wait(waited.values())
            if shown:
                self._context.notify(Progress(f"Running {shown}", finished=True))
        return [(hook, task.result()) for hook, task in waited.items()]

    def apply(self, answers: HookAnswers) -> None:
        """Passes on the answers' context to the model, and records a request to stop."""
        for hook, answer in answers:
            if answer.context:
                self._context.emit(Note(f"From the user's hook:\n{answer.context}", "hook"))
            if answer.stop is not None:
                self.halt = Halt(f"{hook.title} ended the turn. {answer.stop}".strip())

    async def close(self) -> None:
        if tasks := list(self._background):
            try:
                await asyncio.wait(tasks, timeout=SHUTDOWN_SECONDS)
            finally:
                await cancel_and_wait(tasks)

    def _keep(self, task: asyncio.Task[Any]) -> None:
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def _one(self, hook: Hook, given: Json) -> HookAnswer:
        if objection := await self.scripts.objection(self._context, hook):
            self._context.warn(f"{hook.title} was not run: {objection}.")
            guards = hook.event == "PreToolUse" or hook.on_failure == "block"
            reason = "Its script has changed, and the user has to accept that first."
            return HookAnswer(decision="deny", reason=reason) if guards else HookAnswer()
        started = time.monotonic()
        self._running.add(hook)
        try:
            async with asyncio.timeout(hook.seconds):
                answer = await self._answer(hook, given)
        except TimeoutError:
            failure = f"it was stopped after {hook.seconds:g} s; timeout allows more"
            answer = HookAnswer(failure=failure)
        except (OSError, ValueError, ModelError, ToolError) as error:
            answer = HookAnswer(failure=str(error))
        finally:
            self._running.discard(hook)
        if failure := answer.failure.rstrip("."):
            self._context.warn(f"{hook.title} failed ({hook.source}): {failure}.")
            if hook.on_failure != "block":
                return HookAnswer()
            answer = HookAnswer(decision="deny", reason=f"It failed: {answer.failure}")
        elif not hook.background and (seconds := time.monotonic() - started) > SLOW_SECONDS:
            self._context.notify(Notice(f"{hook.title} took {seconds:.0f} s."))
        if answer.message:
            self._context.warn(_cut(answer.message, MAX_TEXT_CHARACTERS))
        if hook.background and answer.decision == "deny":
            self._context.warn(f"{hook.title} said, too late to block: {_cut(answer.reason, 500)}")
        room = self._context.state.output_limit
        most = min(MAX_TEXT_CHARACTERS, room // 2)
        return replace(
            answer,
            reason=_cut(answer.reason, most),
            context=_cut(answer.context, most),
            stop=answer.stop and _cut(answer.stop, most),
            output=answer.output and _cut(answer.output, room),
        )

    async def _answer(self, hook: Hook, given: Json) -> HookAnswer:
        if hook.kind == "prompt":
            from kthulu.features.hooks.prompt_hooks import ask

            return await ask(self._context, hook, given)
        folder = dict.fromkeys(("CLAUDE_PROJECT_DIR", "KTHULU_PROJECT_DIR"), str(hook.folder))
        variables, line = self.table.env | folder, encoded(self._common(hook) | given) + b"\n"
        variables |= hook.variables
        if hook.variables:
            private_folder(Path(variables["CLAUDE_PLUGIN_DATA"]))
        with self._env_file(hook) as more:
            done = await process.run(hook.text, line, hook.folder, variables | more)
        if fault := self.scripts.fault(hook, done[0], done[2]):
            return HookAnswer(failure=fault)
        return output_parsing.parse_command_output(hook.event, *done)

    @contextmanager
    def _env_file(self, hook: Hook) -> Iterator[dict[str, str]]:
        if hook.event != "SessionStart":
            yield {}
            return
        with tempfile.NamedTemporaryFile(prefix="kthulu-env-") as file:
            yield dict.fromkeys(("CLAUDE_ENV_FILE", "KTHULU_ENV_FILE"), file.name)
            with open(file.name, errors="replace") as written:  # it may have been replaced
                text = written.read(MAX_ENV_FILE_CHARACTERS)
        shell, kept = self._workspace.shell, self._workspace.guard.sandbox.variables
        known = harmless_variables(os.environ, kept) | shell.variables
        found, skipped = parse_env_file(text, known)
        shell.variables |= without_secrets(found, kept)
        if skipped:
            problem = f"{hook.title} left `{one_line(skipped[0], 60)}` in CLAUDE_ENV_FILE."
            self._context.warn(f"{problem} Only NAME=value counts.")

    def _common(self, hook: Hook) -> Json:
        context, workspace = self._context, self._workspace
        mode = "bypassPermissions" if workspace.user.yes else "default"
        session = workspace.parent or context.id
        child = {"agent_id": context.id, "agent_transcript_path": str(log_path(context.id))}
        child["agent_type"] = next(iter(self.agent_types), "")
        return {
            "session_id": session,
            "transcript_path": str(log_path(session)),
            "cwd": str(workspace.root),
            "permission_mode": "plan" if context.state.mode == "plan" else mode,
            "hook_event_name": hook.event,
            **(child if workspace.parent else {}),
        }


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
