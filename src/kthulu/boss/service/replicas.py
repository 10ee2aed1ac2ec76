"""Which of several servers with one model a conversation goes to."""

from collections import Counter
from collections.abc import Callable, Sequence

from kthulu.config.settings import Upstream

SHUNNED_SECONDS = 10
MOST_REMEMBERED = 10_000


class Replicas:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.requests = Counter[Upstream]()
        self._clock = clock
        self._homes: dict[tuple[str, str], Upstream] = {}
        self._failed: dict[Upstream, float] = {}
        self._settled: dict[Upstream, float] = {}

    def order(self, replicas: Sequence[Upstream], conversation: str) -> list[Upstream]:
        """Its own first; then the least busy, and whichever took a new one longest ago."""
        home, now = self._homes.get((replicas[0].model, conversation)), self._clock()

        def rank(each: Upstream) -> tuple[float, ...]:
            shunned = each in self._failed and now < self._failed[each] + SHUNNED_SECONDS
            return shunned, each != home, self.requests[each], self._settled.get(each, -1)

        return sorted(replicas, key=rank)

    def stick(self, replica: Upstream, conversation: str) -> None:
        key = replica.model, conversation
        if self._homes.pop(key, None) != replica:
            self._settled[replica] = self._clock()
        self._homes[key] = replica
        if len(self._homes) > MOST_REMEMBERED:
            del self._homes[next(iter(self._homes))]

    def shun(self, replica: Upstream) -> None:
        self._failed[replica] = self._clock()
