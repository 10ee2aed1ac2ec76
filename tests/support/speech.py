"""A real speech service with stand-ins for its models and its lease, and the real models' paths."""

import asyncio
import json
import os
import threading
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace

import numpy as np
from websockets.asyncio.client import connect

from kthulu.boss.client import HeldLease
from kthulu.config.home import private_folder
from kthulu.runtime import locks
from kthulu.runtime.sockets import LOOPBACK, listen
from kthulu.voice import wire
from kthulu.voice.service import audio, backends, local, models, server
from kthulu.voice.service.engines import Engines
from tests.support.machine import CACHE, need

WHISPER = CACHE / "whisper-base"
PIPER = CACHE / "piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
NOBODY = 1 << 30
"""As its pid, so that `kthulu voice stop` cannot end the tests."""


def tone(seconds, rate=wire.RATE):
    wave = 10_000 * np.sin(2 * np.pi * 440 * np.arange(int(seconds * rate)) / rate)
    return wave.astype("<i2").tobytes()


def silence(seconds, rate=wire.RATE):
    return bytes(2 * int(seconds * rate))


class StandIn:
    pids = ()

    def __init__(self):
        self.loaded, self.error = False, None
        self.gate = asyncio.Event()
        """While it is clear, work does not end."""
        self.gate.set()

    async def start(self, environment):
        self.loaded = True

    async def stop(self):
        self.loaded = False

    async def work(self):
        await self.gate.wait()
        assert self.loaded
        if self.error:
            raise self.error


class Recognizer(StandIn):
    """Whatever is not next to silent is speech."""

    def __init__(self):
        super().__init__()
        self.script, self.hints, self.heard = [], [], []
        self.guessing, self.stuck_partials = 0, False

    def will(self, *texts):
        self.script += texts

    async def speech(self, sound):
        samples = np.frombuffer(sound, "<i2")
        loud = np.abs(samples[: len(samples) // 160 * 160].reshape(-1, 160)).max(axis=1) > 50
        edges = np.flatnonzero(np.diff([False, *loud, False])) * 160
        return [(int(start), int(end)) for start, end in edges.reshape(-1, 2)]

    async def transcribe(self, sound, hints, *, final):
        self.hints = list(hints)
        if not final:
            self.guessing += 1
            try:
                await asyncio.sleep(1000 if self.stuck_partials else 0)
            finally:
                self.guessing -= 1
            return (self.script or ["hello"])[0].partition(" ")[0]
        await self.work()
        self.heard.append(len(sound) / 2 / wire.RATE)
        return self.script.pop(0) if self.script else "hello"


class Synthesizer(StandIn):
    def __init__(self):
        super().__init__()
        self.said = []

    async def speak(self, text):
        await self.work()
        self.said.append(text)
        return tone(len(text) / 100, 22_050), 22_050


class Lease:
    def __init__(self):
        self.held, self._free = None, asyncio.Event()
        self._free.set()

    @asynccontextmanager
    async def __call__(self, on_wait):
        if not self._free.is_set():
            on_wait("Waiting for training")
        await self._free.wait()
        self.held = HeldLease(SimpleNamespace(id="1", devices={}, environment={}), None, tuple)
        self.held.grace_seconds = 60
        try:
            yield self.held
        finally:
            self.held = None

    def preempt(self):
        self._free.clear()
        self.held.reason = "training needs the memory"
        self.held.preempted.set()

    def give_back(self):
        self._free.set()


@asynccontextmanager
async def speech_service(port=0, recognizer=None, voice=None):
    recognizer, voice, lease = recognizer or Recognizer(), voice or Synthesizer(), Lease()
    engines = Engines(recognizer, voice, lease)
    lock = locks.take(private_folder(local.folder()) / "alive.lock")
    try:
        with listen(LOOPBACK, port) as listening:
            me = local.SERVICE.new_state(listening, NOBODY, automatic=False)
            routes = server.Service(engines, me.key, local.user_settings())
            async with routes.running(listening):
                await engines.loaded()
                local.SERVICE.publish(me)
                yield SimpleNamespace(
                    url=me.url,
                    port=listening.getsockname()[1],
                    key=me.key,
                    routes=routes,
                    token=local.pairing_token(),
                    recognizer=recognizer,
                    voice=voice,
                    lease=lease,
                )
    finally:
        local.SERVICE.withdraw()
        os.close(lock)


@contextmanager
def speech_service_in_thread(**options):
    loop, manager = asyncio.new_event_loop(), speech_service(**options)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        service = asyncio.run_coroutine_threadsafe(manager.__aenter__(), loop).result()
        try:
            yield service
        finally:
            asyncio.run_coroutine_threadsafe(manager.__aexit__(None, None, None), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Client:
    """A socket that speaks in messages."""

    def __init__(self, socket):
        self.socket, self.seen = socket, []

    async def send(self, *messages):
        for each in messages:
            await self.socket.send(each if isinstance(each, bytes | str) else wire.encode(each))

    async def until(self, wanted):
        """The next message of that kind, or equal to that one. `seen` keeps all that came."""
        async with asyncio.timeout(60):
            while True:
                frame = await self.socket.recv()
                self.seen.append(got := frame if isinstance(frame, bytes) else wire.decode(frame))
                if isinstance(got, wanted) if isinstance(wanted, type) else got == wanted:
                    return got

    def all(self, kind):
        return [each for each in self.seen if isinstance(each, kind)]


@asynccontextmanager
async def dial(service, route, *first, key=None, **options):
    headers = {"Authorization": f"Bearer {service.key if key is None else key}"}
    options |= {"additional_headers": headers, "proxy": None, "max_queue": None}
    async with connect(service.url + route, open_timeout=60, **options) as socket:
        client = Client(socket)
        await client.send(*first)
        await client.until(wire.Welcome)
        yield client


def steady_voice():
    """Without its randomness, so that what Whisper makes of it is the same each time."""
    need(PIPER.is_file(), "a Piper voice")
    if not (path := private_folder(local.folder()) / "steady.onnx").exists():
        path.symlink_to(PIPER)
        described = json.loads(PIPER.with_suffix(".onnx.json").read_bytes())
        described["inference"] |= {"noise_scale": 0, "noise_w": 0}
        path.with_suffix(".onnx.json").write_text(json.dumps(described))
    return str(path)


def real_settings():
    need(WHISPER.is_dir(), "whisper-base")
    paths = (
        f"voice.whisper = {json.dumps(str(WHISPER))}\nvoice.voice = {json.dumps(steady_voice())}"
    )
    return f'{paths}\nvoice.port = 0\nvoice.device = "cpu"'


def real_speech(text, rate=wire.RATE):
    async def speak():
        piper = backends.Piper(voice, 1.0)
        await piper.start({})
        try:
            spoken.append(audio.resample(*await piper.speak(text), rate))
        finally:
            await piper.stop()

    voice = models.PiperVoice(steady_voice())
    spoken, thread = [], threading.Thread(target=lambda: asyncio.run(speak()))
    thread.start()  # so that it can be called from a running loop too
    thread.join()
    return spoken[0]
