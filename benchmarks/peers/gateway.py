"""Checks that the real codex and the official SDKs share a boss's engine, under its lease.

python -m benchmarks.peers.gateway
"""

import json
import subprocess
import time

from . import engine, inputs, isolation, task
from .agents import Codex, Kthulu
from .runs import Desk
from .server import MODEL, Server

TOKEN, URL = "a-token-for-this-check", "http://127.0.0.1:3782/v1"
QUESTION = "What is the capital of France?"


class CodexOnBoss(Codex):
    def __init__(self, model: str) -> None:
        self._model = model

    def files(self, url: str) -> dict[str, str]:
        ((path, text),) = super().files(URL).items()
        text = text.replace('"responses"', '"responses", env_key = "KTHULU_API_TOKEN"')
        # Without these, its opening request alone is more than a small model's window.
        text += '\nmodel_instructions_file = "brief.md"'
        text += "\nfeatures = { multi_agent = false, goals = false }"
        return {path: text.replace(MODEL, self._model), ".codex/brief.md": "Be brief."}

    def variables(self, url: str) -> dict[str, str]:
        return {"KTHULU_API_TOKEN": TOKEN}


def check() -> None:
    owner, scripted = Desk(Kthulu(), None), Server()
    owner.variables["KTHULU_API_TOKEN"] = TOKEN
    with open(owner.home / ".kthulu/config.toml", "a") as settings:
        settings.write(f'boss.models.small.model = "{inputs.gguf(inputs.SMALL)}"\n')
        settings.write(f'boss.upstreams = [{{model = "{MODEL}", url = "{scripted.url}"}}]\n')
    boss = owner.start(["boss", "serve"])
    try:
        while not engine.is_up(URL.removesuffix("/v1")):
            if boss.poll() is not None:
                raise owner.error("has no boss")
            time.sleep(0.1)
        _sdks()
        codex = Desk(CodexOnBoss("small"), None)
        if codex.start(codex.agent.arguments(QUESTION)).wait() or "Paris" not in codex.output:
            raise codex.error("got no answer from the engine")
        print("codex: Paris")
        # The small model cannot call tools, so a scripted upstream makes codex take the ten steps.
        codex = Desk(CodexOnBoss(MODEL), scripted)
        print(f"codex: ten steps in {len(codex.run(task.PROMPT, task.STEPS).requests)} requests")
        asking = [Kthulu.program, "boss", "status", "--json"]
        leases = json.loads(subprocess.check_output(asking, env=owner.variables))["leases"]
        assert len(leases) == 1, leases
    finally:
        boss.terminate()
        boss.wait()


def _sdks() -> None:
    import anthropic
    import openai

    asked = {"model": "small", "messages": [{"role": "user", "content": QUESTION}]}
    with anthropic.Anthropic(base_url=URL.removesuffix("/v1"), api_key=TOKEN) as client:
        with client.messages.stream(**asked, max_tokens=20) as stream:
            message = stream.get_final_message()
        read = message.usage.input_tokens + message.usage.cache_read_input_tokens
        assert client.messages.count_tokens(**asked).input_tokens == read
    with openai.OpenAI(base_url=URL, api_key=TOKEN) as client:
        response = client.responses.create(model="small", input=QUESTION, max_output_tokens=20)
    assert response.usage.input_tokens_details.cached_tokens > 0, "it is not the same engine"
    for name, text in (("anthropic", message.content[0].text), ("openai", response.output_text)):
        assert "Paris" in text, text
        print(f"{name}: {text}")


def prepare() -> None:
    inputs.pull(inputs.SMALL)
    inputs.install(Codex())


if __name__ == "__main__":
    isolation.run(prepare, check)
