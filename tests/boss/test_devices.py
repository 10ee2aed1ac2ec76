import mmap
import os
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from kthulu.boss import hardware
from kthulu.boss.devices import Devices
from kthulu.boss.engines import program
from kthulu.boss.engines.launch import ModelSpec
from kthulu.boss.engines.manager import EngineManager
from kthulu.boss.hardware import GIB, Gpu, Machine
from kthulu.boss.leases.ledger import Ledger
from kthulu.boss.leases.scheduler import Lease
from kthulu.boss.service import pool
from kthulu.boss.service.planner import Planner
from kthulu.config.settings import EngineSettings
from kthulu.config.sizes import mebibytes
from kthulu.protocol.errors import DoesNotFitError, UsageError
from tests.support import toy_gguf

MIB = 1 << 20
UNSUPPORTED = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


def card(uuid, total=24_000):
    return SimpleNamespace(uuid=uuid, name="RTX", total=total, used=500, processes={}, parts=[])


@pytest.fixture
def cards(monkeypatch):
    """NVML with two cards of 24,000 MiB. Each is a dict from process to MiB, or to None."""
    found = [card(f"GPU-{n}{n}{n}") for n in "ab"]

    def given(value):
        if isinstance(value, Exception):
            raise value
        return value

    def memory(card):
        total = given(card.total)
        return SimpleNamespace(total=total * MIB, free=(total - card.used) * MIB)

    def by_uuid(uuid):
        parts = [part for each in found for part in each.parts if hasattr(part, "uuid")]
        return next(each for each in (*found, *parts) if each.uuid == uuid)

    def processes(card):
        pairs = card.processes.items()
        return [SimpleNamespace(pid=pid, usedGpuMemory=mib and mib * MIB) for pid, mib in pairs]

    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: len(found),
        "nvmlDeviceGetHandleByIndex": found.__getitem__,
        "nvmlDeviceGetHandleByUUID": by_uuid,
        "nvmlDeviceGetName": lambda card: given(card.name),
        "nvmlDeviceGetMigMode": lambda card: [1, 1] if card.parts else given(UNSUPPORTED),
        "nvmlDeviceGetMaxMigDeviceCount": lambda card: len(card.parts),
        "nvmlDeviceGetMigDeviceHandleByIndex": lambda card, number: given(card.parts[number]),
        "nvmlDeviceGetUUID": lambda card: card.uuid,
        "nvmlDeviceGetMemoryInfo": memory,
        "nvmlDeviceGetComputeRunningProcesses": processes,
    }.items():
        monkeypatch.setattr(pynvml, name, function)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "")
    return found


@pytest.mark.parametrize(
    ("used", "processes", "other_use"),
    [
        (9_500, {7: 6_000, 99: 3_000}, 3_500),
        (10_500, {7: 10_000}, 2_500),  # beyond its lease
        (6_500, {7: None}, 500),  # the driver does not say
        (6_500, {123_456: 6_000}, 500),  # in a container, under another number
        (12_500, {}, 4_500),
    ],
)
def test_strangers_count_and_our_own_do_not_count_twice(cards, used, processes, other_use):
    devices = Devices(hardware.machine())
    devices.measure([])
    cards[0].used, cards[0].processes = used, processes
    devices.measure([({"gpu0": 8_000}, [7])])
    assert (devices.available()["gpu0"], devices.available()["gpu1"]) == (
        24_000 - other_use,
        23_500,
    )


def test_strangers_fill_the_rest_of_a_card_before_its_budget(cards):
    devices = Devices(hardware.machine())
    devices.configure(20_000, {})
    cards[0].used = 5_000
    devices.measure([])
    assert (devices.available()["gpu0"], devices.available()["gpu1"]) == (19_000, 20_000)
    assert devices.choices(9, []) == ({"gpu0": 9}, {"gpu1": 9})
    assert devices.environment({"gpu1": 9}) == {"CUDA_VISIBLE_DEVICES": "GPU-bbb"}
    assert devices.environment({"cpu": 9}) == {"CUDA_VISIBLE_DEVICES": "-1"}


@pytest.mark.parametrize(
    ("listed", "seen"), [("1,0", "ba"), ("GPU-b", "b"), ("0,-1,1", "a"), ("", ""), ("GPU-", "")]
)
def test_only_visible_cards_are_used(cards, monkeypatch, listed, seen):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert "".join(gpu.address[-1] for gpu in hardware.machine().gpus) == seen


