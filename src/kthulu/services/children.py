"""How a feature has work done by a sub-agent, which is a child session."""

import asyncio
from collections.abc import Coroutine
from typing import Protocol

from kthulu.protocol.children import Role
from kthulu.protocol.events import Result, ToolResult
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.workspace.workspace import Workspace


class Child(Protocol):
    """A session that opens at its first turn. Whoever asked for it calls `finish` or `close`."""

    @property
    def id(self) -> str: ...
    @property
    def role(self) -> Role: ...

    async def turn(self, task: str) -> Result:
        """Runs one turn once a slot is free. A failure is reported in the result, not raised."""

    def findings(self) -> str:
        """Returns what the child has said and done so far in its latest turn."""

    async def finish(self, *, merge: bool) -> str:
        """Close it, offer its worktree's changes if `merge`, and say what became of its work."""

    async def close(self) -> None:
        """End its processes. A worktree with work in it stays, and the user is told."""


class Children(Protocol):
    """Starts the sub-agents of one session."""

    async def run(self, role: Role, task: str) -> Result:
        """Run one turn of a new child to its end. Cancelling this cancels the child."""

    def new(self, role: Role, *, workspace: Workspace | None = None) -> Child:
        """Raises ToolError when there would be too many, or they would nest too deep.

        A child that is given a `workspace`, a throwaway copy, works there and counts against
        neither limit. Nothing is merged from the copy, and the caller closes it.
        """

    def role_named(self, name: str) -> Role:
        """Returns the role of the agent definition with that name. Raises ToolError."""

    def room_for(self, count: int) -> None:
        """Raises ToolError unless that many more children may be started."""

    def writes(self, role: Role) -> bool:
        """Returns whether a child in this role could change files now."""

    async def may_detach(self) -> bool:
        """Returns whether a child may outlive the turn without escaping a limit."""

    def detach(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        """Starts a task that is cancelled, and waited for, when the session ends."""

    async def perform(
        self, call: ToolCall, why: str = "", action: Action | None = None
    ) -> ToolResult:
        """Judge and run a call like any other, outside the conversation.

        Between turns it gets a checkpoint of its own, named `why`. With an `action`, no tool
        prepares the call.
        """

    def reply_with(self, call: ToolCall) -> None:
        """Makes this call's result the turn's next reply, without asking the model."""
