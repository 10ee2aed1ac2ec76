"""A loaded model: a server process that is restarted if it crashes or hangs."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from kthulu.boss.engines import program
from kthulu.boss.engines.caches import Prompt, PromptCaches
from kthulu.boss.engines.disk_cache import DiskCache
from kthulu.boss.engines.history import History
from kthulu.boss.engines.launch import AMPLE_WINDOW, Launch, ModelSpec
from kthulu.boss.engines.prefix_hashes import hash_request
from kthulu.boss.engines.process import OutOfMemoryError, ProgressCallback, ServerProcess
from kthulu.boss.engines.shape import Shape
from kthulu.boss.engines.slots import Slots
from kthulu.boss.hardware import Memory
from kthulu.boss.library import stamps
from kthulu.boss.library.names import parts_of
from kthulu.boss.wire import ModelStatus
from kthulu.config.home import folder_key, home
from kthulu.config.settings import EngineSettings
from kthulu.models import discovery
from kthulu.models.discovery import ServedModel
from kthulu.models.proxy import ChatResponse, forward_chat
from kthulu.protocol.errors import KthuluError, ModelError, UsageError
from kthulu.protocol.messages import Json
from kthulu.protocol.model import ServerKind
from kthulu.runtime.http import Endpoint
from kthulu.runtime.tasks import cancel_and_wait

BACKOFF_SECONDS: tuple[float, ...] = (0.25, 1, 4, 16)
"""These are the delays before consecutive restarts. After the last, the engine gives up."""
STABLE_SECONDS = 120
"""A crash after this much uptime resets the backoff."""


def engine_mark() -> str:
    """Return what the process marks of this KTHULU_HOME's engines begin with."""
    return f"engine-{folder_key(home())}-"


def launch_stamp(launch: Launch) -> str:
    return stamps.stamp([launch.program, launch.path, launch.projector, *launch.adapters])


