"""The client against a real llama-server and a real Ollama, each started here on a free port."""

import os
import subprocess

import httpx2
import pytest
from tokenizers import Tokenizer

from kthulu.boss.client import lease
from kthulu.boss.engines.launch import HOST, MemoryBudget, ModelSpec
from kthulu.boss.engines.manager import EngineManager
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import ContextOverflowError
from kthulu.protocol.messages import Message
from kthulu.protocol.model import Request
from tests.support import boss
from tests.support.machine import CACHE, need
from tests.support.server import call
from tests.support.serving import llama_server, serving

pytestmark = [pytest.mark.real, pytest.mark.timeout(400)]
NATIVE = '[models."*"]\ndriver = "native"\nmax_output_tokens = 8'
CAPITAL = Request(
    (Message("user", "What is the capital of France?"),), max_tokens=12, temperature=0
)
TOO_LONG = Request((Message("user", "word " * 5000),), max_tokens=1)


async def with_a_call_in_its_history(opened, server):
    server.will(call("Glob", pattern="*"))
    async with opened() as session:
        await session.submit("Look around")


async def test_llama_server(opened, server, configure, llama_cpp, small_gguf):
    configure(NATIVE)
    await with_a_call_in_its_history(opened, server)
    template = CACHE / "trl/trl/chat_templates/qwen3_coder_next.jinja"
    command = llama_server(llama_cpp, small_gguf)
    with serving([*command, "--chat-template-file", template], "/health") as (url, *_):
        async with opened(base_url=url, continue_latest=True) as session:
            profile = (await session.connect()).profile
            assert (profile.server, profile.window) == ("llama.cpp", 4096)
            first = await session.aside(session.state.request())
            again = await session.aside(session.state.request())
            assert first.usage.prompt_tokens > 500
            assert again.usage.cached_tokens > 0.9 * first.usage.prompt_tokens
            with pytest.raises(ContextOverflowError) as overflow:
                await session.aside(TOO_LONG)
            assert overflow.value.window == 4096


async def test_ollama(opened, server, configure, ollama, small_gguf, tmp_path):
    configure(NATIVE)
    await with_a_call_in_its_history(opened, server)
    template = (
        "{{ range .Tools }}{{ .Function.Name }} {{ end }}{{ range .Messages }}<|im_start|>"
        "{{ .Role }}\n{{ .Content }}{{ range .ToolCalls }}<tool_call>{{ .Function }}{{ end }}"
        "<|im_end|>\n{{ end }}<|im_start|>assistant\n"
    )
    (tmp_path / "Modelfile").write_text(f'FROM {small_gguf}\nTEMPLATE """{template}"""\n')
    private = {"HOME": str(tmp_path), "OLLAMA_NO_CLOUD": "1"}
    with serving([ollama, "serve"], "/api/version", **private) as (url, environment, _):
        create = [ollama, "create", "small"]
        subprocess.run(create, cwd=tmp_path, env=environment, check=True, capture_output=True)
        options = {"model": "small", "context_window": 3072, "continue_latest": True}
        async with opened(base_url=url, **options) as session:
            assert (await session.connect()).profile.server == "ollama"
            assert "Paris" in (await session.aside(CAPITAL)).text
            assert (await session.aside(session.state.request())).usage.prompt_tokens > 200
            (loaded,) = httpx2.get(f"{url}/api/ps", trust_env=False).json()["models"]
            assert loaded["context_length"] == 3072
            with pytest.raises(ContextOverflowError):  # its OpenAI route would cut it silently
                await session.aside(TOO_LONG)

        # As an upstream of the boss it gets its window too, and is unloaded to give way.
        configure(f'[boss]\nmemory = 1000\n[[boss.upstreams]]\nmodel = "small"\nurl = "{url}"')
        configure("context_window = 2048\nmemory = 800")
        async with opened(base_url=None, model="small") as session:
            await session.connect()
            assert "Paris" in (await session.aside(CAPITAL)).text
            (loaded,) = httpx2.get(f"{url}/api/ps", trust_env=False).json()["models"]
            assert loaded["context_length"] == 2048
            with pytest.raises(ContextOverflowError):
                await session.aside(TOO_LONG)
            async with lease(800, holder="training"):
                assert not httpx2.get(f"{url}/api/ps", trust_env=False).json()["models"]


async def test_the_users_llama_server_runs_a_split_file(
    opened, configure, llama_cpp, small_gguf, tmp_path, monkeypatch
):
    configure(f"engine.cpu_moe = true\n{NATIVE}")
    split = [
        llama_cpp / "llama-gguf-split",
        "--split-max-tensors",
        "150",
        small_gguf,
        tmp_path / "m",
    ]
    subprocess.run(split, check=True, capture_output=True)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{llama_cpp}")
    async with opened(base_url=None, model=str(tmp_path / "m-00002-of-00002.gguf")) as session:
        await session.connect()
        assert "Paris" in (await session.aside(CAPITAL)).text
    assert (await boss.status())["models"][0]["where"].endswith("llama-server")


async def test_a_converted_model_has_the_original_token_ids(small_gguf):
    original = CACHE / "SmolLM2-135M-Instruct/tokenizer.json"
    need(original.exists(), "SmolLM2-135M")
    text = "<|im_start|>def f(x):\n\n\n    return x**2 + 12345  # naïve 日本語 🙂\r\n\tI'm done"
    manager = EngineManager(EngineSettings())
    spec = ModelSpec("small", small_gguf, window=2048)
    engine = manager.engine(manager.plan(spec, [MemoryBudget(HOST, 4096)]))
    await engine.load()
    try:
        answer = httpx2.post(
            f"{engine.endpoint.root}/tokenize",
            json={"content": text, "add_special": True},
            headers={"Authorization": engine.endpoint.authorization},
            trust_env=False,
        )
    finally:
        await engine.unload()
    assert answer.json()["tokens"] == Tokenizer.from_file(str(original)).encode(text).ids
