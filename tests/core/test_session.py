import asyncio
import threading

import pytest

from kthulu import KthuluError, events
from kthulu.core.replay import requests
from kthulu.models.openai import payload
from kthulu.store import log, sessions
from tests.support.server import Answer, call, calls, frame, say


async def test_the_log_rebuilds_every_request_as_it_was_sent(opened, server, project):
    (project / "a.txt").write_text("é\n")
    server.will(
        calls(("read_file", {"path": "a.txt"}), ("Glob", {"pattern": "*"}), text="Looking."),
        "",
        say('<think>hm</think><tool_call>{"name": "Nope", "arguments": {"x": 1.5}}</tool_call>'),
        "First.",
        call("Write", file_path="b.txt", content="b"),
    )
    async with opened() as session:
        await session.submit("one")
    async with opened(continue_latest=True, mode="plan") as session:
        await session.submit("two")

    recorded = log.read(sessions.log_path(session.id))
    assert len(server.requests) == 6
    assert [payload(*each) for each in requests(recorded)] == server.received
    for before, after in zip(server.requests, server.requests[1:], strict=False):
        assert after["messages"][: len(before["messages"])] == before["messages"]
        assert after["tools"] == before["tools"]


async def test_cancel_keeps_what_was_shown_and_the_session(opened, server):
    release = threading.Event()
    server.will(Answer([frame(content="Half a thought"), release.wait]), "Again.")
    async with opened() as session:
        stop = session.subscribe(lambda e: isinstance(e, events.Token) and session.cancel())
        assert (await session.submit("one")).outcome == "interrupted"
        stop()
        release.set()
        assert (await session.submit("two")).result == "Again."
    assert server.requests[-1]["messages"][-2] == {"role": "assistant", "content": "Half a thought"}


async def test_steering_reaches_the_next_request(opened, server):
    server.will(call("Glob", pattern="*"))
    async with opened() as session:
        session.subscribe(lambda e: isinstance(e, events.ToolStarted) and session.steer("Use tabs"))
        await session.submit("go")
    assert server.requests[-1]["messages"][-1] == {"role": "user", "content": "Use tabs"}


async def test_a_refusal_and_its_reason_go_to_the_model(opened, server, project):
    server.will(call("Write", file_path="a.txt", content="new\n"))
    asked = []
    async with opened(yes=False, interactive=True) as session:

        def refuse(event):
            if isinstance(event, events.ApprovalRequest):
                asked.append(event)
                session.answer(event.id, False, reason="Call it b.txt")

        session.subscribe(refuse)
        await session.submit("go")
    assert "+new" in asked[0].diff
    assert "Call it b.txt" in server.results()[0]
    assert not (project / "a.txt").exists()


async def test_one_turn_at_a_time(opened):
    async with opened() as session:
        first = asyncio.create_task(session.submit("one"))
        await asyncio.sleep(0)
        with pytest.raises(KthuluError, match="already running"):
            await session.submit("two")
        assert (await first).result == "Done."


async def test_a_session_has_one_writer(opened):
    async with opened() as session:
        await session.submit("one")
        with pytest.raises(KthuluError, match="open in another"):
            async with opened(resume=session.id):
                pass
