from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from msgspec.structs import replace

from kthulu.boss.leases.scheduler import KILL_SECONDS, Lease, SchedulerRules, minus, schedule, total
from kthulu.config.settings import PRIORITIES

RULES = SchedulerRules(ageing=10, turn=3, grace=2)
TOTAL = {"a": 10, "b": 6}
TTL = 5
ACTS = ["renew", "release", "crash", "cancel", "rest"]


def want(id, mib, priority="normal", **more):
    return Lease(id=id, holder=id, choices=({"a": mib},), priority=priority, ttl=1e9, **more)


def hold(id, mib, priority="normal", **more):
    return want(id, mib, priority, memory={"a": mib}, **{"asked": -100, "granted": -100} | more)


def states(leases, now=0):
    after = schedule(leases, TOTAL, now, RULES).values()
    return {
        e.id: "waits" if e.memory is None else "holds" if e.noticed is None else "leaves"
        for e in after
    }


def test_the_most_urgent_is_served_until_another_has_aged_past_it():
    low = want("low", 8, "low")
    assert states([low, want("high", 8, "high", asked=19)], 30) == {"low": "waits", "high": "holds"}
    assert states([low, want("high", 8, "high", asked=21)], 30) == {"low": "holds", "high": "waits"}


def test_only_as_many_idle_models_leave_as_must_and_the_least_recently_used_first():
    models = [hold(f"m{n}", 3, is_model=True, idle_since=-n) for n in (1, 3, 2)]
    after = states([*models, want("job", 4, "batch")])
    assert after == {"m1": "holds", "m2": "holds", "m3": "leaves", "job": "waits"}


def test_nobody_is_preempted_in_vain_or_by_an_equal_or_for_one_who_will_not_wait():
    holders = [hold("low", 4, "low"), hold("high", 5, "high")]
    assert states([*holders, want("new", 5)])["low"] == "leaves"
    for new in (want("new", 6), want("new", 5, "low"), want("new", 5, patient=False)):
        assert "leaves" not in states([*holders, new], 1000).values()


def test_a_busy_model_keeps_its_turn_and_no_more():
    leases = [hold("busy", 8, is_model=True), want("other", 8, is_model=True)]
    assert [states(leases, now)["busy"] for now in (2, 3)] == ["holds", "leaves"]


def test_small_work_passes_a_large_waiter_only_if_it_leaves_room():
    leases = [hold("long", 5), want("large", 8)]
    assert states([*leases, want("small", 2, asked=1)], 1)["small"] == "holds"
    assert states([*leases, want("small", 3, asked=1)], 1)["small"] == "waits"


def test_what_urgent_work_frees_is_its_own_though_an_older_waiter_wants_it():
    leases = [hold("long", 8), want("old", 8, "batch", asked=-99), want("urgent", 8, "urgent")]
    after = schedule(leases, TOTAL, 0, RULES)
    assert after.pop("long").noticed_for == "urgent"
    assert states(after.values(), 1) == {"urgent": "holds", "old": "waits"}


def test_memory_is_kept_for_processes_that_are_still_there():
    late = hold("late", 8, noticed=0)
    assert states([late, want("next", 8)], 100) == {"next": "holds"}
    assert states([replace(late, pinned=True), want("next", 8)], 100)["next"] == "waits"


class Card(RuleBasedStateMachine):
    """Clients that come, renew, leave and die at random, and strangers who take what is free."""

    def __init__(self):
        super().__init__()
        self.leases, self.now, self.made = {}, 0, 0
        self.strangers = dict.fromkeys(TOTAL, 0)
        self.dead, self.heard = set(), {}

    def settle(self):
        before, available = self.leases, minus(TOTAL, self.strangers)
        self.leases = schedule(before.values(), available, self.now, RULES)
        for id, old in before.items():
            if (new := self.leases.get(id)) is None:
                late = old.noticed is not None and self.now >= old.noticed + RULES.grace
                assert old.memory and not old.pinned and (late or self.now >= self.heard[id] + TTL)
            elif new.memory and not old.memory:
                self.heard[id] = self.now
                assert new.memory in old.choices
            else:
                assert new.memory == old.memory

    def pick(self, n, held):
        those = [
            e for e in self.leases.values() if bool(e.memory) == held and e.id not in self.dead
        ]
        return those[n % len(those)] if those else None

    def add(self, choices, priority, is_model):
        self.made += 1
        id = str(self.made)
        self.leases[id] = Lease(
            id=id,
            holder=id,
            choices=choices,
            priority=priority,
            is_model=is_model,
            pinned=is_model,
            asked=self.now,
            ttl=TTL,
        )

    @rule(
        mib=st.integers(1, 10),
        shape=st.sampled_from(["a", "either", "both"]),
        priority=st.sampled_from(PRIORITIES),
        is_model=st.booleans(),
    )
    def acquire(self, mib, shape, priority, is_model):
        choices = {"either": ({"a": mib}, {"b": mib}), "both": ({"a": mib, "b": mib // 2 + 1},)}
        self.add(choices.get(shape, ({"a": mib},)), priority, is_model)
        self.settle()

    @precondition(lambda self: self.leases)
    @rule(n=st.integers(0, 9), what=st.sampled_from(ACTS))
    def act(self, n, what):
        if (lease := self.pick(n, held=what != "cancel")) is None:
            return
        if what in ("release", "cancel"):
            del self.leases[lease.id]
        elif what == "crash":
            self.dead.add(lease.id)
            self.leases[lease.id] = replace(lease, pinned=False)
        elif what == "renew":
            self.heard[lease.id] = self.now
            self.leases[lease.id] = replace(lease, renewed=self.now, idle_since=None)
        elif lease.is_model:
            self.leases[lease.id] = replace(lease, idle_since=self.now)
        self.settle()

    @rule(device=st.sampled_from([*TOTAL]), mib=st.integers(0, 10))
    def strangers_take(self, device, mib):
        self.strangers[device] = min(mib, minus(TOTAL, total(self.leases.values()))[device])
        self.settle()

    @rule(seconds=st.sampled_from([1, 2, 4, 11]))
    def time_passes(self, seconds):
        self.now += seconds
        self.settle()

    @invariant()
    def no_overcommit(self):
        for device, size in TOTAL.items():
            held = sum(each.memory.get(device, 0) for each in self.leases.values() if each.memory)
            assert held + self.strangers[device] <= size

    @invariant()
    def no_leak(self):
        for each in self.leases.values():
            if each.memory and not each.pinned:
                assert self.now < self.heard[each.id] + TTL
                assert each.noticed is None or self.now < each.noticed + RULES.grace + KILL_SECONDS

    def teardown(self):
        """No starvation: under an endless stream of small urgent work, every waiter is served.

        Each job ends after four seconds. The models that are there never go idle or end.
        """
        self.strangers = dict.fromkeys(TOTAL, 0)
        waiters = {id for id, each in self.leases.items() if each.memory is None}
        for step in range(400):
            waiters -= {id for id, each in self.leases.items() if each.memory}
            if not waiters:
                break
            self.now += 2
            for id, each in list(self.leases.items()):
                over = each.noticed is not None if each.is_model else self.now >= each.granted + 4
                if each.memory and over and id not in self.dead:
                    del self.leases[id]
            if sum(each.memory is None for each in self.leases.values()) < len(waiters) + 3:
                self.add(({"a": 1 + step % 3},), "urgent", is_model=False)
            self.settle()
            self.no_overcommit()
        assert not waiters


TestCard = Card.TestCase
TestCard.settings = settings(max_examples=100, stateful_step_count=30)
