import asyncio
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from kthulu.boss.engines import advice, process, program
from kthulu.boss.engines import engine as engines
from kthulu.boss.engines.launch import HOST, Launch, MemoryBudget, ModelSpec
from kthulu.boss.engines.manager import EngineManager
from kthulu.boss.hardware import GIB, Gpu, Machine
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import ModelError
from kthulu.runtime import http
from tests.support import toy_gguf
from tests.support.boss import gone
from tests.support.machine import eventually

SERVER = """\
import http.server, os, pathlib, sys, time
if "--port" not in sys.argv:
    sys.exit()
orders = pathlib.Path(__file__).with_suffix(".orders")
exec(orders.read_text() if orders.exists() else "")
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
    def do_POST(self):
        print("ggml.cpp:7: GGML_ASSERT(n > 0) failed", flush=True)
        os._exit(1)
port = int(sys.argv[sys.argv.index("--port") + 1])
http.server.HTTPServer(("127.0.0.1", port), Handler).serve_forever()
"""
BOSS = """\
import asyncio, pathlib, sys
from kthulu.boss.engines.manager import *
async def main():
    spec = ModelSpec("m", pathlib.Path(sys.argv[2]), EngineSettings(program=sys.argv[1]))
    manager = EngineManager(spec.settings)
    engine = manager.engine(manager.plan(spec, [MemoryBudget("cpu", 999)]))
    await engine.load()
    print(engine.pid, flush=True)
    await engine.ended()
asyncio.run(main())
"""


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """A llama-server that first runs its `.orders` file, and crashes at any request."""
    monkeypatch.setattr(engines, "BACKOFF_SECONDS", (0, 0))
    path = tmp_path / "llama-server"
    path.write_text(f"#!{sys.executable} -S\n{SERVER}")
    path.chmod(0o755)
    return path


@pytest.mark.real
async def test_it_listens_on_loopback_behind_a_key(running, toy, either, monkeypatch):
    # Whatever the user has set for a llama-server of their own.
    monkeypatch.setenv("LLAMA_ARG_API_PREFIX", "/mine")
    monkeypatch.setenv("LLAMA_ARG_MMPROJ", "missing.gguf")
    async with running(toy, program=either, cpu_moe=True) as engine:
        server = psutil.Process(engine.pid)
        family = [server, *server.children()]
        assert {each.laddr.ip for each in server.net_connections()} == {"127.0.0.1"}
        assert engine.endpoint.authorization.split()[1] not in " ".join(server.cmdline())
        keyless = http.Endpoint(engine.endpoint.url)
        async with http.send(keyless, f"{keyless.url}/chat/completions", b"{}") as response:
            pass
        assert response.status == 401 and engine.measured()[HOST] > 10
    await engine.ended()
    assert engine.measured() == {}
    eventually(lambda: all(map(gone, family)))


@pytest.mark.real
async def test_a_file_that_cannot_be_loaded_is_explained(running, toy, either):
    os.truncate(toy, toy.stat().st_size - 100)
    with pytest.raises(ModelError, match=r"could not load toy: .*corrupted or incomplete"):
        async with running(toy, program=either):
            pass


async def test_it_restarts_after_a_crash_and_gives_up_with_the_cause(running, toy, fake, ask):
    async with running(toy, program=str(fake)) as engine:
        for restarts in range(3):
            with pytest.raises(ModelError, match=r"middle of a reply.*GGML_ASSERT") as caught:
                await ask(engine, "s", "u")
            assert caught.value.transient and engine.restarts >= restarts
        with pytest.raises(ModelError, match="GGML_ASSERT"):
            await engine.ended()
        assert engine.restarts == 2
        with pytest.raises(ModelError, match="at each restart") as caught:
            await ask(engine, "s", "u")
        assert not caught.value.transient and engine.busy == 0


async def test_a_crash_for_lack_of_memory_asks_for_a_smaller_plan(running, toy, fake, ask):
    fake.write_text(fake.read_text().replace("GGML_ASSERT(n > 0) failed", "std::bad_alloc"))
    async with running(toy, program=str(fake)) as engine:
        with pytest.raises(process.OutOfMemoryError) as caught:
            await ask(engine, "s", "u")
        with pytest.raises(process.OutOfMemoryError):
            await engine.ended()
        assert caught.value.transient and not engine.restarts
    assert EngineManager(EngineSettings()).history.limits(str(toy))[HOST] < engine.memory[HOST]


