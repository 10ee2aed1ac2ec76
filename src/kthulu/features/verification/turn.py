"""One turn's way from "done" to checked: repair, reflect, try afresh, or say that it failed."""

import asyncio
from collections.abc import Callable, Collection

from kthulu.config.settings import Settings
from kthulu.core.choice import choose
from kthulu.core.prompts import read_prompt
from kthulu.features.verification.attempts import Attempts
from kthulu.features.verification.judge import Judge, Result
from kthulu.features.verification.runner import Runner
from kthulu.features.verification.trail import Trail
from kthulu.features.verification.verdict import UNCHANGED, UNDO, Verdict, some, verdict_on
from kthulu.features.verification.words import Task, claims_change
from kthulu.features.verification.work import Work
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.extension import Context, Continue, Halt
from kthulu.protocol.text import one_line
from kthulu.workspace.checks.failures import told
from kthulu.workspace.checks.finding import Check
from kthulu.workspace.checks.selection import checks_for, checks_of, is_same
from kthulu.workspace.checks.testfiles import Weakening, holds_tests, weakening
from kthulu.workspace.workspace import Workspace

MOST_REFLECTIONS = 3
MOST_READ = 200
MOST_REMINDERS = 2
"""Of a change that was described and not made."""
REASONS = ("not_asked", "not_needed", "waiting", "not_made")
"""Why no file has changed."""
NOT_MADE = (
    "No file was changed: the model described the change and did not make it. "
    "Name the file and the change, or use a larger model."
)
_PROSE = (".md", ".rst", ".adoc", ".png", ".jpg", ".svg", "LICENSE", ".gitignore")


