"""Streaming through the boss's gateway against the direct rate, and many streams at once.

python benchmarks/gateway.py MODEL.gguf

A rate is a reply's tokens over its whole time, from connecting to the last byte. Each pair of
requests goes to the same server, once directly and once through the gateway, in alternating order.
"""

import asyncio
import json
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kthulu.boss import local, rpc
from kthulu.boss.engines.launch import HOST, MemoryBudget, ModelSpec
from kthulu.boss.engines.manager import EngineManager
from kthulu.config.settings import EngineSettings
from kthulu.models.frames import FrameStream
from kthulu.runtime.http import Endpoint

PAIRS = 9
RATES = (100, 1000)
STREAMS, STREAM_RATE, STREAM_TOKENS = 200, 10, 100


def scripted(listener):
    """Counts up to `max_tokens`, at `rate` tokens a second."""

    async def answer(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n")
        if head.startswith(b"post"):
            length = int(head.split(b"content-length:")[1].split()[0])
            body, start = json.loads(await reader.readexactly(length)), time.monotonic()
            if "rate" not in body:  # a session
                body = {"rate": 1e9, "max_tokens": 1, "user": 0}
            for n in range(body["max_tokens"]):
                await asyncio.sleep(start + (n + 1) / body["rate"] - time.monotonic())
                choice = {"index": 0, "delta": {"content": f"{body['user']}:{n} "}}
                choice["finish_reason"] = "stop" if n + 1 == body["max_tokens"] else None
                writer.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
            writer.write(b"data: [DONE]\n\n")
        writer.close()

    async def serve():
        await (await asyncio.start_server(answer, sock=listener, backlog=1024)).serve_forever()

    asyncio.run(serve())


async def timed(to, **body):
    body |= {"stream": True, "messages": [{"role": "user", "content": "Tell a long story."}]}
    start, text = time.monotonic(), []
    async for frame in FrameStream(to, f"{to.url}/chat/completions", body).frames():
        text += [choice["delta"].get("content") or "" for choice in frame["choices"]]
    return time.monotonic() - start, "".join(text)


async def compare(label, direct, gateway, **body):
    seconds = {direct: [], gateway: []}
    for pair in range(-1, PAIRS):  # the first warms both up
        for to in (direct, gateway)[:: 1 if pair % 2 else -1]:
            spent, _ = await timed(to, **body)
            seconds[to] += [spent] if pair >= 0 else []
    shares = sorted(a / b for a, b in zip(seconds[direct], seconds[gateway], strict=True))
    rate = body["max_tokens"] / statistics.median(seconds[direct])
    spread = f"{shares[0]:.1%} to {shares[-1]:.1%}"
    print(f"{label:<14}{rate:5.0f} tokens/s; gateway {statistics.median(shares):.1%} ({spread})")


async def start_up(script_url, home):
    """A whole run of one short reply, on the server itself and on a boss that is running."""
    seconds = {"direct": [], "boss": []}
    for _ in range(PAIRS):
        for way, flags in (("direct", ["--base-url", script_url]), ("boss", [])):
            command = [sys.executable, "-m", "kthulu", *flags, "--model", "scripted", "-p", "Hi"]
            start = time.monotonic()
            subprocess.run(
                command, cwd=home / "project", input=b"", capture_output=True, check=True
            )
            seconds[way].append(time.monotonic() - start)
    direct, boss = (statistics.median(each) * 1000 for each in seconds.values())
    print(f"a whole run   {direct:.0f} ms direct; {boss - direct:.0f} ms more through the boss")


async def main(model, home, script_url):
    gateway = rpc.endpoint(await local.started())
    await rpc.call(gateway, "GET", "status")  # as it starts, it ends any engine in its home
    settings = EngineSettings(program="xllamacpp", speculation="off")
    manager = EngineManager(settings)
    spec = ModelSpec("real", model, settings, 2048)
    engine = manager.engine(manager.plan(spec, [MemoryBudget(HOST, 8192)]))
    await engine.load()
    real, key = engine.endpoint, engine.endpoint.authorization.split()[1]
    (home / "config.toml").write_text(
        f'boss.upstreams = [{{model = "scripted", url = "{script_url}"}}, '
        f'{{model = "real", url = "{real.url}", api_key = "{key}"}}]'
    )
    await rpc.call(gateway, "GET", "status")  # which has it read its settings again
    try:
        print(f"load average  {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
        fixed = {"max_tokens": 128, "ignore_eos": True, "temperature": 0}
        await compare("real engine", real, gateway, model="real", **fixed)
        for rate in RATES:
            body = {"model": "scripted", "rate": rate, "max_tokens": rate, "user": 0}
            await compare("scripted", Endpoint(script_url), gateway, **body)
        body = {"model": "scripted", "rate": STREAM_RATE, "max_tokens": STREAM_TOKENS}
        results = await asyncio.gather(*(timed(gateway, user=n, **body) for n in range(STREAMS)))
        whole = sum(
            text == "".join(f"{user}:{n} " for n in range(STREAM_TOKENS))
            for user, (_, text) in enumerate(results)
        )
        slowest, paced = max(spent for spent, _ in results), STREAM_TOKENS / STREAM_RATE
        print(f"at once       {whole} of {STREAMS} whole; slowest {slowest:.1f} s, of {paced:g}")
        (home / "project").mkdir()
        await start_up(script_url, home)
    finally:
        await local.stop()
        await engine.unload(save=False)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        os.environ["KTHULU_HOME"] = folder
        multiprocessing.Process(target=scripted, args=(listener,), daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        asyncio.run(main(Path(sys.argv[1]), Path(folder), url))
