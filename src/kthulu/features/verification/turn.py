"""One turn's way from "done" to a result: passed, failing or not checked."""

import asyncio
import os
import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from kthulu.core.prompts import read_prompt
from kthulu.features.verification.activity import SKIPPED, Activity
from kthulu.features.verification.checker import Checker
from kthulu.features.verification.intent import OWED, IntentQuestions
from kthulu.features.verification.runner import TIMED_OUT, Runner
from kthulu.features.verification.unchanged import may_owe_a_change
from kthulu.features.verification.verdict import Verdict, names
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, ToolError, UsageError
from kthulu.protocol.extension import Context, Continue, Deny, Halt
from kthulu.services import Services
from kthulu.solver.prompt import PATH
from kthulu.workspace.changes.turn import FileChanges, turn_changes
from kthulu.workspace.checks.failures import describe
from kthulu.workspace.checks.selection import is_same, runs_tests
from kthulu.workspace.checks.testfiles import is_only_for_tests, is_test
from kthulu.workspace.git_commands import changes_before_commit
from kthulu.workspace.listing import files_under

MAX_REMINDERS = 2
"""How often the model is held to a call after describing a change and not making it."""
UNDO = "The changes are in place; /undo or `kthulu undo` takes them back."
NOT_MADE = (
    "No file was changed: the model described the change and did not make it. "
    "Name the file and the change, or use a larger model."
)
FailureIds = Mapping[str, set[str]]
"""By the name of their check."""


