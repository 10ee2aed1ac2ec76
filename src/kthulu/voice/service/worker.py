"""Runs a model in a worker process, so that stopping it frees all its memory, GPU included."""

import asyncio
import json
import os
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping
from contextlib import suppress
from itertools import count

from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line
from kthulu.runtime.children import python_module, spawn
from kthulu.voice.service.worker_process import Json, pack

ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Threads that spin while they wait take the cores from the other model, and from the agent's.
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_NUM_THREADS": "1",
}
TIMEOUT_SECONDS = 300


class ModelWorker:
    """Restarts the process if it dies, and retries the failed request once."""

    def __init__(self, name: str, module: str, options: Json, advice: str) -> None:
        self._name, self._advice = name, advice
        self._command = [*python_module(f"{__package__}.{module}"), json.dumps(options)]
        self._environment: dict[str, str] | None = None
        """This is None while the worker is not allowed to run."""
        self._running: tuple[Process, asyncio.Task[str]] | None = None
        self._pending: dict[int, asyncio.Future[tuple[Json, bytes]]] = {}
        self._spawning, self._ids = asyncio.Lock(), count()

    @property
    def pids(self) -> list[int]:
        return [self._running[0].pid] if self._running else []

    async def start(self, environment: Mapping[str, str]) -> None:
        self._environment = {**os.environ, **ENVIRONMENT, **environment}

    async def stop(self) -> None:
        self._environment = None
        async with self._spawning:
            if self._running:
                await _kill(*self._running)

    async def call(self, request: Json, data: bytes = b"") -> tuple[Json, bytes]:
        for _ in range(2):
            (process, ended), number = await self._ensure_running(), next(self._ids)
            answer = self._pending[number] = asyncio.Future[tuple[Json, bytes]]()
            assert process.stdin
            process.stdin.write(pack(request | {"id": number}, data))
            try:
                ends = answer, ended
                await asyncio.wait(ends, timeout=TIMEOUT_SECONDS, return_when="FIRST_COMPLETED")
            finally:
                if self._pending.pop(number, None) and not process.stdin.is_closing():
                    process.stdin.write(pack({"id": number, "cancel": True}))
            if not answer.done():
                cause = await _kill(process, ended)
            elif cause := answer.result()[0].get("error", ""):
                break
            else:
                return answer.result()
        cause = one_line(cause, 300).rstrip(".")
        raise KthuluError(f"{self._name} failed: {cause}. {self._advice}")

    async def _ensure_running(self) -> tuple[Process, asyncio.Task[str]]:
        async with self._spawning:
            if self._environment is None:
                raise KthuluError(f"{self._name} was stopped before it had finished. Try again.")
            if self._running is None:
                process = await spawn(
                    *self._command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=self._environment
                )
                self._running = process, asyncio.create_task(self._read_replies(process))
            return self._running

    async def _read_replies(self, process: Process) -> str:
        """Deliver replies until the process exits, and return why it did."""
        assert process.stdout
        reason = asyncio.create_task(_exit_reason(process))
        with suppress(ValueError, EOFError):
            while line := await process.stdout.readline():
                reply = json.loads(line)
                data = await process.stdout.readexactly(reply["size"])
                if answer := self._pending.pop(reply["id"], None):
                    answer.set_result((reply, data))
        cause = await reason
        self._running = None
        return cause


async def _kill(process: Process, ended: asyncio.Task[str]) -> str:
    with suppress(ProcessLookupError):
        process.kill()
    return await asyncio.shield(ended)


async def _exit_reason(process: Process) -> str:
    assert process.stderr
    last_line = (await process.stderr.read()).decode(errors="replace").strip().rpartition("\n")[2]
    if (status := await process.wait()) == -9:
        return "it was killed, as for a lack of memory or time"
    return last_line or f"it ended with status {status}"
