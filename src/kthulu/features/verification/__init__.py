"""Runs the project's checks on the agent's work, and says what they show. It takes nothing back.

Only the turn's activity is kept as it goes. The rest is imported when there is something to check.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from kthulu.features.verification.activity import SKIPPED, Activity
from kthulu.protocol import events as ev
from kthulu.protocol.errors import UsageError
from kthulu.protocol.extension import Command, Context, Continue, Deny, Extension, Halt
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output
from kthulu.protocol.trial import Trials
from kthulu.services import Finding, Services
from kthulu.services.sharing import Watching

if TYPE_CHECKING:
    from kthulu.features.verification.runner import Runner
    from kthulu.features.verification.turn import Turn

T = TypeVar("T")
DOCTOR_TOPIC = "Checks"
CHANGED_LATER = "files changed after the checks, as by a Stop hook"


def create(services: Services) -> list[Extension]:
    """Sub-agents' work is checked once, when the user's turn ends."""
    top, verifier = services.top, Verifier(services)
    services.open_trials = verifier.trials
    if services is top:
        return [verifier]
    shares_folder = services.writes_in_place and services.owner is top
    return [Watching(top.find(Verifier), top.session)] if shares_folder else []


def findings(services: Services) -> Iterator[Finding]:
    from kthulu.workspace.checks.finding import find_checks

    verify, root = services.settings.verify, services.workspace.root
    if not verify.enabled:
        yield True, "Changes are not checked: verify.enabled is false"
    elif commands := verify.commands or [check.command for check in find_checks(root)]:
        yield True, f"Changes are checked with: {'; '.join(commands)}"
    else:
        yield True, "No checks were found here; verify.commands names them"


class Verifier(Extension):
    def __init__(self, services: Services) -> None:
        self._services = services
        self._activity: Activity | None = None
        """That of the running turn."""
        self._turn: Turn | None = None
        """The checking of the running turn, or else of the latest one."""
        self._running: asyncio.Future[Any] | None = None
        self._enabled: bool | None = None
        """Set by /verify on and /verify off."""
        self._asking = False

    def commands(self) -> Sequence[Command]:
        return (
            Command("verify", "Run the project's checks, or: on, off", self._verify, ("on", "off")),
            Command("retry", "Try the failed task again, in a copy", self._retry),
        )

    async def on_prompt(self, context: Context, prompt: str) -> str:
        if self._activity is None:
            previous, self._activity, self._turn = self._turn, Activity(), None
            if previous and (failures := await previous.lasting_failures()):
                self._current(context).remember(failures)
        self._activity.prompts.append(prompt)
        return prompt

    async def before_model(self, context: Context) -> None:
        activity = self._activity
        is_fixing = activity and (activity.is_fixing_checks or activity.is_fixing_a_bug)
        if is_fixing and self._may_check(context):
            await self._skippable(self._current(context).show_failing(), lambda: None)

    async def before_commit(self, context: Context, command: str) -> Deny | None:
        if not (self._activity and self._may_check(context)):
            return None
        turn = self._current(context)
        on_skip = partial(turn.report_unchecked, SKIPPED)
        return await self._skippable(turn.before_commit(command), on_skip)

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        if self._activity:
            self._activity.after_tool(call, action, output)
        return output

    async def on_stop(self, context: Context, reply: ev.AssistantMessage) -> Continue | Halt | None:
        if self._activity is None or not self._may_check(context):
            return None
        if not self._activity.may_have_changed:
            from kthulu.features.verification.unchanged import may_owe_a_change

            if not may_owe_a_change(context, self._activity, reply, self._services.workspace.root):
                return None
        turn = self._current(context)
        return await self._skippable(turn.on_stop(reply), turn.on_skip)

    async def before_end(
        self, context: Context, reply: ev.AssistantMessage, halt: Halt | None
    ) -> None:
        if self._activity:
            self._activity.is_finished = halt is None

    def skip(self) -> bool:
        return not self._asking and self._running is not None and self._running.cancel()

    def on_turn_end(self, context: Context) -> None:
        try:
            if self._activity and self._activity.may_have_changed:
                why = CHANGED_LATER if self._activity.is_finished else "the turn ended first"
                why = why if self._is_enabled else "checks are turned off"
                self._current(context).report_unchecked(why)
        finally:
            self._activity, self._asking = None, False

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.ApprovalRequest | ev.Approval):
            self._asking = isinstance(event, ev.ApprovalRequest)
        if self._activity:
            self._activity.on_event(event)

    def trials(self, context: Context) -> AbstractAsyncContextManager[Trials | None]:
        """For a driver that tries changes before it makes one."""
        from kthulu.features.verification.trials import trials

        settings = self._services.current_settings().verify
        if not (settings.trials and self._may_check(context)):
            return nullcontext()
        skippable = partial(self._skippable, on_skip=lambda: None)
        return trials(settings, self._services.workspace, context, self._runner, skippable)

    @property
    def _is_enabled(self) -> bool:
        enabled = self._services.current_settings().verify.enabled
        return enabled if self._enabled is None else self._enabled

    def _may_check(self, context: Context) -> bool:
        return self._is_enabled and context.state.mode == "act"

    @cached_property
    def _runner(self) -> "Runner":
        from kthulu.features.verification.runner import Runner

        return Runner(self._services)

    def _current(self, context: Context) -> "Turn":
        from kthulu.features.verification.turn import Turn

        assert self._activity
        self._turn = self._turn or Turn(self._services, context, self._runner, self._activity)
        return self._turn

    async def _skippable(self, work: Awaitable[T], on_skip: Callable[[], T]) -> T:
        self._running = task = asyncio.ensure_future(work)
        try:
            return await task
        except asyncio.CancelledError:
            if (caller := asyncio.current_task()) and caller.cancelling():
                raise
            return on_skip()
        finally:
            self._running = None

    async def _verify(self, context: Context, arguments: str) -> str:
        from kthulu.features.verification.turn import Turn

        if arguments.lower() in ("on", "off"):
            self._enabled = arguments.lower() == "on"
            return f"Checks are {arguments.lower()} for this session."
        if arguments:
            raise UsageError("/verify takes only on or off. verify.commands names other checks.")
        await self._prepare_command(context)
        return await Turn(self._services, context, self._runner, Activity()).verify()

    async def _retry(self, context: Context, arguments: str) -> str:
        await self._prepare_command(context)
        if arguments:
            raise UsageError("/retry takes no argument. To change the task, send a prompt.")
        if self._turn is None:
            raise UsageError("/retry follows a turn whose checks failed.")
        return await self._turn.retry()

    async def _prepare_command(self, context: Context) -> None:
        if self._activity:
            raise UsageError("A turn is running. Stop it or wait for it, then try again.")
        if context.state.mode == "plan":
            raise UsageError("Checks may change files, so plan mode runs none. /act leaves it.")
        await context.connect()  # which settles whether the repository's settings count
