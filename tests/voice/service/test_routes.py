"""The guards, /ws/stt and /ws/tts, with stand-in models."""

import asyncio

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from kthulu.protocol.errors import KthuluError
from kthulu.runtime import http
from kthulu.runtime.tokens import api_token
from kthulu.voice import wire
from kthulu.voice.service import local, transcription
from tests.support.speech import Recognizer, dial, silence, speech_service, tone


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def refusal(service, route, **options):
    with pytest.raises(InvalidStatus) as refused:
        async with dial(service, route, **options):
            pass
    return refused.value.response.status_code


async def test_only_health_is_open_and_each_token_opens_its_own_routes(service):
    to = http.Endpoint(service.url.replace("ws:", "http:"))
    async with http.send(to, to.url + wire.HEALTH) as response:
        assert b'"ready":true' in await response.body()
    for route in (wire.DAEMON, wire.SESSION, wire.STT, wire.TTS):
        assert await refusal(service, route, key="") == 401
        assert await refusal(service, route, origin=to.url) == 403
    assert await refusal(service, wire.SESSION, key=service.token) == 403
    assert service.token != api_token()
    for key in (service.token, api_token()):
        async with dial(service, wire.STT, key=key) as client:
            assert (await client.until(wire.Status)).ready
    (local.folder() / "token").unlink()
    assert await refusal(service, wire.STT, key=service.token) == 401


async def test_what_is_not_the_protocol_is_named_and_the_socket_closed(service):
    async with dial(service, wire.STT, '{"type": "of the future"}', tone(0.1)) as client:
        await client.send(wire.Done())
        assert await client.until(wire.Final) == wire.Final("hello")
        await client.send('{"type": "talk", "rate": 1}')
        assert "$.rate" in (await client.until(wire.Problem)).text
    async with dial(service, wire.STT) as client:
        with pytest.raises(ConnectionClosed):
            await client.send(bytes((1 << 20) + 2), wire.Done())  # accepted, it would get a Final
            await client.until(wire.Final)
    refused = {"not 2": wire.Hello("laptop", version=2), "must be hello": wire.Link()}
    headers = {"Authorization": f"Bearer {service.key}"}
    for reason, first in refused.items():
        async with connect(service.url + wire.DAEMON, additional_headers=headers, proxy=None) as ws:
            await ws.send(wire.encode(first))
            assert reason in wire.decode(await ws.recv()).text
            await ws.wait_closed()
            assert ws.close_code == 1008


async def test_partials_then_a_final_with_the_projects_names(service):
    service.recognizer.will("Rename parse config")
    sound = tone(1, 44_100)
    async with dial(service, wire.STT, wire.Hints(("parse_config",)), wire.Talk(44_100)) as client:
        await client.send(sound[:1001], sound[1001:])  # cut in the middle of a sample
        assert await client.until(wire.Partial) == wire.Partial("Rename")
        await client.send(wire.Done())
        assert await client.until(wire.Final) == wire.Final("Rename parse_config")
    assert service.recognizer.hints == ["parse_config"]
    assert service.recognizer.heard == [pytest.approx(1, abs=0.01)]


async def test_a_partial_in_flight_is_abandoned_for_the_final(service):
    service.recognizer.stuck_partials = True
    async with dial(service, wire.STT, tone(1)) as client:
        await eventually(lambda: service.recognizer.guessing)
        await client.send(wire.Done())
        await client.until(wire.Final("hello"))
    assert not service.recognizer.guessing


async def test_silence_never_reaches_the_model_and_a_pause_can_end_an_utterance(service):
    async with dial(service, wire.STT, silence(25), silence(25), wire.Done()) as client:
        assert await client.until(wire.Final) == wire.Final("")
        await client.send(wire.Talk(until_silence=True), silence(3), tone(1), silence(1.5))
        assert await client.until(wire.Final) == wire.Final("hello")
    assert service.recognizer.heard == [pytest.approx(1.6, abs=0.02)]


async def test_a_long_utterance_is_cut_at_its_pauses_and_ends_at_the_limit(service, monkeypatch):
    monkeypatch.setattr(transcription, "MAX_SAMPLES", 70 * wire.RATE)
    service.recognizer.will("one", "two", "three")
    async with dial(service, wire.STT, wire.Talk(partials=False)) as client:
        await client.send(tone(18), silence(1), tone(30), tone(22), tone(5))
        assert await client.until(wire.Final) == wire.Final("one two three")
    assert service.recognizer.heard == pytest.approx([18.3, 28.8, 23.5], abs=0.02)


async def test_utterances_end_in_order_and_a_failure_spoils_only_its_own(service):
    service.recognizer.gate.clear()
    async with dial(service, wire.STT, tone(0.2), wire.Done(), tone(0.2), wire.Cancel()) as client:
        await client.until(wire.Done)
        service.recognizer.gate.set()
        await client.until(wire.Cancel)
        assert client.all(wire.Final) == [wire.Final("hello")]
        service.recognizer.error = KthuluError("Whisper failed.")
        await client.send(tone(0.2), wire.Done())
        await client.until(wire.Cancel)
        assert client.all(wire.Problem) == [wire.Problem("Whisper failed.")]
        service.recognizer.error = None
        await client.send(tone(0.2), wire.Done())
        await client.until(wire.Final("hello"))


async def test_when_preempted_it_transcribes_what_was_said_gives_way_and_comes_back(service):
    async with dial(service, wire.STT, tone(1)) as client:
        await client.until(wire.Partial)
        service.lease.preempt()
        await client.until(wire.Final("hello"))
        assert wire.Status(False, "Speech is paused: training needs the memory.") in client.seen
        await eventually(lambda: service.lease.held is None)
        assert not (service.recognizer.loaded or service.voice.loaded)
        await client.send(wire.Done(), tone(0.2), wire.Done())
        assert "paused" in (await client.until(wire.Problem)).text
        service.lease.give_back()
        await client.until(wire.Status(True))
        await client.send(tone(0.2), wire.Done())
        await client.until(wire.Final("hello"))


async def test_a_model_that_does_not_load_is_a_fatal_problem():
    class Breaking(Recognizer):
        async def start(self, environment):
            if self.error:
                raise self.error

    async with speech_service(recognizer=Breaking()) as service, dial(service, wire.STT) as client:
        service.recognizer.error = KthuluError("Whisper failed: damaged.")
        service.lease.preempt()
        service.lease.give_back()
        assert await client.until(wire.Problem) == wire.Problem("Whisper failed: damaged.", True)


async def test_text_is_spoken_a_sentence_at_a_time(service):
    async with dial(service, wire.TTS, wire.Speak(7, "It passes. Shall I go on?")) as client:
        assert await client.until(wire.Mark) == wire.Mark(7)
        assert service.routes.idle_seconds == 0
    assert service.voice.said == ["It passes.", "Shall I go on?"]
    assert client.all(wire.Sound) == [wire.Sound(22_050)]
    assert b"".join(client.all(bytes)).startswith(tone(0.1, 22_050))
    await eventually(lambda: service.routes.idle_seconds > 0)
