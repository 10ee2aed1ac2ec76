"""One llama.cpp server process, from its start to its end."""

import asyncio
import os
import re
import signal
import socket
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path

import msgspec
import psutil

from kthulu.boss import hardware
from kthulu.boss.engines import program
from kthulu.boss.engines.launch import HOST, MIB, Launch
from kthulu.config.home import write_private
from kthulu.models.frames import FrameStream
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ModelError
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line
from kthulu.runtime import children, http, processes

LOADING_SECONDS = 1800
MAX_LOG_BYTES = 16 * MIB
CHECK_SECONDS, MAX_FAILED_CHECKS = 5.0, 6
"""A server counts as hung after MAX_FAILED_CHECKS health checks in a row have failed."""
ProgressCallback = Callable[[Json], Awaitable[None]]
"""The callback is given llama.cpp's `prompt_progress`."""
_FAILURE = re.compile(r"\berror\b|out of memory|failed|couldn't bind|GGML_ASSERT|\.cpp:\d+: ", re.I)
_OUT_OF_MEMORY = re.compile(r"out ?of ?(device)?memory|(failed|unable) to allocate|bad_alloc", re.I)
_GPU_BUFFER = re.compile(r"(CUDA|ROCm|Vulkan)\d|(CUDA|ROCm) error|Malloc failed|DeviceMemory")
_HARMLESS = re.compile(r"no \w+-capable device|pinned memory|for prompt cache")
"""The server logs these and goes on: without a GPU, a pinned buffer or a cached prompt."""


class OutOfMemoryError(ModelError):
    def __init__(self, message: str, devices: Sequence[str], *, transient: bool = False) -> None:
        super().__init__(message, transient=transient)
        self.devices = devices


