"""A lease as plain data, and sums over it. Sizes are MiB; times are seconds on any one clock."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from kthulu.boss.hardware import Memory as Memory
from kthulu.config.settings import PRIORITIES, Priority


class SchedulerRules(Struct, frozen=True):
    ageing: float = 120
    """A wait this long is worth one step of priority."""
    turn: float = 20
    """A busy model keeps another of its priority waiting for this long."""
    grace: float = 30


class Lease(Struct, frozen=True, kw_only=True):
    id: str = ""
    holder: str
    choices: tuple[Memory, ...]
    """Any one of these will do."""
    priority: Priority = "normal"
    is_model: bool = False
    """A model loses nothing by giving way. Any other holder is a job, which does."""
    patient: bool = True
    """An impatient lease takes only what is free now, and preempts nobody."""
    asked: float = 0
    displacing: bool = False
    """Others were preempted for this lease, so what they free is reserved for it."""
    memory: Memory | None = None
    """The memory is None while the lease waits."""
    granted: float = 0
    ttl: float = 60
    renewed: float = 0
    pinned: bool = False
    """Its processes are known to be alive, so no deadline frees its memory."""
    idle_since: float | None = None
    noticed: float | None = None
    noticed_for: str = ""

    @property
    def rank(self) -> int:
        """The priority as a number, where lower is more urgent."""
        return PRIORITIES.index(self.priority)

    def due(self, rules: SchedulerRules) -> float:
        """Return the lease's sort key in the queue, which weighs priority against waiting."""
        return self.asked + self.rank * rules.ageing

    def passed(self, waiter: "Lease", rules: SchedulerRules) -> bool:
        """Return whether this holder was served although it was behind the waiter."""
        return self.granted >= waiter.asked and self.due(rules) > waiter.due(rules)


def lease_variable(lease_id: str) -> str:
    """Return the name of the variable that every process of a job inherits."""
    return f"KTHULU_LEASE_{lease_id}"


def total(leases: Iterable[Lease]) -> Memory:
    result: Memory = {}
    for lease in leases:
        result = plus(result, lease.memory or {})
    return result


def plus(one: Mapping[str, int], other: Mapping[str, int]) -> Memory:
    return {device: one.get(device, 0) + other.get(device, 0) for device in {**one, **other}}


def minus(one: Mapping[str, int], other: Mapping[str, int]) -> Memory:
    return plus(one, {device: -mib for device, mib in other.items()})


def fits(wanted: Mapping[str, int], available: Mapping[str, int]) -> bool:
    return all(mib <= available.get(device, 0) for device, mib in wanted.items() if mib)
