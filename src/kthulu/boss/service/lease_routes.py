"""The routes by which a job takes, renews and gives up a lease."""

from kthulu.boss.leases.lease import Lease
from kthulu.boss.service.boss import Boss
from kthulu.boss.service.request import BossRequest
from kthulu.boss.wire import Granted, LeaseRequest, Renewal
from kthulu.protocol.text import one_line
from kthulu.runtime.http_errors import HttpError


class LeaseRoutes:
    def __init__(self, boss: Boss) -> None:
        self._boss, self._ledger = boss, boss.ledger

    async def acquire(self, request: BossRequest) -> None:
        ledger, asked = self._ledger, request.parse_body(LeaseRequest)
        wanted = Lease(
            id="",
            holder=one_line(asked.holder, 200) or "a client",
            choices=ledger.devices.choices(asked.memory_mib, asked.devices),
            priority=asked.priority,
            patient=asked.wait_s > 0,
            ttl=asked.ttl_s,
        )
        self._boss.pool.update()
        deadline = ledger.clock() + asked.wait_s
        id = ledger.enqueue(wanted, asked.pids if request.is_owner else ())
        try:
            while id in ledger.leases and ledger.leases[id].memory is None:
                ledger.raise_if_closed()
                text = ledger.describe_wait(id)
                if (left := deadline - ledger.clock()) <= 0:
                    text = f"No memory came free in time. {text}."
                    raise HttpError(409, text, "wait_ran_out")
                if asked.stream:
                    await request.send_waiting(text)
                await ledger.changed(min(left, 1))
            await request.respond(self._granted(id))
        except BaseException:
            ledger.release(id)
            raise

    async def renew(self, request: BossRequest) -> None:
        ledger, renewal = self._ledger, request.parse_body(Renewal)
        ledger.reschedule()
        deadline = ledger.clock() + min(renewal.wait_s, self._job(request.id).ttl / 2)
        ledger.renew(request.id, renewal.pids if request.is_owner else ())
        while self._job(request.id).noticed is None and (left := deadline - ledger.clock()) > 0:
            ledger.raise_if_closed()
            await ledger.changed(left)
        await request.respond(self._granted(request.id))

    async def release(self, request: BossRequest) -> None:
        self._ledger.release(self._job(request.id).id)
        await request.respond({})

    def _job(self, id: str) -> Lease:
        lease = self._ledger.leases.get(id)
        if lease is None or lease.memory is None or lease.is_model:
            raise HttpError(404, "There is no such lease. It may have run out; ask for another.")
        return lease

    def _granted(self, id: str) -> Granted:
        lease, ledger = self._job(id), self._ledger
        memory = lease.memory or {}
        granted = Granted(
            id=id,
            memory_mib=max(memory.values()),
            devices=list(memory),
            priority=lease.priority,
            ttl_s=lease.ttl,
            environment=ledger.devices.environment(memory),
        )
        if lease.noticed is not None:
            granted.preempted_for = lease.noticed_for
            granted.grace_s = max(lease.noticed + ledger.rules.grace - ledger.clock(), 0)
        return granted