class Turn:
    def __init__(
        self,
        settings: Settings,
        workspace: Workspace,
        context: Context,
        runner: Runner,
        trail: Trail,
        work: Callable[[], Work | None],
    ) -> None:
        self._settings, self._root, self._context = settings, workspace.root, context
        self._runner, self._trail, self._work = runner, trail, work
        self._judge = Judge(workspace, runner, context, self._limit)
        self._attempts = Attempts(settings, context, trail, workspace)
        self._said: set[str] = set()
        self._failed: list[Verdict] = []
        """In this attempt."""
        self._known: dict[object, list[Result]] = {}
        self._about: set[str] = set()
        """The kinds of check that the prompt turned out to be about."""
        self._reflections = self._reminders = 0
        self._settled = self._shown_failing = False

    async def show_failing(self) -> None:
        """A small model cannot find the tests and run them, so it is handed what they say."""
        task = self._task
        kinds = task.about or ({"tests"} if task.hints_at_tests else set())
        checks = [check for check in await self._checks() if check.kind in kinds]
        if checks and not task.forbids_checks:
            results = await self._judge.baseline(checks)
            self._show(results)
            failures = [(r.check.kind, failure) for r in results for failure in r.failures]
            self._about = {kind for kind, _ in failures}
            task = self._task
            meant = [failure for kind, failure in failures if task.covers(kind, failure.id, ())]
            if lines := told(meant or [failure for _, failure in failures]):
                self._attempts.guessing(len(meant or failures))
                self._context.emit(ev.Note(f"Failing checks:\n{lines}", "failing"))
                self._shown_failing = True

    async def verify(self) -> str:
        """For /verify. It raises when a check fails or none ran, for a script to see."""
        self._runner.answers.clear()
        self._runner.outlasted.clear()  # a first build may have been all that was slow
        if not (checks := await self._checks()):
            raise KthuluError("No checks were found. Name them in verify.commands.")
        self._show(results := await self._judge.baseline(checks))
        self._runner.old.clear()
        if failing := [failure.id for result in results for failure in result.failures]:
            raise KthuluError(f"The checks did not pass. Failing: {some(failing)}.")
        if not (passed := [result.check.name for result in results if not result.skipped]):
            raise KthuluError("Nothing was checked.")
        return f"Passed: {', '.join(passed)}."

    async def on_stop(self, reply: ev.AssistantMessage) -> Continue | Halt | None:
        task, trail, work = self._task, self._trail, self._work()
        changed = work.changed() if work else dict.fromkeys(trail.edited, ("", ""))
        if trail.commands and trail.only_moved and not task.about:
            changed = {}
        untouched = not (changed or trail.acted or (work and work.touched))
        if untouched and (decision := await self._unchanged(reply)):
            return decision
        retrying = bool(self._failed) or self._attempts.number > 1
        # A report that the user asked an agent for may well be about failing tests.
        owed = task.about and not (trail.refused or reply.relayed)
        if not (changed or retrying or owed):
            return None
        weakened = self._weakened(work, changed)
        certain = bool(weakened and weakened.certain and (task.about or retrying))
        # A small model's new expectation is only what its broken code gives.
        cheated = weakened if certain or (task.about and not self._native) else None
        if weakened and not cheated and self._native and self._first("weakened"):
            return Continue(read_prompt(__file__, "weakened", what=weakened.what), "weakened")
        results = await self._results(work, changed, wanted=retrying)
        self._show(results, cheated)
        verdict = verdict_on(results, cheated, bool(changed))
        if verdict is None and retrying and not changed:
            verdict = UNCHANGED  # to give the work up is not to make it pass
        if verdict:
            return await self._after(verdict, work, reply.text, len(changed))
        if weakened:
            self._warn(f"{weakened.what} Review that before you rely on the tests.")
        self._settled = True
        return None

    async def _unchanged(self, reply: ev.AssistantMessage) -> Continue | Halt | None:
        """The words only say whether to ask. The model says whether a change is still owed."""
        task, trail = self._task, self._trail
        may_claim = task.wants_change or not (task.is_question or trail.follows_changes)
        claims = may_claim and claims_change(reply.text)
        owed = None
        if self._native and not (trail.refused or reply.relayed):
            shows_code = "```" in reply.text and not task.is_question
            owed = trail.change_asked
            # A task about failing checks is judged by running them.
            if owed is None and not task.about and (claims or shows_code or task.wants_change):
                why = await choose(self._context, read_prompt(__file__, "owed"), "reason", REASONS)
                if why:
                    self._context.emit(ev.Intent(why, owed := why == "not_made"))
        if owed and self._reminders == MOST_REMINDERS:
            return Halt(NOT_MADE, "failed")
        if owed:
            self._reminders += 1
            self._context.emit(ev.ReplyForm("call"))
            return Continue(read_prompt(__file__, "not_made"), "claim")
        if claims and self._native and self._first("claim"):
            return Continue(read_prompt(__file__, "claim"), "claim")
        if claims:
            self._warn("The model says that it changed something, but no file has changed.")
        return None

    def on_no_reply(self) -> bool:
        """Where checks can judge the next sample, a small model that wrote nothing gets one."""
        work, attempts = self._work(), self._attempts
        changed = work.changed() if work else self._trail.edited
        if changed or not (self._shown_failing or attempts.number > 1) or not attempts.has_room():
            return False
        if again := attempts.again(work, UNCHANGED):
            self._context.emit(ev.Note(self._afresh(UNCHANGED), "attempt"))
        return again

    def on_cut_off(self) -> None:
        """The turn ended, and not by a verdict of ours."""
        if self._settled:
            return
        work, attempts = self._work(), self._attempts
        changed = (work.in_call or work.changed()) if work else self._trail.edited
        if attempts.best and not changed and (summary := attempts.settle(work, None)):
            self._warn(summary)
        elif changed and self._failed:
            self._warn(f"At the last check: {self._failed[-1].summary}")
        elif changed and checks_of(self._settings.verify, self._root):
            self._warn(f"Any changes so far were not checked. {UNDO if work else ''}".strip())

    async def _after(
        self, verdict: Verdict, work: Work | None, answer: str, files: int
    ) -> Continue | Halt:
        attempts, trail = self._attempts, self._trail
        # The same failure once more may only mean that it was misread; twice more is a stall.
        stalled = [each.lines for each in self._failed].count(verdict.lines) > 1
        idle = bool(self._failed) and not trail.since_check
        stalled |= idle
        self._failed.append(verdict)
        trail.since_check = False
        # A small model that has read its own mistake makes it again.
        repairs = self._settings.solve.repairs
        repairs = min(repairs, 0 if self._shown_failing else 1) if self._small else repairs
        if self._native and not stalled and len(self._failed) <= repairs:
            # The first time, the failing lines are usually all that it needs.
            review = await self._review(verdict) if len(self._failed) > 1 else ""
            note = read_prompt(__file__, "repair", failing=verdict.lines)
            return Continue(f"{note}\n\n{review}".strip(), "verification")
        can_go_back = work is not None or not (trail.edited or trail.commands)
        asks = idle and answer.rstrip().endswith("?")
        stays = asks or trail.refused or trail.lasting
        if can_go_back and not stays and attempts.has_room(files):
            review = await self._review(verdict)
            if attempts.again(work, verdict):
                self._failed = []
                return Continue(self._afresh(verdict, review), "attempt")
        self._settled = True
        summary = attempts.settle(work, verdict)
        self._context.emit(ev.Note(f"The checks did not pass. {summary}", "unverified"))
        question = (
            f" The model asks: {one_line(answer.strip().splitlines()[-1], 300)}" if asks else ""
        )
        return Halt(f"The checks did not pass. {summary}{question}", "failed")

    def _afresh(self, verdict: Verdict, review: str = "") -> str:
        if self._context.state.profile.text_calls:  # it would take the old failure for a new one
            added = (f"The user added: {prompt}" for prompt in self._trail.prompts[1:])
            return "\n\n".join([f"Attempt {self._attempts.number}.", *added])
        was = "An earlier one was taken back, so the files are as they were. It ended with:"
        parts = [f"Attempt {self._attempts.number}. {was}\n{verdict.lines}", review]
        if kept := self._attempts.saved:
            parts.append(f"Its changes are in {kept}, should any of them be of use.")
        parts += (f"The user added: {prompt}" for prompt in self._trail.prompts[1:])
        return "\n\n".join(filter(None, parts))

    async def _review(self, verdict: Verdict) -> str:
        if self._small or not self._settings.solve.reflect:
            return ""
        from kthulu.features.verification.reflection import reflect

        self._reflections += 1
        bounded = self._reflections > MOST_REFLECTIONS
        return "" if bounded else await reflect(self._context, verdict.lines)

    async def _results(
        self, work: Work | None, changed: dict[str, tuple[str, str]], *, wanted: bool
    ) -> list[Result]:
        task, trail = self._task, self._trail
        code = [path for path in changed if not path.endswith(_PROSE)]
        if not (code or task.about or (changed and (wanted or self._settings.verify.commands))):
            return []
        checks = await self._checks([*code, ""] if task.about else code)
        if task.forbids_checks:
            return [Result(check, skipped="you said not to run it") for check in checks]
        # Two samples often write the very same code.
        state = (
            *changed.items(),
            trail.commands,
            len(trail.prompts),
            0 if work else len(trail.edited),
        )
        if checks and state not in self._known:
            texts = dict.fromkeys(changed, "")
            if work:
                texts |= {path: work.text(changed[path][1]) for path in list(changed)[:MOST_READ]}
            due = [c for c in checks if not is_same(c, trail.passed, self._root)]
            await self._runner.ask(self._context, due)
            self._known[state] = [
                await self._judge.result(check, task, work, texts)
                if check in due
                else Result(check)
                for check in checks
            ]
        return self._known.get(state, [])

    def _weakened(self, work: Work | None, changed: dict[str, tuple[str, str]]) -> Weakening | None:
        task = self._task
        if work is None or task.may_drop_tests:
            return None
        tests = [path for path in changed if holds_tests(path)][:MOST_READ]
        found = weakening({p: (work.text(changed[p][0]), work.text(changed[p][1])) for p in tests})
        # New behaviour needs new expectations; only a task to mend the code makes them suspect.
        suspect = found and (found.certain or (task.about and not task.may_edit_tests))
        return found if suspect else None

    async def _checks(self, changed: Collection[str] = ()) -> list[Check]:
        return await asyncio.to_thread(checks_for, self._settings.verify, self._root, changed)

    def _show(self, results: list[Result], cheated: Weakening | None = None) -> None:
        shown = [result.shown() for result in results if not result.skipped]
        shown += [ev.Check("tests kept", False, cheated.what)] if cheated else []
        if shown:
            self._context.emit(ev.Verification(tuple(shown)))
        for result in results:
            if result.skipped:
                self._warn(f"Not checked with {result.check.name}: {result.skipped}.")
            if result.rest_skipped:
                self._warn(f"The rest of {result.check.name} was not run: {result.rest_skipped}.")
            if result.flaky:
                self._warn(f"Failed in one of two runs, so not counted: {some(result.flaky)}.")

    def _limit(self) -> float:
        """A small model writes endless loops, and one must not use up the time of every attempt."""
        limit, budget = self._settings.verify.seconds, self._settings.budget.seconds
        return min(limit, budget / 6) if budget and not self._native else limit

    def _warn(self, text: str) -> None:
        if self._first(text):
            self._context.emit(ev.Notice(text, "warning"))

    def _first(self, what: str) -> bool:
        first = what not in self._said
        self._said.add(what)
        return first

    @property
    def _task(self) -> Task:
        task = Task("\n".join(self._trail.prompts))
        task.about |= self._about
        return task

    @property
    def _small(self) -> bool:
        return self._context.state.profile.is_small

    @property
    def _native(self) -> bool:
        return self._context.state.profile.driver == "native"
