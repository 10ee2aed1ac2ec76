"""Pairs an attempt that failed with one that passed at the same task."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kthulu.protocol.messages import Json
from kthulu.training.collect.example import Pair
from kthulu.training.split import digest

DAY = 86_400


class Trajectory(NamedTuple):
    task: str
    opening: Callable[[], tuple[list[Json], list[Json]]]
    """The prompt and tools are built lazily, since they are large and few become a pair."""
    messages: list[Json]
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
            seen = {content_digest(each.messages) for each in passed}
            for failed in failures:
                chosen = next((p for p in passed if abs(p.time - failed.time) < DAY), None)
                if chosen and (rejected := content_digest(failed.messages)) not in seen:
                    seen.add(rejected)
                    prompt, tools = failed.opening()
                    yield Pair(
                        task=chosen.task,
                        prompt=_without_weights(prompt),
                        chosen=_without_weights(chosen.messages),
                        rejected=_without_weights(failed.messages),
                        tools=tools,
                    )


def content_digest(messages: list[Json]) -> str:
    """Returns a digest of what the model wrote, ignoring the ids of its calls."""
    own = (each for each in messages if each["role"] == "assistant")
    return digest([(m["content"], [c["function"] for c in m.get("tool_calls", ())]) for m in own])


def _without_weights(messages: list[Json]) -> list[Json]:
    keys = ("weight", "prefilled")
    return [{k: v for k, v in each.items() if k not in keys} for each in messages]
