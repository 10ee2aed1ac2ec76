"""From a set of changes to a verdict: chooses the checks, runs them, and asks what was meant."""

import asyncio
import os
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from kthulu.config.settings import Settings, VerifySettings
from kthulu.features.verification.activity import Activity
from kthulu.features.verification.comparison import REST_SHARE, CheckResult, Comparison
from kthulu.features.verification.intent import IntentQuestions
from kthulu.features.verification.runner import Runner, Selection
from kthulu.features.verification.verdict import Verdict
from kthulu.features.verification.weakening import Weakening, find_weakening, original_tests
from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context
from kthulu.workspace.changes.turn import FileChanges
from kthulu.workspace.checks.failures import describe, ran_no_test
from kthulu.workspace.checks.finding import Check
from kthulu.workspace.checks.selection import checks_for, is_same, runs_tests, selectable_tests
from kthulu.workspace.checks.testfiles import holds_tests
from kthulu.workspace.workspace import Workspace

NO_CHECKS = "no tests or type checks were found (verify.commands names them)"
_DOCUMENTS = (".md", ".rst", ".adoc", ".png", ".jpg", ".svg", "LICENSE", ".gitignore")


class Checker:
    """For one turn's work in one workspace: the user's folder, or a further attempt's copy."""

    def __init__(
        self,
        settings: Settings,
        runner: Runner,
        context: Context,
        workspace: Workspace,
        questions: IntentQuestions,
    ) -> None:
        self.comparison = Comparison(runner, context, workspace)
        self.to_fix: set[str] = set()
        """The failures that are known to be the task."""
        self._settings, self._runner, self._context = settings, runner, context
        self._workspace, self.questions = workspace, questions

    def in_copy(self, workspace: Workspace) -> "Checker":
        """A checker for another attempt at the same task."""
        other = Checker(self._settings, self._runner, self._context, workspace, self.questions)
        other.to_fix = self.to_fix
        return other

    async def baseline(self, test_files: Sequence[str] = (), names: Sequence[str] = ()) -> Verdict:
        """Run the project's checks on the files as they are, or just these tests if that works."""
        checks, seconds = await self.checks(()), self._verify.seconds
        await self._runner.ask(self._context, checks)
        parts = [Selection(each, seconds, selectable_tests(each, test_files)) for each in checks]
        parts = [part._replace(names=names) for part in parts if part.only] or parts
        results = [await self.comparison.baseline(part) for part in parts]
        return Verdict(results, any(r.old for r in results), not_checked=NO_CHECKS * (not checks))

    async def check(self, changes: FileChanges, activity: Activity) -> Verdict:
        root, seconds = self._workspace.root, self._verify.seconds
        names = [os.path.relpath(path, root) for path in changes.versions]
        checks = await self.checks([*names, ""] if self.to_fix else names)
        only_documents = all(name.endswith(_DOCUMENTS) for name in names)
        if only_documents and not self.to_fix:  # tests may read them
            checks, seconds = [c for c in checks if c.kind == "tests"], seconds * REST_SHARE
        if checks and await self._are_checks_forbidden(activity, checks):
            return Verdict(not_checked="you said not to run the checks")
        restored = original_tests(root, changes)
        # The model's own run does not list the tests that passed.
        rerun = restored or ran_no_test(activity.passed_output)
        due = [c for c in checks if rerun or not is_same(c, activity.passed_command, root)]
        await self._runner.ask(self._context, due)
        results = [
            await self.comparison.check(check, changes, seconds, thorough=bool(self.to_fix))
            if check in due
            else CheckResult(check)
            for check in checks
        ]
        verdict = Verdict(results, not_checked=NO_CHECKS * (not checks))
        verdict.fix_requested = await self._is_fix_requested(verdict)
        # A small model calls wrong work done, and tests that passed before do not notice.
        is_covered = self.to_fix or only_documents or any(map(holds_tests, names))
        verdict.untested = self._context.state.profile.is_small and not is_covered
        if restored and not verdict.is_rejected:
            verdict.weakening = await find_weakening(
                self._runner, self._context, self._workspace, self._verify, restored, results
            )
        elif restored is None and any(map(holds_tests, names)):
            verdict.weakening = Weakening(unknown="the files could not be had as they were")
        if verdict.test_changes:
            verdict.weakening_requested = await self._is_weakening_requested(verdict, names)
        return verdict

    async def _are_checks_forbidden(self, activity: Activity, checks: list[Check]) -> bool:
        """The model says. It is not asked again until the user has said something new."""
        if not activity.prompts or any(runs_tests(checks, each) for each in activity.commands):
            return False
        for event in reversed(self._context.state.events):
            if isinstance(event, ev.UserMessage | ev.Rewind):
                break
            if isinstance(event, ev.Intent) and event.question == "tests_now":
                return event.answer == "skip"
        return await self.questions.are_tests_forbidden()

    async def _is_fix_requested(self, verdict: Verdict) -> bool:
        old = {failure.id for failure in verdict.old}
        if old and not self.to_fix:
            failures = describe(verdict.old)
            return bool(await self.questions.confirm("fix_requested", failures=failures))
        return bool(old & self.to_fix)

    async def _is_weakening_requested(self, verdict: Verdict, changed: list[str]) -> bool | None:
        finding, failing = verdict.test_changes, verdict.weakening.failing
        requested = await self.questions.confirm("test_change_requested", finding=finding)
        if requested is None and self.to_fix:
            return False
        # Failing tests that pass by no change but their own rest on the model's word alone.
        on_its_word = requested and failing and all(map(holds_tests, changed))
        return None if on_its_word else requested

    async def checks(self, changed: Collection[str]) -> list[Check]:
        return await asyncio.to_thread(checks_for, self._verify, self._workspace.root, changed)

    @property
    def _verify(self) -> VerifySettings:
        """A small model writes endless loops, and one must not use up the whole time budget."""
        verify, budget = self._settings.verify, self._settings.budget.seconds
        if budget and self._context.state.profile.is_small:
            return replace(verify, seconds=min(verify.seconds, budget / 6))
        return verify
