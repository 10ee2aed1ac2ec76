"""The result of checking some work, and what the model and the user are told of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from kthulu.features.verification.comparison import CheckResult
from kthulu.features.verification.weakening import Weakening
from kthulu.protocol import events as ev
from kthulu.protocol.text import one_line
from kthulu.workspace.checks.failures import describe

MAX_NAMED = 5
MAX_LOGGED = 50


@dataclass
class Verdict:
    results: Sequence[CheckResult] = ()
    fix_requested: bool = False
    """Whether the failures that were there before are what the user asked to have fixed."""
    weakening: Weakening = Weakening()  # noqa: RUF009
    weakening_requested: bool | None = None
    """Whether the request calls for those changes to the tests; None when that is not known."""
    not_checked: str = ""
    """Why no check ran."""
    untested: bool = False
    """No test was written for the change, and none was known to fail without it."""

    @property
    def new(self) -> list[ev.Failure]:
        return [failure for result in self.results for failure in result.new]

    @property
    def old(self) -> list[ev.Failure]:
        return [failure for result in self.results for failure in result.old]

    @property
    def is_rejected(self) -> bool:
        """Whether the work itself is at fault, as it is not for failures that it only found."""
        return bool(self.new) or self.fix_requested or self.weakening_requested is False

    @property
    def status(self) -> Literal["passed", "failing", "not_checked"]:
        if self.is_rejected or any(r.old and not r.skipped for r in self.results):
            return "failing"
        unsure = self.weakening.unknown or (self.test_changes and not self.weakening_requested)
        skipped = not self.results or any(result.skipped for result in self.results)
        return "not_checked" if unsure or skipped else "passed"

    @property
    def test_changes(self) -> str:
        """What running the original tests showed; empty when the tests ask as much as before."""
        found = {
            "Changed or removed, and failing as first written": self.weakening.failing,
            "No longer run": self.weakening.missing,
            "Passing without reaching their last assertion": self.weakening.unreached,
        }
        return " ".join(f"{what}: {names(ids)}." for what, ids in found.items() if ids)

    @property
    def summary(self) -> str:
        """For the user."""
        return " ".join(filter(None, self._sentences()))

    @property
    def report(self) -> str:
        """For the model."""
        parts: list[str] = []
        for result in self.results:
            if failures := result.new + result.old * self.fix_requested:
                parts += (f"`{result.check.command}` fails:\n{describe(failures)}", result.blocked)
                parts += [_unknown_if_new(result)] * bool(result.new)
        parts += [self.test_changes] * (self.weakening_requested is False)
        return "\n\n".join(filter(None, parts))

    def event(self) -> ev.Verification:
        notable = self.test_changes or self.untested or any(result.flaky for result in self.results)
        needs_review = self.status != "passed" or bool(notable)
        return ev.Verification(self.checks(), self.status, self.summary, needs_review=needs_review)

    def checks(self) -> tuple[ev.Check, ...]:
        checks = []
        for result in self.results:
            failures = (*result.new, *result.old)
            if result.new or not result.skipped or (failures and self.fix_requested):
                passed = not failures and self.weakening_requested is not False
                shown = failures if self.fix_requested else result.new or failures
                detail = describe(shown) or ("" if passed else self.test_changes)
                checks.append(ev.Check(result.check.name, passed, detail, failures[:MAX_LOGGED]))
        return tuple(checks)

    def _sentences(self) -> Iterator[str]:
        if self.not_checked:
            yield f"Not checked: {self.not_checked}."
        if self.new:
            unknown = next(filter(None, map(_unknown_if_new, self.results)), "")
            yield f"{'Failing' if unknown else 'Newly failing'}: {names(f.id for f in self.new)}."
            yield unknown
        if old := [
            f.id for r in self.results for f in r.old if self.fix_requested or not r.skipped
        ]:
            yield f"{'Still failing' if self.fix_requested else 'Failing as before'}: {names(old)}."
        passed = [r.check.name for r in self.results if not (r.new or r.old or r.skipped)]
        if passed and self.status != "failing":
            yield f"Passed: {', '.join(passed)}."
        if self.untested and self.status == "passed":
            yield "No test was written for this change, so it is not checked that it is right."
        for result in self.results:
            yield result.blocked.replace("The user can", "You can")
            if result.skipped:
                what = (
                    "Only the tests nearest the change ran in"
                    if result.partial
                    else "Not checked with"
                )
                yield f"{what} {result.check.name}: {result.skipped}."
                yield f"Failing as before: {names(f.id for f in result.old)}." * (
                    bool(result.old) and not self.fix_requested
                )
            elif result.partial:
                yield "The other tests were not run."
            if result.flaky:
                yield f"Failed in one of two runs, so not counted: {names(result.flaky)}."
        yield self.test_changes
        if self.weakening.unknown:
            yield f"The original tests could not be run: {self.weakening.unknown}."
        if self.weakening.unknown or (self.test_changes and not self.weakening_requested):
            yield "Review the changes to the tests."


def names(ids: Iterable[str]) -> str:
    listed = [one_line(id, 80).rstrip(".") for id in ids]
    more = f" and {len(listed) - MAX_NAMED:,} more" if len(listed) > MAX_NAMED else ""
    return ", ".join(listed[:MAX_NAMED]) + more


def _unknown_if_new(result: CheckResult) -> str:
    why = result.new and result.not_compared
    return f"It is not known whether that is new: {why}." if why else ""
