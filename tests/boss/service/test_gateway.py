"""The gateway in front of scripted upstreams."""

import asyncio
import json
import os
import socket
import threading

import openai
import pytest

from kthulu import KthuluError
from kthulu.boss import local
from kthulu.boss.client import lease
from kthulu.runtime.tokens import api_token
from tests.support import boss
from tests.support.boss import HELLO
from tests.support.machine import KTHULU
from tests.support.server import MODEL, Answer, Server, call, frame, refuse, say


@pytest.fixture
def upstream(configure):
    def add(url, more=""):
        configure(f'[[boss.upstreams]]\nmodel = "{MODEL}"\nurl = "{url}"\n{more}')

    return add


async def official():
    return openai.AsyncOpenAI(
        base_url=(await local.started()).url, api_key=api_token(), max_retries=0
    )


async def test_the_official_client(server, upstream):
    upstream(server.url, 'api_key = "theirs"')
    whole = {"choices": [{"index": 0, "message": {"content": "Hi."}}], "timings": {"cache_n": 3}}
    async with await official() as client:
        assert [each.id async for each in client.models.list()] == [MODEL]
        assert (await client.models.retrieve(MODEL)).id == MODEL
        with pytest.raises(openai.NotFoundError, match=f"'owner/name'. It has: {MODEL}"):
            await client.models.retrieve("owner/name")
        create = client.chat.completions.create
        server.will("One and two.", refuse(400, "no such role"))
        chunks = await create(model=MODEL, messages=HELLO, stream=True, extra_body={"min_p": 0.1})
        assert (
            "".join([c.delta.content or "" async for e in chunks for c in e.choices])
            == "One and two."
        )
        assert server.requests[0]["min_p"] == 0.1
        assert server.headers[-1]["Authorization"] == "Bearer theirs"
        with pytest.raises(openai.BadRequestError, match="no such role"):
            await create(model=MODEL, messages=HELLO, stream=True)
        server.routes["/v1/chat/completions"] = whole
        reply = await create(model=MODEL, messages=HELLO)
        assert (reply.choices[0].message.content, reply.timings) == ("Hi.", {"cache_n": 3})
        for name in ("owner/name", __file__):
            with pytest.raises(openai.NotFoundError, match=f"It has: {MODEL}"):
                await create(model=name, messages=HELLO)
        picture = [{"type": "image_url", "image_url": {"url": f"{server.url}/picture.png"}}]
        with pytest.raises(openai.BadRequestError, match="fetches nothing"):
            await create(model=MODEL, messages=[{"role": "user", "content": picture}])
        for wrong in (5, [], ["text"]):
            with pytest.raises(openai.BadRequestError, match="must be a list of objects"):
                await create(model=MODEL, messages=HELLO, extra_body={"messages": wrong})
    async with await boss.client() as http:
        assert (
            f'requests_total{{model="{MODEL}",status="200"}} 2' in (await http.get("/metrics")).text
        )
        named = await http.post("/v1/sessions", json={"model": "x", "path": __file__})
        assert named.status_code == 403


async def test_a_slow_client_holds_the_upstream_back_and_one_that_leaves_stops_it(server, upstream):
    upstream(server.url)
    sent, piece = [], b": " + b"x" * (1 << 20) + b"\n\n"
    server.will(Answer([part for _ in range(200) for part in (piece, lambda: sent.append(1))]))
    body = {"model": MODEL, "messages": HELLO, "stream": True}
    async with await boss.client() as http:
        async with http.stream("POST", "/v1/chat/completions", json=body):
            for _ in range(50):
                await boss.status()
        await boss.until(lambda status: not status["models"][0]["requests"])
    assert len(sent) < 50


