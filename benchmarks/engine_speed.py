"""Reading and writing speed of Kthulu's engines, a llama-server built by hand, and Ollama.

python benchmarks/engine_speed.py MODEL.gguf --hand PATH/llama-server [--ollama PATH/ollama]

The installed engine is that of KTHULU_HOME. It and the bundled one get the flags that the boss
gives them, but no speculation, whose gain depends on the text. The others keep their defaults.
All stay loaded, and take turns in an order that rotates, so a drift of the machine hits each alike.
"""

import argparse
import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import httpx2

sys.path.insert(0, str(Path(__file__).parents[1]))

from kthulu.boss.engines import installed, program
from kthulu.boss.engines.launch import HOST, MemoryBudget, ModelSpec
from kthulu.boss.engines.locate import BUNDLED
from kthulu.boss.engines.manager import EngineManager
from kthulu.boss.hardware import machine
from kthulu.config.settings import EngineSettings
from tests.support.serving import serving

HAND = "built by hand"
TEXT = Path(argparse.__file__).read_text()
AS_IT_COMES = ["sh", "-c", 'unset OMP_WAIT_POLICY; exec "$@" >/dev/null', "sh"]
"""Its threads then spin while they wait, so other work on the machine slows it most."""


class Speed(NamedTuple):
    """Tokens a second, by the server's own clock."""

    reading: float
    writing: float


def post(url, body, authorization=None):
    headers = {"Authorization": authorization} if authorization else {}
    response = httpx2.post(url, json=body, headers=headers, timeout=900, trust_env=False)
    return response.raise_for_status().json()


def from_llama_cpp(url, authorization, prompt, count):
    body = {"prompt": prompt, "n_predict": count, "temperature": 0}
    body |= {"ignore_eos": True, "cache_prompt": False}
    timings = post(f"{url}/completion", body, authorization)["timings"]
    return Speed(timings["prompt_per_second"], timings["predicted_per_second"])


def from_ollama(url, window, prompt, count):
    options = {"num_predict": count, "temperature": 0, "num_ctx": window}
    body = {"model": "measured", "prompt": prompt, "raw": True, "stream": False, "keep_alive": -1}
    said = post(f"{url}/api/generate", body | {"options": options})
    if said["eval_count"] < count / 2:
        sys.exit("Ollama's model stopped writing early. Try another --read.")
    steps = ("prompt_eval", "eval")
    return Speed(*(said[f"{step}_count"] / said[f"{step}_duration"] * 1e9 for step in steps))


@asynccontextmanager
async def kthulu(runs, model, window):
    settings, here = EngineSettings(program=runs, speculation="off", slots=1), machine()
    budgets = [MemoryBudget(HOST, here.memory >> 20)]
    for n, gpu in enumerate(program.usable(runs, here)):
        device = f"gpu{n}" if gpu.memory else HOST
        budgets = [each for each in budgets if each.device != device]
        budgets.append(
            MemoryBudget(device, (gpu.memory or here.memory) >> 20, gpu.maker, gpu.address)
        )
    manager = EngineManager(settings)
    name = f"{Path(runs).name}-measured"
    engine = manager.engine(manager.plan(ModelSpec(name, model, settings, window), budgets))
    try:
        await engine.load()
        yield partial(from_llama_cpp, engine.endpoint.root, engine.endpoint.authorization)
    finally:
        await engine.unload(save=False)


@asynccontextmanager
async def by_hand(server, model, window):
    command = [server, "-m", model, "--port", "PORT", "-c", str(window), "-np", "1"]
    with serving([*AS_IT_COMES, *command], "/health") as (url, _, _):
        yield partial(from_llama_cpp, url, None)


@asynccontextmanager
async def ollama(path, model, window, folder):
    (folder / "Modelfile").write_text(f"FROM {model}\n")
    private = {"HOME": str(folder), "OLLAMA_MODELS": str(folder / "models"), "OLLAMA_NO_CLOUD": "1"}
    with serving([*AS_IT_COMES, path, "serve"], "/api/version", **private) as (url, env, _):
        create = [path, "create", "measured"]
        subprocess.run(create, cwd=folder, env=env, check=True, capture_output=True)
        yield partial(from_ollama, url, window)


def prompt_for(turn, tokens):
    """Code, cut off in the middle of a line. Its start differs, so no cache can serve it."""
    return f"{turn} " + " ".join(TEXT[3000 * turn :].split())[: tokens * 4]


def report(speeds):
    print("| Engine | Reading, tokens/s | Ratio | Writing, tokens/s | Ratio |\n" + "|---" * 5 + "|")
    for name, own in speeds.items():
        cells = [name]
        for column in range(2):
            ratios = [a[column] / b[column] for a, b in zip(own, speeds[HAND], strict=True)]
            cells.append(f"{median(each[column] for each in own):.1f}")
            cells.append(f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
        print(f"| {' | '.join(cells)} |")


async def main(options, folder):
    if not (own := installed.program()):
        sys.exit("No engine is installed in KTHULU_HOME. Run `kthulu engine install`.")
    print(f"{options.model.name}; {machine().cores} cores; installed: {installed.record()}")
    os.environ["KTHULU_HOME"] = str(folder / "home")  # for the engines' logs
    model, window = options.model.absolute(), 2 * (options.read + options.write) + 512
    servers = {
        "installed": kthulu(own, model, window),
        HAND: by_hand(options.hand, model, window),
        "bundled": kthulu(BUNDLED, model, window),
    }
    if options.ollama:
        servers["Ollama"] = ollama(os.path.abspath(options.ollama), model, window, folder)
    async with AsyncExitStack() as stack:
        engines = {name: await stack.enter_async_context(each) for name, each in servers.items()}
        for measure in engines.values():  # Ollama loads only now
            await asyncio.to_thread(measure, "One, two, three,", 2)
        names, speeds = list(engines), {name: [] for name in engines}
        for turn in range(options.rounds):
            prompt, first = prompt_for(turn, options.read), turn % len(names)
            for name in names[first:] + names[:first]:
                speeds[name].append(await asyncio.to_thread(engines[name], prompt, options.write))
                print(f"round {turn + 1}, {name}: {speeds[name][-1]}", file=sys.stderr)
    report(speeds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--hand", required=True, help="the llama-server that the ratios are to")
    parser.add_argument("--ollama", default=shutil.which("ollama"))
    parser.add_argument("--read", type=int, default=500, help="about so many tokens of prompt")
    parser.add_argument("--write", type=int, default=48, help="tokens")
    parser.add_argument("--rounds", type=int, default=4, choices=range(1, 21), metavar="N")
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(parser.parse_args(), Path(scratch)))