class ServerProcess:
    endpoint: http.Endpoint

    def __init__(self, launch: Launch, log: Path, mark: str = "") -> None:
        """`mark` begins the mark that the process inherits, by which others can find it."""
        self._launch, self._log, self._mark = launch, log, mark + os.urandom(12).hex()
        self._child: asyncio.subprocess.Process | None = None
        self._logged = 0
        self._hung = self._is_loaded = False

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child and self._child.returncode is None else None

    async def start(self, variables: Mapping[str, str] = {}) -> None:
        """Start the server and wait until it answers. On failure, no process is left."""
        loading = f"could not load {self._launch.name}"
        try:
            async with asyncio.timeout(LOADING_SECONDS):
                await self._spawn(variables)
                # /props needs the key, so another server that took the port does not pass.
                while await self._status("/props", 5) != 200:
                    if await self.ends_within(0.03):
                        raise self.failure(loading)
        except BaseException as error:
            await self.end()
            if isinstance(error, OSError):
                cause = error.strerror or f"it took over {LOADING_SECONDS // 60} minutes"
                raise ModelError(f"The engine {loading}: {cause}. See {self._log}.") from None
            raise
        self._logged = self._log_size()
        self._is_loaded = True

    async def ends_within(self, seconds: float | None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if self._child:
                    await self._child.wait()
        return self.pid is None

    async def watch(self) -> None:
        """Wait until the server has ended, and kill it if it neither computes nor answers.

        /slots is answered between two batches, so silence alone may be a slow machine's.
        """
        failed, used = 0, self._cpu_seconds()
        while not await self.ends_within(CHECK_SECONDS):
            if self._log_size() > MAX_LOG_BYTES:
                with suppress(OSError):
                    os.truncate(self._log, 0)
                    self._logged = 0
            before, used = used, self._cpu_seconds()
            computes = abs(used - before) > CHECK_SECONDS / 100
            failed = 0 if computes or await self._status("/slots", CHECK_SECONDS) else failed + 1
            if failed >= MAX_FAILED_CHECKS:
                self._hung = True
                await self.end()

    async def end(self) -> None:
        """Kill the server, which has nothing to save, and wait until its memory is free."""
        sessions = [self.pid] if self.pid else []
        await asyncio.to_thread(processes.end, self._mark, sessions, 0)
        await self.ends_within(None)

    async def post(self, route: str, body: Json) -> Json:
        status, data = await http.fetch(self.endpoint, self.endpoint.root + route, encoded(body))
        with suppress(msgspec.DecodeError):
            if status == 200:
                return msgspec.json.decode(data, type=dict)
        text = one_line(data.decode("utf-8", "replace"), 200)
        raise ModelError(f"The engine refused {route}: {text}. See {self._log}.")

    async def complete(self, body: Json, on_progress: ProgressCallback | None) -> None:
        body = body | {"stream": True, "return_progress": True}
        stream = FrameStream(self.endpoint, f"{self.endpoint.root}/completion", body)
        async with aclosing(stream.frames()) as frames:
            async for frame in frames:
                if on_progress and (progress := frame.get("prompt_progress")):
                    await on_progress(progress)

    @asynccontextmanager
    async def reporting_crashes(self, what: str) -> AsyncIterator[None]:
        """Report a broken connection as a crash, if the process turns out to have died."""
        try:
            yield
        except ModelError as error:
            if await self.ends_within(2 if error.transient else 0):
                raise self.failure(what, transient=True) from None
            raise

    def failure(self, what: str, *, transient: bool = False) -> ModelError:
        lines = []
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(max(self._logged, self._log_size() - 20_000))
            lines = log.read().decode("utf-8", "replace").splitlines()
        errors = [line for line in lines if _FAILURE.search(line) and not _HARMLESS.search(line)]
        status = (self._child.returncode if self._child else 0) or 0
        if self._hung:
            cause = "it hung, and was ended"
        elif status == -signal.SIGKILL:
            cause = "it was ended, perhaps for lack of memory"
        elif errors:  # while loading, the first error causes the rest
            error = errors[-1 if self._is_loaded else 0]
            cause = one_line(re.sub(r"^[\d.]+ [EW] ", "", error), 200)
        elif status < 0:
            cause = (signal.strsignal(-status) or "a signal").lower()
        else:
            cause = one_line(lines[-1], 200) if lines else f"it ended with status {status}"
        lacking = [line for line in errors if _OUT_OF_MEMORY.search(line)]
        cure = ""
        if lacking or re.search("memory|alloc", cause):
            cure = "; a smaller model or --context-window may help"
        elif self._launch.projector:
            cure = "; projector = false under [engine] may help"
        text = f"The engine {what}: {cause.rstrip('.')}. See {self._log}{cure}."
        killed_loading = status == -signal.SIGKILL and not self._is_loaded
        if not (lacking or killed_loading):
            return ModelError(text, transient=transient)
        gpus = [gpu.device for gpu in self._launch.gpus if any(map(_GPU_BUFFER.search, lacking))]
        return OutOfMemoryError(text, gpus or [HOST], transient=transient)

    def measured(self) -> dict[str, int]:
        """Return the MiB in use on each device that reports it."""
        found, family = {}, self._process_tree()
        with suppress(psutil.Error):
            found[HOST] = sum(each.memory_info().rss for each in family)
        for gpu in self._launch.gpus:
            by_pid = hardware.gpu_processes(gpu.gpu, gpu.address)
            used = sum(by_pid.get(each.pid, 0) for each in family)
            found[gpu.device] = max(used, found.get(gpu.device, 0))
        return {device: size // MIB for device, size in found.items() if size}

    def _cpu_seconds(self) -> float:
        with suppress(psutil.Error):
            return sum(sum(each.cpu_times()[:2]) for each in self._process_tree())
        return 0

    def _process_tree(self) -> list[psutil.Process]:
        """Return the server and its descendants, since it may be a wrapper script."""
        with suppress(psutil.Error):
            if (pid := self.pid) is not None:
                leader = psutil.Process(pid)
                return [leader, *leader.children(recursive=True)]
        return []

    async def _spawn(self, variables: Mapping[str, str]) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        key = os.urandom(24).hex()
        self.endpoint = http.Endpoint(f"http://127.0.0.1:{port}/v1", f"Bearer {key}")
        command = await asyncio.to_thread(program.command, self._launch, port)
        write_private(self._log, b"")
        with self._log.open("ab") as log:
            self._child = await children.spawn(
                *command,
                env={**program.environment(self._launch), **variables, "LLAMA_API_KEY": key},
                mark=self._mark,
                cwd=self._log.parent,
                umask=0o077,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    async def _status(self, route: str, seconds: float) -> int | None:
        to = self.endpoint
        with suppress(ModelError, TimeoutError):
            async with asyncio.timeout(seconds), http.send(to, to.root + route) as response:
                return response.status
        return None

    def _log_size(self) -> int:
        with suppress(OSError):
            return self._log.stat().st_size
        return 0
