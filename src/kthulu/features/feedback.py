"""`/feedback`: a person's rating of the session. `kthulu feedback` shares the words."""

import re
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from kthulu.config.settings import Settings
from kthulu.protocol.errors import UsageError
from kthulu.protocol.events import Event
from kthulu.protocol.extension import Command, Context
from kthulu.protocol.text import one_line, printable
from kthulu.services import Services
from kthulu.store.sessions import log_path

if TYPE_CHECKING:
    from kthulu.store.records import Marks, Rating, Score

USAGE = (
    "Give correctness, completeness, code quality and efficiency from 1 to 5, then any comment: "
    "/feedback 5 4 4 3. One number stands for all four."
)


def create(services: Services) -> list[Command]:
    text = "Rate this session from 1 to 5: N N N N [comment]"
    return [] if services.parent else [Command("feedback", text, partial(_rate, services.settings))]


async def _rate(settings: Settings, context: Context, arguments: str) -> str:
    from kthulu.store import annotations
    from kthulu.store.push import deliver

    log = log_path(context.id)
    if not log.exists():
        raise UsageError("There is nothing to rate yet. Send a prompt first.")
    if not arguments:
        return f"{standing(context.state.events, annotations.read(log))}\n{USAGE}"
    rating = annotations.rate(log, _parsed(arguments))
    deliver(settings)
    return f"Rated: {in_words(rating)}."


def standing(events: Iterable[Event], marks: "Marks") -> str:
    from kthulu.store.score import score_events

    evidence, score = score_events(events, marks.undone)
    lines = [f"Your rating: {in_words(marks.rating) if marks.rating else 'none yet'}."]
    if marks.rating and marks.rating.comment:
        lines.append(f"  {printable(one_line(marks.rating.comment, 200))}")
    if score:
        checks = "not checked" if evidence.checks == "none" else f"checks {evidence.checks}"
        lines += [
            f"Automatic score: {in_words(score)}.",
            f"  Turns done: {evidence.done} of {evidence.turns}; undone: {evidence.undone}; "
            f"{checks}; steps: {evidence.steps}; failed calls: {evidence.failed_calls}.",
        ]
    return "\n".join(lines)


def in_words(score: "Score") -> str:
    from kthulu.store.records import DIMENSIONS

    return ", ".join(f"{name.replace('_', ' ')} {getattr(score, name)}" for name in DIMENSIONS)


def _parsed(arguments: str) -> "Rating":
    from kthulu.store.records import Rating

    found = re.fullmatch(r"((?:[0-9]{1,3}(?:[\s,]+|$)){1,4})(.*)", arguments, re.DOTALL)
    numbers = [int(each) for each in re.findall("[0-9]+", found[1])] if found else []
    if found is None or len(numbers) not in (1, 4):
        raise UsageError(USAGE)
    correctness, completeness, quality, efficiency = (numbers * 4)[:4]
    return Rating(correctness, completeness, quality, efficiency, found[2].strip())
