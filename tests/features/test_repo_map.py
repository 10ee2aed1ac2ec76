import subprocess
import threading

import psutil
import pytest

from kthulu.codeintel.project_index import ProjectIndex
from kthulu.features.code_search.repo_map import HEADING
from kthulu.protocol.events import AssistantMessage
from tests.support.boss import arguments
from tests.support.machine import eventually
from tests.support.server import call
from tests.support.shop import write_bulk, write_shop

PATIENT = {"map": {"wait_seconds": 60}}
TASK = "Coupons are applied twice"


def said(server, request=-1):
    return "\n".join(m["content"] or "" for m in server.requests[request]["messages"][1:])


async def test_the_first_task_brings_facts_and_a_map_once(opened, server, project):
    write_shop(project)
    subprocess.run(["git", "init", "-qb", "work"], cwd=project, check=True)
    async with opened(settings=PATIENT) as session:
        await session.submit("Hi there!")
        assert "Git:" not in said(server) and HEADING not in said(server)
        await session.submit("What is the capital of France?")
        assert HEADING not in said(server)
        await session.submit(TASK)
        await session.submit("And the emails")
    text = said(server)
    assert "Git: No commits yet on work" in text and "pytest" in text
    assert "Languages: Python (10), JavaScript (1)" in text and "shop/ (10)" in text
    assert f"{HEADING}\nshop/cart.py\n" in text
    assert text.count(HEADING) == 1 and text.index(HEADING) < text.index(TASK)


async def test_the_map_is_sized_to_the_window(opened, server, project):
    write_bulk(project)
    sizes = []
    for window in (8192, 32768):
        async with opened(settings=PATIENT, context_window=window) as session:
            await session.submit("Explain bulk")
        sizes.append(len(said(server).partition(HEADING)[2]))
    assert 0 < 3 * sizes[0] < sizes[1] < 32768 / 8


@pytest.mark.parametrize("why", ["tiny", "guided", "off"])
async def test_who_gets_no_map(opened, server, project, why):
    (project / "a.py").write_text("def apply_coupon(): pass\n")
    if why != "tiny":
        write_shop(project)
    settings = {"map": PATIENT["map"] | {"enabled": why != "off"}}
    settings["models"] = {"qwen": {"driver": "guided" if why == "guided" else "native"}}
    async with opened(settings=settings, max_turns=1) as session:
        await session.submit(TASK)
        assert any(isinstance(e, AssistantMessage) for e in session.state.events)
        assert not any(HEADING in getattr(e, "text", "") for e in session.state.events)


async def test_a_slow_map_follows_the_first_request(opened, server, project, monkeypatch):
    write_bulk(write_shop(project))
    asked, mapped, real = threading.Event(), threading.Event(), ProjectIndex.map

    def slowly(*arguments):
        asked.wait(30)
        text = real(*arguments)
        mapped.set()
        return text

    def reply(_):
        asked.set()
        mapped.wait(60)
        return call("Glob", pattern="*.md")

    monkeypatch.setattr(ProjectIndex, "map", slowly)
    server.will(reply, call("Glob", pattern="*.js"))
    async with opened() as session:
        await session.submit(TASK)
    first, last = (server.requests[n]["messages"] for n in (0, -1))
    assert HEADING not in said(server, 0) and "def apply_coupon" in said(server)
    assert last[: len(first)] == first


async def test_indexing_ends_with_the_session(opened, server, project):
    def indexers():
        children = psutil.Process().children()
        return [each for each in children if "kthulu.codeintel.worker" in arguments(each)]

    write_bulk(project, 400)
    running = []
    server.will(lambda _: running.extend(eventually(indexers)) or "Done.")
    async with opened() as session:
        await session.submit(TASK)
    assert running and not any(each.is_running() for each in running)
