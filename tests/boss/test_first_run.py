"""From `kthulu` to a loaded model, on each machine of docs/how-to/choose-a-model.md.

The session, the boss and its planner are real, in this process. The hardware is simulated, a
download is a sparse file with the published architecture, and the engine is a stand-in that
lists its devices and fails in llama.cpp's words.
"""

import asyncio
import json
import os
import socket
import sys
from contextlib import asynccontextmanager

import gguf
import numpy as np
import pytest

from kthulu.boss import capacity, catalogue, hardware, local
from kthulu.boss.engines import estimate
from kthulu.boss.engines.launch import Launch
from kthulu.boss.engines.shape import shape_of
from kthulu.boss.hardware import GIB, Gpu, Machine
from kthulu.boss.library import local_models, names
from kthulu.boss.library.obtain import Library
from kthulu.boss.service import boss, routes
from kthulu.protocol.errors import DoesNotFitError, KthuluError
from kthulu.protocol.events import Notice
from kthulu.runtime import locks
from kthulu.runtime.server import Server
from tests.support.machine import ROOT

PAGE = ROOT / "docs/how-to/choose-a-model.md"
DESKTOP_GIB, DESKTOP_ON_CARD_MIB = 5, 700
METAL_MIB = {8: 5461, 16: 12_124, 18: 13_640, 24: 18_186, 32: 25_559, 48: 38_338, 64: 53_084}
ARCHITECTURES = {  # layers, width, heads, key heads, head, vocabulary, experts, used, their width
    "Coder-Next": ("qwen3next", 48, 2048, 16, 2, 256, 151_936, 512, 10, 512),
    "35B": ("qwen35moe", 40, 2048, 16, 2, 256, 248_320, 256, 8, 512),
    "30B": ("qwen3moe", 48, 2048, 32, 4, 128, 151_936, 128, 8, 768),
    "gpt-oss": ("gpt-oss", 24, 2880, 64, 8, 64, 201_088, 32, 4, 2880),
    "9B": ("qwen35", 32, 4096, 16, 4, 256, 248_320, 0, 0, 12_288),
    "4B": ("qwen35", 32, 2560, 16, 4, 256, 248_320, 0, 0, 9216),
    "1.7B": ("llama", 24, 2048, 32, 32, 64, 49_152, 0, 0, 8192),
}
ENGINE = """\
import http.server, json, pathlib, sys
here = pathlib.Path(__file__)
if "--port" not in sys.argv:
    sys.exit(print(here.with_suffix(".devices").read_text() * ("--list-devices" in sys.argv)))
flag = lambda name: sys.argv[sys.argv.index(name) + 1] if name in sys.argv else ""
with here.with_suffix(".starts").open("a") as starts:
    print(json.dumps(sys.argv), file=starts)
if here.with_suffix(".orders").exists():
    exec(here.with_suffix(".orders").read_text())
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        window = int(flag("--ctx-size")) // int(flag("--parallel"))
        self.wfile.write(json.dumps({"default_generation_settings": {"n_ctx": window}}).encode())
http.server.HTTPServer(("127.0.0.1", int(flag("--port"))), Handler).serve_forever()
"""
CUDA_FULL = (
    "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 2048.00 MiB on device 0: "
    "cudaMalloc failed: out of memory"
)


def table(corner):
    text = PAGE.read_text()
    head, _, *rows = text[text.index(f"| {corner}") :].partition("\n\n")[0].splitlines()
    return [[cell.strip(" `+") for cell in row.split("|")[1:-1]] for row in (head, *rows)]


def entry_named(short):
    return next(each for each in catalogue.ENTRIES if f"/{short}-" in each.name)


