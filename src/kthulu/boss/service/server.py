"""Runs the boss on a socket until it is told to stop or, if it started by itself, is idle."""

import asyncio
import logging
import socket
import sys
import traceback
from collections.abc import Callable

from kthulu.boss import local
from kthulu.boss.hardware import machine
from kthulu.boss.service.boss import Boss
from kthulu.boss.service.routes import App
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line
from kthulu.runtime.server import Server, handle_log_and_signals
from kthulu.runtime.tokens import api_token

TICK_SECONDS = 0.25
log = logging.getLogger("kthulu.boss")


async def serve(
    listener: socket.socket,
    me: local.Running,
    *,
    memory_mib: int | None = None,
    host: str = "",
    on_ready: Callable[[], object] = lambda: None,
) -> None:
    """Serve until stopped. The caller holds the lock that makes this the only boss."""
    boss = Boss(machine(), memory_mib)
    grace = int(min(boss.settings.boss.grace_seconds, 60)) + 1
    server = Server(
        App(boss, me.key, api_token(), host), ws="none", timeout_graceful_shutdown=grace
    )

    def stop() -> None:
        """Stop the server. Replies under way may finish, unless this is called twice."""
        server.force_exit, server.should_exit = server.should_exit, True
        local.withdraw()
        boss.ledger.close()

    async def tick_forever() -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            try:
                boss.tick()
            except Exception:
                log.exception("A fault in the boss")
            unneeded = boss.is_idle or not local.folder().exists()
            if me.automatic and unneeded and not server.should_exit:
                stop()

    handle_log_and_signals(log, stop)
    await boss.start()
    ticking = asyncio.create_task(tick_forever())
    on_ready()
    try:
        await server.serve([listener])
    finally:
        ticking.cancel()
        await boss.pool.close()


if __name__ == "__main__":  # a boss that was started on demand
    inherited, state = local.BOSS.inherit()
    with inherited:
        try:
            asyncio.run(serve(inherited, state))
        except Exception as error:  # said before the socket closes, which is when clients look
            if not isinstance(error, KthuluError):
                traceback.print_exc()
            print(f"{local.FAILED}{one_line(str(error), 500)}", file=sys.stderr, flush=True)
            local.withdraw()
            sys.exit(1)