async def test_a_client_that_leaves_before_the_first_token_stops_the_upstream(server, upstream):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        heard = asyncio.Queue()

        async def read_for_ever(reader, writer):
            if b"POST" in await reader.readline():
                heard.put_nowait("request")
                await reader.read()
                heard.put_nowait("left")
            else:
                await reader.readuntil(b"\r\n\r\n")
                writer.write(b"HTTP/1.0 200 OK\r\n\r\n{}")
            writer.close()

        upstream(f"http://127.0.0.1:{listener.getsockname()[1]}")
        async with (
            await asyncio.start_server(read_for_ever, sock=listener),
            await boss.client() as http,
        ):
            body = {"model": MODEL, "messages": HELLO}
            asking = asyncio.create_task(http.post("/v1/chat/completions", json=body))
            assert await heard.get() == "request"
            asking.cancel()
            assert await heard.get() == "left"


async def test_a_session_sticks_to_its_replica_and_fails_over_mid_stream(opened, server, upstream):
    other = Server()
    upstream(server.url), upstream(other.url)

    def die():
        threading.Thread(target=server.close).start()
        raise ConnectionError

    server.will("One.", call("Glob", pattern="*"), Answer([frame(content="Half"), die]))
    other.will("Mine.", "Whole.", "Still.")
    async with opened(base_url=None, model=MODEL) as one, opened(base_url=None, model=MODEL) as two:
        answers = [(await each.submit("Go.")).result for each in (one, two, one, one)]
    other.close()
    assert answers == ["One.", "Mine.", "Whole.", "Still."]


@pytest.mark.parametrize("stream", [True, False])
async def test_a_replica_that_answers_badly_is_passed_over(server, upstream, stream):
    servers = [server, *(Server() for _ in range(3))]
    servers[2].routes["/v1/chat/completions"] = Answer()
    answers = refuse(500, "dead"), refuse(429, "full"), "Never.", "Whole."
    for each, answer in zip(servers, answers, strict=True):
        upstream(each.url), each.will(answer)
    body = {"model": MODEL, "messages": HELLO, "stream": stream}
    try:
        async with await boss.client() as http:
            assert "Whole" in (await http.post("/v1/chat/completions", json=body)).text
            for each in servers:
                each.routes["/v1/chat/completions"] = refuse(500, "dead")
            last = await http.post("/v1/chat/completions", json=body)
            assert (last.status_code, last.json()["error"]["message"]) == (500, "dead")
    finally:
        for each in servers[1:]:
            each.close()


async def test_vllm_sleeps_to_give_way_and_wakes_for_a_session(opened, server, upstream, configure):
    configure("boss.memory = 1000")
    upstream(server.url, 'memory = "800M"')
    told = ["/wake_up"]
    server.routes["/is_sleeping"] = lambda: {"is_sleeping": told[-1] == "/sleep"}
    server.routes |= {r: lambda r=r: told.append(r) or {} for r in ("/sleep", "/wake_up")}
    server.otherwise = lambda body: told[-1]
    events = []
    async with opened(base_url=None, model=MODEL, on_event=events.append) as session:
        assert (await session.submit("Go.")).result == "/wake_up"
        async with lease(800, holder="training", priority="normal"):
            assert told[-1] == "/sleep"
            turn = asyncio.create_task(session.submit("Again."))
            place = "Waiting for 800 MiB, 1 of 1 in line; held by training (800 MiB, normal)"
            await boss.until(lambda _: place in [getattr(e, "activity", "") for e in events])
            session.cancel()
            await turn
            await boss.until(lambda status: not status["queue"])
        assert (await session.submit("Again.")).result == "/wake_up"
    assert told[1:] == ["/sleep", "/wake_up"] * 2


async def test_lm_studio_unloads_to_give_way_and_loads_with_its_window(
    opened, server, upstream, configure
):
    configure("boss.memory = 1000")
    upstream(server.url, 'memory = "800M"\ncontext_window = 16384')
    told, loaded = [], [{"id": MODEL, "config": {"context_length": 4096}}]
    server.routes["/v1/models"] = {"data": [{"id": MODEL}]}
    server.routes["/api/v1/models"] = {"models": [{"key": MODEL, "loaded_instances": loaded}]}
    otherwise = server.answer

    def answer(path, body):
        if not path.startswith("/api/v1/models/"):
            return otherwise(path, body)
        told.append((path.rpartition("/")[2], body))
        loaded[:] = [{"id": MODEL, "config": body}] if path.endswith("/load") else []
        return Answer([b"{}"])

    server.answer = answer
    async with opened(base_url=None, model=MODEL) as session:
        await session.submit("Go.")
        assert session.model.profile.window == 16384
        async with lease(800, holder="training", priority="high"):
            assert not loaded
    unload = "unload", {"instance_id": MODEL}
    assert told == [unload, ("load", {"model": MODEL, "context_length": 16384}), unload]


