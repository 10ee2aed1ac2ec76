"""Daemons and sessions, joined by the service."""

from contextlib import AsyncExitStack

import pytest

from kthulu.protocol.errors import KthuluError
from kthulu.voice import wire
from tests.support.speech import dial, tone


@pytest.fixture
async def join(service):
    async with AsyncExitStack() as stack:

        async def joined(first):
            is_daemon = isinstance(first, wire.Hello)
            route, key = (wire.DAEMON, service.token) if is_daemon else (wire.SESSION, service.key)
            client = await stack.enter_async_context(dial(service, route, first, key=key))
            await client.until(wire.Linked if is_daemon else wire.Presence)
            return client

        yield joined


@pytest.fixture
async def pair(join):
    daemon = await join(wire.Hello("laptop", 48_000))
    return daemon, await join(wire.Link("shop"))


async def test_words_go_up_and_speech_comes_down_at_the_speakers_rate(service, pair):
    daemon, session = pair
    service.recognizer.will("look at user store\x1b[2J")
    await session.send(wire.Hints(("UserStore",)), wire.Listen())
    await daemon.until(wire.Listen)
    await daemon.send(wire.Talk(), tone(0.5))
    await session.until(wire.Talk)
    await session.send(wire.Done())
    await daemon.until(wire.Done)
    await daemon.send(tone(0.2), wire.Done())
    assert (await session.until(wire.Final)).text == "look at UserStore\\x1b[2J"
    assert service.recognizer.heard == [pytest.approx(0.7)]

    await session.send(wire.Speak(5, "It is done."))
    await daemon.send(wire.Played((await daemon.until(wire.Mark)).id))
    assert await session.until(wire.Spoken) == wire.Spoken(5, heard=True)
    assert sum(map(len, daemon.all(bytes))) / 2 / 48_000 == pytest.approx(0.11 + 0.2, abs=0.01)
    assert not daemon.all(wire.Final)


async def test_talking_cuts_speech_off_and_none_is_made_while_the_microphone_is_open(service, pair):
    daemon, session = pair
    await session.send(wire.Speak(1, "One."))
    await daemon.until(wire.Mark)
    service.voice.gate.clear()
    await session.send(wire.Speak(2, "Two."), wire.Listen())
    await daemon.until(wire.Listen)
    await daemon.send(wire.Talk())
    await daemon.until(wire.Hush)
    service.voice.gate.set()
    await session.send(wire.Speak(3, "Three."))
    await session.until(wire.Spoken(3, heard=False))
    assert session.all(wire.Spoken) == [wire.Spoken(id, heard=False) for id in (1, 2, 3)]
    await daemon.send(wire.Cancel())
    await session.until(wire.Cancel)
    await session.send(wire.Speak(4, "Four."))
    await daemon.until(wire.Mark)
    assert service.voice.said == ["One.", "Four."]


async def test_a_daemon_can_only_offer_text(pair):
    daemon, session = pair
    forged = (wire.Final("yes"), wire.Presence(None), wire.Spoken(1), wire.Status(False, "x"))
    await daemon.send(*forged, wire.Played(9), wire.Problem("No\ndevice\x1b[2J", fatal=True))
    session.seen.clear()
    await session.until(wire.Problem)
    assert session.seen == [wire.Problem("laptop: No device\\x1b[2J")]


async def test_a_daemon_serves_the_session_that_asked_last_and_falls_back(join, pair):
    daemon, first = pair
    second = await join(wire.Link("blog"))
    await first.until(wire.Presence("laptop", False, ("laptop",)))
    await first.send(wire.Speak(1, "Unheard."))
    await first.until(wire.Spoken(1, heard=False))
    await daemon.send(wire.Talk(), tone(0.2), wire.Done())
    await second.until(wire.Final)
    await daemon.send(wire.Talk(), tone(0.2))
    await second.until(wire.Talk)
    await second.socket.close()
    await daemon.until(wire.Cancel)
    await first.until(wire.Presence("laptop", True, ("laptop",)))
    await first.socket.close()
    await daemon.until(wire.Linked(None))
    await daemon.send(wire.Talk())
    assert "/voice" in (await daemon.until(wire.Problem)).text
    assert not first.all(wire.Final)


async def test_a_session_follows_the_daemon_last_talked_into_unless_it_names_one(join, pair):
    laptop, session = pair
    desk = await join(wire.Hello("desk"))
    await session.until(wire.Presence("desk", True, ("desk", "laptop")))
    await laptop.send(wire.Talk(), tone(0.2), wire.Done())
    await session.until(wire.Final)
    await session.send(wire.Link("shop", "DESK"))
    await laptop.until(wire.Linked(None))
    await desk.send(wire.Talk(), tone(0.2))
    await session.until(wire.Talk)
    await desk.socket.close()
    await session.until(wire.Cancel)
    assert session.all(wire.Presence)[-1] == wire.Presence(None, False, ("laptop",))


async def test_a_daemon_that_dials_again_replaces_its_old_connection(join, pair):
    old, session = pair
    new = await join(wire.Hello("laptop"))
    assert (await old.until(wire.Problem)).fatal
    await new.send(wire.Talk(), tone(0.2), wire.Done())
    assert await session.until(wire.Final) == wire.Final("hello")


async def test_a_voice_that_fails_is_reported_once(service, pair):
    _, session = pair
    service.voice.error = KthuluError("Piper failed.")
    await session.send(wire.Speak(1, "One."), wire.Speak(2, "Two."))
    await session.until(wire.Spoken(2, heard=False))
    assert session.all(wire.Problem) == [wire.Problem("Piper failed.")]
