"""Further attempts at a task whose checks fail. Each is a child session in a copy of the project.

The user's files change only when one passes and does all that was asked.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kthulu.core.prompts import read_prompt
from kthulu.features.verification.activity import Activity
from kthulu.features.verification.checker import Checker
from kthulu.features.verification.verdict import Verdict, names
from kthulu.protocol import events as ev
from kthulu.protocol.children import Role
from kthulu.protocol.errors import KthuluError, ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output
from kthulu.services import Services
from kthulu.workspace.changes.turn import Contents, FileChanges
from kthulu.workspace.checks.testfiles import is_test
from kthulu.workspace.copies import Copy, CopyError, open_copy
from kthulu.workspace.diff import unified
from kthulu.workspace.files import read_bytes, write_bytes

MAX_CONTEXT = 8000
"""The most characters of the earlier conversation that an attempt is given."""


class Winner(NamedTuple):
    verdict: Verdict
    answer: str


class Attempts:
    def __init__(
        self,
        services: Services,
        context: Context,
        checker: Checker,
        activity: Activity,
        changes: FileChanges,
    ) -> None:
        """The last three are those of the first attempt."""
        self._services, self._workspace, self._context = services, services.workspace, context
        self._checker, self._activity = checker, activity
        self._started = time.time_ns()
        # A file that merely changed during one of the agent's commands may be the user's.
        self._originals = changes.own_originals()

    async def run(self, count: int, failed: Verdict) -> Winner | None:
        """The attempt that replaced the work, or None if the work stays."""
        why = ""
        if self._activity.has_external_effect:
            why = "the first did something beyond the files, such as a commit"
        elif self._originals is None:
            why = "the files could not be had as they were"
        else:
            try:
                for _ in range(count):
                    if winner := await self._attempt(self._originals, failed):
                        return winner
            except CopyError as error:
                why = str(error)
        if why:
            self._context.emit(ev.Notice(f"No further attempt: {why}.", "warning"))
        return None

    async def _attempt(self, originals: Contents, failed: Verdict) -> Winner | None:
        self._activity.attempts += 1
        number, context = self._activity.attempts, self._context
        async with open_copy(self._workspace, originals) as copy:
            role = Role(name=f"attempt {number}")
            child = self._services.children.new(role, workspace=copy.workspace)
            try:
                result = await child.turn(self._task(failed))
            finally:
                await child.close()
            made = copy.changes()
            base = {path: originals[path] if path in originals else _read(path) for path in made}
            verdict = await self._check(copy, base) if made and result.outcome == "done" else None
        if verdict is None:
            problem = result.result if result.outcome != "done" else "It changed nothing."
        elif verdict.is_rejected or not verdict.checks():
            problem = verdict.summary
        else:
            problem = await self._why_incomplete(originals, made, _diff(self._root, base, made))
            problem = problem or await self._apply(number, {**originals, **made})
        summary = problem or "It passes, and has replaced the first."
        context.emit(ev.Attempt(number, child.id, summary, chosen=not problem))
        if problem or verdict is None:
            return None
        note = f"Another attempt has replaced your changes. Its report:\n{result.result}"
        context.emit(ev.Note(note, "replaced"))
        return Winner(verdict, result.result)

    def _task(self, failed: Verdict) -> str:
        """The user's words and, unless the model is small, what came before and what failed."""
        task, state = "\n\n".join(self._activity.prompts), self._context.state
        if state.profile.is_small:
            return task
        said = [
            f"{'User' if isinstance(event, ev.UserMessage) else 'Agent'}: {event.text}"
            for event in state.standing()
            if isinstance(event, ev.UserMessage | ev.AssistantMessage)
            and event.text
            and event.seq < self._activity.start
        ]
        earlier = (
            "Earlier in the conversation:\n" + "\n\n".join(said)[-MAX_CONTEXT:] if said else ""
        )
        note = read_prompt(__file__, "attempt", failures=failed.report)
        return "\n\n".join(filter(None, (earlier, note, task)))

    async def _check(self, copy: Copy, base: Contents) -> Verdict:
        before = {copy.path_of(path): content for path, content in base.items()}
        changes = FileChanges(dict.fromkeys(before), lambda paths: {p: before[p] for p in paths})
        verdict = await self._checker.in_copy(copy.workspace).check(changes, Activity())
        if verdict.test_changes and verdict.weakening_requested is None:
            verdict.weakening_requested = False  # it must not win by asking less
        return verdict

    async def _why_incomplete(self, originals: Contents, made: Contents, diff: str) -> str:
        """Passing never outranks doing what was asked. Empty when the attempt does it all."""
        shown = self._workspace.guard.masker(diff)[: self._context.state.output_limit]
        complete = await self._checker.questions.confirm("attempt_complete", diff=shown)
        changed = (self._workspace.guard.show(path) for path in originals if path not in made)
        # Where the task is to make failing checks pass, passing is what was asked.
        untouched = (
            [] if self._activity.is_fixing_checks else [n for n in changed if not is_test(n)]
        )
        if complete or (complete is None and not untouched):
            return ""
        why = f"leaves {names(untouched)} unchanged" if untouched else "does not do all of the task"
        return f"It passes, but {why}.{self._save(diff)}"

    async def _apply(self, number: int, files: Contents) -> str:
        """Make the change as one edit, shown and undoable. Returns why not, if it is not made."""
        expected = {path: _read(path) for path in files}
        files = {path: content for path, content in files.items() if content != expected[path]}
        diff = _diff(self._root, expected, files)

        async def run() -> Output:
            if saved := [path.name for path in files if self._was_saved(path, expected[path])]:
                raise ToolError(f"{names(saved)} changed meanwhile.")
            for path, content in files.items():  # with no await, so no interrupt comes between
                if content is None:
                    path.unlink()
                else:
                    write_bytes(path, content)
            return Output(f"Applied attempt {number}.", diff=diff)

        try:
            paths = tuple(self._workspace.guard.writable(str(path)) for path in files)
        except ToolError as error:
            return f"It passes, but was not applied: {error}{self._save(diff)}"
        action = Action("write", f"attempt {number}", run, paths, diff=diff)
        done = await self._services.children.perform(ToolCall("Merge", {}), "/retry", action)
        return f"It passes, but was not applied: {done.content}{self._save(diff)}" * done.is_error

    def _was_saved(self, path: Path, expected: bytes | None) -> bool:
        """Whether someone has written to the file since the attempts began."""
        is_newer = path.exists() and path.stat().st_ctime_ns > self._started
        return is_newer or _read(path) != expected

    def _save(self, diff: str) -> str:
        with suppress(OSError, KthuluError):
            return f" Its diff is in {self._workspace.spill(diff)}."
        return ""

    @property
    def _root(self) -> Path:
        return self._workspace.root


def _read(path: Path) -> bytes | None:
    return read_bytes(path) if path.is_file() else None


def _diff(root: Path, before: Contents, after: Contents) -> str:
    def side(prefix: str, path: Path, content: bytes | None) -> tuple[str, str]:
        name = "/dev/null" if content is None else f"{prefix}/{os.path.relpath(path, root)}"
        return name, (content or b"").decode("utf-8", "replace")

    sides = ((side("a", path, before[path]), side("b", path, after[path])) for path in after)
    return "".join(unified(old[0], new[0], old[1], new[1]) for old, new in sides)