def sparse_model(entry):
    """Store a file of the entry's size, in which each kind of tensor has its share of weights."""
    facts = next(each for key, each in ARCHITECTURES.items() if key in entry.name)
    kind, layers, width, heads, key_heads, head, vocabulary, experts, used, wide = facts
    name, hybrid = names.parse(entry.name), kind in ("qwen3next", "qwen35", "qwen35moe")
    (folder := local_models.folder_for(name)).mkdir(parents=True)
    writer = gguf.GGUFWriter(folder / "model.gguf", kind)
    settings = {"block_count": layers, "embedding_length": width, "expert_used_count": used}
    settings |= {"context_length": entry.layout.max_window, "attention.head_count": heads}
    settings |= {"attention.head_count_kv": key_heads}
    settings |= {"attention.sliding_window": 128} if kind == "gpt-oss" else {}
    settings |= {"attention.key_length": head, "attention.value_length": head}
    settings |= {f"{'expert_' * bool(experts)}feed_forward_length": wide}
    ssm = {"conv_kernel": 4, "inner_size": 4096, "state_size": 128, "group_count": 16}
    for key, value in (settings | {f"ssm.{k}": v for k, v in ssm.items() if hybrid}).items():
        writer.add_uint32(f"{kind}.{key}", value)
    writer.add_key_value("tokenizer.ggml.tokens", bytes(vocabulary), gguf.GGUFValueType.ARRAY)
    counts = dict.fromkeys(["token_embd", "output"][: 2 - entry.layout.tied], vocabulary * width)
    for number in range(layers):
        mixer = "ssm_out" if hybrid and number % 4 < 3 else "attn_output"
        counts[f"blk.{number}.{mixer}"] = 3 * width * heads * head
        counts[f"blk.{number}.ffn_up{'_exps' * bool(experts)}"] = 3 * width * wide * (experts or 1)
    each = entry.weights_gib * GIB / sum(counts.values())
    sizes = {key: int(count * each) // 32 * 32 for key, count in counts.items()}
    for key, size in sizes.items():
        writer.add_tensor_info(f"{key}.weight", (size,), np.dtype(np.int8), size)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(writer.path, writer.path.stat().st_size + 32 + sum(sizes.values()))
    return local_models.put(local_models.LocalModel(name.source, name.quant, "model.gguf"))


class Desk:
    """A machine with a desktop's programs open."""

    def __init__(self, tmp_path, monkeypatch, opened):
        self.engine, self.downloads, self.warnings = tmp_path / "llama-server", [], []
        self.engine.write_text(f"#!{sys.executable} -S\n{ENGINE}")
        self.engine.chmod(0o755)
        self._monkeypatch, self._opened = monkeypatch, opened

        async def download(_, name, hub):
            self.downloads.append(str(name))
            return sparse_model(catalogue.entry_for(str(name)))

        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")
        monkeypatch.setattr(Library, "_download", download)

    def has(self, memory, card=0, *, mac=False, used=None):
        gpus = (Gpu("nvidia", "RTX", card * GIB, "GPU-0"),) if card else ()
        listed = f"CUDA0: RTX ({card * 1024} MiB, 0 MiB free)" * bool(card)
        if mac:
            gpus = (Gpu("apple", "the Apple GPU", 0),)
            listed = f"MTL0: Apple M4 ({METAL_MIB[memory]} MiB, {METAL_MIB[memory]} MiB free)"
        self.engine.with_suffix(".devices").write_text(f"Available devices:\n  {listed}")
        self.machine = Machine(memory * GIB, 8, gpus)
        self.used = min(DESKTOP_GIB, memory * 3 / 8) if used is None else used
        for name, function in {
            "machine": lambda: self.machine,
            "main_memory": lambda: (memory * GIB, int((memory - self.used) * GIB)),
            "gpu_use": lambda gpu: DESKTOP_ON_CARD_MIB << 20,
            "gpu_processes": lambda maker, address: {},
        }.items():
            self._monkeypatch.setattr(hardware, name, function)

    @property
    def starts(self):
        return [*map(json.loads, self.engine.with_suffix(".starts").read_text().splitlines())]

    async def start(self, **options):
        """Start a boss and a session, and return the profile of the model that it loaded."""

        def on_event(event):
            self.warnings += [event.text] if isinstance(event, Notice) else []

        async with self._boss(), self._opened(base_url=None, on_event=on_event, **options) as s:
            await s.connect()
            return s.model.profile

    @asynccontextmanager
    async def _boss(self):
        running = boss.Boss(self.machine)
        async with locks.holding(local.folder() / "alive.lock", print):
            listener = socket.create_server(("127.0.0.1", 0))
            me = local.publish(local.new_state(listener, os.getpid(), automatic=False))
            server = Server(routes.App(running, me.key, "token", ""), ws="none")
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield
            finally:
                server.should_exit = True
                await asyncio.gather(serving, running.pool.close())


@pytest.fixture
def desk(tmp_path, monkeypatch, opened, configure):
    configure(f'engine.program = "{tmp_path}/llama-server"')
    return Desk(tmp_path, monkeypatch, opened)


def machines():
    for card, _, *picks in table("GPU")[1:]:
        for memory, pick in zip((16, 32, 64), picks, strict=True):
            yield pytest.param(memory, int(card), False, pick, id=f"{card}+{memory}")
    for memory, pick in list(zip(*table("Mac"), strict=True))[1:]:
        yield pytest.param(int(memory), 0, True, pick, id=f"mac{memory}")


def test_the_catalogue_is_listed():
    listed = [(name, float(size)) for name, size, _ in table("Catalogue")[1:]]
    assert listed == [(entry.name, entry.weights_gib) for entry in catalogue.ENTRIES]


@pytest.mark.parametrize(("memory", "card", "mac", "pick"), list(machines()))
async def test_each_machine_gets_its_model_with_a_32k_window(desk, memory, card, mac, pick):
    desk.has(memory, card, mac=mac)
    profile = await desk.start()
    assert desk.downloads == [entry_named(pick).name] == [profile.name] and len(desk.starts) == 1
    if memory > 8:
        assert profile.window >= 32_768 and not desk.warnings
    else:
        assert f"a window of only {profile.window:,} tokens" in desk.warnings[-1]


async def test_the_models_that_are_entirely_on_the_card(desk, home):
    for card, whole, *_ in table("GPU")[2:]:
        desk.has(64, int(card))
        os.utime(desk.engine, (int(card), int(card)))
        found = await capacity.measure(boss.user_settings())
        plans = ((e, found.plan(e)) for e in catalogue.AUTOMATIC if found.suits(e))
        held = (e for e, p in plans if sum(p.layers) > e.layout.layers and not p.cpu_experts)
        assert next(held) == entry_named(whole)


@pytest.mark.parametrize(
    "entry", [*catalogue.AUTOMATIC, catalogue.LAST_RESORT], ids=lambda e: e.name
)
def test_an_entry_is_expected_to_take_a_little_more_than_its_file_does(entry):
    shapes = capacity.expected_shape(entry), shape_of(sparse_model(entry).path)
    expected, real = (estimate.estimate(each, Launch("", "", 8192))["cpu"] for each in shapes)
    assert real <= expected <= 1.1 * real


async def test_a_downloaded_model_that_no_longer_fits_leads_to_a_smaller_offer(desk):
    desk.has(18, mac=True, used=7)
    large, small = entry_named("gpt-oss-20b"), entry_named("Qwen3.5-9B")
    sparse_model(large)
    with pytest.raises(DoesNotFitError, match=rf"use 7.0 GiB .* `--model {small.name}` fits now"):
        await desk.start(model=large.name)
    with pytest.raises(KthuluError, match=rf"{small.name} is not downloaded.*--yes"):
        await desk.start(yes=False)
    assert "does not fit now" in desk.warnings[0] and not desk.downloads
    assert (await desk.start()).name == (await desk.start(yes=False)).name == small.name
    desk.used = 2
    assert (await desk.start()).name == large.name


async def test_a_load_that_runs_out_of_memory_is_tried_with_less_and_remembered(desk, home):
    desk.has(32, 16)
    too_much = "flag('--override-tensor').count('|') < 28"
    desk.engine.with_suffix(".orders").write_text(f"if {too_much}: sys.exit({CUDA_FULL!r})")
    assert (await desk.start()).window >= 32_768 and "ran out of memory" in desk.warnings[-1]
    tries = len(desk.starts)
    assert 1 < tries <= 4
    await desk.start()
    assert len(desk.starts) == tries + 1
    stored = json.loads((file := home / "engines/measured.json").read_text())
    for limit in stored["limits"].values():
        assert list(limit[1]) == ["gpu0"]
        limit[0] -= 8 * 86_400
    file.write_text(json.dumps(stored))
    await desk.start()
    assert len(desk.starts) == 2 * tries + 1


@pytest.mark.parametrize(
    "death", ["import os; os.kill(os.getpid(), 9)", f"sys.exit({CUDA_FULL!r})"]
)
async def test_a_model_that_never_gets_its_memory_ends_in_an_offer(desk, death):
    desk.has(64, 24)
    desk.engine.with_suffix(".orders").write_text(death)
    sparse_model(entry := entry_named("Qwen3-Coder-Next"))
    with pytest.raises(DoesNotFitError, match=r"memory.*`--model unsloth/Qwen3.6-35B.* fits now"):
        await desk.start(model=entry.name)
    assert len(desk.starts) <= 4
