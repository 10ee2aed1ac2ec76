"""The plan and its steps, as the log stores them."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from kthulu.protocol import events as ev

Status = Literal["pending", "in_progress", "done", "failed"]


class Step(Struct, frozen=True):
    text: str
    tools: tuple[str, ...] = ()
    check: str = ""
    """A command that has to succeed before the step is done."""
    status: Status = "pending"


class Planned(ev.Event, frozen=True, tag="planned"):
    """The whole plan, from here on. The `plan` event after it is what front ends show."""

    steps: tuple[Step, ...]
    task: str = ""
    options: tuple[str, ...] = ()
    decision: str = ""
    approved: bool = False
    approved_checks: tuple[str, ...] = ()
    """The user saw these commands when they approved. A check that came later still asks."""

    @property
    def open(self) -> list[int]:
        """Returns the numbers of the steps that have not ended."""
        return [n for n, s in enumerate(self.steps, 1) if s.status in ("pending", "in_progress")]

    @property
    def checks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (step.check.strip() for step in self.steps))))

    def shown(self) -> ev.Plan:
        return ev.Plan(tuple(ev.PlanStep(_line(step), step.status) for step in self.steps))

    def listed(self) -> str:
        return "\n".join(f"{n}. [{s.status}] {_line(s)}" for n, s in enumerate(self.steps, 1))

    def reasons(self) -> str:
        rows = [("Task", self.task), *(("Option", each) for each in self.options)]
        rows += [("Decision", self.decision), *(("Runs unasked", each) for each in self.checks)]
        return "\n".join(f"{name}: {text}" for name, text in rows if text)


def latest(events: Sequence[ev.Event]) -> Planned | None:
    return next((event for event in reversed(events) if isinstance(event, Planned)), None)


def _line(step: Step) -> str:
    extras = (", ".join(step.tools), f"check: {step.check}" if step.check else "")
    return f"{step.text} ({'; '.join(filter(None, extras))})" if any(extras) else step.text
