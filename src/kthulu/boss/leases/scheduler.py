"""Decides which leases expire, are granted and are preempted, with pure functions.

Sizes are MiB, and times are seconds on any one clock.
"""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from kthulu.boss.hardware import Memory
from kthulu.config.settings import PRIORITIES, Priority

KILL_SECONDS = 5
"""After the grace period, a holder has this long to kill its own work."""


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


def schedule(
    leases: Collection[Lease], available: Memory, now: float, rules: SchedulerRules
) -> dict[str, Lease]:
    """Return the leases after one round. `available` leaves out what other programs use."""
    held = {
        each.id: each
        for each in leases
        if each.memory is not None
        and (each.pinned or not (is_expired(each, now) or is_overdue(each, now, rules)))
    }
    free = minus(available, total(held.values()))
    # What will be free once preempted holders have left, and earlier waiters are served.
    soon = plus(free, total(each for each in held.values() if each.noticed is not None))
    waiting: dict[str, Lease] = {}
    blocked: list[Lease] = []
    for waiter in queue(leases, rules):
        possible = [choice for choice in waiter.choices if fits(choice, available)]
        allowed = [
            choice
            for choice in possible
            if all(_may_pass(waiter, choice, b, held.values(), available, rules) for b in blocked)
        ]
        if ready := [choice for choice in allowed if fits(choice, free) and fits(choice, soon)]:
            choice = max(ready, key=lambda each: sum(free.get(device, 0) for device in each))
            held[waiter.id] = replace(waiter, memory=choice, granted=now, renewed=now)
            free, soon = minus(free, choice), minus(soon, choice)
        elif option := _cheapest_eviction(waiter, allowed, soon, held.values(), now, rules):
            choice, leaving = option
            held |= {e.id: replace(e, noticed=now, noticed_for=waiter.holder) for e in leaving}
            soon = minus(plus(soon, total(leaving)), choice)
            waiting[waiter.id] = replace(waiter, displacing=waiter.displacing or bool(leaving))
        else:
            waiting[waiter.id] = replace(waiter, displacing=False)
            # One that only other programs keep out holds nobody up: they may never leave.
            blocked += [waiter] if possible else []
    return held | waiting


def queue(leases: Iterable[Lease], rules: SchedulerRules) -> list[Lease]:
    waiters = (each for each in leases if each.memory is None)
    return sorted(waiters, key=lambda each: (not each.displacing, each.due(rules)))


def is_expired(lease: Lease, now: float) -> bool:
    return now >= lease.renewed + lease.ttl


def is_overdue(lease: Lease, now: float, rules: SchedulerRules) -> bool:
    return lease.noticed is not None and now >= lease.noticed + rules.grace + KILL_SECONDS


def _cheapest_eviction(
    waiter: Lease,
    choices: list[Memory],
    free: Memory,
    holders: Collection[Lease],
    now: float,
    rules: SchedulerRules,
) -> tuple[Memory, list[Lease]] | None:
    """Return the choice that costs others least, and the holders to preempt for it."""
    options = [
        (choice, leaving)
        for choice in (choices if waiter.patient else ())
        if (leaving := _victims(waiter, choice, free, holders, now, rules)) is not None
    ]
    return min(options, key=lambda option: [*map(_cost, option[1][::-1])], default=None)


def _victims(
    waiter: Lease,
    wanted: Memory,
    free: Memory,
    holders: Iterable[Lease],
    now: float,
    rules: SchedulerRules,
) -> list[Lease] | None:
    """Return the cheapest holders whose memory is enough, or None if there are too few."""
    candidates = (each for each in holders if each.noticed is None)
    chosen = [each for each in candidates if _can_preempt(each, waiter, now, rules)]
    chosen.sort(key=_cost)
    if not fits(wanted, plus(free, total(chosen))):
        return None
    for spared in chosen[::-1]:
        rest = [each for each in chosen if each is not spared]
        if fits(wanted, plus(free, total(rest))):
            chosen = rest
    return chosen


def _cost(holder: Lease) -> tuple[float, ...]:
    """Rank a holder for eviction: idle models first, then by priority and least work lost."""
    if holder.idle_since is not None:
        return 0, holder.idle_since
    return 1, -holder.rank, not holder.is_model, -holder.granted


def _can_preempt(holder: Lease, waiter: Lease, now: float, rules: SchedulerRules) -> bool:
    above = waiter.rank < holder.rank
    if not holder.is_model:
        # A job that aged past this waiter would otherwise be ended the moment it was served.
        earned = waiter.asked <= holder.granted and not holder.passed(waiter, rules)
        return above and not (earned and now < holder.granted + rules.ageing)
    if above or holder.idle_since is not None or holder.passed(waiter, rules):
        return True
    # A job does not hand the memory back after a turn, so it waits longer for a busy model.
    wait = rules.turn if waiter.is_model else rules.ageing
    wait += (waiter.rank - holder.rank) * rules.ageing
    return now >= max(waiter.asked, holder.granted) + wait


def _may_pass(
    waiter: Lease,
    choice: Memory,
    ahead: Lease,
    holders: Collection[Lease],
    available: Memory,
    rules: SchedulerRules,
) -> bool:
    """Return whether the waiter may pass a blocked lease without ever starving it."""
    if waiter.is_model:  # it leaves as soon as that helps
        return True

    def still_fits(taken: Memory) -> bool:
        return any(fits(each, minus(available, taken)) for each in ahead.choices)

    jobs = [each for each in holders if not each.is_model]
    if still_fits(plus(choice, total(each for each in jobs if each.passed(ahead, rules)))):
        return True
    # More urgent work need not wait with it for a job that it waits for in any case.
    lasting = (e for e in jobs if not e.passed(ahead, rules) or e.rank > waiter.rank)
    return waiter.rank < ahead.rank and not still_fits(total(lasting))
