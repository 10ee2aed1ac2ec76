"""The routes by which a job takes, renews and gives up a lease."""

import time

from kthulu.boss.leases.ledger import Ledger
from kthulu.boss.leases.scheduler import Lease
from kthulu.boss.service.request import BossRequest
from kthulu.boss.wire import Granted, LeaseRequest, Renewal
from kthulu.protocol.text import one_line
from kthulu.runtime.http_errors import HttpError


async def acquire(request: BossRequest) -> None:
    ledger, asked = request.boss.ledger, request.parse_body(LeaseRequest)
    wanted = Lease(
        holder=one_line(asked.holder, 200) or "a client",
        choices=ledger.devices.choices(asked.memory_mib, asked.devices),
        priority=asked.priority,
        patient=asked.wait_s > 0,
        ttl=asked.ttl_s,
    )
    request.boss.pool.update()
    deadline = time.monotonic() + asked.wait_s
    id = ledger.enqueue(wanted, asked.pids if request.is_owner else ())
    try:
        while id in ledger.leases and ledger.leases[id].memory is None:
            ledger.raise_if_closed()
            text = ledger.describe_wait(id)
            if (left := deadline - time.monotonic()) <= 0:
                text = f"No memory came free in time. {text}."
                raise HttpError(409, text, "wait_ran_out")
            if asked.stream:
                await request.send_waiting(text)
            await ledger.changed(min(left, 1))
        await request.respond(_granted(ledger, id))
    except BaseException:
        ledger.release(id)
        raise


async def renew(request: BossRequest) -> None:
    ledger, renewal = request.boss.ledger, request.parse_body(Renewal)
    ledger.reschedule()
    deadline = time.monotonic() + min(renewal.wait_s, _job(ledger, request.id).ttl / 2)
    ledger.renew(request.id, renewal.pids if request.is_owner else ())
    while _job(ledger, request.id).noticed is None and (left := deadline - time.monotonic()) > 0:
        ledger.raise_if_closed()
        await ledger.changed(left)
    await request.respond(_granted(ledger, request.id))


async def release(request: BossRequest) -> None:
    ledger = request.boss.ledger
    ledger.release(_job(ledger, request.id).id)
    await request.respond({})


def _job(ledger: Ledger, id: str) -> Lease:
    lease = ledger.leases.get(id)
    if lease is None or lease.memory is None or lease.is_model:
        raise HttpError(404, "There is no such lease. It may have run out; ask for another.")
    return lease


def _granted(ledger: Ledger, id: str) -> Granted:
    lease = _job(ledger, id)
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
        granted.grace_s = max(lease.noticed + ledger.rules.grace - time.monotonic(), 0)
    return granted
