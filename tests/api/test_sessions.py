import asyncio

from kthulu.api import session_manager
from kthulu.config.load import SettingsSources
from kthulu.protocol.encoding import encoded
from kthulu.store import sessions
from tests.support.api import soon, worker
from tests.support.logs import log, whole
from tests.support.server import call

MARKS = {"correctness": 5, "completeness": 4, "code_quality": 3, "efficiency": 2}


def texts(session, kind):
    return [each["text"] for each in session["timeline"]["events"] if each["type"] == kind]


async def test_a_terminals_session_is_listed_at_once_read_rated_continued_and_deleted(
    api, opened, server
):
    assert await api.get("sessions") == {"sessions": [], "total": 0}
    server.will("A narwhal.", "Still a narwhal.")
    async with opened() as session:
        await session.submit("Name a <b>whale</b>\0.")
        path = f"sessions/{session.id}"
        assert [each["id"] for each in (await api.get("sessions"))["sessions"]] == [session.id]
        assert "terminal" in await api.post(f"{path}/messages", 409, text="More.")
        assert "terminal" in await api.ask("DELETE", path, 409)
    assert (await api.get("sessions", q="NARWHAL whale", status="done"))["total"] == 1
    assert (await api.get("sessions", q="walrus"))["total"] == 0
    assert await api.get("sessions", offset=1) == {"sessions": [], "total": 1}

    whole, paged = await api.get(path), []
    assert texts(whole, "user_message") == ["Name a <b>whale</b>\0."]
    page = {"last": 0, "more": True}
    while page["more"]:
        page = await api.get(f"{path}/events", after=page["last"], limit=2)
        paged += page["events"]
    assert paged == whole["timeline"]["events"]

    assert "efficiency" in await api.post(f"{path}/feedback", 422, **MARKS | {"efficiency": 6})
    rating = await api.post(f"{path}/feedback", 200, **MARKS, comment="Fine.")
    assert rating.items() >= MARKS.items()
    assert (await api.get("sessions", rated=True))["sessions"][0]["rating"] == rating

    assert not (await api.post(f"{path}/messages", 202, text="Sure?"))["steered"]
    assert texts(await api.when(session.id, "idle"), "assistant_message")[1] == "Still a narwhal."
    assert (await api.get("analytics"))["total"]["turns"] == 2

    async with api.stream(session.id) as stream:
        await stream.until("live")
        await api.ask("DELETE", path, 204)
        await stream.until("deleted")
    await api.get(path, 404)
    assert not sessions.log_path(session.id).exists()


async def test_a_question_waits_for_whoever_looks_and_is_answered_once(api, server, project):
    server.will(call("Write", file_path="a.txt", content="A\n"), "Written.")
    id = await api.start()
    question = (await api.when(id, "waiting"))["live"]["question"]
    assert "+A" in question["diff"]
    assert (await api.get("sessions"))["sessions"][0]["state"] == "waiting"
    async with api.stream(id) as stream:
        assert (await stream.until("live"))["question"] == question
        await api.post(f"sessions/{id}/approvals/other", 409, allowed=True)
        await api.post(f"sessions/{id}/approvals/{question['id']}", 204, allowed=True)
        await api.post(f"sessions/{id}/approvals/{question['id']}", 409, allowed=False)
        await stream.until("turn_complete", outcome="done")
    assert (project / "a.txt").read_text() == "A\n"


async def test_steering_and_cancelling(api, server, paced):
    server.will(paced(), call("Write", file_path="a.txt", content="A\n"))
    id = await api.start()
    await soon(lambda: server.requests)
    assert (await api.post(f"sessions/{id}/messages", 202, text="In French."))["steered"]
    paced.next()
    await api.when(id, "waiting")
    assert "In French." in server.requests[1]["messages"][-1]["content"]
    await api.post(f"sessions/{id}/cancel", 204)
    found = await api.when(id, "idle")
    assert (found["status"], found["live"]["question"]) == ("interrupted", None)


async def test_an_idle_session_is_let_go_so_that_a_terminal_can_take_it(
    project, server, configure, opened
):
    configure("service.idle_seconds = 0.05")
    async with worker(project, server.url) as api:
        id = await api.start(mode="plan")
        await soon(lambda: api.service.sessions.hosted_state(id) is None)
        async with opened(resume=id) as session:
            assert session.state.mode == "plan"
            await session.submit("Again.")
        await api.post(f"sessions/{id}/messages", 202, text="Once more.")
        assert texts(await api.when(id, "idle"), "user_message") == ["Go.", "Again.", "Once more."]


