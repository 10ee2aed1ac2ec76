"""A loaded model: a server process that is restarted if it crashes or hangs."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kthulu.boss.engines import estimate, program
from kthulu.boss.engines.caches import Prompt, PromptCaches
from kthulu.boss.engines.disk_cache import DiskCache
from kthulu.boss.engines.fit import AMPLE_WINDOW
from kthulu.boss.engines.launch import Launch, LaunchOptions
from kthulu.boss.engines.prefix_hashes import hash_request
from kthulu.boss.engines.process import ProgressCallback, ServerProcess
from kthulu.boss.engines.shape import Shape
from kthulu.boss.engines.slots import Slots
from kthulu.boss.hardware import machine
from kthulu.boss.library import stamps
from kthulu.boss.library.names import parts_of
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import KthuluError, ModelError, UsageError
from kthulu.protocol.messages import Json
from kthulu.runtime.http import Endpoint

BACKOFF_SECONDS: tuple[float, ...] = (0.25, 1, 4, 16)
"""These are the delays before consecutive restarts. After the last, the engine gives up."""
STABLE_SECONDS = 120
"""A crash after this much uptime resets the backoff."""


class Routed(Struct, frozen=True):
    """A request's destination, and its body with the slot and adapter filled in."""

    endpoint: Endpoint
    body: Json


class _Running(Struct, frozen=True):
    process: ServerProcess
    caches: PromptCaches
    slots: Slots


def launch_stamp(launch: Launch) -> str:
    return stamps.stamp([launch.program, launch.path, launch.projector, *launch.adapters])


