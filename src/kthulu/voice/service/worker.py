"""Runs a model in a worker process, so that stopping it frees all its memory, GPU included."""

import asyncio
import json
import os
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from typing import Any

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


class _WorkerProcess:
    def __init__(self, process: Process) -> None:
        self.process = process
        self.pending: dict[int, asyncio.Future[tuple[Json, bytes]]] = {}
        self.exited = asyncio.create_task(self._wait_for_exit())

    def write(self, request: Json, data: bytes = b"") -> None:
        if self.process.stdin and not self.process.stdin.is_closing():
            self.process.stdin.write(pack(request, data))

    async def end(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()
        await asyncio.wait([self.exited])

    async def _wait_for_exit(self) -> str:
        """Wait for the process to exit, and return why it did."""
        last_line, _ = await asyncio.gather(self._last_stderr_line(), self._read_replies())
        status = await self.process.wait()
        return last_line if last_line and status != -9 else f"it ended with status {status}"

    async def _read_replies(self) -> None:
        assert self.process.stdout
        with suppress(ValueError, EOFError):
            while line := await self.process.stdout.readline():
                reply = json.loads(line)
                data = await self.process.stdout.readexactly(reply["size"])
                if future := self.pending.pop(reply["id"], None):
                    future.set_result((reply, data))

    async def _last_stderr_line(self) -> str:
        assert self.process.stderr
        tail = b""
        while chunk := await self.process.stderr.read(4096):
            tail = (tail + chunk)[-2000:]
        return tail.decode(errors="replace").strip().rpartition("\n")[2]


class ModelWorker:
    """Restarts the process if it dies, and retries the failed request once."""

    def __init__(self, name: str, module: str, options: Json, advice: str) -> None:
        self._name, self._advice = name, advice
        self._command = [*python_module(f"{__package__}.{module}"), json.dumps(options)]
        self._environment: dict[str, str] | None = None
        """This is None while the worker is not allowed to run."""
        self._worker: _WorkerProcess | None = None
        self._spawning, self._ids = asyncio.Lock(), count()

    @property
    def pids(self) -> list[int]:
        return [self._worker.process.pid] if self._worker and not self._worker.exited.done() else []

    def allow(self, environment: Mapping[str, str]) -> None:
        self._environment = {**os.environ, **ENVIRONMENT, **environment}

    async def stop(self) -> None:
        self._environment = None
        async with self._spawning:
            if self._worker:
                await self._worker.end()

    async def call(self, request: Json, data: bytes = b"") -> tuple[Json, bytes]:
        for _ in range(2):
            worker, number = await self._ensure_running(), next(self._ids)
            answer: asyncio.Future[tuple[Json, bytes]] = asyncio.Future()
            worker.pending[number] = answer
            worker.write(request | {"id": number}, data)
            ends: list[asyncio.Future[Any]] = [answer, worker.exited]
            try:
                await asyncio.wait(ends, timeout=TIMEOUT_SECONDS, return_when="FIRST_COMPLETED")
            finally:
                if worker.pending.pop(number, None):
                    worker.write({"id": number, "cancel": True})
            if not answer.done():
                await worker.end()
                cause = worker.exited.result()
            elif (cause := answer.result()[0].get("error", "")) == "":
                return answer.result()
            else:
                break
        raise KthuluError(
            f"{self._name} failed: {one_line(cause, 300).rstrip('.')}. {self._advice}"
        )

    async def _ensure_running(self) -> _WorkerProcess:
        async with self._spawning:
            if self._environment is None:
                raise KthuluError(f"{self._name} was stopped before it had finished. Try again.")
            if self._worker is None or self._worker.exited.done():
                process = await spawn(
                    *self._command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=self._environment
                )
                self._worker = _WorkerProcess(process)
            return self._worker