async def test_one_that_hangs_is_restarted(running, toy, fake, ask, monkeypatch):
    monkeypatch.setattr(process, "CHECK_SECONDS", 0.2)
    fake.write_text(
        fake.read_text().replace("os._exit(1)", f"os.kill(os.getpid(), {signal.SIGSTOP})")
    )
    async with running(toy, program=str(fake)) as engine:
        hung = psutil.Process(engine.pid)
        with pytest.raises(ModelError, match="it hung") as caught:
            await ask(engine, "s", "u")
        await engine._ready()
        assert caught.value.transient and gone(hung) and engine.restarts


@pytest.mark.parametrize("computes", [True, False])
async def test_one_that_computes_or_answers_is_left_alone(
    running, toy, fake, monkeypatch, computes
):
    checks = []
    monkeypatch.setattr(process, "CHECK_SECONDS", 0.01)
    monkeypatch.setattr(
        process.ServerProcess, "_cpu_seconds", lambda _: checks.append(1) or len(checks) * computes
    )

    async def status(_, route, seconds):
        return None if computes and route == "/slots" else await real(_, route, 60)

    real = process.ServerProcess._status
    monkeypatch.setattr(process.ServerProcess, "_status", status)
    async with running(toy, program=str(fake)) as engine:
        await asyncio.to_thread(eventually, lambda: len(checks) > 3 * process.MAX_FAILED_CHECKS)
        assert engine.pid and not engine.restarts


async def test_rare_crashes_never_add_up(running, toy, fake, ask, monkeypatch):
    monkeypatch.setattr(engines, "STABLE_SECONDS", 0)
    async with running(toy, program=str(fake)) as engine:
        asked = (ask(engine, "s", "u") for _ in range(4))
        assert all(each.transient for each in await asyncio.gather(*asked, return_exceptions=True))
        for _ in range(3):
            with pytest.raises(ModelError, match="middle of a reply"):
                await ask(engine, "s", "u")


async def test_a_changed_file_is_never_loaded_under_the_old_plan(running, toy, fake):
    async with running(toy, program=str(fake)) as engine:
        spec = ModelSpec("toy", toy, engine.launch.settings)
        assert engine.serves(spec)
        toy_gguf.model(toy, "gemma3")
        assert not engine.serves(spec)
        os.kill(engine.pid, signal.SIGKILL)
        with pytest.raises(ModelError, match="changed"):
            await engine.ended()


async def test_it_serves_whoever_would_get_no_better(running, toy, fake, tmp_path):
    lora = toy_gguf.adapter(tmp_path / "lora.gguf")

    def serves(window=None, adapters=(), **changes):
        settings = EngineSettings(**{"program": str(fake), "threads": 1} | changes)
        return engine.serves(ModelSpec("toy", toy, settings, window, adapters))

    async with running(toy, program=str(fake), adapters=[lora]) as engine:
        assert serves() and serves(8192) and serves(99_999) and serves(idle_minutes=1)
        assert serves(adapters=(str(lora),)) and not serves(adapters=("other.gguf",))
        assert not serves(2048) and not serves(threads=2)
    assert not serves()
    async with running(toy, program=str(fake), window=2048) as engine:
        assert serves(2048) and not serves()


async def test_cancelling_a_start_leaves_nothing(toy, fake):
    fake.with_suffix(".orders").write_text("time.sleep(100)")
    spec = ModelSpec("toy", toy, EngineSettings(program=str(fake)))
    manager = EngineManager(spec.settings)
    engine = manager.engine(manager.plan(spec, [MemoryBudget(HOST, 999)]))
    starting = asyncio.create_task(engine.load())
    server = psutil.Process(await asyncio.to_thread(eventually, lambda: engine.pid))
    starting.cancel()
    await asyncio.wait([starting])
    assert gone(server)


@pytest.mark.parametrize("watched", [True, False])
async def test_nothing_outlives_a_killed_boss(toy, fake, watched):
    with subprocess.Popen([sys.executable, "-c", BOSS, fake, toy], stdout=subprocess.PIPE) as boss:
        try:
            server = psutil.Process(int(boss.stdout.readline()))
            (watcher,) = set(psutil.Process(boss.pid).children()) - {server}
            if not watched:
                watcher.kill()
        finally:
            boss.kill()
    if not watched:
        assert not gone(server)
        EngineManager(EngineSettings()).sweep()
    eventually(lambda: gone(server) and gone(watcher), 30)


