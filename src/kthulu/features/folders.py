"""Opens more folders during a session: by `/add-dir`, or when a call must change a sibling."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from kthulu.protocol.errors import UsageError
from kthulu.protocol.events import Note
from kthulu.protocol.extension import Command, Context, Deny, Extension, Grant
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line, well_formed
from kthulu.protocol.tool import Action, Output
from kthulu.services import Services


def create(services: Services) -> list[Extension]:
    return [Folders(services)]


class Folders(Extension):
    """A folder is opened before the call that changes it, so that the checkpoint covers it."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._guard, self._shell = services.workspace.guard, services.workspace.shell
        self._blocked: Path | None = None
        """The sandbox kept the latest command from writing this sibling."""

    def commands(self) -> Sequence[Command]:
        return (Command("add-dir", "Let the agent work in another folder too", self._add_dir),)

    async def before_tool(
        self, context: Context, call: ToolCall, action: Action
    ) -> Deny | Grant | None:
        top = self._guard.repository
        if action.effect not in ("write", "execute") or not self._guard.is_sibling(top):
            return None
        if (sibling := await self._sibling_changed(action)) is None:
            return None
        caution = (
            f"This may change {sibling}, outside {self._guard.root}. Allowing it lets this "
            f"session change the whole repository, {top}."
        )
        asked = replace(action, caution=f"{action.caution}\n{well_formed(caution)}".strip())
        if denial := await self._services.permissions.check(context, call, asked):
            why = f"It may change {sibling}, outside the project folder."
            return replace(denial, reason=well_formed(f"{denial.reason} {why}"))
        self._open(top)
        return Grant()

    async def before_check(self, context: Context, call: ToolCall, action: Action) -> Deny | Action:
        verdict = await self.before_tool(context, call, action)
        if isinstance(verdict, Deny):
            return verdict
        return replace(action, granted=True, caution="") if verdict else action

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        if action.command and self._guard.is_sibling(self._guard.repository):
            blocked = self._shell.blocked(action.command, output.content, failed=output.is_error)
            self._blocked = blocked.sibling if blocked else self._blocked
        return output

    async def _sibling_changed(self, action: Action) -> Path | None:
        paths = list(action.paths)
        if action.command and self._shell.confined:
            from kthulu.workspace.predicted_changes import predicted_changes

            paths += await predicted_changes(action.command, self._guard, self._shell)
            paths += filter(None, [self._blocked])
            self._blocked = None
        return next(filter(self._guard.is_sibling, paths), None)

    def _open(self, folder: Path) -> None:
        """Opens it to the sessions above too, which keep the checkpoints of a sub-agent's work."""
        for each in self._services.lineage:
            if each.workspace.root == self._guard.root:
                each.workspace.guard.add_root(folder)

    async def _add_dir(self, context: Context, arguments: str) -> str:
        if not (written := arguments.strip()):
            return f"Open folders: {', '.join(map(str, self._guard.roots))}\n/add-dir DIR adds one."
        # A folder that is dragged into a terminal arrives quoted or escaped.
        spellings = (written, written.strip("'\""), written.replace("\\", ""))
        if not (found := [path for path in self._guard.paths(spellings) if os.path.isdir(path)]):
            raise UsageError(f"{one_line(written)} is not a folder. Name one that exists.")
        self._open(folder := found[0])
        if any(isinstance(e, Note) and e.topic == "opening" for e in context.state.events):
            context.emit(Note(well_formed(f"You may now also work in: {folder}"), "folders"))
        return f"The agent may work in {folder} until you exit. add_dirs in settings makes it last."
