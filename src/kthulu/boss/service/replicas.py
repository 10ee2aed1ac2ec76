"""Which of several servers with one model a conversation goes to."""

import time
from collections import Counter
from collections.abc import Sequence

from kthulu.config.settings import Upstream

COOLDOWN_SECONDS = 10
MAX_CONVERSATIONS = 10_000


class Replicas:
    def __init__(self) -> None:
        self.requests = Counter[Upstream]()
        self._assigned: dict[tuple[str, str], Upstream] = {}
        self._failed: dict[Upstream, float] = {}
        self._last_assigned: dict[Upstream, float] = {}

    def ranked(self, replicas: Sequence[Upstream], conversation: str) -> list[Upstream]:
        """Order replicas: the conversation's own, then the least busy and least recent."""
        home, now = self._assigned.get((replicas[0].model, conversation)), time.monotonic()

        def rank(each: Upstream) -> tuple[float, ...]:
            cooling_down = each in self._failed and now < self._failed[each] + COOLDOWN_SECONDS
            assigned = self._last_assigned.get(each, -1)
            return cooling_down, each != home, self.requests[each], assigned

        return sorted(replicas, key=rank)

    def assign(self, replica: Upstream, conversation: str) -> None:
        key = replica.model, conversation
        if self._assigned.pop(key, None) != replica:
            self._last_assigned[replica] = time.monotonic()
        self._assigned[key] = replica
        if len(self._assigned) > MAX_CONVERSATIONS:
            del self._assigned[next(iter(self._assigned))]

    def mark_failed(self, replica: Upstream) -> None:
        self._failed[replica] = time.monotonic()
