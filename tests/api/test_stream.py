import asyncio

from kthulu.api import bus
from kthulu.api import server as serving
from kthulu.api.bus import Subscription, Update
from kthulu.store import sessions
from tests.support.api import soon, worker
from tests.support.logs import log
from tests.support.server import call


async def test_tokens_are_live_only_and_stored_events_resume_from_the_last_id(api, server, paced):
    server.will(paced("Hello ", "there."))
    id = await api.start()
    async with api.stream(id) as first:
        await first.until("user_message")
        paced.next()
        await first.until("token")
    async with api.stream(id, {"Last-Event-ID": str(first.ids[-1])}, after=1) as second:
        await second.until("live", state="running")
        paced.next(2)
        await second.until("live", state="idle")
    assert (
        "".join(each["text"] for each in second.seen if each["type"] == "token") == "Hello there."
    )
    order = [each["type"] for each in second.seen]
    assert order.index("token") < order.index("assistant_message") < order.index("result")
    lines = sessions.log_path(id).read_bytes().splitlines()
    assert first.ids + second.ids == list(range(1, len(lines) + 1))
    async with api.stream(id) as again:
        await again.until("live")
    assert "token" not in [each["type"] for each in again.seen]


async def test_a_terminals_session_is_followed_while_it_runs(api, server, paced, opened):
    server.will(paced("Done."))
    async with opened() as session:
        turn = asyncio.create_task(session.submit("Go."))
        await soon(lambda: server.requests)
        assert (await api.get("sessions"))["sessions"][0]["state"] == "running"
        async with api.stream(session.id) as stream:
            assert "terminal" in (await stream.until("live", state="running"))["blocked"]
            await api.post(f"sessions/{session.id}/cancel", 409)
            paced.next(2)
            await stream.until("assistant_message", text="Done.")
            await stream.until("live", state="idle")
        await turn


async def test_a_terminals_question_shows_as_waiting(api, server, opened):
    server.will(call("Write", file_path="a.txt", content="A"))
    async with opened(interactive=True, yes=False) as session:
        turn = asyncio.create_task(session.submit("Go."))
        await soon(lambda: server.requests)
        live = (await api.when(session.id, "waiting"))["live"]
        assert live["question"] is None and "terminal" in live["blocked"]
        session.cancel()
        await turn
    found = await api.when(session.id, "idle")
    assert (found["evidence"]["calls"], found["evidence"]["failed_calls"]) == (1, 0)
    assert (await api.get("analytics"))["failures"] == []


def test_a_reader_that_falls_behind_loses_old_tokens_and_no_memory():
    subscription = Subscription("s")
    for number in range(3 * bus.MAX_QUEUED):
        subscription.put(Update("s", b"%d" % number, after=1))
    kept = list(subscription.ready(1))
    assert (len(kept), kept[-1]) == (bus.MAX_QUEUED, b"%d" % number)
    for _ in range(10):
        subscription.put(Update("s", bytes(bus.MAX_QUEUED_BYTES // 2), after=1))
    assert len(list(subscription.ready(1))) == 2


def test_a_token_is_sent_only_in_its_place():
    subscription = Subscription("s")
    for after in (1, 2, 3):
        subscription.put(Update("s", b"%d" % after, after))
    assert (list(subscription.ready(2)), list(subscription.ready(3))) == ([b"2"], [b"3"])


async def test_stopping_ends_streams_and_turns_and_waits_for_no_reader(
    project, server, paced, home, monkeypatch
):
    monkeypatch.setattr(serving, "GRACE_SECONDS", 0.2)
    (home / "sessions").mkdir()
    sessions.log_path("big").write_bytes(log("big", prompt="x" * (12 << 20)))
    server.will(paced())
    async with worker(project, server.url) as api:
        id = await api.start()
        async with api.stream("big"), api.stream(id) as stream:
            await stream.until("user_message")
            api.server.stop()
            await stream.until()
            await soon(lambda: not api.server.server_state.connections)
    assert b'"outcome":"interrupted"' in sessions.log_path(id).read_bytes()
    assert list(home.glob("service/*.*")) == []