async def test_another_homes_engines_are_left_alone(running, toy, fake, tmp_path, monkeypatch):
    async with running(toy, program=str(fake)) as engine:
        server = psutil.Process(engine.pid)
        monkeypatch.setenv("KTHULU_HOME", str(tmp_path / "other"))
        EngineManager(EngineSettings()).sweep()
        assert not gone(server)


async def test_a_load_that_took_more_corrects_the_next_estimate(running, toy, fake, home):
    fake.with_suffix(".orders").write_text("ballast = b'x' * (200 << 20)")
    leases = []
    for _ in range(3):
        async with running(toy, program=str(fake)) as engine:
            leases.append(engine.launch.memory[HOST])
            measured = engine.measured()[HOST]
    assert leases[0] < measured <= leases[1] + 2 and abs(leases[2] - leases[1]) < 10
    assert json.loads((home / "engines/measured.json").read_text())["format"] == 1


def test_the_server_sees_only_the_gpus_that_it_was_given(fake):
    gpus = (MemoryBudget("gpu2", 1, "nvidia", "GPU-c"), MemoryBudget("gpu0", 1, "nvidia", "GPU-a"))
    launch = Launch(
        "m", "m.gguf", 4096, gpus=gpus, layers=(3, 30), cpu_experts=2, program=str(fake)
    )
    assert program.environment(launch)["CUDA_VISIBLE_DEVICES"] == "GPU-c,GPU-a"
    command = " ".join(program.command(launch, 1))
    assert r"--n-gpu-layers 33 --tensor-split 3,30 --override-tensor blk\.(0|1)\.ffn" in command
    without = program.environment(Launch("m", "m.gguf", 4096))
    assert without["CUDA_VISIBLE_DEVICES"] == without["HIP_VISIBLE_DEVICES"] == "-1"


def test_a_gpu_that_kthulu_does_not_see_is_not_hidden_when_it_is_asked_for(monkeypatch):
    monkeypatch.delenv("HIP_VISIBLE_DEVICES", raising=False)
    launch = Launch("m", "m.gguf", 4096, settings=EngineSettings(gpu_layers=99))
    assert "HIP_VISIBLE_DEVICES" not in program.environment(launch)


async def test_the_real_servers_take_what_a_plan_for_gpus_says(either, tmp_path, monkeypatch):
    for name in ("LLAMA_ARG_LOG_VERBOSITY", "LLAMA_LOG_VERBOSITY"):
        monkeypatch.setenv(name, "5")
    path = toy_gguf.model(tmp_path / "toy.gguf", "qwen3next")
    spec = ModelSpec("toy", path, EngineSettings(program=either, threads=1, cpu_moe=True))
    manager = EngineManager(spec.settings)
    budgets = [MemoryBudget(HOST, 4000), MemoryBudget("gpu0", 8000, "nvidia", "GPU-0")]
    engine = manager.engine(manager.plan(spec, budgets))
    await engine.load()
    await engine.unload(save=False)
    assert engine.log.read_text().count("_exps.weight (0 MiB f32) buffer type overridden") >= 12


async def test_a_gpu_builds_remarks_do_not_hide_why_a_load_failed(running, toy, fake):
    text = "failed to initialize CUDA: no CUDA-capable device is detected\\nerror: unknown model"
    fake.with_suffix(".orders").write_text(f'print("{text}"); sys.exit(1)')
    with pytest.raises(ModelError, match="unknown model"):
        async with running(toy, program=str(fake)):
            pass


@pytest.mark.parametrize(("device", "warned"), [("CUDA0: RTX", False), ("BLAS: MKL", True)])
def test_a_gpu_that_the_engine_cannot_use_comes_with_the_cure(fake, device, warned):
    fake.write_text(f"#!/bin/sh\necho 'Available devices:'; echo '  {device}'")
    text = advice.gpu_advice(str(fake), Machine(GIB, 1, (Gpu("nvidia", "RTX", GIB),)))
    assert ("cannot use RTX" in text and "kthulu engine install" in text) == warned
