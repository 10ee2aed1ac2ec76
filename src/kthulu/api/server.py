"""Runs workers on one socket. The first starts the others, and they end with it."""

import asyncio
import gc
import logging
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import msgspec

from kthulu.api.app import application
from kthulu.api.options import ServeOptions
from kthulu.api.service import ApiService, open_service
from kthulu.config.settings import Settings
from kthulu.protocol.errors import KthuluError
from kthulu.runtime.children import python_module, spawn
from kthulu.runtime.server import Server, handle_log_and_signals

GRACE_SECONDS = 2
"""At shutdown, requests in flight and stalled clients get this long."""
RESTART_SECONDS = 2
ORPHAN_SECONDS = 30
"""A worker gets this long to close its sessions after the first worker was killed."""
log = logging.getLogger("kthulu.api")


class ApiServer(Server):
    def __init__(self, service: ApiService) -> None:
        super().__init__(
            application(service),
            ws="none",
            log_level="error",
            server_header=False,
            timeout_graceful_shutdown=GRACE_SECONDS + 3,
        )
        self._service = service

    def stop(self) -> None:
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.bus.close()
        hanging_up = asyncio.get_running_loop().call_later(GRACE_SECONDS, self._hang_up)
        await super().shutdown(sockets)
        hanging_up.cancel()

    def _hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


async def serve(
    listener: socket.socket,
    options: ServeOptions,
    settings: Settings,
    workers: int,
    on_ready: Callable[[], object],
) -> None:
    async with _worker(options, settings) as server:
        configuration = msgspec.json.encode((options, settings)) + b"\n"
        supervisors = (_supervise_worker(listener, configuration) for _ in range(workers - 1))
        others = list(map(asyncio.create_task, supervisors))
        on_ready()
        try:
            await server.serve([listener])
        finally:
            for each in others:
                each.cancel()
    await asyncio.gather(*others, return_exceptions=True)


@asynccontextmanager
async def _worker(options: ServeOptions, settings: Settings) -> AsyncIterator[ApiServer]:
    logging.basicConfig(format="kthulu: %(message)s")
    async with open_service(options, settings) as service:
        server = ApiServer(service)
        handle_log_and_signals(log, server.stop)
        gc.freeze()  # else each full collection walks every library, in the midst of a request
        yield server


async def _supervise_worker(listener: socket.socket, configuration: bytes) -> None:
    """Keeps one more worker running, and restarts it whenever it ends."""
    while listener.fileno() >= 0:
        worker = await spawn(
            *python_module(__name__),
            str(listener.fileno()),
            mark="",  # a boss that it starts may outlive it
            grace_seconds=ORPHAN_SECONDS,
            stdin=asyncio.subprocess.PIPE,
            pass_fds=[listener.fileno()],
        )
        assert worker.stdin
        try:
            worker.stdin.write(configuration)
            await worker.wait()
        finally:
            with suppress(ProcessLookupError):
                worker.terminate()
            await worker.wait()
        await asyncio.sleep(RESTART_SECONDS)
        log.warning("A worker ended with status %s. Starting another.", worker.returncode)


async def _run_child_worker(listener: socket.socket) -> None:
    listener.set_inheritable(False)
    line = sys.stdin.buffer.readline()
    async with _worker(*msgspec.json.decode(line, type=tuple[ServeOptions, Settings])) as server:
        await server.serve([listener])


if __name__ == "__main__":
    try:
        with suppress(msgspec.DecodeError):  # the first one ended before it sent the configuration
            asyncio.run(_run_child_worker(socket.socket(fileno=int(sys.argv[1]))))
    except KthuluError as error:
        sys.exit(f"kthulu: {error}")
