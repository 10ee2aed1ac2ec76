import asyncio
import json
import threading
import time

from kthulu.boss import local
from tests.support.api import soon, worker
from tests.support.server import MODEL, Answer, frame, refuse

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]


async def test_a_reply_streams_through_and_the_server_gets_its_own_key(
    project, server, paced, monkeypatch
):
    monkeypatch.setenv("KTHULU_API_KEY", "the-servers")
    server.will(paced("One", "Two"))
    async with worker(project, server.url) as api:
        assert [each["id"] for each in (await api.get("/v1/models"))["data"]] == [MODEL]
        body, words = {"messages": HELLO, "stream": True, "min_p": 0.1}, []
        paced.next()
        async with api.http.stream("POST", CHAT, json=body) as response:
            async for line in response.aiter_lines():
                if '"content"' in line:
                    words.append(json.loads(line[6:])["choices"][0]["delta"]["content"])
                    paced.next()
    assert words == ["One", "Two"]
    assert server.requests == [body | {"model": MODEL}]
    assert {each["Authorization"] for each in server.headers} == {"Bearer the-servers"}


async def test_a_disconnect_stops_the_generation(api, server):
    threads = []

    def endless():
        threads.append(threading.current_thread())
        while True:
            yield frame(content="on ")
            time.sleep(0.01)

    server.routes[CHAT] = Answer(endless())
    async with api.http.stream("POST", CHAT, json={"messages": HELLO, "stream": True}) as response:
        await anext(response.aiter_bytes())
    await soon(lambda: not threads[0].is_alive())


async def test_whole_answers_and_errors(api, server):
    server.routes[CHAT] = {"choices": ["whole"]}
    assert await api.post(CHAT, 200, messages=HELLO) == {"choices": ["whole"]}
    for theirs, ours in ((400, 400), (429, 429), (401, 502)):
        server.routes[CHAT] = refuse(theirs, "Their words")
        assert "Their words" in await api.post(CHAT, ours, messages=HELLO)
    image = {"type": "image_url", "image_url": {"url": f"{server.url}/a.png"}}
    assert "data:" in await api.post(CHAT, 400, messages=[{"role": "user", "content": [image]}])
    await api.post(CHAT, 400, messages=HELLO, model=7)
    await asyncio.to_thread(server.close)
    assert "Cannot reach" in await api.post(CHAT, 503, messages=HELLO)
    assert (await api.get("health")).items() >= {"status": "degraded", "model": "down"}.items()


async def test_without_a_server_chat_goes_to_the_boss_and_looking_starts_none(
    project, server, configure
):
    configure(f'[[boss.upstreams]]\nmodel = "{MODEL}"\nurl = "{server.url}"')
    async with worker(project) as api:
        assert [each["id"] for each in (await api.get("/v1/models"))["data"]] == [MODEL]
        assert await api.get("devices") == {"running": False, "problem": "", "status": None}
        assert not local.is_alive()
        try:
            body = {"model": MODEL, "messages": HELLO, "stream": True}
            assert "Done." in (await api.http.post(CHAT, json=body)).text
            status = (await api.get("devices"))["status"]
            assert status["devices"] and status["models"][0]["name"] == MODEL
        finally:
            await local.stop()