class Engine:
    """An engine comes from `EngineManager.engine`, and is started only once."""

    endpoint: Endpoint
    """The port and the key change at each restart."""

    def __init__(
        self, launch: Launch, shape: Shape, disk: DiskCache, loaded: Callable[["Engine"], None]
    ) -> None:
        self.launch, self._shape, self._disk, self._loaded = launch, shape, disk, loaded
        self.restarts = self.busy = 0
        name = re.sub(r"[^\w.-]", "-", Path(launch.name).name, flags=re.ASCII)[:80]
        own = stamps.digest(launch.path, launch.window, launch.adapters)[:8]
        self.log = disk.folder.parent / "logs" / f"{name}-{own}.log"
        self._process: ServerProcess | None = None
        self._running: _Running | None = None
        self._identities: dict[str, str] = {}
        self._supervisor: asyncio.Task[None] | None = None
        self._failure: ModelError | None = None
        self._stopping = False
        self._state_changed, self._ended = asyncio.Event(), asyncio.Event()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def measured(self) -> dict[str, int]:
        """Return the MiB that the engine now uses on each device."""
        return self._process.measured() if self._process else {}

    def serves(self, path: Path, options: LaunchOptions) -> bool:
        """Return whether this engine is as good as a new launch with these options."""
        launch = self.launch
        if options.window is None:
            ample = min(launch.max_window, AMPLE_WINDOW)
            suits = not launch.window_requested or launch.window >= ample
        else:
            suits = launch.window == min(options.window, launch.max_window)
        return (
            suits
            and not (self._stopping or self._ended.is_set())
            and parts_of(path.absolute())[0] == Path(launch.path)
            and {str(Path(each).absolute()) for each in options.adapters} <= set(launch.adapters)
            and _process_settings(options.settings) == _process_settings(launch.settings)
            and launch_stamp(launch) == launch.stamp
        )

    async def start(self) -> None:
        """Wait until the engine answers. If the first call fails, no process is left."""
        if self._supervisor or self._stopping:
            await self._ready()
            return
        self._supervisor = asyncio.create_task(self._supervise())
        try:
            await self._ready()
        except BaseException:
            await self.stop(save=False)
            raise

    async def stop(self, *, save: bool = True) -> None:
        """Stop the engine and free its memory. Requests under way fail."""
        self._stopping = True
        try:
            if save:
                await self.save()
        finally:
            if self._supervisor:
                if not self._supervisor.cancelling():
                    self._supervisor.cancel()
                await asyncio.wait([self._supervisor])
            self._ended.set()
            self._state_changed.set()

    async def ended(self) -> ModelError | None:
        """Wait until the engine has stopped, and return the failure if it gave up."""
        await self._ended.wait()
        return self._failure

    async def save(self) -> None:
        """Save each conversation's cache to disk, ignoring failures."""
        if self._running:
            await self._running.slots.save()

    @asynccontextmanager
    async def request(
        self,
        body: Json,
        conversation: str = "",
        adapter: str = "",
        on_progress: ProgressCallback | None = None,
    ) -> AsyncIterator[Routed]:
        """Hold a slot, with the best available cache, for one chat request."""
        adapter = adapter and str(Path(adapter).absolute())
        if adapter and adapter not in self.launch.adapters:
            raise UsageError(f"{self.launch.name} was not loaded with {adapter}. Load it again.")
        body = {key: value for key, value in body.items() if key not in ("lora", "id_slot")}
        self.busy += 1
        try:
            async with AsyncExitStack() as stack:
                while True:  # the process may die while this waits its turn
                    running = await self._ready()
                    hashes = hash_request(body, self._identities[adapter])
                    prompt = Prompt(hashes, body, conversation, adapter, on_progress)
                    await stack.enter_async_context(_reporting_crashes(running.process))
                    slot = await stack.enter_async_context(running.slots.use(prompt))
                    if running.process.pid is not None:
                        break
                    await stack.aclose()
                request_fields = running.caches.request_fields(slot, adapter)
                yield Routed(running.process.endpoint, body | request_fields)
        finally:
            self.busy -= 1

    async def _ready(self) -> _Running:
        while not (self._stopping or self._ended.is_set()):
            if self._running and self._running.process.pid is not None:
                return self._running
            self._state_changed.clear()
            await self._state_changed.wait()
        text = f"The engine of {self.launch.name} was stopped. Try again."
        raise ModelError(str(self._failure or text), transient=self._failure is None)

    async def _supervise(self) -> None:
        try:
            config = await asyncio.to_thread(self._server_config)
            failure, uptime = await self._run(config)
            delays = iter(BACKOFF_SECONDS)
            while self.restarts or uptime:  # what never loaded is not tried again
                delays = iter(BACKOFF_SECONDS) if uptime > STABLE_SECONDS else delays
                if (delay := next(delays, None)) is None:
                    failure = ModelError(f"{failure} It failed again at each restart.")
                    break
                await asyncio.sleep(delay)
                self.restarts += 1
                failure, uptime = await self._run(config)
            self._failure = failure
        except KthuluError as error:
            self._failure = ModelError(str(error))
        finally:
            self._ended.set()
            self._state_changed.set()

    def _server_config(self) -> program.ServerConfig:
        launch = self.launch
        made_by = program.version(launch.program), launch.settings.cache_type
        # The server refuses a file written with other slots, or with its values laid out otherwise.
        common = made_by, launch.slots, launch.flash, bool(launch.gpus)
        for adapter in ("", *launch.adapters):
            stamp = stamps.stamp([launch.program, launch.path, launch.projector, adapter])
            self._identities[adapter] = stamps.digest(common, stamp)
        threads = launch.settings.threads or machine().cores
        checkpoints = estimate.checkpoints(self._shape, launch)
        return program.ServerConfig(launch, threads, checkpoints, str(self._disk.folder))

    async def _run(self, config: program.ServerConfig) -> tuple[ModelError, float]:
        """Run one process, and return why it ended and how many seconds it served."""
        name = self.launch.name
        if launch_stamp(self.launch) != self.launch.stamp:
            raise ModelError(f"The files of {name} changed while it was in use. Try again.")
        records = self._disk.folder.parent / "running"
        process = self._process = ServerProcess(config, records, self.log)
        try:
            await process.start()
        except ModelError as error:
            return error, 0
        caches = PromptCaches(self.launch, self._shape, process, self._disk)
        running = self._running = _Running(process, caches, Slots(self.launch.slots, caches))
        try:
            self.endpoint, since = process.endpoint, time.monotonic()
            self._loaded(self)
            self._state_changed.set()
            await process.watch()
            return process.failure(f"of {name} crashed"), time.monotonic() - since
        finally:
            self._running = None
            running.slots.close()
            await process.end()


@asynccontextmanager
async def _reporting_crashes(process: ServerProcess) -> AsyncIterator[None]:
    """Report a broken connection as a crash, if the process turns out to have died."""
    try:
        yield
    except ModelError as error:
        if await process.ends_within(2 if error.transient else 0):
            raise process.failure("stopped in the middle of a reply", transient=True) from None
        raise


def _process_settings(settings: EngineSettings) -> EngineSettings:
    return replace(settings, idle_minutes=1, saved_cache_mib=0)
