"""The features that plan, check and retry."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kthulu.app.connect import Connector, TrialsFor, for_tier
from kthulu.config.settings import Settings, Tier
from kthulu.features.complexity import complexity
from kthulu.features.hooks import Hooks
from kthulu.features.permissions import Permissions
from kthulu.features.planner import Planner
from kthulu.features.routing import Router
from kthulu.features.verification import Verifier
from kthulu.features.verification.work import Work
from kthulu.guided.narrowing import Narrowing
from kthulu.protocol.events import Notice
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.tool import Action
from kthulu.tools.shell import Bash, BashArguments
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.guided.project import Project


def features(
    settings: Settings, workspace: Workspace, connector: Connector, hooks: Hooks
) -> list[Extension]:
    """The model is chosen first, since the others ask how it is driven.

    They read the connector's settings, which a repository's own join once it is trusted.
    """
    began: Settings | None = None

    async def switch(context: Context, tier: Tier) -> None:
        nonlocal began
        began = began or connector.settings
        await connector.switch(context, **for_tier(began, tier))

    async def shell(command: str, context: Context) -> Action:
        seconds = min(connector.settings.verify.seconds, 999)  # more is read as milliseconds
        return await Bash(workspace).prepare(BashArguments(command, seconds), context)

    def is_complex(prompt: str) -> bool:
        return complexity(prompt).level == "complex"

    def work(context: Context, checkpoint: str) -> Work:
        from kthulu.workspace.changes.turn import CheckpointedWork

        def warn(text: str) -> None:
            context.emit(Notice(text, "warning"))

        return CheckpointedWork(workspace.root, settings.checkpoints, checkpoint, warn)

    def project() -> "Project":
        from kthulu.app.guided import project

        return project(workspace.guard, unasked=True)

    permit = Permissions(workspace).before_tool
    router = Router(lambda: connector.settings.solve, complexity, switch)
    verifier = Verifier(lambda: connector.settings, workspace, permit, work, hooks.before_check)
    return [
        *([] if "model" in connector.named else [router]),
        Planner(lambda: connector.settings.solve, is_complex, workspace.user, shell),
        verifier,
        Narrowing(workspace.root, project),  # after the verifier, which shows what fails
    ]


def trials(features: Callable[[], Sequence[Extension]]) -> TrialsFor:
    """For the connector, which is made before the session's features are."""
    return lambda context: next(f for f in features() if isinstance(f, Verifier)).trials(context)


def findings(settings: Settings, folder: Path) -> list[tuple[bool, str]]:
    from kthulu.workspace.checks.finding import find_checks

    if not settings.verify.enabled:
        return [(True, "Changes are not checked: verify.enabled is false")]
    commands = settings.verify.commands or [check.command for check in find_checks(folder)]
    found = f"Changes are checked with: {'; '.join(commands)}"
    return [(True, found if commands else "No checks were found here; verify.commands names them")]
