"""One session's route to the project's files and to processes."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

from msgspec import Struct

from kthulu.config.home import private_folder
from kthulu.config.trust import Claims, Trust
from kthulu.protocol.extension import Context
from kthulu.workspace.guard import Guard
from kthulu.workspace.shell import Job, Shell


class User(Struct, frozen=True):
    present: bool = False
    yes: bool = False
    """They gave `--yes`, and so may have walked away."""
    takes_offers: bool = False
    """They are in a conversation at a terminal, where a question holds up no script."""


class Workspace:
    def __init__(
        self, root: Path, output: Path, add_dirs: Iterable[str] = (), guard: Guard | None = None
    ) -> None:
        """`output` is the folder for what is too long to show the model at once."""
        self.guard = guard or Guard(root, add_dirs, output)
        self.root = self.guard.root
        self.origin = self.root
        """The user's own folder, also from a worktree. What they decided is kept under it."""
        self.shell = Shell(self.guard, self._new_output_file)
        self.trust = Trust(self.root, Claims())
        """Hooks, MCP servers and whatever else the repository names: `trust.honoured(FILE)`."""
        self.user = User()
        self.parent = ""
        """For a sub-agent, the id of the session that started it."""
        self.sub_agents: list[Workspace] = []
        """Those of the sub-agents that are changing this one's files."""
        self.recording_check: Callable[[Context], AbstractAsyncContextManager[object]] = nullcontext
        """Goes around a command that is no call of the agent's, so that undo covers it too."""
        self._output = output

    def derive(self, guard: Guard) -> "Workspace":
        """Return a workspace with another guard, and this one's user, trust and confinement."""
        derived = Workspace(guard.root, self._output, guard=guard)
        derived.origin, derived.trust, derived.user = self.origin, self.trust, self.user
        derived.shell.confined = self.shell.confined
        derived.shell.variables |= self.shell.variables
        return derived

    def writing(self) -> list[Job]:
        """The jobs that may still change its files."""
        return [job for each in (self, *self.sub_agents) for job in each.shell.writing()]

    def spill(self, text: str) -> Path:
        path = self._new_output_file()
        path.write_text(self.guard.masker(text), "utf-8", "replace")
        return path

    async def close(self) -> None:
        await self.shell.close()

    def _new_output_file(self) -> Path:
        path = private_folder(self._output) / f"{os.urandom(3).hex()}.txt"
        path.touch(0o600)
        return path