def test_a_divided_card_is_its_instances(cards, monkeypatch):
    empty = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
    cards[0].parts = [empty, card("MIG-x", 10_000), card("MIG-y", 5_000)]
    cards[0].total = cards[1].total = pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
    devices = Devices(hardware.machine())
    devices.measure([])
    assert [devices.available().get(f"gpu{n}") for n in range(3)] == [9_500, 4_500, None]
    assert (
        devices.local_devices[-1].gpu is None
    )  # a card that does not say is not one that shares memory
    for listed, seen in [("MIG-y", "MIG-y"), ("0", "MIG-x")]:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
        assert [gpu.address for gpu in hardware.machine().gpus] == [seen]


def test_a_name_that_the_driver_garbles_loses_no_card(cards):
    cards[0].name = UnicodeDecodeError("utf-8", b"\xf8", 0, 1, "invalid start byte")
    assert [gpu.memory >> 20 for gpu in hardware.machine().gpus] == [24_000, 24_000]


def test_what_a_holder_takes_through_a_gpu_that_shares_main_memory_is_its_own(cards, monkeypatch):
    del cards[1]
    cards[0].total, cards[0].processes = UNSUPPORTED, {os.getpid(): 50_000}
    monkeypatch.setattr(hardware, "main_memory", lambda: (120_000 * MIB, 68_000 * MIB))
    devices = Devices(hardware.machine())
    devices.measure([({"cpu": 50_000}, [os.getpid()])])
    assert devices.available() == {"cpu": 118_000}


def test_pinned_memory_is_its_holders(monkeypatch):
    """CUDA pins memory in a shared mapping, as this one is."""
    devices, holders = Devices(Machine(9000 * MIB, 1)), [({"cpu": 9000}, [os.getpid()])]
    monkeypatch.setattr(hardware, "main_memory", lambda: (9000 * MIB, 0))
    devices.measure(holders)
    before = devices.available()["cpu"]
    with mmap.mmap(-1, 100 * MIB) as pinned:
        for _ in range(100):
            pinned.write(bytes(MIB))
        devices.measure(holders)
    assert devices.available()["cpu"] - before > 80


