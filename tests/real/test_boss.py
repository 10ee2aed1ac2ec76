"""The boss with real models: swapping two that do not fit together, and losing a replica."""

import asyncio
import re

import openai
import pytest

from kthulu.boss import local
from kthulu.boss.library.names import parse
from kthulu.boss.library.obtain import Library
from kthulu.protocol.events import Retry, Token
from kthulu.runtime.tokens import api_token
from tests.support import boss
from tests.support.machine import CACHE, need
from tests.support.serving import llama_server, serving

pytestmark = [pytest.mark.real, pytest.mark.timeout(400)]
CAPITAL = [{"role": "user", "content": "What is the capital of France?"}]


async def test_two_models_are_swapped_under_concurrent_clients(configure, small_gguf):
    configure('engine.program = "xllamacpp"\ncontext_window = 8192')
    configure("boss.memory = 700\nboss.turn_seconds = 0.5")
    need((CACHE / "SmolLM2-135M-Instruct").exists(), "SmolLM2-135M")
    smaller = parse(f"{CACHE}/SmolLM2-135M-Instruct:Q4_0")
    await Library(lambda event: None, None).obtain(smaller)
    files = {"one": str(small_gguf), "two": str(smaller)}
    for name, path in files.items():
        configure(f'boss.models.{name}.model = "{path}"')
    answered, held = [], []

    async def client(model, stream):
        """It never pauses, until the models have changed places three times."""
        while len(re.findall("(?=onetwo|twoone)", "".join(answered))) < 3:
            body = {"model": model, "messages": CAPITAL, "max_tokens": 8, "temperature": 0}
            reply = await api.chat.completions.create(**body, stream=stream)
            parts = [each async for each in reply] if stream else [reply]
            said = (getattr(e.choices[0], "delta" if stream else "message") for e in parts)
            assert "Paris" in "".join(each.content or "" for each in said)
            assert parts[0].model == files[model]
            answered.append(model)
            held.append(sum(bool(each["pid"]) for each in (await boss.status())["models"]))

    url = (await local.started()).url
    async with openai.AsyncOpenAI(base_url=url, api_key=api_token(), max_retries=0) as api:
        await asyncio.gather(*(client(m, s) for m in ("one", "two") for s in (True, False)))
    assert max(held) == 1


async def test_a_task_finishes_when_its_replica_is_killed(opened, configure, llama_cpp, small_gguf):
    command = llama_server(llama_cpp, small_gguf)
    with serving(command, "/health") as (one, _, first), serving(command, "/health") as (two, *_):
        configure('[models."*"]\ndriver = "guided"\ntemperature = 0')
        for url in (one, two):
            configure(f'[[boss.upstreams]]\nmodel = "small"\nurl = "{url}"')
        events = []

        def kill_mid_reply(event):
            events.append(event)
            if isinstance(event, Token):
                first.kill()

        async with opened(base_url=None, model="small", on_event=kill_mid_reply) as session:
            result = await session.submit("Why is Paris famous?")
        assert first.poll() and any(isinstance(each, Retry) for each in events)
        assert result.outcome == "done" and "Paris" in result.result
        await boss.until(lambda status: [e["where"] for e in status["models"]] == [f"{two}/v1"])