async def test_ollama_gets_its_window_and_its_own_format(opened, server, upstream):
    upstream(server.url, "context_window = 16384")
    server.routes |= {
        "/v1/models": {"data": [{"id": f"{MODEL}:latest"}]},
        "/api/ps": {"models": []},
    }

    def line(**message):
        return Answer([json.dumps({"message": message, "done": True, "eval_count": 2}).encode()])

    glob = {"function": {"name": "Glob", "arguments": {"pattern": "*"}}}
    server.will(line(tool_calls=[glob]), line(content="Done."))
    async with opened(base_url=None, model=MODEL) as session:
        assert (await session.submit("Go.")).result == "Done."
        assert session.model.profile.window == 16384
    last = next(each for each in server.requests if each["messages"][-1]["role"] == "tool")
    assert (last["options"]["num_ctx"], last["truncate"]) == (16384, False)
    assert last["messages"][-2]["tool_calls"][0]["function"] == glob["function"]


async def test_ollama_is_not_asked_to_think_in_vain_and_its_cache_hits_show(server, upstream):
    upstream(server.url)
    server.routes |= {"/v1/models": {"data": [{"id": MODEL}]}, "/api/ps": {"models": []}}
    server.routes["/api/show"] = {"capabilities": ["completion"]}
    last = {"done": True, "prompt_eval_count": 9, "prompt_eval_cached_count": 7}
    server.will(Answer([json.dumps(last).encode()]))
    async with await boss.client() as http:
        body = {"model": MODEL, "messages": boss.HELLO, "reasoning_effort": "low"}
        usage = (await http.post("/v1/chat/completions", json=body)).json()["usage"]
    assert (usage["prompt_tokens"], usage["prompt_tokens_details"]) == (9, {"cached_tokens": 7})
    assert "think" not in server.requests[-1]


async def test_a_kthulu_elsewhere_uses_a_served_boss(opened, server, upstream, home, monkeypatch):
    upstream(server.url)
    command = KTHULU, "boss", "serve", "--port", "0", "--memory", "2G"
    environment = os.environ | {"KTHULU_API_TOKEN": "sesame"}
    served = await asyncio.create_subprocess_exec(*command, stdout=-1, env=environment)
    url = (await served.stdout.readline()).decode().split()[-1]
    server.will(say("From afar."))
    with monkeypatch.context() as there:
        there.setenv("KTHULU_HOME", str(home.parent / "far"))
        with pytest.raises(KthuluError, match="KTHULU_API_KEY"):
            async with opened(base_url=url) as session:
                await session.connect()
        there.setenv("KTHULU_API_TOKEN", "sesame")
        async with opened(base_url=url, priority="high") as session:
            assert (await session.submit("Go.")).result == "From afar."
            profile = session.model.profile
            assert (profile.window, profile.server, profile.base_url) == (32768, "vllm", url)
            assert not local.folder().exists()
            there.undo()
            (seat,) = (await boss.status())["sessions"]
            assert (seat["session"], seat["priority"]) == (session.id, "high")
    await boss.until(lambda status: not status["sessions"], 25)  # sooner than it would run out
    served.terminate()
    assert await served.wait() == 0


def test_a_session_on_another_server_imports_none_of_it(kthulu, server, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = kthulu("--base-url", server.url, "-p", "Hello")
    assert "kthulu.models.client" in done.stderr and "kthulu.boss" not in done.stderr
    assert not local.folder().exists()