class Turn:
    def __init__(
        self, services: Services, context: Context, runner: Runner, activity: Activity
    ) -> None:
        self._services, self._context = services, context
        self._runner, self._activity = runner, activity
        self._settings, self._workspace = services.current_settings(), services.workspace
        self._questions = IntentQuestions(context)
        self._checker = Checker(self._settings, runner, context, self._workspace, self._questions)
        self._verdict = Verdict()
        self._checked: object = None
        """The state of the work that `_verdict` is about."""
        self._reported = 0
        """The count of the agent's changes when the user was last given a result."""
        self._told: list[tuple[int, str]] = []
        """Each time that the model heard of failures: that count, and what it heard."""
        self._fingerprint: int | None = None
        """That of the project when `_verdict` found failures."""
        self._reminders = 0
        self._shown_failing = self._leftovers_told = False
        self._asked_to_split: set[str] = set()

    async def verify(self) -> str:
        """Run all checks, for /verify. It raises when one fails or none ran, so scripts see it."""
        self._runner.refusals.clear()
        self._runner.timeouts.clear()  # a first build may have been all that was slow
        verdict = await self._checker.baseline()
        if checks := verdict.checks():
            self._context.emit(ev.Verification(checks))
        if verdict.old:
            raise KthuluError(f"Failing: {names(failure.id for failure in verdict.old)}.")
        if not checks:
            raise KthuluError(f"Nothing was checked. {verdict.summary}")
        return verdict.summary

    async def show_failing(self) -> None:
        """Hand a small model the failures that it is to fix: it cannot find and run the tests.

        Of a bug report, those are only the failing tests that it names, or whose check it names.
        """
        if self._shown_failing or self._changes().versions:
            return
        self._shown_failing, root = True, self._workspace.root
        prompts, checks = " ".join(self._activity.prompts), await self._checker.checks(())
        is_any_meant = self._activity.is_fixing_checks or runs_tests(checks, prompts)
        paths = filter(is_test, dict.fromkeys(PATH.findall(prompts)))
        files = [path for path in paths if (root / path).is_file()]
        if not (files or is_any_meant):
            return
        tests = [test.replace("::", ".") for test in re.findall(r"\.py::([\w:]+\w)", prompts)]
        verdict = await self._checker.baseline(files, tests)
        words = set(re.findall(r"\w*_\w+|[a-z]*[A-Z]\w*[A-Z]\w*", prompts))
        named = [failure for failure in verdict.old if words & {*re.findall(r"\w+", failure.id)}]
        if not (named or is_any_meant):
            return
        self._context.emit(ev.Verification(verdict.checks(), before=True))
        if failures := named or verdict.old:
            self._checker.to_fix = {failure.id for failure in failures}
            self._context.emit(ev.Note(f"Failing checks:\n{describe(failures)}", "failing"))

    async def before_commit(self, command: str) -> Deny | None:
        """Hold a commit back once if it cannot be checked first, and once for each failure."""
        if command not in self._asked_to_split and await self._changes_before_committing(command):
            self._asked_to_split.add(command)
            return Deny(read_prompt(__file__, "commit_apart"), cause="checks come before a commit.")
        if not (changes := self._changes()).versions:
            return None
        verdict = await self._check(changes)
        if not verdict.is_rejected or (self._told and self._told[-1][0] == changes.revision):
            return None
        self._told.append((changes.revision, verdict.report))
        return Deny(read_prompt(__file__, "commit", failures=verdict.report), cause="checks fail.")

    async def on_stop(self, reply: ev.AssistantMessage) -> Continue | Halt | None:
        if not (changes := self._changes()).versions:
            return await self._without_changes(reply, changes)
        if reminder := await self._remind_of_leftovers(changes):
            return reminder
        verdict = await self._check(changes)
        if not verdict.is_rejected:
            return None
        if self._may_repair(changes, verdict):
            return await self._tell_model(changes, verdict)
        new_tests_only = self._only_new_tests_fail(changes, verdict)
        if new_tests_only and all(result.blocked for result in verdict.results if result.new):
            summary = (
                f"Not checked: these tests may need what the sandbox denies. {verdict.summary}"
            )
            self._context.emit(replace(verdict.event(), status="not_checked", summary=summary))
            return None
        attempts = (self._settings.solve.attempts or 1) - 1
        if verdict.new and (new_tests_only or attempts):
            failing = names(failure.id for failure in verdict.new)
            if await self._questions.confirm("failure_requested", names=failing):
                return None if new_tests_only else self._failure()
        if attempts and (answer := await self._try_again(changes, attempts)) is not None:
            return Halt(answer, "done")
        return self._failure()

    async def retry(self) -> str:
        """Make one further attempt, for /retry."""
        changes = self._changes()
        if not (self._verdict.is_rejected and changes.versions):
            raise UsageError("/retry follows a turn whose checks failed.")
        if (answer := await self._try_again(changes, 1)) is None:
            raise KthuluError(f"Your files are as they were. {self._verdict.summary}")
        return f"{answer}\n\n/undo goes back to the first attempt."

    def on_skip(self) -> Halt | None:
        """Skipping what follows a failure does not make the work a success."""
        self.report_unchecked(SKIPPED)
        return self._failure() if self._verdict.is_rejected else None

    def report_unchecked(self, why: str) -> None:
        """Give changes that have no result yet the result "not checked"."""
        changes = self._changes()
        if changes.in_call or (changes.versions and changes.revision != self._reported):
            earlier = self._verdict.is_rejected and self._verdict.summary
            summary = f"Not checked: {why}." + (f" At the last check: {earlier}" if earlier else "")
            self._verdict, self._checked, self._reported = Verdict(), None, changes.revision
            self._context.emit(ev.Verification((), "not_checked", summary, needs_review=True))

    async def lasting_failures(self) -> FailureIds:
        """The failures that this turn left, if no file has changed since."""
        if self._fingerprint is None or self._fingerprint != await self._take_fingerprint():
            return {}
        results = self._verdict.results
        return {r.check.name: {f.id for f in (*r.new, *r.old)} - {TIMED_OUT} for r in results}

    def remember(self, failures: FailureIds) -> None:
        """Take these for old failures, which saves running the code without the change."""
        self._checker.comparison.old_ids.update(failures)

    async def _remind_of_leftovers(self, changes: FileChanges) -> Continue | None:
        """The model hears of them once. A small one gives no reasons, so the user hears too."""
        profile, prompts = self._context.state.profile, " ".join(self._activity.prompts)
        if not re.search(r"\d", prompts) or (self._leftovers_told and not profile.is_small):
            return None
        from kthulu.features.verification.leftovers import leftovers

        guard = self._workspace.guard
        places = "\n".join(await asyncio.to_thread(leftovers, prompts, changes, guard))
        if places and profile.supports("conversation") and not self._leftovers_told:
            self._leftovers_told = True
            return Continue(read_prompt(__file__, "leftovers", places=places), "leftovers")
        if places:
            self._context.emit(ev.Notice(f"The old value still stands here:\n{places}", "warning"))
        return None

    async def _changes_before_committing(self, command: str) -> bool:
        guard, checks = self._workspace.guard, await self._checker.checks(())

        def is_check(text: str) -> bool:
            return runs_tests(checks, text) or any(is_same(c, text, guard.root) for c in checks)

        return bool(checks) and changes_before_commit(command, guard, is_check)

    def _changes(self) -> FileChanges:
        activity = self._activity
        if not activity.checkpoint:
            return FileChanges(dict(activity.edits), revision=sum(activity.edits.values()))
        if activity.commands and activity.only_moved:
            return FileChanges({}, revision=1)
        return turn_changes(self._workspace.root, self._settings.checkpoints, activity.checkpoint)

    async def _check(self, changes: FileChanges) -> Verdict:
        """Run the checks, unless nothing has happened that could change their result."""
        activity = self._activity
        # A command may have installed what was missing, and a message may have changed the task.
        progress = (activity.successes, len(activity.prompts))
        passed = (changes.versions, None)
        if self._checked in (passed, (changes.versions, progress)):
            self._reported = changes.revision
            return self._verdict
        verdict = await self._checker.check(changes, activity)
        self._fingerprint = await self._take_fingerprint() if verdict.new or verdict.old else None
        self._checked = passed if verdict.status == "passed" else (changes.versions, progress)
        self._verdict, self._reported = verdict, changes.revision
        self._context.emit(verdict.event())
        return verdict

    def _may_repair(self, changes: FileChanges, verdict: Verdict) -> bool:
        profile, told = self._context.state.profile, self._told
        if not profile.supports("conversation") or (told and told[-1][0] == changes.revision):
            return False
        # The same failure once more may only mean that it was misread; twice more is a stall.
        stalled = [report for _, report in told].count(verdict.report) > 1
        return not stalled and len(told) < self._settings.solve.repairs

    async def _tell_model(self, changes: FileChanges, verdict: Verdict) -> Continue:
        note = read_prompt(__file__, "failing", failures=verdict.report)
        # The first time, the failing lines are usually all that it needs.
        if self._told and not self._context.state.profile.is_small:
            from kthulu.features.verification.reflection import reflect

            report = f"{verdict.report}\n\n{await self._located(verdict)}".rstrip()
            note = read_prompt(__file__, "failing", failures=report)
            if self._settings.solve.reflect:
                note += f"\n\n{await reflect(self._context, report)}".rstrip()
        self._told.append((changes.revision, verdict.report))
        return Continue(note, "verification")

    async def _located(self, verdict: Verdict) -> str:
        from kthulu.solver.locate import locate

        if not (failures := [each for each in verdict.new or verdict.old if each.file]):
            return ""
        async with self._services.open_trials(self._context) as trials:
            return await locate(failures, self._workspace.guard, trials) if trials else ""

    def _only_new_tests_fail(self, changes: FileChanges, verdict: Verdict) -> bool:
        """Whether the work is tests alone, so that no code was broken to make them fail."""
        changed = (os.path.relpath(path, self._workspace.root) for path in changes.versions)
        return (
            bool(verdict.new) and not verdict.fix_requested and all(map(is_only_for_tests, changed))
        )

    async def _without_changes(
        self, reply: ev.AssistantMessage, changes: FileChanges
    ) -> Continue | Halt | None:
        context, activity = self._context, self._activity
        if self._told:
            return Halt("No file was changed: the model took back its failing change.", "failed")
        if changes.revision or not may_owe_a_change(context, activity, reply, self._workspace.root):
            return None
        why = "not_made" if activity.intent else await self._questions.why_unchanged()
        if why is None:
            context.emit(ev.Notice("No file was changed."))
        if why not in OWED:
            return None
        if why == "unable":
            return Halt("No file was changed: the model could not make the change.", "failed")
        if self._reminders == MAX_REMINDERS:
            return Halt(NOT_MADE, "failed")
        self._reminders += 1
        context.emit(ev.ReplyForm("call"))
        return Continue(read_prompt(__file__, "not_made"), "claim")

    async def _try_again(self, changes: FileChanges, count: int) -> str | None:
        """The answer of the further attempt that has replaced the work, or None if none has."""
        from kthulu.features.verification.attempts import Attempts

        attempts = Attempts(self._services, self._context, self._checker, self._activity, changes)
        if not (winner := await attempts.run(count, self._verdict)):
            return None
        self._verdict, self._checked, self._fingerprint = winner.verdict, None, None
        await self._workspace.wait_for_record()
        self._reported = self._changes().revision
        self._context.emit(winner.verdict.event())
        return winner.answer

    def _failure(self) -> Halt:
        undo = f" {UNDO}" if self._activity.checkpoint else ""
        return Halt(f"{self._verdict.summary}{undo}", "failed")

    async def _take_fingerprint(self) -> int | None:
        def fingerprint() -> int | None:
            workspace = self._workspace
            with suppress(ToolError, OSError):  # too many files to list
                paths = [
                    r / n for r in workspace.guard.roots for n in files_under(r, workspace.guard)
                ]
                return hash(frozenset((path, path.lstat().st_ctime_ns) for path in paths))
            return None

        return await asyncio.to_thread(fingerprint)
