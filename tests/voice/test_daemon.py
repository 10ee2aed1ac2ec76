"""The daemon, on stand-in devices, against a service that says what each test tells it to."""

import asyncio
import json
import sys
from contextlib import suppress

import numpy as np
import pytest
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from kthulu.protocol.errors import KthuluError
from kthulu.voice import connection, wire
from kthulu.voice.daemon import control, run
from tests.support.audio import Sounddevice, device, until


class Desk:
    def __init__(self, home):
        self.home, self.sound = home, Sounddevice()
        self.lines, self.got, self.sockets, self.tries = [], [], [], 0
        self.daemon = None

    def begin(self, token="right", **saved):
        if saved:
            (self.home / "daemon.json").write_text(json.dumps(saved))
        flags = {"url": self.url, "token": token} if token else {}
        self.daemon = asyncio.create_task(run.run(flags, self.lines.append, for_session=False))
        return self.daemon

    async def linked(self, **saved):
        self.begin(**{"beep": False} | saved)
        await self.says("Serving the session")

    async def says(self, words, times=1):
        await until(lambda: sum(words in line for line in self.lines) >= times)

    async def gets(self, kind):
        return (await until(lambda: [each for each in self.got if isinstance(each, kind)]))[-1]

    async def send(self, *messages):
        for each in messages:
            await self.sockets[-1].send(each if isinstance(each, bytes) else wire.encode(each))

    async def end(self):
        if self.daemon:
            self.daemon.cancel()
            await asyncio.wait([self.daemon])

    def guard(self, socket, request):
        self.tries += 1
        if request.headers["Authorization"] != "Bearer right":
            return socket.respond(401, "No.")
        return None

    async def serve(self, socket):
        self.sockets.append(socket)
        with suppress(ConnectionClosed):
            await self.send(wire.Welcome(), wire.Linked("shop"))
            async for frame in socket:
                self.got.append(frame if isinstance(frame, bytes) else wire.decode(frame))


@pytest.fixture
async def desk(home, monkeypatch):
    desk = Desk(home)
    monkeypatch.setitem(sys.modules, "sounddevice", desk.sound)
    monkeypatch.setenv("WAYLAND_DISPLAY", "wayland-0")
    monkeypatch.setattr(sys, "platform", "linux")
    async with serve(desk.serve, "127.0.0.1", 0, process_request=desk.guard) as service:
        desk.url = f"ws://127.0.0.1:{service.sockets[0].getsockname()[1]}"
        yield desk
        await desk.end()
    assert not desk.sound.opened("input")


@pytest.mark.parametrize("only", [None, (48_000, 2)])
async def test_every_sample_is_sent_and_the_microphone_is_open_only_meanwhile(desk, home, only):
    desk.sound.plugged[0]["only"] = only
    await desk.linked()
    assert "Wayland" in desk.lines[0] and "kthulu voice talk" in desk.lines[0]
    assert not desk.sound.streams
    control.tell("toggle")
    await desk.gets(bytes)
    control.tell("toggle")
    await desk.gets(wire.Done)
    assert desk.got[1] == wire.Talk(only[0] if only else 16_000)
    assert not desk.sound.opened("input")
    captured = np.concatenate(desk.sound.streams[0].blocks)[:, 0]
    assert b"".join(desk.got[2:-1]) == captured.tobytes()
    assert {each.name for each in home.rglob("*") if each.is_file()} == {
        "config.toml",
        "daemon.json",
        "daemon.lock",
    }


async def test_a_session_cannot_open_the_microphone_unless_that_was_allowed(desk):
    await desk.linked()
    await desk.send(wire.Listen())
    assert "--allow-session" in (await desk.gets(wire.Problem)).text
    assert not desk.sound.streams


async def test_what_a_session_opens_is_seen_and_heard_and_ends_at_the_limit(desk):
    await desk.linked(allow_session=True, longest_seconds=0.2)
    await desk.send(wire.Listen())
    assert "limit of 0.2 s" in (await desk.gets(wire.Problem)).text
    assert not desk.sound.opened("input")
    await desk.says("open, at the session's request")
    await until(lambda: len(desk.sound.played()))


async def test_talking_stops_the_speech(desk):
    await desk.linked()
    long = np.full(22_050 * 20, 7, "<i2").tobytes()
    await desk.send(long, long, long, wire.Mark(1))
    await until(lambda: len(desk.sound.played()))
    control.tell("start")
    await desk.gets(wire.Talk)
    await desk.send(long, wire.Mark(2))
    await until(lambda: wire.Played(2) in desk.got)
    assert len(desk.sound.played()) < 22_050 * 20


async def test_speech_fits_a_speaker_that_takes_one_format(desk):
    desk.sound.plugged[1]["only"] = (44_100, 2)
    await desk.linked()
    await desk.send(np.full(2205, 7, "<i2").tobytes(), wire.Mark(1))
    await desk.gets(wire.Played)
    await until(lambda: list(desk.sound.played()) == [7] * 4410)


async def test_a_device_may_go_and_come_back(desk):
    desk.sound.plugged.append(headset := device("Headset", inputs=1))
    await desk.linked(microphone="headset", speaker="headset")
    control.tell("start")
    await desk.gets(wire.Talk)
    desk.sound.plugged.pop()
    desk.sound.streams[0].active = False
    assert "The microphone has gone" in (await desk.gets(wire.Problem)).text
    assert wire.Done() in desk.got
    desk.got.clear()
    control.tell("start")
    assert 'No microphone matches "headset"' in (await desk.gets(wire.Problem)).text
    await desk.send(b"\7\0", wire.Mark(1))
    await desk.gets(wire.Played)
    desk.sound.plugged.append(headset)
    control.tell("start")
    await desk.gets(wire.Talk)
    assert {each.name for each in desk.sound.streams} == {"Headset"}


async def test_a_link_that_dies_silently_closes_the_microphone_and_returns(desk, monkeypatch):
    monkeypatch.setattr(connection, "PING_SECONDS", 0.02)
    await desk.linked()
    control.tell("start")
    await desk.gets(bytes)
    monkeypatch.setattr(connection, "TIMEOUT_SECONDS", 0.3)
    desk.sockets[0].transport.pause_reading()
    await desk.says("No link")
    monkeypatch.setattr(connection, "TIMEOUT_SECONDS", 10)
    await desk.says("The microphone is closed")
    await desk.says("Serving the session", 2)
    assert not desk.sound.opened("input")
    desk.sockets[0].transport.abort()


async def test_a_wrong_token_is_tried_once_and_a_right_one_is_remembered(desk, home):
    with pytest.raises(KthuluError, match="not paired"):
        await desk.begin(token=None)
    with pytest.raises(KthuluError, match="refused the token"):
        await desk.begin(token="wrong")
    assert desk.tries == 1 and not (home / "daemon.json").exists()
    desk.begin()
    await desk.says("Linked")
    with pytest.raises(KthuluError, match="runs here already"):
        await run.run({}, print, for_session=False)
    await desk.end()
    with pytest.raises(KthuluError, match="No daemon runs"):
        control.tell("start")
    desk.begin(token=None)
    await desk.says("Linked", 2)
    assert (home / "daemon.json").stat().st_mode & 0o077 == 0
