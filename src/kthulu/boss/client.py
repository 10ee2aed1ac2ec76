"""Memory for work of your own, such as training or speech.

async with lease(20_000, priority="low", holder="training") as held:
    os.environ.update(held.environment)
    while not held.preempted.is_set():
        await step()
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

import msgspec

from kthulu.boss import local, rpc
from kthulu.boss.rpc import BossError
from kthulu.boss.wire import Granted, LeaseRequest, Renewal
from kthulu.config.settings import Priority
from kthulu.models.client import WAITING
from kthulu.models.retry import RetryPolicy
from kthulu.protocol.errors import KthuluError, ModelError
from kthulu.runtime import http
from kthulu.runtime.tokens import VARIABLE

TTL_SECONDS = 30
RENEW_SECONDS = 3
FOREVER = 1e9


class HeldLease:
    def __init__(
        self, granted: Granted, remote: http.Endpoint | None, pids: Callable[[], Collection[int]]
    ) -> None:
        self._remote, self._pids = remote, pids
        self.id, self.devices = granted.id, granted.devices
        self.environment = granted.environment
        """These variables show a program only the GPUs of this lease."""
        self.preempted = asyncio.Event()
        """Once it is set, free the memory and leave the block within `grace_seconds`."""
        self.reason = ""
        self.grace_seconds = 5.0

    async def report_processes(self) -> None:
        """Tell the boss of a new process now, and not with the next heartbeat."""
        with suppress(KthuluError):
            await self._renew(0)

    async def send_heartbeats(self) -> None:
        while True:
            wait = 0 if self.preempted.is_set() else RENEW_SECONDS
            try:
                if answer := await self._renew(wait):
                    if answer.get("preempted_for") is None:
                        continue
                    if wait:
                        self.reason = f"{answer['preempted_for']} needs the memory"
                        self.grace_seconds = answer["grace_s"]
                        self.preempted.set()
            except KthuluError as error:
                if isinstance(error, BossError) and error.status == 404:
                    self.reason = self.reason or "its lease ran out"
                    self.preempted.set()
                    return
            await asyncio.sleep(0.5)

    async def _renew(self, wait_seconds: float) -> dict[str, Any] | None:
        """Return the boss's answer, or `None` while no boss runs."""
        if (to := _running_boss(self._remote)) is None:
            return None
        renewal = Renewal(wait_s=wait_seconds, pids=list(self._pids())[:4096])
        return await rpc.call(to, "POST", f"leases/{self.id}/renew", renewal)


def remote_endpoint(url: str) -> http.Endpoint:
    key = os.environ.get("KTHULU_API_KEY", "").strip() or os.environ.get(VARIABLE)
    return http.endpoint(url, key, rpc.LIMITS)


@asynccontextmanager
async def lease(
    memory_mib: int,
    *,
    holder: str,
    priority: Priority = "normal",
    devices: Sequence[str] = (),
    wait_seconds: float = FOREVER,
    on_wait: Callable[[str], object] = lambda text: None,
    base_url: str | None = None,
    pids: Callable[[], Collection[int]] = tuple,
) -> AsyncIterator[HeldLease]:
    """Waits for the memory, and renews the lease from this event loop until the block is left.

    `on_wait` hears the place in line. `base_url` names a boss other than this user's own. Should
    this process die, the lease lasts while any of `pids` lives, and the boss ends them if they
    keep running after it is preempted.
    """
    remote = remote_endpoint(base_url) if base_url else None
    request = LeaseRequest(
        memory_mib=memory_mib,
        priority=priority,
        ttl_s=TTL_SECONDS,
        wait_s=wait_seconds,
        holder=holder[:200],
        devices=list(devices),
        stream=True,
        pids=list(pids()),
    )
    held = HeldLease(await _acquire(request, remote, on_wait), remote, pids)
    heartbeats = asyncio.create_task(held.send_heartbeats())
    try:
        yield held
    finally:
        heartbeats.cancel()
        with suppress(KthuluError, TimeoutError):  # else it runs out
            async with asyncio.timeout(10):
                if to := _running_boss(remote):
                    await rpc.call(to, "DELETE", f"leases/{held.id}")


def _running_boss(remote: http.Endpoint | None) -> http.Endpoint | None:
    """Return the running boss, and start none: the next one reads the leases from disk."""
    if remote is None and (boss := local.running()):
        return rpc.endpoint(boss)
    return remote


async def _acquire(
    request: LeaseRequest, remote: http.Endpoint | None, on_wait: Callable[[str], object]
) -> Granted:
    deadline, retries, last_text = time.monotonic() + request.wait_s, RetryPolicy(rpc.LIMITS), ""
    while True:
        to = remote or rpc.endpoint(await local.started())
        try:
            async with aclosing(rpc.frames(to, "POST", "leases", request)) as frames:
                async for frame in frames:
                    if WAITING not in frame:
                        return msgspec.convert(frame, Granted)
                    retries = RetryPolicy(rpc.LIMITS)
                    if frame[WAITING] != last_text:
                        on_wait(last_text := str(frame[WAITING]))
            raise ModelError(f"The boss at {to.url} ended. Check its log.", transient=True)
        except ModelError as error:
            ended = error.transient and remote is None and not local.running()
            await asyncio.sleep(retries.after(local.exit_error() if ended else error).wait_seconds)
        request.wait_s = max(deadline - time.monotonic(), 0)
