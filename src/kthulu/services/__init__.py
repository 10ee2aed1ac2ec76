"""What a session's features share. Each feature module gets it in `create(services)`."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import TypeVar

from kthulu.config import claude_plugins
from kthulu.config.claude_plugins import ClaudePlugin
from kthulu.config.settings import Settings
from kthulu.core.session import Session
from kthulu.protocol.children import Role
from kthulu.protocol.commands import ALIASES, OWN
from kthulu.protocol.events import Approval, ApprovalRequest, CheckpointCreated, Event
from kthulu.protocol.extension import Command, Context, Deny, Extension
from kthulu.protocol.messages import Json, ToolCall
from kthulu.protocol.text import well_formed
from kthulu.protocol.tool import Action, Tool
from kthulu.protocol.trial import Trials
from kthulu.services.children import Children
from kthulu.services.models import Models
from kthulu.services.permissions import PermissionChecker
from kthulu.workspace.workspace import Workspace

MAX_SEPARATE_WARNINGS = 5
E = TypeVar("E", bound=Extension)
Finding = tuple[bool | None, str]
"""A line of `kthulu doctor`: True if the thing works, False if it is broken, None if absent."""


@dataclass(eq=False)
class Services:
    settings: Settings
    """The settings at the start of the session. See also `current_settings`."""
    workspace: Workspace
    models: Models
    _: KW_ONLY
    caller_extensions: Sequence[Extension] = ()
    """What a program passed to `open_session`."""
    parent: "Services | None" = None
    """For a sub-agent, the services of the session that started it."""
    roles: Sequence[Role] = ()
    """For a sub-agent, its own role and then the role of each sub-agent above it."""
    writes_in_place: bool = False
    """This is a sub-agent that may change the files of its parent's folder."""
    in_copy: bool = False
    """This is a sub-agent in a throwaway copy of the project."""

    permissions: PermissionChecker = field(init=False)
    children: Children = field(init=False)
    open_trials: Callable[[Context], AbstractAsyncContextManager[Trials | None]] = field(init=False)
    """Where a guided model tries changes. The verification feature sets it."""
    ask_person: Callable[[ApprovalRequest], Awaitable[Approval]] = field(init=False)
    """Asks for an exception to the sandbox, which `--yes` never grants. Its feature sets it."""
    # These four are complete only after every `create` has run.
    session: Session = field(init=False)
    extensions: list[Extension] = field(init=False, default_factory=list)
    tools: list[Tool] = field(init=False, default_factory=list)
    commands: list[Command] = field(init=False, default_factory=list)
    _warned: set[str] = field(init=False, default_factory=set)

    def __post_init__(self) -> None:
        self.permissions = PermissionChecker(self.workspace)

    def current_settings(self) -> Settings:
        """Returns the settings as a model switch or a newly trusted repository has left them."""
        return self.models.settings

    @property
    def lineage(self) -> "list[Services]":
        """Returns this session's services, then each ancestor's."""
        return [self, *(self.parent.lineage if self.parent else ())]

    @property
    def top(self) -> "Services":
        """Returns the services of the user's own session."""
        return self.lineage[-1]

    @property
    def owner(self) -> "Services":
        """Returns the services of the first session in the lineage to work in this folder."""
        return [each for each in self.lineage if each.workspace.root == self.workspace.root][-1]

    def find(self, kind: type[E]) -> E:
        """Returns this session's extension of that class, which must exist."""
        return next(each for each in self.extensions if isinstance(each, kind))

    def in_plan_mode(self) -> bool:
        """Returns whether this session or any ancestor is in plan mode."""
        return any(each.session.state.mode == "plan" for each in self.lineage)

    def command_names(self) -> set[str]:
        """Returns the slash commands taken so far. `/skills` is created last, so it is reserved."""
        return {*OWN, *ALIASES, "skills", *(command.name for command in self.commands)}

    def tool_names(self) -> list[str]:
        return [tool.definition.name for tool in self.tools]

    async def prepare(self, context: Context, tool: str, arguments: Json) -> Action:
        """Prepares a call to one of the session's tools, without judging or running it."""
        found, checked = self.session.pipeline.toolbox.validated(ToolCall(tool, arguments))
        return await found.prepare(checked, context)

    async def before_check(self, context: Context, call: ToolCall, action: Action) -> Deny | Action:
        """Lets the user's hooks refuse or allow a command that Kthulu runs of its own accord."""
        for extension in self.extensions:
            verdict = await extension.before_check(context, call, action)
            if isinstance(verdict, Deny):
                return verdict
            action = verdict
        return action

    def warn_once(self, problems: Iterable[str]) -> None:
        """Shows the user each new problem. A sub-agent is silent, as its parent has shown them."""
        for problem in problems:
            if problem not in self._warned and not self.parent:
                self._warned.add(problem)
                self.session.warn(self.shortened(problem))

    def warn_briefly(self, problems: Iterable[str], what: str) -> None:
        """Warns like `warn_once`, but in one line if there are many. `what` names their files."""
        new = [each for each in dict.fromkeys(problems) if each not in self._warned]
        if len(new) > MAX_SEPARATE_WARNINGS:
            self._warned.update(new)
            new = [f"`kthulu doctor` lists {len(new)} problems with {what}. The first: {new[0]}"]
        self.warn_once(new)

    def claude_plugins(self) -> list[ClaudePlugin]:
        """Returns Claude Code's plugins that are on for this project, read afresh."""
        if not self.current_settings().plugins.claude:
            return []
        trusted = self.workspace.trust.honoured(claude_plugins.CLAIMS)
        return claude_plugins.enabled(self.workspace.origin, trusted)

    def shortened(self, text: str) -> str:
        """Returns the text with paths in the project made relative."""
        return well_formed(text.replace(f"{self.workspace.root}/", ""))

    def changed_files(self, events: Sequence[Event]) -> dict[str, str | None]:
        """Returns what these events' checkpoints record as changed, as blob ids by path. Blocks."""
        from kthulu.workspace.changes.history import changed_files

        ids = [event.id for event in events if isinstance(event, CheckpointCreated)]
        return changed_files(self.workspace.root, self.settings.checkpoints, ids)
