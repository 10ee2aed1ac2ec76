"""Pairs an attempt that failed with one that passed at the same task."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kthulu.protocol.messages import Json
from kthulu.training.collect.example import Pair
from kthulu.training.collect.native import Transcript
from kthulu.training.split import digest

DAY = 86_400


class Trajectory(NamedTuple):
    task: str
    digest: str
    build: Callable[[], tuple[Transcript, list[Json]] | None]
    """The opening and what followed are built lazily, since few attempts become a pair."""
    time: float = 0.0
    """This is set where only the prompt identifies a task, which may differ a day later."""


class Pairs:
    def __init__(self) -> None:
        self._passed: dict[str, list[Trajectory]] = defaultdict(list)
        self._failed: dict[str, list[Trajectory]] = defaultdict(list)

    def add(self, key: str, attempt: Trajectory, *, passed: bool) -> None:
        (self._passed if passed else self._failed)[key].append(attempt)

    def __iter__(self) -> Iterator[Pair]:
        """Yields pairs with the failure's prompt, since a later attempt's may mention it."""
        for key, failures in self._failed.items():
            passed = self._passed.get(key, [])
            seen = {each.digest for each in passed}
            for failed in (each for each in failures if each.digest not in seen):
                built = (each.build() for each in passed if abs(each.time - failed.time) < DAY)
                if (chosen := next(filter(None, built), None)) and (rejected := failed.build()):
                    seen.add(failed.digest)
                    opening, messages = rejected
                    yield Pair(
                        task=failed.task,
                        prompt=_without_weights(opening.messages),
                        chosen=_without_weights(chosen[1]),
                        rejected=_without_weights(messages),
                        tools=opening.tools,
                    )


def content_digest(messages: list[Json]) -> str:
    """Returns a digest of what the model wrote, ignoring the ids of its calls."""
    own = (each for each in messages if each["role"] == "assistant")
    return digest([(m["content"], [c["function"] for c in m.get("tool_calls", ())]) for m in own])


def _without_weights(messages: list[Json]) -> list[Json]:
    keys = ("weight", "prefilled")
    return [{k: v for k, v in each.items() if k not in keys} for each in messages]
