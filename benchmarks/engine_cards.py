"""Loads each of the catalogue's models as planned for a card, and compares memory with the plan.

python -m benchmarks.engine_cards [--cards 8 24] [--model Qwen3.5-4B] [--jobs 3]

It needs an NVIDIA GPU at least as large as the card, and an engine for it in KTHULU_HOME. The
models are blank (see blank_models.py). Every slot reads a prompt and writes a few tokens.
"""

import argparse
import asyncio
import os
import tempfile
from pathlib import Path

from msgspec.structs import replace

from benchmarks.blank_models import write_gguf
from kthulu.boss import catalogue, hardware
from kthulu.boss.devices import GPU_MARGIN
from kthulu.boss.engines import locate
from kthulu.boss.engines.launch import HOST, MemoryBudget, ModelSpec
from kthulu.boss.engines.manager import EngineManager
from kthulu.config.settings import EngineSettings
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError
from kthulu.runtime import http
from kthulu.training import cards

MAIN_MEMORY_MIB = 56 * 1024
BODY = {"messages": [{"role": "user", "content": "Count: " + "one two " * 400}], "max_tokens": 8}


async def measure(path: Path, settings: EngineSettings, card: int) -> str:
    gpu, manager = hardware.machine().gpus[0], EngineManager(settings)
    budget = MemoryBudget("gpu0", card * 1024 - GPU_MARGIN, gpu.maker, gpu.address)
    spec = ModelSpec(path.stem, path, settings)
    launch = manager.plan(spec, [budget, MemoryBudget(HOST, MAIN_MEMORY_MIB)])
    engine = manager.engine(launch)

    async def ask() -> None:
        to = engine.endpoint
        async with http.send(to, f"{to.url}/chat/completions", encoded(BODY)) as reply:
            said = await reply.body()
            if reply.status != 200:
                raise KthuluError(said.decode())

    try:
        await engine.load()
        await asyncio.gather(*(ask() for _ in range(launch.slots)))
        measured = engine.measured()
    finally:
        await engine.unload(save=False)
    planned = launch.memory | {HOST: launch.memory[HOST] - launch.cache_mib}
    sizes = ", ".join(f"{at} {measured.get(at)} of {mib} MiB" for at, mib in planned.items())
    places = f"{launch.gpu_layers} layers on the GPU, {launch.cpu_experts} without their experts"
    return f"{launch.slots} x {launch.window} tokens, {places}: {sizes}"


async def run(given: argparse.Namespace, settings: EngineSettings, work: Path) -> None:
    turns = asyncio.Semaphore(given.jobs)

    async def one(original: str, window: int, card: int) -> None:
        async with turns:
            # A file for each card, so that no load corrects another's estimate.
            path = work / f"{original.partition('/')[2]}-{card}GB.gguf"
            await asyncio.to_thread(write_gguf, cards.SHAPES[original], path, window)
            try:
                print(f"{path.stem}: {await measure(path, settings, card)}", flush=True)
            except KthuluError as error:
                print(f"{path.stem}: FAILED: {error}", flush=True)
            path.unlink()

    await asyncio.gather(
        *(
            one(original, entry.layout.max_window, card)
            for entry in reversed(catalogue.ENTRIES)
            for original in [cards.ORIGINALS[entry.name.partition(":")[0].lower()]]
            if any(part in original for part in given.model)
            for card in given.cards
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cards", type=int, nargs="*", default=[8, 24], help="in GB")
    parser.add_argument("--model", nargs="*", default=[""], help="parts of names")
    parser.add_argument("--jobs", type=int, default=1, help="side by side, on a large GPU")
    given = parser.parse_args()
    settings = replace(EngineSettings(), program=os.path.realpath(locate.find(EngineSettings())))
    with tempfile.TemporaryDirectory() as work:
        os.environ["KTHULU_HOME"] = work
        asyncio.run(run(given, settings, Path(work)))


if __name__ == "__main__":
    main()
