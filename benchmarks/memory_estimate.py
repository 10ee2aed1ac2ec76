"""The estimate of an engine's memory, against the real process after a load and a request.

python benchmarks/memory_estimate.py MODEL.gguf [MODEL.gguf …]
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

from kthulu.boss.engines.launch import HOST, MemoryBudget, ModelSpec
from kthulu.boss.engines.manager import EngineManager
from kthulu.config.settings import EngineSettings
from kthulu.runtime import http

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
    for path in map(Path, sys.argv[1:] or sys.exit(__doc__)):
        print(path)
        for window in WINDOWS:
            with tempfile.TemporaryDirectory() as home:
                os.environ["KTHULU_HOME"] = home  # so that no earlier load corrects the estimate
                estimated, measured = asyncio.run(measure(path, window))
            sizes = f"estimated {estimated} MiB, measured {measured} MiB"
            print(f"  window {window}: {sizes} ({estimated / measured - 1:+.1%})")


if __name__ == "__main__":
    main()
