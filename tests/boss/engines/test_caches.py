"""Against real servers. The toy models take one token for each byte."""

import asyncio
import os
import signal

import pytest

from kthulu.boss.engines import disk_cache, slots
from kthulu.protocol.errors import UsageError
from kthulu.protocol.model import UNWRITTEN
from tests.support import toy_gguf
from tests.support.machine import eventually

pytestmark = pytest.mark.real
SYSTEM = "Be exact. " * 105
ONE, TWO = "first task " * 110, "other work " * 110


def files(home):
    return sorted((home / "engines/saved").glob("*.cache"))


@pytest.mark.parametrize("kind", ["llama", "qwen3next", "gemma3"])
async def test_after_a_restart_a_session_goes_on_and_a_new_one_has_the_prefix(
    running, ask, tmp_path, home, kind, either
):
    path = toy_gguf.model(tmp_path / "toy.gguf", kind)
    async with running(path, program=either, save=False) as engine:
        new = await ask(engine, SYSTEM, "Hello", conversation="c")
        first = await ask(engine, SYSTEM, ONE, conversation="a")
        await engine._slots.save()
        second = await ask(engine, SYSTEM, ONE, first.text, "Go on", conversation="a")
    async with running(path, program=either) as engine:
        again = await ask(engine, SYSTEM, ONE, first.text, "Go on", conversation="a")
        assert again.like(second) and again.read < 40
        before = {file: file.stat().st_ino for file in files(home)}
        fresh = await ask(engine, SYSTEM, "Hello", conversation="b")
        assert fresh.like(new) and fresh.cached > len(SYSTEM)
        assert {file: file.stat().st_ino for file in files(home)} == before
    assert not any(path.stat().st_mode & 0o077 for path in (home / "engines").rglob("*"))


async def test_sessions_that_share_a_slot_keep_their_caches(running, ask, toy, either):
    async with running(toy, program=either) as engine:
        await ask(engine, SYSTEM, ONE, conversation="a")
        await ask(engine, SYSTEM, "Hello", conversation="short")
        assert (await ask(engine, SYSTEM, ONE, "x", "y", conversation="a")).read < 40
        await ask(engine, SYSTEM, TWO, conversation="b")
    async with running(toy, program=either) as engine:
        assert (await ask(engine, SYSTEM, ONE, "x", "y", "x", "z", conversation="a")).read < 40
        assert (await ask(engine, SYSTEM, TWO, "x", "y", conversation="b")).read < 40


async def test_short_prompts_in_turn_use_the_servers_memory_alone(running, ask, toy, home):
    async with running(toy) as engine:
        for system in ("Choose. " * 40, "Write. " * 40):
            assert (await ask(engine, system, "a", conversation="s")).cached < 20
        assert (await ask(engine, "Choose. " * 40, "b", conversation="s")).cached > 300
    assert not files(home)


async def test_conversations_run_side_by_side_and_keep_their_slots(running, ask, toy):
    async with running(toy, slots=2, saved_cache_mib=0) as engine:
        await asyncio.gather(*(ask(engine, SYSTEM, text) for text in (ONE, TWO)))
        answers = await asyncio.gather(*(ask(engine, SYSTEM, t, "x", "y") for t in (TWO, ONE, TWO)))
        assert all(answer.read < 40 for answer in answers[:2]) and engine.busy == 0


async def test_an_idle_cache_is_saved_and_outlives_a_crash(running, ask, toy, home, monkeypatch):
    monkeypatch.setattr(slots, "IDLE_SECONDS", 0)
    async with running(toy) as engine:
        await ask(engine, "Hi", ONE, conversation="a")
        await asyncio.to_thread(eventually, lambda: files(home))
        os.kill(pid := engine.pid, signal.SIGKILL)
        await asyncio.to_thread(eventually, lambda: engine.pid != pid)
        assert (await ask(engine, "Hi", ONE, "x", "y", conversation="a")).read < 40


@pytest.mark.parametrize("change", ["torn", "model", "cache type", "full disk"])
async def test_a_cache_that_cannot_be_trusted_is_not_used(
    running, ask, toy, home, monkeypatch, change
):
    if change == "full disk":
        monkeypatch.setattr(disk_cache, "FREE_BYTES", 1 << 60)
    async with running(toy) as engine:
        await ask(engine, "Hi", ONE, conversation="a")
    assert len(files(home)) == (change != "full disk")
    if change == "torn":
        os.truncate(files(home)[0], 9000)
    elif change == "model":
        toy_gguf.model(toy, seed=1)
    async with running(toy, cache_type="q8_0" if change == "cache type" else "f16") as engine:
        assert (await ask(engine, "Hi", ONE, conversation="a")).cached == 0


async def test_each_request_picks_its_adapter_and_no_cache_is_mixed(
    running, ask, toy, tmp_path, either
):
    one, two = (toy_gguf.adapter(tmp_path / f"a,{seed}.gguf", seed) for seed in (1, 2))
    async with running(toy, program=either, saved_cache_mib=0) as engine:
        plain = await ask(engine, SYSTEM, ONE)
        with pytest.raises(UsageError, match="not loaded with"):
            await ask(engine, SYSTEM, ONE, adapter=one)
    async with running(toy, program=either, adapters=[one, two]) as engine:
        answers = {
            each: await ask(engine, SYSTEM, ONE, conversation="a", adapter=each)
            for each in (one, "", two)
        }
        assert answers[""].like(plain)
        assert not any(answers[each].like(plain) for each in (one, two))
        assert not answers[one].like(answers[two])
    toy_gguf.adapter(two, seed=1)
    async with running(toy, program=either, adapters=[one, two]) as engine:
        for each in (one, ""):
            again = await ask(engine, SYSTEM, ONE, conversation="a", adapter=each)
            assert again.like(answers[each]) and again.read < 10
        assert (await ask(engine, SYSTEM, ONE, conversation="a", adapter=two)).like(answers[one])


async def test_a_model_that_drafts_with_its_own_head_goes_on_after_a_restart(
    running, ask, tmp_path
):
    path = toy_gguf.model(tmp_path / "toy.gguf", "qwen3next", draft_head=True)
    answers = []
    for _ in range(2):
        async with running(path, speculation="mtp") as engine:
            answers.append(await ask(engine, SYSTEM, ONE, conversation="a"))
            assert not engine.restarts
    assert answers[0].like(answers[1]) and answers[1].cached > len(SYSTEM)


def unfinished(*texts):
    messages = [{"role": "system", "content": SYSTEM}]
    roles = ("user", "assistant")
    messages += ({"role": roles[n % 2], "content": text} for n, text in enumerate(texts))
    return {"messages": messages}


async def test_a_request_stops_a_read_ahead_and_does_not_wait_for_it(running, ask, toy):
    begun = asyncio.Event()

    async def stall(progress):
        begun.set()
        await asyncio.Future()

    async with running(toy) as engine:
        body = unfinished(ONE + UNWRITTEN)
        reading = asyncio.create_task(engine.read_ahead(body, "a", "", "", stall))
        await begun.wait()
        await ask(engine, SYSTEM, TWO, conversation="b")
        await reading


async def test_a_read_ahead_that_comes_late_leaves_the_newer_cache_alone(running, ask, toy):
    async def progress(_):
        pytest.fail("It was read.")

    async with running(toy) as engine:
        await ask(engine, SYSTEM, ONE, "x", TWO, conversation="a")
        await engine.read_ahead(unfinished(ONE, "x", UNWRITTEN), "a", "", "", progress)
        assert (await ask(engine, SYSTEM, ONE, "x", TWO, "y", "z", conversation="a")).read < 40
