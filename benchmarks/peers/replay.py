"""The ten steps on real engines: Kthulu on its own, against pi on a stock Ollama.

python -m benchmarks.peers.replay [--model NAME] [--tune MINUTES] [--home DIR] [--runs N]

Each request of an agent goes to a real engine, which a schema makes write the step's own call.
So both read and write what the task takes, though a small model could not have found the steps.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from . import engine, inputs, isolation
from .agents import AGENTS, CACHE, Kthulu
from .runs import Desk, RunError
from .server import Json, Reply, Request, Server
from .task import PROMPT, STEPS

KEPT = CACHE / "peers/replay"
OLLAMA = CACHE / "ollama/bin/ollama"
NAME, TOKEN = "replayed", "a-token-for-this-benchmark"
# One template in two languages, since SmolLM2's own has no tools. A call is shown as it is written.
JINJA = (
    "{% if tools %}<|im_start|>system\n{% for t in tools %}"
    "{{ t.function | tojson(separators=(',', ':')) }}\n{% endfor %}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    '{% for c in m.tool_calls or [] %}{"name":"{{ c.function.name }}","arguments":'
    "{{ c.function.arguments | tojson(separators=(',', ':')) }}}{% endfor %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
GO = (
    "{{ if .Tools }}<|im_start|>system\n{{ range .Tools }}"
    "{{ .Function }}\n{{ end }}<|im_end|>\n{{ end }}"
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}"
    '{{ range .ToolCalls }}{"name":"{{ .Function.Name }}","arguments":'
    "{{ .Function.Arguments }}}{{ end }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n"
)


class Result(NamedTuple):
    seconds: float
    engine_seconds: float
    longest_prompt: int
    written: int
    forced_rate: float
    free_rate: float
    """The two rates of writing show whether the schema costs one engine more than the other."""


class Backend:
    """A server that is started anew for each run, with its model loaded and nothing cached."""

    url: str
    health: str

    def start(self) -> subprocess.Popen[bytes]:
        raise NotImplementedError

    def prepare(self) -> None:
        pass

    @contextmanager
    def running(self) -> Iterator[None]:
        process = self.start()
        try:
            while not engine.is_up(self.url, self.health):
                if process.poll() is not None:
                    raise engine.EngineError(f"{type(self).__name__} ended as it started.")
                time.sleep(0.05)
            self.prepare()
            self.write({"messages": [{"role": "user", "content": "Hi"}]}, "Hi")
            yield
        finally:
            process.terminate()
            process.wait()

    def write(self, body: Json, reply: Reply) -> Json:
        """Has the engine read the request and write the reply, and returns the usage."""
        value = reply if isinstance(reply, str) else {"name": reply[0], "arguments": reply[1]}
        schema = {"name": "reply", "schema": {"const": value}}
        answer = self._ask(
            body, 1000, response_format={"type": "json_schema", "json_schema": schema}
        )
        if answer["choices"][0]["finish_reason"] == "length":
            raise engine.EngineError(f"{type(self).__name__} did not write the reply: {answer}")
        return answer["usage"]

    def rates(self) -> tuple[float, float]:
        """Tokens written in a second, under a schema and freely."""
        body = {"messages": [{"role": "user", "content": "Tell a long story."}]}
        self._ask(body, 1)
        started = time.monotonic()
        forced = self.write(body, Kthulu().call(STEPS[5]))["completion_tokens"]
        between = time.monotonic()
        free = self._ask(body, forced)["usage"]["completion_tokens"]
        return forced / (between - started), free / (time.monotonic() - between)

    def _ask(self, body: Json, max_tokens: int, **more: Json) -> Json:
        asked = {key: body[key] for key in ("messages", "tools") if key in body}
        asked |= {"model": NAME, "temperature": 0, "max_tokens": max_tokens, **more}
        headers = {"Authorization": f"Bearer {TOKEN}", "Kthulu-Conversation": "replay"}
        return engine.post(f"{self.url}/v1/chat/completions", asked, headers)


class Ollama(Backend):
    url, health = "http://127.0.0.1:11434", "/api/version"

    def __init__(self, model: Path) -> None:
        desk = Desk(Kthulu(), None)
        self._variables = desk.variables | {"OLLAMA_HOST": self.url, "OLLAMA_NO_CLOUD": "1"}
        self._modelfile, self._log = desk.home / "Modelfile", KEPT / "ollama.log"
        self._modelfile.write_text(f'FROM {model}\nTEMPLATE """{GO}"""\n')
        self._is_created = False

    def start(self) -> subprocess.Popen[bytes]:
        with self._log.open("w") as log:
            return subprocess.Popen([OLLAMA, "serve"], env=self._variables, stdout=log, stderr=log)

    def prepare(self) -> None:
        if not self._is_created:
            create = [OLLAMA, "create", NAME, "-f", self._modelfile]
            subprocess.run(create, env=self._variables, check=True, capture_output=True)
            self._is_created = True

    def notes(self) -> list[str]:
        """What would make the comparison unfair to either side."""
        log = self._log.read_text()
        found = ["Ollama cut a prompt to fit its window."] * ("truncating" in log)
        return found + ["This Ollama uses no AVX2, as its makers' build would."] * (
            "AVX2=1" not in log
        )


class Boss(Backend):
    url, health = "http://127.0.0.1:3782", "/health"

    def __init__(self, model: Path, installed: Path) -> None:
        self._desk, self._model = Desk(Kthulu(), None), model
        self._desk.variables["KTHULU_API_TOKEN"] = TOKEN
        self._home = self._desk.home / ".kthulu"
        with (self._home / "config.toml").open("a") as settings:
            settings.write(f"boss.models.{NAME}.model = {json.dumps(str(model))}\n")
        (self._home / "llama.cpp").symlink_to(installed)
        (self._home / "engines").mkdir()
        (KEPT / "tuned").mkdir(exist_ok=True)
        (self._home / "engines/tuned").symlink_to(KEPT / "tuned")

    def command(self, *arguments: str) -> str:
        if self._desk.start(arguments).wait():
            raise self._desk.error(f"{' '.join(arguments)} failed")
        return self._desk.output.strip()

    def tune(self, minutes: float) -> None:
        print(self.command("engine", "tune", "--model", NAME, f"--minutes={minutes}"), flush=True)
        self.command("boss", "stop", "--force")

    def start(self) -> subprocess.Popen[bytes]:
        shutil.rmtree(self._home / "engines/saved", ignore_errors=True)
        return self._desk.start(["boss", "serve"])


def replay(desk: Desk, backend: Backend) -> Result:
    usages, spent, errors = list[Json](), list[float](), list[Exception]()

    def pass_on(request: Request, reply: Reply) -> None:
        started = time.monotonic()
        try:
            usages.append(backend.write(request.body, reply))
        except engine.EngineError as error:  # this is the server's thread
            errors.append(error)
        spent.append(time.monotonic() - started)

    desk.reset()
    with backend.running():
        run = desk.run(PROMPT, STEPS, pass_on, samples_memory=False)
        rates = backend.rates()
    if errors:
        raise errors[0]
    longest = max(each["prompt_tokens"] for each in usages)
    written = sum(each["completion_tokens"] for each in usages)
    return Result(run.seconds, sum(spent), longest, written, *rates)


def compare(given: argparse.Namespace) -> None:
    model, server = with_tools(given.model), Server()
    ollama, boss = Ollama(model), Boss(model, given.home / "llama.cpp")
    print(
        f"{given.model}, at a load of {os.getloadavg()[0]:.1f}\n{boss.command('engine', 'status')}"
    )
    if given.tune is not None:
        boss.tune(given.tune)
    pi, kthulu = Desk(AGENTS["pi"], server), Desk(AGENTS["kthulu"], server)
    for desk in (pi, kthulu):
        desk.run(PROMPT)  # an agent's first run sets up its home
    arms = {
        "pi on Ollama": (pi, ollama),
        "pi on Kthulu's engine": (pi, boss),
        "Kthulu on its engine": (kthulu, boss),
    }
    results: dict[str, list[Result]] = {name: [] for name in arms}
    for name in [*arms] * given.runs:
        results[name].append(replay(*arms[name]))
        print(f"{name}: {results[name][-1].seconds:.1f} s", file=sys.stderr)
    medians = [
        Result(*map(statistics.median, zip(*each, strict=True))) for each in results.values()
    ]
    print("\n| | Wall time, s | In the engine, s | Longest prompt, tokens | Tokens written", end="")
    print(" | Tokens a second, under a schema / free |")
    print("|---|---:|---:|---:|---:|---:|")
    for name, each in zip(arms, medians, strict=True):
        print("| {} | {:.1f} | {:.1f} | {:,.0f} | {:,.0f} | {:.1f} / {:.1f} |".format(name, *each))
    stock, between, ours = (each.seconds for each in medians)
    print(
        f"\nKthulu takes {ours / stock:.2f} of the time of pi on Ollama: "
        f"{between / stock:.2f} by the engine, times {ours / between:.2f} by the agent.",
        *ollama.notes(),
    )


def with_tools(name: str) -> Path:
    """A copy of the model with the template above. It is kept, since a tuning is for one file."""
    source = inputs.gguf(name)
    if not (copy := KEPT / f"{source.parent.name}.gguf").exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        rewrite = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata", "--force"]
        rewrite += ["--chat-template", JINJA, source, part := copy.with_suffix(".part")]
        subprocess.run(rewrite, check=True, capture_output=True)
        part.rename(copy)
    return copy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default=inputs.LARGE, help="a hub id and its quantization")
    parser.add_argument("--tune", type=float, metavar="MINUTES", help="else the last tuning holds")
    parser.add_argument("--runs", type=int, default=1, choices=range(1, 100), metavar="N")
    parser.add_argument(
        "--home",
        type=lambda written: Path(written).expanduser().resolve(),
        default=os.environ.get("KTHULU_HOME", "~/.kthulu"),
        help="the KTHULU_HOME in which `kthulu engine install` was run",
    )
    given = parser.parse_args()

    def prepare() -> None:
        if not (given.home / "llama.cpp/current").exists():
            parser.error(
                f"{given.home} has no engine. Run `kthulu engine install`, or give --home."
            )
        if not OLLAMA.exists():
            parser.error("Ollama is missing. Run scripts/fetch-test-inputs.")
        inputs.prepare_kthulu()
        inputs.pull(given.model)
        inputs.install(AGENTS["pi"])

    try:
        isolation.run(prepare, lambda: compare(given))
    except (RunError, engine.EngineError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