@pytest.mark.parametrize(
    ("variables", "seen"),
    [
        ({}, [("0", 8), ("1", 24)]),
        ({"ROCR_VISIBLE_DEVICES": "1"}, [("0", 24)]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-f1,0", "HIP_VISIBLE_DEVICES": "1"}, [("1", 8)]),
        ({"CUDA_VISIBLE_DEVICES": "1"}, [("1", 24)]),
    ],
)
def test_amd_cards_are_numbered_as_hip_does(cards, tmp_path, monkeypatch, variables, seen):
    cards.clear()
    for number, gib in enumerate((8, 24)):
        (folder := tmp_path / f"card{number}/device").mkdir(parents=True)
        (folder / "mem_info_vram_total").write_text(f"{gib * GIB}\n")
        (folder / "mem_info_vram_used").write_text(f"{gib}\n")
        (folder / "unique_id").write_text(f"f{number}\n")
    monkeypatch.setattr(hardware, "DRM", tmp_path)
    for name in ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    machine = hardware.machine()
    assert [(gpu.address, hardware.gpu_use(gpu)) for gpu in machine.gpus] == seen
    assert Devices(machine).environment({"cpu": 1}) == {"HIP_VISIBLE_DEVICES": "-1"}


@pytest.mark.parametrize(
    ("line", "folder", "limit", "use", "prefix"),
    [
        ("0::/box/me", "box", "memory.max", "memory.current", ""),
        (
            "4:memory:/box/me",
            "memory/box",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_",
        ),
    ],
)
def test_a_control_group_limits_memory(tmp_path, monkeypatch, line, folder, limit, use, prefix):
    (group := tmp_path / folder).mkdir(parents=True)
    (tmp_path / "own").write_text(f"{line}\n")
    (group / limit).write_text("1000\n")
    (group / use).write_text("700\n")
    (group / "memory.stat").write_text(f"{prefix}active_file 50\n{prefix}inactive_file 150\n")
    monkeypatch.setattr(hardware, "CGROUPS", tmp_path)
    monkeypatch.setattr(hardware, "MEMBERSHIP", tmp_path / "own")
    assert hardware.main_memory() == (1000, 500)


def test_sizes_as_people_write_them():
    written = ["20G", " 1.5 GiB", "512mb", "300", 300, "1T"]
    assert [mebibytes(each, "it") for each in written] == [20480, 1536, 512, 300, 300, 1 << 20]
    for wrong in ("", "0", "-1G", "lots", "20K", "9" * 12 + "T"):
        with pytest.raises(UsageError, match="such as 20G"):
            mebibytes(wrong, "it")


@pytest.fixture
def planning(tmp_path):
    """A ledger, its planner, and an order for a toy model on a llama-server built for CUDA."""

    def make(machine, **settings):
        (server := tmp_path / "llama-server").write_text("#!/bin/sh\necho '  CUDA0: RTX'")
        server.chmod(0o700)
        toy_gguf.model(path := tmp_path / "toy.gguf")
        settings = EngineSettings(program=str(server), **settings)
        ledger = Ledger(Devices(machine), tmp_path / "leases.json")
        spec = ModelSpec("toy", path, settings)
        return ledger, Planner(EngineManager(settings), ledger), spec

    return make


async def test_a_card_that_the_build_cannot_use_is_passed_over(cards, planning):
    gpus = (Gpu("amd", "", 48 * GIB, "99"), *hardware.machine().gpus)
    _, planner, spec = planning(Machine(64 * GIB, 4, gpus))
    assert set((await planner.plan(spec, "normal")).memory) == {"gpu1", "cpu"}


async def test_what_a_tight_budget_costs_is_said(planning):
    ledger, planner, spec = planning(Machine(64 * GIB, 4))
    ledger.devices.configure(1000, {})
    model = await planner.plan(spec, "normal")
    assert model.warnings == []
    launch = model.launch
    ledger.devices.configure(launch.memory["cpu"] - launch.cache_mib - 1, {})
    (warning,) = (await planner.plan(spec, "normal")).warnings
    assert "a window of 4,096 tokens, not 8,192. Raise --memory" in warning


async def test_it_is_said_when_other_programs_push_a_model_off_the_card(cards, planning):
    _, planner, spec = planning(hardware.machine())
    assert (await planner.plan(spec, "normal")).warnings == []
    cards[0].used = cards[1].used = 23_990
    (warning,) = (await planner.plan(spec, "normal")).warnings
    assert "with 0 layers on a GPU, not 3. `kthulu boss status`" in warning


async def test_a_model_is_planned_for_the_card_that_strangers_leave(cards, planning):
    _, planner, spec = planning(hardware.machine(), gpu_layers=99)
    cards[0].used = 23_990
    assert set((await planner.plan(spec, "normal")).memory) == {"gpu1", "cpu"}
    cards[1].used = 23_995
    with pytest.raises(DoesNotFitError, match=r"now: other programs use .*23.4 GiB of gpu1"):
        await planner.plan(spec, "normal")


async def test_a_model_never_waits_for_other_programs(cards, planning, monkeypatch):
    """It waits behind a job, and meanwhile another program takes the card."""
    del cards[1]
    ledger, planner, spec = planning(hardware.machine(), gpu_layers=99)
    monkeypatch.setattr(pool, "BLOCKED_SECONDS", 0)
    ledger.enqueue(Lease(holder="job", choices=({"gpu0": 23_400},), priority="high"))

    async def on_wait(text):
        cards[0].used = 23_900
        ledger.release(next(iter(ledger.leases))) if "job" in text else None

    with pytest.raises(DoesNotFitError, match="other programs use"):
        async with pool.ModelPool(ledger, planner.plan).use(spec, pool.Requester("low", on_wait)):
            pass


def test_what_macos_can_compress_counts_as_available(monkeypatch):
    """psutil's figure there is the free and the inactive pages."""
    pages = SimpleNamespace(total=18 * GIB, available=7 * GIB, active=8 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: pages)
    monkeypatch.setattr(hardware, "MEMBERSHIP", hardware.Path("/nowhere"))
    assert hardware.main_memory()[1] == 7 * GIB
    monkeypatch.setattr(hardware.platform, "system", lambda: "Darwin")
    assert hardware.main_memory()[1] == 11 * GIB


def test_metals_limit_is_the_one_that_the_engine_lists(tmp_path):
    listing = "  BLAS: Accelerate (0 MiB, 0 MiB free)\n  MTL0: Apple M4 (25559 MiB, 900 MiB free)"
    (server := tmp_path / "llama-server").write_text(f"#!/bin/sh\necho '{listing}'")
    server.chmod(0o700)
    mac = Machine(32 * GIB, 8, (Gpu("apple", "the Apple GPU", 0),))
    (budget,) = Devices(mac).budgets({"cpu": 30_000}, program.usable(str(server), mac))
    assert (budget.gpu, budget.reach) == ("apple", 25_559)
