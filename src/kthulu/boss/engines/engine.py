"""A loaded model: a server process that is restarted if it crashes or hangs, and the way in."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kthulu.boss.engines import estimate, files, program
from kthulu.boss.engines.caches import Caches, Prompt
from kthulu.boss.engines.fit import AMPLE
from kthulu.boss.engines.launch import Launch, Wishes
from kthulu.boss.engines.process import Process, Reading
from kthulu.boss.engines.saved import Saved
from kthulu.boss.engines.shape import Shape
from kthulu.boss.engines.slots import Slots
from kthulu.boss.engines.trail import trail_of
from kthulu.boss.hardware import machine
from kthulu.boss.library.names import parts_of
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import KthuluError, ModelError, UsageError
from kthulu.protocol.messages import Json
from kthulu.runtime.http import Endpoint

BACKOFF_SECONDS: tuple[float, ...] = (0.25, 1, 4, 16)
"""Before each restart in a row. After the last it gives up."""
STEADY_SECONDS = 120
"""A crash after so long is the first of a new row."""


class Routed(Struct, frozen=True):
    """Where to send a request, and what."""

    endpoint: Endpoint
    body: Json


class _Running(Struct, frozen=True):
    process: Process
    caches: Caches
    slots: Slots


def stamp_of(launch: Launch) -> str:
    return files.stamp([launch.program, launch.path, launch.projector, *launch.adapters])


class Engine:
    """Comes from `Yard.engine`, and is started once."""

    endpoint: Endpoint
    """Its port and key change at each restart."""

    def __init__(
        self, launch: Launch, shape: Shape, saved: Saved, loaded: Callable[["Engine"], None]
    ) -> None:
        self.launch, self._shape, self._saved, self._loaded = launch, shape, saved, loaded
        self.restarts = self.busy = 0
        name = re.sub(r"[^\w.-]", "-", Path(launch.name).name, flags=re.ASCII)[:80]
        own = files.digest(launch.path, launch.window, launch.adapters)[:8]
        self.log = saved.folder.parent / "logs" / f"{name}-{own}.log"
        self._process: Process | None = None
        self._running: _Running | None = None
        self._identities: dict[str, str] = {}
        self._life: asyncio.Task[None] | None = None
        self._failure: ModelError | None = None
        self._stopping = False
        self._settled, self._over = asyncio.Event(), asyncio.Event()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def measured(self) -> dict[str, int]:
        """MiB on each device, now."""
        return self._process.measured() if self._process else {}

    def serves(self, path: Path, wishes: Wishes) -> bool:
        """Whether a new launch would be no better."""
        launch = self.launch
        if wishes.window is None:
            suits = not launch.wished or launch.window >= min(launch.longest, AMPLE)
        else:
            suits = launch.window == min(wishes.window, launch.longest)
        return (
            suits
            and not (self._stopping or self._over.is_set())
            and parts_of(path.absolute())[0] == Path(launch.path)
            and {str(Path(each).absolute()) for each in wishes.adapters} <= set(launch.adapters)
            and _of_process(wishes.settings) == _of_process(launch.settings)
            and stamp_of(launch) == launch.stamp
        )

    async def start(self) -> None:
        """Returns once it answers. If the first call fails or is cancelled, nothing is left."""
        if self._life or self._stopping:
            await self._ready()
            return
        self._life = asyncio.create_task(self._live())
        try:
            await self._ready()
        except BaseException:
            await self.stop(save=False)
            raise

    async def stop(self, *, save: bool = True) -> None:
        """Its memory is free when this returns. Requests that are still inside fail."""
        self._stopping = True
        try:
            if save:
                await self.save()
        finally:
            if self._life:
                if not self._life.cancelling():
                    self._life.cancel()
                await asyncio.wait([self._life])
            self._over.set()
            self._settled.set()

    async def ended(self) -> ModelError | None:
        """Waits until it was stopped, or gave up: then it returns why."""
        await self._over.wait()
        return self._failure

    async def save(self) -> None:
        """Every conversation's cache, as far as that works."""
        if self._running:
            await self._running.slots.save()

    @asynccontextmanager
    async def request(
        self, body: Json, conversation: str = "", adapter: str = "", reading: Reading | None = None
    ) -> AsyncIterator[Routed]:
        """Holds a slot with the best cache there is for a chat request, until this is left."""
        adapter = adapter and str(Path(adapter).absolute())
        if adapter and adapter not in self.launch.adapters:
            raise UsageError(f"{self.launch.name} was not loaded with {adapter}. Load it again.")
        body = {key: value for key, value in body.items() if key not in ("lora", "id_slot")}
        self.busy += 1
        try:
            async with AsyncExitStack() as stack:
                while True:  # the process may die while this waits its turn
                    running = await self._ready()
                    trail = trail_of(body, self._identities[adapter])
                    prompt = Prompt(trail, body, conversation, adapter, reading)
                    await stack.enter_async_context(_explained(running.process))
                    slot = await stack.enter_async_context(running.slots.use(prompt))
                    if running.process.pid is not None:
                        break
                    await stack.aclose()
                steering = running.caches.steering(slot, adapter)
                yield Routed(running.process.endpoint, body | steering)
        finally:
            self.busy -= 1

    async def _ready(self) -> _Running:
        while not (self._stopping or self._over.is_set()):
            if self._running and self._running.process.pid is not None:
                return self._running
            self._settled.clear()
            await self._settled.wait()
        said = f"The engine of {self.launch.name} was stopped. Try again."
        raise ModelError(str(self._failure or said), transient=self._failure is None)

    async def _live(self) -> None:
        try:
            start = await asyncio.to_thread(self._prepared)
            failure, lived = await self._run(start)
            delays = iter(BACKOFF_SECONDS)
            while self.restarts or lived:  # what never loaded is not tried again
                delays = iter(BACKOFF_SECONDS) if lived > STEADY_SECONDS else delays
                if (delay := next(delays, None)) is None:
                    failure = ModelError(f"{failure} It failed again at each restart.")
                    break
                await asyncio.sleep(delay)
                self.restarts += 1
                failure, lived = await self._run(start)
            self._failure = failure
        except KthuluError as error:
            self._failure = ModelError(str(error))
        finally:
            self._over.set()
            self._settled.set()

    def _prepared(self) -> program.Start:
        launch = self.launch
        made_by = program.version(launch.program), launch.settings.cache_type
        # The server refuses a file written with other slots, or with its values laid out otherwise.
        common = made_by, launch.slots, launch.flash, bool(launch.gpus)
        for adapter in ("", *launch.adapters):
            stamp = files.stamp([launch.program, launch.path, launch.projector, adapter])
            self._identities[adapter] = files.digest(common, stamp)
        threads = launch.settings.threads or machine().cores
        checkpoints = estimate.checkpoints(self._shape, launch)
        return program.Start(launch, threads, checkpoints, str(self._saved.folder))

    async def _run(self, start: program.Start) -> tuple[ModelError, float]:
        """One process: why it ended, and after how many seconds of service."""
        name = self.launch.name
        if stamp_of(self.launch) != self.launch.stamp:
            raise ModelError(f"The files of {name} changed while it was in use. Try again.")
        process = self._process = Process(start, self._saved.folder.parent / "running", self.log)
        try:
            await process.start()
        except ModelError as error:
            return error, 0
        caches = Caches(self.launch, self._shape, process, self._saved)
        running = self._running = _Running(process, caches, Slots(self.launch.slots, caches))
        try:
            self.endpoint, since = process.endpoint, time.monotonic()
            self._loaded(self)
            self._settled.set()
            await process.watch()
            return process.failure(f"of {name} crashed"), time.monotonic() - since
        finally:
            self._running = None
            running.slots.close()
            await process.end()


@asynccontextmanager
async def _explained(process: Process) -> AsyncIterator[None]:
    """A connection breaks a moment before the process is known to be dead."""
    try:
        yield
    except ModelError as error:
        if await process.ends_within(2 if error.transient else 0):
            raise process.failure("stopped in the middle of a reply", transient=True) from None
        raise


def _of_process(settings: EngineSettings) -> EngineSettings:
    return replace(settings, idle_minutes=1, saved_cache_mib=0)
