"""A session's access to the project's files and to processes."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

from msgspec import Struct

from kthulu.config.home import private_folder
from kthulu.config.trust import Claims, Trust
from kthulu.protocol.extension import Context
from kthulu.workspace.guard import Guard
from kthulu.workspace.job import Job
from kthulu.workspace.shell import Shell


class User(Struct, frozen=True):
    present: bool = False
    yes: bool = False
    """The user gave `--yes`, and so may have walked away."""
    takes_offers: bool = False
    """The user is at a terminal, where a question holds up no script."""


class Workspace:
    def __init__(self, root: Path, output: Path, guard: Guard | None = None) -> None:
        """`output` is the folder for what is too long to show the model at once."""
        self.guard = guard or Guard(root, (), output)
        self.root = self.guard.root
        self.origin = self.root
        """The user's own folder, even in a worktree or copy. Their decisions are filed under it."""
        self.shell = Shell(self.guard, self.new_output_file)
        self.trust = Trust(self.root, Claims())
        """Read hooks, MCP servers and the like from the repository with `trust.honoured(FILE)`."""
        self.user = User()
        self.parent = ""
        """For a sub-agent, the id of the session that started it."""
        self.sub_agents: list[Workspace] = []
        """The workspaces of the sub-agents that are changing this one's files."""
        self.recording_check: Callable[[Context], AbstractAsyncContextManager[object]] = nullcontext
        """Wrap a command that is no tool call in this, so that undo covers it too."""
        self.recording_hook: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
        """Wrap hooks that run outside any call in this. Their changes count as the agent's."""
        self.wait_for_record: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0)
        """An edit is recorded in the background. Wait for this before reading the record."""
        self._output = output

    def derive(self, guard: Guard) -> "Workspace":
        """Return a workspace with another guard, and this one's user, trust and confinement."""
        derived = Workspace(guard.root, self._output, guard=guard)
        derived.origin, derived.trust, derived.user = self.origin, self.trust, self.user
        derived.shell.confined, derived.shell.hosts = self.shell.confined, self.shell.hosts
        derived.shell.variables |= self.shell.variables
        return derived

    def writing(self) -> list[Job]:
        """Return the jobs that may still change the project's files."""
        return [job for each in (self, *self.sub_agents) for job in each.shell.writing()]

    def spill(self, text: str) -> Path:
        path = self.new_output_file()
        path.write_text(self.guard.masker(text), "utf-8", "replace")
        return path

    async def close(self) -> None:
        await self.shell.close()

    def new_output_file(self, suffix: str = "txt") -> Path:
        path = private_folder(self._output) / f"{os.urandom(3).hex()}.{suffix}"
        path.touch(0o600)
        return path
