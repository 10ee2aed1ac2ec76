import json
import math
from contextlib import asynccontextmanager
from typing import NamedTuple

import pytest

from kthulu.boss.engines.launch import HOST, MemoryBudget, ModelSpec
from kthulu.boss.engines.manager import EngineManager
from kthulu.config.settings import EngineSettings
from tests.support import toy_gguf
from tests.support.machine import CACHE, need


class Answer(NamedTuple):
    text: str
    chance: float
    """Of its first token."""
    cached: int
    read: int

    def like(self, other):
        return self.text == other.text and math.isclose(self.chance, other.chance, rel_tol=0.02)


@pytest.fixture
def toy(tmp_path):
    return toy_gguf.model(tmp_path / "toy.gguf")


@pytest.fixture(params=["xllamacpp", "llama-server"])
def either(request):
    if request.param == "xllamacpp":
        return request.param
    path = CACHE / "llama.cpp/bin/llama-server"
    need(path.exists(), "llama.cpp")
    return str(path)


@pytest.fixture
def running():
    """`async with running(path) as engine`, under a new manager each time, as after a restart."""

    @asynccontextmanager
    async def run(path, *, window=None, adapters=(), save=True, **settings):
        settings = EngineSettings(**{"program": "xllamacpp", "threads": 1} | settings)
        manager = EngineManager(settings)
        spec = ModelSpec("toy", path, settings, window, tuple(map(str, adapters)))
        engine = manager.engine(manager.plan(spec, [MemoryBudget(HOST, 4000)]))
        try:
            await engine.load()
            yield engine
        finally:
            await engine.unload(save=save)

    return run


@pytest.fixture
def ask():
    """The texts are the system message, then the user's and the model's in turn."""

    async def run(engine, system, *turns, conversation="", adapter=""):
        messages = [{"role": "system", "content": system}]
        messages += (
            {"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(turns)
        )
        body = {"messages": messages, "max_tokens": 4, "temperature": 0, "logprobs": True}
        body |= {"grammar": "root ::= [a-z]{20}", "top_logprobs": 1}
        async with engine.chat(body, conversation, str(adapter), None) as response:
            reply = json.loads(b"".join([chunk async for chunk in response.chunks]))
        assert response.status == 200, reply
        choice, timings = reply["choices"][0], reply["timings"]
        chance = math.exp(choice["logprobs"]["content"][0]["logprob"])
        return Answer(choice["message"]["content"], chance, timings["cache_n"], timings["prompt_n"])

    return run
