"""Checks the agent's work with the project's own checks, and has it repaired or done afresh.

Only the trail is kept as the turn goes. The rest is imported when there is something to judge.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import TYPE_CHECKING

from kthulu.config.settings import Settings
from kthulu.features import Permit
from kthulu.features.verification.trail import Trail
from kthulu.features.verification.work import Screen, Work
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, ModelError, UsageError
from kthulu.protocol.extension import Command, Context, Continue, Extension, Halt
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output
from kthulu.protocol.trial import Trials
from kthulu.services import Finding, Services
from kthulu.services.sharing import Watching
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.features.verification.runner import Runner
    from kthulu.features.verification.turn import Turn

DOCTOR_TOPIC = "Checks"


def create(services: Services) -> list[Extension]:
    """Sub-agents' work is checked once, when the user's turn ends."""
    top, workspace = services.top, services.workspace

    def work(context: Context, checkpoint: str) -> Work:
        from kthulu.workspace.changes.turn import CheckpointedWork

        def warn(text: str) -> None:
            context.emit(ev.Notice(text, "warning"))

        return CheckpointedWork(workspace.root, services.settings.checkpoints, checkpoint, warn)

    permit, screen = services.permissions.check, services.before_check
    verifier = Verifier(services.current_settings, workspace, permit, work, screen)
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
    def __init__(
        self,
        settings: Callable[[], Settings],
        workspace: Workspace,
        permit: Permit,
        work: Callable[[Context, str], Work],
        screen: Screen | None = None,
    ) -> None:
        """`work` gives the changes made since the checkpoint with that id."""
        self._settings, self._workspace = settings, workspace
        self._permit, self._work, self._screen = permit, work, screen
        self._runner: Runner | None = None
        self._running: tuple[Context, Trail] | None = None
        self._turn: Turn | None = None

    def commands(self) -> Sequence[Command]:
        return (Command("verify", "Run the project's type check and tests", self._verify),)

    async def on_prompt(self, context: Context, prompt: str) -> str:
        if self._running:
            self._running[1].prompts.append(prompt)
        elif self._settings().verify.enabled:
            earlier = any(isinstance(e, ev.CheckpointCreated) for e in context.state.events)
            trail = Trail(self._workspace.root, follows_changes=earlier)
            trail.prompts.append(prompt)
            self._running = context, trail
            if context.state.profile.is_small and context.state.mode == "act":
                await self._current(context, trail).show_failing()
        return prompt

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        if self._running:
            self._running[1].ran(call, action, output)
        return output

    async def on_stop(self, context: Context, reply: ev.AssistantMessage) -> Continue | Halt | None:
        if self._running is None or context.state.mode == "plan":
            return None
        return await self._current(*self._running).on_stop(reply)

    async def on_model_error(self, context: Context, error: ModelError) -> bool:
        if error.transient or self._turn is None or context.state.profile.driver != "guided":
            return False
        return self._turn.on_no_reply()

    def on_event(self, event: ev.Event) -> None:
        if self._running is None:
            return
        context, trail = self._running
        trail.note(event)
        if isinstance(event, ev.TurnComplete):
            if event.outcome != "done" and (trail.checkpoint or trail.edited):
                with suppress(KthuluError):  # a full disk is reported by the turn
                    self._current(context, trail).on_cut_off()
            self._running = self._turn = None

    def trials(self, context: Context) -> AbstractAsyncContextManager[Trials | None]:
        """For a driver that tries changes before it makes one."""
        from kthulu.features.verification.trials import trials
        from kthulu.features.verification.words import Task

        settings = self._settings().verify
        task = Task("\n".join(self._running[1].prompts if self._running else ()))
        # A trial shares the commands' network, so code that nobody has read could reach a job.
        wanted = settings.enabled and settings.trials and self._checker().alone
        if not wanted or context.state.mode == "plan" or task.forbids_checks:
            return nullcontext()
        return trials(settings, self._workspace, context, self._checker())

    def _checker(self) -> "Runner":
        from kthulu.features.verification.runner import Runner

        self._runner = self._runner or Runner(self._workspace, self._permit, self._screen)
        return self._runner

    def _current(self, context: Context, trail: Trail) -> "Turn":
        self._turn = self._turn or self._new(context, trail)
        return self._turn

    def _new(self, context: Context, trail: Trail) -> "Turn":
        from kthulu.features.verification.turn import Turn

        def work() -> Work | None:
            return self._work(context, trail.checkpoint) if trail.checkpoint else None

        return Turn(self._settings(), self._workspace, context, self._checker(), trail, work)

    async def _verify(self, context: Context, arguments: str) -> str:
        if arguments:
            raise UsageError("/verify takes no argument. verify.commands names other checks.")
        if self._running:
            raise UsageError("A turn is running. Stop it or wait for it, then try again.")
        if context.state.mode == "plan":
            raise UsageError("Checks may change files, so plan mode runs none. /act leaves it.")
        await context.connect()  # which settles whether the repository's settings count
        return await self._new(context, Trail(self._workspace.root, follows_changes=False)).verify()