class Engine:
    """An engine comes from `EngineManager.engine`, and is loaded only once."""

    endpoint: Endpoint
    """The port and the key change at each restart."""

    def __init__(self, launch: Launch, shape: Shape, disk: DiskCache, history: History) -> None:
        self.launch, self._shape, self._disk, self._history = launch, shape, disk, history
        self.name, self.memory = launch.name, launch.memory
        self.idle_seconds = launch.settings.idle_minutes * 60
        self.warnings: list[str] = []
        self.restarts = self.busy = 0
        name = re.sub(r"[^\w.-]", "-", Path(launch.name).name, flags=re.ASCII)[:80]
        own = stamps.digest(launch.path, launch.window, launch.adapters)[:8]
        self.log = disk.folder.parent / "logs" / f"{name}-{own}.log"
        self._process: ServerProcess | None = None
        self._slots: Slots | None = None
        self._served: ServedModel | None = None
        self._identities: dict[str, str] = {}
        self._supervisor: asyncio.Task[None] | None = None
        self._failure: ModelError | None = None
        self._stopping = False
        self._state_changed = asyncio.Event()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def measured(self) -> Memory:
        """Return the MiB that the engine now uses on each device."""
        return self._process.measured() if self._process else {}

    def serves(self, spec: object) -> bool:
        """Return whether this engine is as good as a new launch of the spec."""
        if not isinstance(spec, ModelSpec):
            return False
        launch = self.launch
        if spec.window is None:
            ample = min(launch.max_window, AMPLE_WINDOW)
            suits = not launch.window_requested or launch.window >= ample
        else:
            suits = launch.window == min(spec.window, launch.max_window)
        return (
            suits
            and not self._stopping
            and parts_of(spec.path.absolute())[0] == Path(launch.path)
            and {str(Path(each).absolute()) for each in spec.adapters} <= set(launch.adapters)
            and _process_settings(spec.settings) == _process_settings(launch.settings)
            and launch_stamp(launch) == launch.stamp
        )

    async def load(self) -> None:
        """Wait until the engine answers. If that fails, no process is left."""
        self._supervisor = asyncio.create_task(self._supervise())
        try:
            await self._ready()
        except BaseException:
            await self.unload(save=False)
            raise

    async def unload(self, *, save: bool = True) -> None:
        """Save the caches to disk, and stop the engine. Requests under way fail."""
        self._stopping = True
        try:
            if save and self._slots:
                await self._slots.save()
        finally:
            if self._supervisor:
                await cancel_and_wait([self._supervisor])
            self._state_changed.set()

    async def ended(self) -> None:
        """Wait until the engine has stopped, and raise the failure if it gave up."""
        if self._supervisor:
            await asyncio.wait([self._supervisor])
        if self._failure:
            raise self._failure

    async def describe(self) -> tuple[ServedModel, ServerKind]:
        if self._served is None:
            await self._ready()  # it may be restarting
            server = discovery.Server(self.endpoint, "llama.cpp", ())
            served = await discovery.describe(server, ServedModel(self.name))
            if served.window is None:
                raise ModelError(f"The engine does not answer. See {self.log}.", transient=True)
            self._served = replace(served, window=min(served.window, self.launch.window))
        return self._served, "llama.cpp"

    def status(self) -> ModelStatus:
        return ModelStatus(
            name=self.name,
            window=self.launch.window,
            slots=self.launch.slots,
            where=self.launch.program,
            path=self.launch.path,
            pid=self.pid,
            restarts=self.restarts,
            measured_mib=self.measured(),
            log=str(self.log),
        )

    @asynccontextmanager
    async def chat(
        self, body: Json, conversation: str, adapter: str, on_progress: ProgressCallback | None
    ) -> AsyncIterator[ChatResponse]:
        """Send a chat request, in a slot that holds the best available cache for it."""
        adapter = adapter and str(Path(adapter).absolute())
        if adapter and adapter not in self.launch.adapters:
            raise UsageError(f"{self.name} was not loaded with {adapter}. Load it again.")
        body = {key: value for key, value in body.items() if key not in ("lora", "id_slot")}
        self.busy += 1
        try:
            while True:  # the process may die while this waits its turn
                process, slots = await self._ready()
                hashes = hash_request(body, self._identities[adapter])
                async with (
                    process.reporting_crashes("stopped in the middle of a reply"),
                    slots.use(Prompt(hashes, body, conversation, adapter, on_progress)) as in_slot,
                ):
                    if process.pid is not None:
                        async with forward_chat(process.endpoint, in_slot) as response:
                            yield response
                        return
        finally:
            self.busy -= 1

    async def read_ahead(
        self, body: Json, session: str, conversation: str, adapter: str, progress: ProgressCallback
    ) -> None:
        """Read a request up to UNWRITTEN. The caller knows that no other session needs a slot."""
        adapter = adapter and str(Path(adapter).absolute())
        if self._slots and not self._stopping:
            hashes = hash_request(body, self._identities[adapter])
            prompt = Prompt(hashes, body, session + conversation, adapter, progress, True)
            await self._slots.read_ahead(prompt, session)

    async def count_tokens(self, body: Json) -> int:
        caches = (await self._ready())[1].caches
        return len(await caches.tokenize(await caches.render(body)))

    async def _ready(self) -> tuple[ServerProcess, Slots]:
        while not self._stopping:
            if self._slots and self._process and self._process.pid is not None:
                return self._process, self._slots
            self._state_changed.clear()
            await self._state_changed.wait()
        stopped = ModelError(f"The engine of {self.name} was stopped. Try again.", transient=True)
        raise self._failure or stopped

    async def _supervise(self) -> None:
        try:
            self._identities = await asyncio.to_thread(_cache_identities, self.launch)
            failure, uptime = await self._run()
            delays = iter(BACKOFF_SECONDS)
            # What never loaded is not tried again, and what lacked memory needs another plan.
            while (self.restarts or uptime) and not isinstance(failure, OutOfMemoryError):
                delays = iter(BACKOFF_SECONDS) if uptime > STABLE_SECONDS else delays
                if (delay := next(delays, None)) is None:
                    failure = ModelError(f"{failure} It failed again at each restart.")
                    break
                await asyncio.sleep(delay)
                self.restarts += 1
                failure, uptime = await self._run()
            if isinstance(failure, OutOfMemoryError):
                self._history.record_shortage(self.launch, failure.devices)
                failure.transient = True
            self._failure = failure
        except KthuluError as error:
            self._failure = ModelError(str(error))
        finally:
            self._stopping = True
            self._state_changed.set()

    async def _run(self) -> tuple[ModelError, float]:
        """Run one process, and return why it ended and how many seconds it served."""
        if launch_stamp(self.launch) != self.launch.stamp:
            raise ModelError(f"The files of {self.name} changed while it was in use. Try again.")
        process = self._process = ServerProcess(self.launch, self.log, engine_mark())
        try:
            await process.start()
        except ModelError as error:
            return error, 0
        caches = PromptCaches(self.launch, self._shape, process, self._disk)
        slots = self._slots = Slots(self.launch.slots, caches)
        try:
            self.endpoint, since = process.endpoint, time.monotonic()
            self._history.record_use(self.launch, self._shape, process.measured())
            self._state_changed.set()
            await process.watch()
            return process.failure(f"of {self.name} crashed"), time.monotonic() - since
        finally:
            self._slots = None
            slots.close()
            await process.end()


def _cache_identities(launch: Launch) -> dict[str, str]:
    """Return for each adapter a digest of all that a cache depends on, beside its prompt."""
    made_by = program.version(launch.program), launch.settings.cache_type
    # The server refuses a file written with other slots, or with its values laid out otherwise.
    common = made_by, launch.slots, launch.flash, bool(launch.gpus), launch.speculation == "mtp"
    files, adapters = [launch.program, launch.path, launch.projector], ("", *launch.adapters)
    return {each: stamps.digest(common, stamps.stamp([*files, each])) for each in adapters}


def _process_settings(settings: EngineSettings) -> EngineSettings:
    return replace(settings, idle_minutes=1, saved_cache_mib=min(settings.saved_cache_mib, 1))
