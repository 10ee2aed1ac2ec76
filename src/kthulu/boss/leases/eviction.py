"""Chooses the holders to preempt for a waiting lease, with pure functions."""

from collections.abc import Iterable

from kthulu.boss.leases.lease import Lease, Memory, SchedulerRules, fits, plus, total


def victims(
    waiter: Lease,
    wanted: Memory,
    free: Memory,
    holders: Iterable[Lease],
    now: float,
    rules: SchedulerRules,
) -> list[Lease] | None:
    """Return the cheapest holders whose memory is enough, or None if there are too few."""
    candidates = (each for each in holders if each.noticed is None)
    chosen = [each for each in candidates if can_preempt(each, waiter, now, rules)]
    chosen.sort(key=cost)
    if not fits(wanted, plus(free, total(chosen))):
        return None
    for spared in chosen[::-1]:
        rest = [each for each in chosen if each is not spared]
        if fits(wanted, plus(free, total(rest))):
            chosen = rest
    return chosen


def cost(holder: Lease) -> tuple[float, ...]:
    """Rank a holder for eviction: idle models first, then by priority and least work lost."""
    if holder.idle_since is not None:
        return 0, holder.idle_since
    return 1, -holder.rank, not holder.is_model, -holder.granted


def can_preempt(holder: Lease, waiter: Lease, now: float, rules: SchedulerRules) -> bool:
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
