"""A model's own process, from the outside. Ending it frees all its memory, a GPU's included."""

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
from kthulu.voice.service.pipe import Json, packed

ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Threads that spin while they wait take the cores from the other model, and from the agent's.
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_NUM_THREADS": "1",
}
ANSWER_SECONDS = 300


class _Life:
    """One run of the process."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.waiting: dict[int, asyncio.Future[tuple[Json, bytes]]] = {}
        self.over = asyncio.create_task(self._follow())

    def write(self, request: Json, data: bytes = b"") -> None:
        if self.process.stdin and not self.process.stdin.is_closing():
            self.process.stdin.write(packed(request, data))

    async def end(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()
        await asyncio.wait([self.over])

    async def _follow(self) -> str:
        """Why it ended."""
        said, _ = await asyncio.gather(self._last_words(), self._replies())
        status = await self.process.wait()
        return said if said and status != -9 else f"it ended with status {status}"

    async def _replies(self) -> None:
        assert self.process.stdout
        with suppress(ValueError, EOFError):
            while line := await self.process.stdout.readline():
                reply = json.loads(line)
                data = await self.process.stdout.readexactly(reply["size"])
                if future := self.waiting.pop(reply["id"], None):
                    future.set_result((reply, data))

    async def _last_words(self) -> str:
        assert self.process.stderr
        tail = b""
        while chunk := await self.process.stderr.read(4096):
            tail = (tail + chunk)[-2000:]
        return tail.decode(errors="replace").strip().rpartition("\n")[2]


class Worker:
    """It is started again if it dies, and the request that it died with is tried once more."""

    def __init__(self, name: str, module: str, options: Json, cure: str) -> None:
        self._name, self._cure = name, cure
        self._command = [*python_module(f"{__package__}.{module}"), json.dumps(options)]
        self._environment: dict[str, str] | None = None
        """None while it may not run."""
        self._life: _Life | None = None
        self._spawning, self._ids = asyncio.Lock(), count()

    @property
    def pids(self) -> list[int]:
        return [self._life.process.pid] if self._life and not self._life.over.done() else []

    def allow(self, environment: Mapping[str, str]) -> None:
        self._environment = {**os.environ, **ENVIRONMENT, **environment}

    async def stop(self) -> None:
        self._environment = None
        async with self._spawning:
            if self._life:
                await self._life.end()

    async def call(self, request: Json, data: bytes = b"") -> tuple[Json, bytes]:
        for _ in range(2):
            life, number = await self._alive(), next(self._ids)
            answer: asyncio.Future[tuple[Json, bytes]] = asyncio.Future()
            life.waiting[number] = answer
            life.write(request | {"id": number}, data)
            ends: list[asyncio.Future[Any]] = [answer, life.over]
            try:
                await asyncio.wait(ends, timeout=ANSWER_SECONDS, return_when="FIRST_COMPLETED")
            finally:
                if life.waiting.pop(number, None):
                    life.write({"id": number, "cancel": True})
            if not answer.done():
                await life.end()
                cause = life.over.result()
            elif (cause := answer.result()[0].get("error", "")) == "":
                return answer.result()
            else:
                break
        raise KthuluError(f"{self._name} failed: {one_line(cause, 300).rstrip('.')}. {self._cure}")

    async def _alive(self) -> _Life:
        async with self._spawning:
            if self._environment is None:
                raise KthuluError(f"{self._name} was stopped before it had finished. Try again.")
            if self._life is None or self._life.over.done():
                process = await spawn(
                    *self._command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=self._environment
                )
                self._life = _Life(process)
            return self._life
