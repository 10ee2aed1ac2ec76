"""Sound without a sound card: a stand-in for sounddevice, and a PulseAudio of the test's own."""

import asyncio
import os
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.support.machine import eventually, need


async def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        await asyncio.sleep(0.005)
    return result


def device(name, inputs=0, outputs=0, only=None):
    """`only` is the one rate and number of channels that it takes."""
    sizes = {"max_input_channels": inputs, "max_output_channels": outputs}
    return {"name": name, "default_samplerate": only[0] if only else 44_100, "only": only} | sizes


class Sounddevice:
    """Each microphone gives 1, 2, 3, …, so that a lost or repeated sample shows."""

    class PortAudioError(Exception):
        pass

    def __init__(self):
        self.plugged = [device("Built-in Mic", inputs=2), device("Built-in Speaker", outputs=2)]
        self.default = SimpleNamespace(device=(0, 1))
        self.streams = []
        self._initialize()

    def opened(self, kind):
        return [each for each in self.streams if each.kind == kind and not each.closed]

    def played(self):
        """Without the silence."""
        blocks = [block for each in self.streams if each.kind == "output" for block in each.blocks]
        samples = np.concatenate([np.zeros(0), *(block[:, -1] for block in blocks)])
        return samples[samples != 0]

    def query_devices(self, number=None):
        return self._known if number is None else self._known[number]

    def InputStream(self, **options):
        return self._stream("input", **options)

    def OutputStream(self, **options):
        return self._stream("output", **options)

    def _stream(self, kind, device, samplerate, channels, callback, **_):
        found = self._known[device]
        if found not in self.plugged or found["only"] not in (None, (samplerate, channels)):
            raise self.PortAudioError("Error opening the stream: Invalid sample rate")
        self.streams.append(_Stream(kind, found["name"], samplerate, channels, callback))
        return self.streams[-1]

    def _initialize(self):
        self._known = list(self.plugged)

    def _terminate(self):
        assert all(each.closed for each in self.streams)


class _Stream:
    def __init__(self, kind, name, rate, channels, callback):
        self.kind, self.name, self.rate, self.blocks = kind, name, rate, []
        self.active = self.closed = False
        self._thread = threading.Thread(target=self._run, args=(channels, callback), daemon=True)

    def start(self):
        self.active = True
        self._thread.start()

    def close(self):
        self.active = False
        self._thread.join()
        self.closed = True

    def _run(self, channels, callback):
        size = self.rate // 100
        while self.active:
            counted = (np.arange(size) + len(self.blocks) * size) % 30_000 + 1
            block = np.repeat(counted[:, None], channels, 1).astype(np.int16)
            callback(block, size, None, None)
            self.blocks.append(block)
            time.sleep(0.01)


class Pulse:
    """Programs with `environment` record what `say` plays, and `heard` is what they played."""

    RATE = 16_000

    def __init__(self):
        need(shutil.which("pulseaudio") and shutil.which("pacat"), "pulseaudio")
        self._folder = Path(tempfile.mkdtemp(prefix="pulse"))  # a socket's path must be short
        self._children = []
        socket, alsa = self._folder / "socket", self._folder / "alsa.conf"
        # All that ALSA knows of, so that no real sound card is touched.
        alsa.write_text("pcm.default { type pulse }\nctl.default { type pulse }\n")
        self.environment = {
            "PULSE_SERVER": f"unix:{socket}",
            "PULSE_SOURCE": "microphone.monitor",
            "PULSE_SINK": "speaker",
            "PULSE_COOKIE": str(self._folder / "cookie"),
            "PULSE_RUNTIME_PATH": str(self._folder),
            "PULSE_STATE_PATH": str(self._folder),
            "ALSA_CONFIG_PATH": str(alsa),
            "JACK_NO_START_SERVER": "1",
        }
        modules = [
            "module-null-sink sink_name=microphone norewinds=1",
            "module-null-sink sink_name=speaker norewinds=1",
            f"module-native-protocol-unix socket={socket} auth-anonymous=1",
        ]
        flags = ["-n", "--exit-idle-time=-1", "--use-pid-file=no", "--disable-shm", "--realtime=no"]
        self._start("pulseaudio", *flags, *(f"--load={each}" for each in modules))
        eventually(socket.exists, 60)
        self._recording = self._folder / "speaker.raw"
        with self._recording.open("wb") as file:
            self._start("pacat", "-r", *self._format("speaker.monitor"), stdout=file)
        eventually(self.heard, 60)

    def say(self, sound):
        command = ["pacat", "-p", *self._format("microphone", 500)]
        subprocess.run(command, input=sound, env=os.environ | self.environment, check=True)

    def heard(self):
        return self._recording.read_bytes()

    def is_recording(self):
        """Whether any program has the microphone open."""
        command = ["pactl", "list", "short", "source-outputs"]
        listing = subprocess.check_output(command, env=os.environ | self.environment)
        return len(listing.splitlines()) > 1  # one records the speaker

    def close(self):
        for child in self._children:
            child.kill()
            child.wait()
        shutil.rmtree(self._folder)

    def _format(self, name, latency=100):
        raw = ["--raw", "--format=s16le", "--channels=1", f"--rate={self.RATE}"]
        return [*raw, f"--device={name}", f"--latency-msec={latency}"]

    def _start(self, *command, stdout=subprocess.DEVNULL):
        environment = os.environ | self.environment
        self._children.append(
            subprocess.Popen(command, env=environment, stdout=stdout, stderr=subprocess.DEVNULL)
        )
