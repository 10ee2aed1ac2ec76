"""Assigns requests to the slots of one server, and saves the caches of idle ones."""

import asyncio
import operator
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from kthulu.boss.engines.caches import Prompt, PromptCaches, Slot
from kthulu.protocol.messages import Json

IDLE_SECONDS = 30
SAVING_SECONDS = 60


class Slots:
    def __init__(self, count: int, caches: PromptCaches) -> None:
        self.caches = caches
        self._all = [Slot(number) for number in range(count)]
        self._free = list(self._all)
        """The least recently used slot comes first."""
        self._semaphore = asyncio.Semaphore(count)
        self._idle: asyncio.Task[None] | None = None
        self._reading: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def use(self, prompt: Prompt) -> AsyncIterator[Json]:
        """Hold a slot, in order of arrival, and yield the request's body for that slot."""
        await self._stop_reading()
        try:
            async with self._take(lambda slot: self.caches.affinity(slot, prompt)) as slot:
                await self.caches.prepare(slot, prompt)
                yield prompt.body | self.caches.request_fields(slot, prompt.adapter)
        finally:
            self.close()
            self._idle = asyncio.create_task(self._save_when_idle())

    async def read_ahead(self, prompt: Prompt, session: str) -> None:
        """Read the start of a session's next request, until any real request comes."""

        async def read() -> None:
            if len(self._free) < len(self._all):
                return
            async with self._take(lambda slot: self.caches.affinity(slot, prompt)) as slot:
                held = slot.holds
                is_free = held is None or not held.conversation.startswith(session)
                if is_free or (held and held.leads_to(prompt) and held.hashes != prompt.hashes):
                    await self.caches.read_ahead(slot, prompt)

        await self._stop_reading()
        reading = self._reading = asyncio.create_task(read())
        try:
            await asyncio.wait([reading])
        finally:
            reading.cancel()
        if not reading.cancelled():
            reading.result()

    async def save(self, *, grown_by: float = 0) -> None:
        """Save the caches of all prompts that are not in the middle of a request."""
        await self._stop_reading()
        wanted = partial(self.caches.is_unsaved, grown_by=grown_by)
        with suppress(TimeoutError):
            async with asyncio.timeout(SAVING_SECONDS):
                for each in self._all:
                    if each in self._free and each.holds and wanted(each.holds):
                        async with self._take(partial(operator.is_, each)) as slot:
                            if slot.holds and wanted(slot.holds):
                                await self.caches.save(slot)
                for prompt in [] if grown_by else self.caches.in_memory[::-1]:
                    if self._free and prompt.conversation and wanted(prompt):
                        async with self._take(lambda slot: 0) as slot:
                            await self.caches.save_from_memory(slot, prompt)

    def close(self) -> None:
        if self._idle:
            self._idle.cancel()

    async def _stop_reading(self) -> None:
        """Free the slot of a read ahead. The server keeps the batches that it has read."""
        if self._reading and self._reading.cancel():
            await asyncio.wait([self._reading])

    @asynccontextmanager
    async def _take(self, affinity: Callable[[Slot], int]) -> AsyncIterator[Slot]:
        async with self._semaphore:
            slot = max(self._free, key=affinity)
            self._free.remove(slot)
            try:
                yield slot
            finally:
                self._free.append(slot)

    async def _save_when_idle(self) -> None:
        """Save grown caches, so a crash loses little. All writes total at most 5 of the last."""
        await asyncio.sleep(IDLE_SECONDS)
        if len(self._free) == len(self._all):
            await asyncio.shield(self.save(grown_by=0.25))  # the server would go on writing
