"""Works out a small model's change by short requests, and returns it as ordinary tool calls."""

import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from kthulu.config.settings import Settings
from kthulu.guided.asker import Asker
from kthulu.guided.changes import Changes
from kthulu.guided.plan import Plan
from kthulu.guided.task import Task
from kthulu.guided.writer import Writer
from kthulu.protocol.errors import ModelError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.trial import Trials
from kthulu.services import Services
from kthulu.solver import code
from kthulu.solver.project import Piece, Project
from kthulu.solver.prompt import files_called
from kthulu.solver.solve import Solver

MAX_CHOICES = 30
DEFAULT_SECONDS = 120
"""How long the search for a fix may take when the user has set no time budget."""
BUDGET_SHARE = 0.85
"""The rest of the user's time budget is left for the edit and the final checks."""


@dataclass
class Draft:
    task: Task
    project: Project
    """The draft changes this in memory."""
    asker: Asker
    context: Context
    services: Services | None
    """Without these it tries nothing in a copy."""
    suspects: Sequence[Piece] = ()
    """Once a fix has been looked for, these are its likeliest places."""

    async def calls(self, planned: Plan) -> tuple[ToolCall, ...]:
        """Raises `ModelError`, with the reason for the user, if there is no usable change."""
        if command := await self._file_command(planned):
            return (ToolCall("Bash", {"command": shlex.join(command)}),)
        if not planned.pieces and planned.kind in ("choose", "remove_file"):
            planned = await self._choose_file()
        services = self.services
        async with services.open_trials(self.context) if services else nullcontext() as trials:
            if planned.kind == "repair":
                await self._repair(trials)
            else:
                await Changes(Writer(self.task, self.project, self.asker, trials)).make(planned)
        return _proposed(self.project)

    async def _repair(self, trials: Trials | None) -> None:
        task, project, asker = self.task, self.project, self.asker
        settings = self.services.current_settings() if self.services else Settings()
        budget = settings.budget.seconds
        deadline = task.started + budget * BUDGET_SHARE if budget else time.time() + DEFAULT_SECONDS
        slots = settings.agents.parallel or self.context.state.profile.slots
        solver = Solver(
            task, task.failures, project, trials, asker.quietly, asker.emit, deadline, slots
        )
        fix = await solver.solve()
        self.suspects = [fix.piece] if fix else [each.piece for each in solver.suspects]
        if fix:
            project.put(fix.piece.path, fix.text)
        elif tried := len(solver.judge.tried):
            raise ModelError(
                f"Nothing was changed: no change that the model wrote passes the tests "
                f"({tried} tried in a copy). Say what is wrong and where, or use a larger model."
            )

    async def _choose_file(self) -> Plan:
        """No word of the task is in the project, so the model picks among real paths."""
        task, project = self.task, self.project
        named = task.named_files(project.files)
        if empty := [path for path in named if not project.text(path).strip()]:
            return Plan("create", (), empty[:1])
        paths = [path for path in named or project.sources if project.pieces(path)][:MAX_CHOICES]
        if not paths or (task.action == "add_file" and not named):
            raise ModelError("Nothing was changed. Name the file to create.")
        path = await self.asker.choose("place", "\n".join(paths) + f"\n\nTask: {task.text}", paths)
        return Plan("choose", project.pieces(path)[:MAX_CHOICES])

    async def _file_command(self, planned: Plan) -> list[str]:
        """Returns the command that moves or removes whole files, if that is the task."""
        if planned.kind == "move_file":
            return ["mv", "-n", "--", *planned.names]
        if planned.kind == "remove_file":
            name = await self.asker.removal(self.task.text)
            if name in planned.names:
                return ["rm", "--", files_called(name, self.project.files)[0]]
        return []


def _proposed(project: Project) -> tuple[ToolCall, ...]:
    if not (calls := tuple(_edits(project))):
        raise ModelError(
            "The model wrote no usable change. Name the function, or use a larger model."
        )
    # Half of a move loses the code, and a Write over what was never seen loses that.
    locked = list(filter(project.locked, (str(call.arguments["file_path"]) for call in calls)))
    if locked and (calls[1:] or calls[0].name == "Write"):
        raise ModelError(
            f"Nothing was changed, since {locked[0]} cannot be: it is read-only, protected, "
            "outside the project, or too large for this model."
        )
    return calls


def _edits(project: Project) -> Iterator[ToolCall]:
    for path, old in project.changed.items():
        new = project.text(path)
        if not old and new:
            yield ToolCall("Write", {"file_path": path, "content": new})
        elif old and old != new:
            was, now = code.span(old, new)
            yield ToolCall("Edit", {"file_path": path, "old_string": was, "new_string": now})
