"""Sessions on the boss's own engines, with models of a few kilobytes."""

import asyncio
import json
import os
import shlex
import signal
import sys

import psutil
import pytest

from kthulu import KthuluError
from kthulu.app.connect import Connector
from kthulu.boss import local
from kthulu.boss.client import lease
from kthulu.boss.library import local_models
from kthulu.config.load import load
from kthulu.protocol.events import Progress
from kthulu.protocol.messages import Message
from kthulu.protocol.model import Request
from kthulu.runtime.tokens import api_token
from kthulu.workspace.workspace import Workspace
from tests.support import boss, toy_gguf
from tests.support.machine import eventually

HELLO = Request((Message("user", "Hello"),), max_tokens=4)
BODY = json.dumps({"messages": boss.HELLO, "max_tokens": 1, "memory_mib": 1})


@pytest.fixture
def toy(tmp_path):
    toy_gguf.model(tmp_path / "toy.gguf")
    return tmp_path / "toy.gguf"


@pytest.fixture
def embedded(opened, toy):
    return lambda **options: opened(**{"base_url": None, "model": str(toy)} | options)


async def ask(session):
    """The process that answered."""
    await session.connect()
    assert (await session.aside(HELLO)).usage.completion_tokens > 0
    return (await boss.status())["models"][-1]["pid"]


async def test_sessions_share_a_model_that_stays_warm(embedded, kthulu, toy):
    async with embedded() as one, embedded(priority="low") as two:
        first, second = await asyncio.gather(ask(one), ask(two))
        status = await boss.status()
        assert first == second and (len(status["leases"]), len(status["sessions"])) == (1, 2)
    async with embedded() as session:
        assert await ask(session) == first
        assert "8,192 tokens" in kthulu("boss", "status").stdout
        assert "Stopped" in kthulu("boss", "stop").stdout and not psutil.pid_exists(first)
        assert await ask(session) != first


async def test_a_session_picks_up_after_crashes_and_after_giving_way(embedded, configure):
    configure('boss.memory = "1G"\nboss.model_memory = 900')
    async with embedded(context_window=2048) as session:
        os.kill(first := await ask(session), signal.SIGKILL)
        second = psutil.Process(await ask(session))
        await boss.crash()
        assert await ask(session) not in (first, second.pid)
        eventually(lambda: boss.gone(second))
        long = Request((Message("user", "word " * 300),), max_tokens=1)
        assert (await session.aside(long)).usage.cached_tokens < 100
        async with lease(500, holder="images", priority="batch") as held:
            assert not (await boss.status())["models"]
            back = asyncio.create_task(session.aside(long))
            await held.preempted.wait()
        assert (await back).usage.cached_tokens > 1000
        assert (await boss.status())["models"][0]["window"] == 2048


async def test_the_first_reading_of_the_prefix_shows_progress(embedded):
    request = Request((Message("system", "Be exact. " * 120), *HELLO.messages), max_tokens=1)
    async with embedded() as session:
        await session.connect()
        chunks = [each async for each in session.model.stream(request)]
    read = [(e.done, e.total) for e in chunks if isinstance(e, Progress) and e.unit == "tokens"]
    prefix = chunks[-1].usage.cached_tokens
    assert 1200 < prefix < read[-1][1] and any(0 < done < total == prefix for done, total in read)


async def test_it_exits_when_idle_and_comes_back_when_needed(embedded, configure):
    configure("engine.idle_minutes = 0.02")
    async with embedded() as session:
        await session.connect()
        await asyncio.to_thread(eventually, lambda: not local.is_alive(), 60)
        assert (await session.aside(HELLO)).usage.completion_tokens > 0


async def test_what_cannot_load_is_named(embedded, configure, toy, tmp_path):
    configure("boss.memory = 1000")
    for kept, said in [(3, "not a GGUF"), (-5000, "could not load|damaged")]:
        (tmp_path / "cut.gguf").write_bytes(toy.read_bytes()[:kept])
        async with embedded(model=str(tmp_path / "cut.gguf")) as session:
            with pytest.raises(KthuluError, match=said):
                await session.connect()
    async with embedded(settings={"boss": {"model_memory": "2G"}}) as session:
        with pytest.raises(KthuluError, match=r"2048 MiB.*1000 MiB"):
            await session.connect()
    await boss.until(lambda status: not status["leases"])


async def test_a_model_is_listed_as_loaded_under_each_of_its_names(embedded, configure, toy):
    local_models.put(local_models.LocalModel("owner/toy", "Q8_0", str(toy)))
    configure(f'boss.models.coder.model = "{toy}"')
    async with await boss.client() as http, embedded(model="owner/toy") as session:
        await session.connect()
        listed = (await http.get("/v1/models")).json()["data"]
    states = {each["id"]: each["status"]["value"] for each in listed}
    assert states == {"coder": "loaded", "owner/toy:Q8_0": "loaded"}


async def test_adapters_by_name_and_a_key_that_only_chats(embedded, configure, toy, project):
    toy_gguf.adapter(adapter := toy.with_name("tuned.gguf"))
    configure(f'boss.models.plain.model = "{toy}"')
    configure(f'boss.models.tuned = {{model = "{toy}", adapter = "{adapter}"}}')
    connector = Connector(load(project, {"model": "tuned"}), Workspace(project, project))
    async with await boss.client() as http, embedded() as session:

        async def reply(model, **options):
            body = {"model": model, "messages": boss.HELLO, "max_tokens": 12, "temperature": 0}
            answer = await http.post("/v1/chat/completions", json=body, **options)
            return answer.json()["choices"][0]["message"]["content"]

        plain, tuned = await reply("plain"), await reply("tuned")
        assert await reply("plain") == plain != tuned
        listed = (await http.get("/v1/models")).json()["data"]
        assert [(e["status"]["value"], e["context_length"]) for e in listed] == [
            ("loaded", 8192)
        ] * 2
        await session.connect(connector)
        assert len((await boss.status())["models"]) == 1
        guest = {"Authorization": f"Bearer {connector.lease.model.key}"}
        assert await reply("plain", headers=guest) == tuned
        refused = await http.post("/v1/leases", json={"memory_mib": 1}, headers=guest)
        assert refused.status_code == 403
        await connector.lease.close()
        assert (await http.get("/v1/models", headers=guest)).status_code == 410


def test_an_evaluated_agent_can_chat_and_nothing_more(kthulu, toy, tmp_path, home):
    ((tasks := tmp_path / "tasks") / "one/repo").mkdir(parents=True)
    (tasks / "one/repo/a.txt").write_text("a")
    (tasks / "one/task.toml").write_text('prompt = "x"\ntest = "false"')
    code = (
        "import os, http.client as h; base = os.environ['OPENAI_BASE_URL'].split('/')[2]\n"
        "key = {'Authorization': 'Bearer ' + os.environ['OPENAI_API_KEY']}\n"
        f"for route in ('chat/completions', 'leases'):\n"
        f"    c = h.HTTPConnection(base); c.request('POST', '/v1/' + route, {BODY!r}, key)\n"
        "    print(route, c.getresponse().status)"
    )
    agent = f"{shlex.join([sys.executable, '-c', code])}; cat {home}/token {home}/boss/state.json"
    done = kthulu("eval", tasks, "--name", "a", "--model", toy, "--agent", agent)
    assert done.returncode == 0, done.stderr
    output = (home / "evals/a/tasks/one/output.txt").read_text()
    assert "chat/completions 200\nleases 403" in output
    assert api_token() not in output and local.running().key not in output
