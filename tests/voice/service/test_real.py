"""Whisper, converted here, and Piper, in a service that starts as it does for a session."""

import numpy as np
import psutil
import pytest

from kthulu.boss import local as boss
from kthulu.runtime.sockets import LOOPBACK, listen
from kthulu.voice import launcher, wire
from kthulu.voice.service import audio, local
from tests.support.boss import gone, status
from tests.support.speech import dial, real_settings

pytestmark = pytest.mark.real


async def test_it_hears_what_it_says_under_a_lease_and_outlives_its_voice(configure, home):
    with listen(LOOPBACK, 0) as taken:
        configure(real_settings().replace("port = 0", f"port = {taken.getsockname()[1]}"))
        service = await launcher.ensure_service((events := []).append, None)
    try:
        assert "is taken" in events[-1].text
        assert await launcher.ensure_service(None, None) == service
        async with dial(service, wire.TTS) as voice, dial(service, wire.STT) as recognizer:
            await voice.until(wire.Status(True))
            assert [each["holder"] for each in (await status())["leases"]] == ["speech"]
            workers = psutil.Process(service.pid).children()
            next(each for each in workers if "piper_process" in str(each.cmdline())).kill()
            await voice.send(wire.Speak(1, "Please add a test for load user settings today."))
            await voice.until(wire.Mark)
            said = audio.resample(b"".join(voice.all(bytes)), 22_050, wire.RATE)

            await recognizer.send(wire.Hints(("load_user_settings",)), said, wire.Done())
            assert "load_user_settings" in (await recognizer.until(wire.Final)).text
            noise = np.random.default_rng(1).normal(0, 3_000, 3 * wire.RATE).astype("<i2")
            await recognizer.send(noise.tobytes(), wire.Done())
            assert await recognizer.until(wire.Final) == wire.Final("")
            assert "piper" not in str(psutil.Process(service.pid).memory_maps())
            workers = psutil.Process(service.pid).children()
        assert await local.SERVICE.stop()
        assert (await status())["leases"] == []
        assert len(workers) == 4 and all(map(gone, workers))  # two, and their watchdogs
        assert "settings" not in (home / "voice/voice.log").read_text()
    finally:
        await local.SERVICE.stop()
        await boss.stop()