async def test_a_model_that_fails_costs_neither_the_session_nor_its_prompt(api, server):
    server.routes["/v1/models"] = {"data": []}
    found = await api.when(await api.start("A long prompt."), "idle")
    assert found["status"] == "failed"
    assert (texts(found, "queued"), texts(found, "user_message")) == (["A long prompt."], [])
    assert [each.prompt for each in sessions.listings()] == ["A long prompt."]


async def test_sessions_work_only_in_the_named_folders(api, project, tmp_path, home, server):
    (outside := tmp_path / "project-2").mkdir()
    (project / "link").symlink_to(outside)
    for folder in (str(outside), "link", "..", "~"):
        assert "--folder" in await api.post("sessions", 403, prompt="Go.", folder=folder)
    for folder in ("missing", "a\0b"):
        assert "not a folder" in await api.post("sessions", 400, prompt="Go.", folder=folder)
    assert (await api.get("sessions"))["total"] == 0

    (home / "sessions").mkdir(exist_ok=True)
    sessions.log_path("theirs").write_bytes(log("theirs", cwd=str(outside)))
    assert "--folder" in (await api.get("sessions/theirs"))["live"]["blocked"]
    await api.post("sessions/theirs/messages", 403, text="Go.")
    assert server.requests == []


async def test_a_request_grants_no_trust_and_sets_nothing(api, project, home):
    for field in ("trust", "no_sandbox", "yes", "base_url", "settings"):
        assert field in await api.post("sessions", 422, prompt="Go.", **{field: True})
    await api.post("sessions", 422, prompt=" \n")
    refusal = await api.post("sessions", 400, prompt="/permissions allow Bash")
    assert "terminal" in refusal and "kthulu -r" not in refusal
    assert list(home.glob("sessions/*.jsonl")) == []

    (project / ".kthulu").mkdir()
    (project / ".kthulu/config.toml").write_text("sandbox.network = true\n")
    found = await api.when(await api.start(), "idle")
    assert found["status"] == "done"
    assert any("only a terminal may allow" in each for each in texts(found, "notice"))
    trust = SettingsSources(project).trust
    assert trust.undecided and not trust.granted


async def test_only_so_many_sessions_are_open(api, server, paced, monkeypatch):
    monkeypatch.setattr(session_manager, "MAX_OPEN", 1)
    server.will("Done.", paced())
    await api.when(first := await api.start(), "idle")
    await api.start()
    await soon(lambda: api.service.sessions.hosted_state(first) is None)
    assert "at work already" in await api.post("sessions", 429, prompt="Go.")
    assert (await api.get("sessions"))["total"] == 2


async def test_a_sub_agents_events_are_read_under_its_parent(api, server, opened):
    server.will(call("Agent", prompt="Look around.", subagent_type="explore"), "Empty.", "Done.")
    async with opened() as session:
        await session.submit("Go.")
    (agent,) = (await api.get(f"sessions/{session.id}"))["agents"]
    page = await api.get(f"sessions/{session.id}/events", agent=agent["id"])
    assert "Empty." in [each.get("text") for each in page["events"]]
    async with api.stream(session.id, agent=agent["id"]) as stream:
        await stream.until("live")
    assert stream.seen[:-1] == page["events"]


async def test_a_push_of_one_huge_event_is_stored_whole_and_once(api):
    prompt = "x" * (5 << 20)
    body = encoded(whole("far", log("far", prompt=prompt)))
    receipts = await asyncio.gather(*(api.ask("POST", "push", content=body) for _ in range(2)))
    assert sorted(each["changed"] for each in receipts) == [False, True]
    found = await api.get("sessions/far")
    assert texts(found, "user_message") == [prompt]
    assert found["live"]["blocked"] == await api.post("sessions/far/messages", 409, text="Go.")
    await api.ask("POST", "push", 400, content=b"{")


async def test_an_unknown_session(api):
    for route in ("", "/events", "/stream"):
        await api.get(f"sessions/no%00ne{route}", 404)
    await api.post("sessions/none/cancel", 404)
