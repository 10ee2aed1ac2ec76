"""The estimate of an engine's memory, against the real process after a load and a request.

python -m benchmarks.memory_estimate MODEL.gguf [MODEL.gguf …]

A name such as Qwen/Qwen3.5-4B stands for a blank model of that size, with a larger window.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.blank_models import write_gguf
from kthulu.boss.engines.launch import AMPLE_WINDOW, HOST, MemoryBudget, ModelSpec
from kthulu.boss.engines.manager import EngineManager
from kthulu.config.settings import EngineSettings
from kthulu.runtime import http
from kthulu.training.cards import SHAPES

WINDOWS = (2048, 4096, 8192)
BODY = {"messages": [{"role": "user", "content": "Count: " + "one two " * 70}], "max_tokens": 4}


async def measure(path, window):
    manager = EngineManager(EngineSettings())
    launch = manager.plan(ModelSpec(path.name, path, window=window), [MemoryBudget(HOST, 1 << 20)])
    engine = manager.engine(launch)
    try:
        await engine.load()
        to = engine.endpoint
        async with http.send(to, f"{to.url}/chat/completions", json.dumps(BODY).encode()) as reply:
            assert reply.status == 200, await reply.body()
        return launch.memory[HOST] - launch.cache_mib, engine.measured()[HOST]
    finally:
        await engine.unload(save=False)


def main():
    for name in sys.argv[1:] or sys.exit(__doc__):
        print(path := Path(name))
        for window in [AMPLE_WINDOW] if name in SHAPES else WINDOWS:
            with tempfile.TemporaryDirectory() as home:
                os.environ["KTHULU_HOME"] = home  # so that no earlier load corrects the estimate
                if name in SHAPES:
                    write_gguf(SHAPES[name], path := Path(home, "blank.gguf"), 4 * window)
                estimated, measured = asyncio.run(measure(path, window))
            sizes = f"estimated {estimated} MiB, measured {measured} MiB"
            print(f"  window {window}: {sizes} ({estimated / measured - 1:+.1%})")


if __name__ == "__main__":
    main()
