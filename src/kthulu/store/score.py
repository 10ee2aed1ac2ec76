"""Computes the automatic score from a session's events and from which turns were undone."""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from msgspec import Struct

from kthulu.protocol import events as ev
from kthulu.store.records import Evidence, Score, Status

STEP_LIMITS = (15, 40)
"""Each limit that the average turn exceeds costs a point, here and below."""
FAILED_CALL_LIMITS = (0.15, 0.35)
FAILED_CHECK_LIMITS = (0.5, 2)
Checks = Literal["", "passed", "failed", "none"]
_INTERRUPTED = "Interrupted before a result was recorded."
"""Logs have no other sign of a call that was cancelled."""


class TurnStats(Struct, array_like=True):
    prompts: list[int] = []
    status: Status = "unfinished"
    checks: Checks = ""
    """This is empty when the turn neither edited nor checked anything."""
    failed_checks: int = 0
    steps: int = 0
    calls: int = 0
    failed_calls: int = 0
    refused: bool = False
    edited: bool = False
    has_status: bool = False
    """A verification gave the turn a status, which the check of a plan's step cannot change."""

    @property
    def completed(self) -> bool:
        """A turn that was refused a call and changed nothing has not done its work."""
        return self.status == "done" and (self.edited or not self.refused)


def has_failed(result: ev.ToolResult) -> bool:
    """A refused or cancelled call does not count as a failure."""
    return result.is_error and not result.refused and not was_interrupted(result)


def was_interrupted(result: ev.ToolResult) -> bool:
    return result.is_error and result.content.startswith(_INTERRUPTED)


def checks_of(event: ev.Verification) -> Checks:
    """Returns what a verification shows about the work; empty if it shows nothing."""
    if event.status == "not_checked":
        return "none"
    if event.status == "failing" or not all(check.passed for check in event.checks):
        return "failed"
    return "passed" if (event.status or event.checks) and not event.before else ""


def apply_event(turns: list[TurnStats], event: ev.Event) -> None:
    over = not turns or turns[-1].status != "unfinished"
    if over and isinstance(event, ev.UserMessage | ev.TurnComplete):
        turns.append(TurnStats())
    if not turns:
        return
    turn = turns[-1]
    if isinstance(event, ev.AssistantMessage):
        turn.steps += not event.relayed
    elif isinstance(event, ev.ToolResult):
        turn.calls += 1
        turn.failed_calls += has_failed(event)
        turn.refused |= bool(event.refused)
        if event.diff and not event.is_error:
            turn.checks, turn.edited = "none", True
    elif isinstance(event, ev.UserMessage):
        turn.prompts.append(event.seq)
    elif isinstance(event, ev.Verification) and (checks := checks_of(event)):
        if event.status or checks == "failed" or over or not turn.has_status:
            turn.checks = checks
        turn.has_status |= bool(event.status) and not event.before
        # What fails before the model's first step is the task, and no fault of the model's.
        turn.failed_checks += checks == "failed" and not over and turn.steps > 0
    elif isinstance(event, ev.TurnComplete):
        turn.status = event.outcome


def score_events(
    events: Iterable[ev.Event], undone: Collection[int] = ()
) -> tuple[Evidence, Score | None]:
    """Scores a session once a turn has ended; `undone` holds the `seq` of undone prompts."""
    turns: list[TurnStats] = []
    for event in events:
        apply_event(turns, event)
    return score_turns(turns, undone)


def score_turns(
    turns: Sequence[TurnStats], undone: Collection[int]
) -> tuple[Evidence, Score | None]:
    gone = set(undone)
    kept = [turn for turn in turns if gone.isdisjoint(turn.prompts)]
    evidence = Evidence(
        turns=len(turns),
        done=sum(turn.completed for turn in kept),
        undone=len(turns) - len(kept),
        checks=next((turn.checks for turn in reversed(kept) if turn.checks), "none"),
        failed_checks=sum(turn.failed_checks for turn in turns),
        steps=sum(turn.steps for turn in turns),
        calls=sum(turn.calls for turn in turns),
        failed_calls=sum(turn.failed_calls for turn in turns),
    )
    ended = [turn for turn in turns if turn.status != "unfinished"]
    if not ended:
        return evidence, None
    if evidence.undone and not any(turn.checks for turn in kept):
        return evidence, Score(1, 1, 1, min(_efficiency(evidence), 2))
    completeness = 1 + 4 * evidence.done // len(ended)
    efficiency = min(_efficiency(evidence), 5 if evidence.done else 2)
    if evidence.checks == "failed":  # even where the user asked for a failing test
        return evidence, Score(1, min(completeness, 2), 2, min(efficiency, 3))
    passed = evidence.checks == "passed"
    if not evidence.done or ended[-1].status in ("failed", "stopped"):
        correctness = 2
    else:
        correctness = 5 - bool(evidence.undone) if passed else 3
    rounds = evidence.failed_checks / evidence.turns
    quality = 5 - _penalty(rounds, FAILED_CHECK_LIMITS) if passed else 3
    return evidence, Score(correctness, min(completeness, 5 if passed else 4), quality, efficiency)


def _efficiency(evidence: Evidence) -> int:
    failing = max(evidence.failed_calls - 1, 0) / max(evidence.calls, 1)  # the first is free
    steps = evidence.steps / evidence.turns
    return 5 - _penalty(steps, STEP_LIMITS) - _penalty(failing, FAILED_CALL_LIMITS)


def _penalty(value: float, limits: tuple[float, ...]) -> int:
    return sum(value > limit for limit in limits)
