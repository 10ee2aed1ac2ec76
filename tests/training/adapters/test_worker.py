"""The installed command and its worker, on a tiny random model."""

import asyncio
import json
import re
import subprocess

import numpy as np
import psutil
import pytest

from kthulu.boss.client import lease
from kthulu.boss.library import convert, deployed
from kthulu.training import runs
from kthulu.training.overview import overview
from kthulu.training.runs import StoredRun
from kthulu.training.split import digest, is_held_out
from tests.support import adapters, boss, tiny_model
from tests.support.machine import KTHULU, eventually

pytestmark = pytest.mark.timeout(600)
STEPS = 160


def step():
    return runs.curve(StoredRun.folder_of("one")).step


def workers(command):
    found = psutil.Process(command.pid).children()
    return [each for each in found if "kthulu.training.worker" in boss.arguments(each)]


def weights(name):
    file = deployed.file_of(name).with_name("adapter_model.safetensors")
    return np.concatenate([each.ravel() for _, each in sorted(convert.mapped(file))])


async def test_a_preempted_and_killed_run_ends_as_that_of_two_processes_does(
    tmp_path, kthulu, configure, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    configure("boss.memory = 3000\nboss.grace_seconds = 120\nboss.ageing_seconds = 1e6")
    configure(f'[training]\nepochs = 99\nmax_steps = {STEPS}\nbatch = 4\npriority = "normal"')
    pairs = [(f"file {n}", "the function" * (1 + n % 3)) for n in range(100)]
    while sum(not is_held_out(digest(asked)) for asked, _ in pairs) % 4:
        pairs.pop()  # two processes would fill up an epoch's last batch
    data = adapters.write_examples(tmp_path / "data.jsonl", pairs)
    model = tiny_model.write(tmp_path / "tiny", tie_word_embeddings=True)
    run = ["train", "run", "--model", model, "--data", data]
    command = subprocess.Popen([KTHULU, *run, "--name", "one"], stderr=subprocess.PIPE, text=True)
    try:
        eventually(lambda: step() or command.poll() is not None, 200)
        [first] = workers(command)
        first.suspend()  # or a fast machine would be done before it is disturbed
        assert first.environ()["HF_HUB_OFFLINE"] == "1" and not first.net_connections()
        assert kthulu(*run).returncode == 4
        assert overview().runs[0].state == "training"
        async with asyncio.TaskGroup() as group:

            async def go_on():
                await asyncio.to_thread(
                    eventually, (StoredRun.folder_of("one") / "stop").exists, 60
                )
                first.resume()

            group.create_task(go_on())
            async with lease(2900, holder="a game", priority="high"):
                saved = step()
                assert (
                    boss.gone(first) and runs.checkpoints(StoredRun.folder_of("one"))[-1] == saved
                )
                await asyncio.to_thread(eventually, lambda: overview().runs[0].state == "waiting")
        eventually(lambda: step() > saved + 2, 200)
        [second] = workers(command)
    finally:
        command.kill()
    said = command.communicate()[1]
    assert "gives way, since a game needs the memory" in said
    assert re.findall(r"from the checkpoint at step (\d+)", said) in ([], [str(saved)])
    eventually(lambda: boss.gone(second))
    assert overview().runs[0].state == "interrupted"
    torn = runs.checkpoint(StoredRun.folder_of("one"), STEPS - 1)
    torn.mkdir()
    (torn / "optimizer.pt").write_text("half of it")

    done = kthulu(*run, timeout=300)
    assert done.returncode == 0 and "Going on from the checkpoint" in done.stderr
    assert "one was trained on these examples already" in kthulu(*run).stdout
    [found] = overview().runs
    assert [each.step for each in found.loss] == list(range(1, STEPS + 1))
    assert found.held_back_loss[-1].loss < found.held_back_loss[0].loss
    assert [each.step for each in found.checkpoints if each.kept] == [STEPS, STEPS * 3 // 4]
    assert not torn.exists()
    await boss.until(lambda status: not status["leases"])

    twice = ["--name", "two", "--set", "training.processes=2", "--json"]
    other = json.loads(kthulu(*run, *twice, timeout=300).stdout)
    assert list(runs.checkpoint(StoredRun.folder_of("two"), STEPS).glob("rng_state_1.pth"))
    assert [p["loss"] for p in other["loss"]] == pytest.approx([p.loss for p in found.loss], 1e-3)
    assert np.allclose(weights("one"), weights("two"), atol=1e-3)

    out = kthulu("train", "adapter", "one", "--for", "vllm", "--out", tmp_path / "out").stdout
    assert "--lora-modules one=" in out
    assert json.loads((tmp_path / "out/adapter_config.json").read_text())["r"] == 16


def test_what_cannot_work_is_refused_before_anything_is_loaded(tmp_path, kthulu, configure):
    configure("boss.memory = 500")
    data = adapters.write_examples(tmp_path / "data.jsonl", [(str(n), "a") for n in range(40)])
    run = ["train", "run", "--model", tiny_model.write(tmp_path / "tiny")]
    assert "There are 0 examples" in kthulu(*run).stderr
    nightly = kthulu("train", "cycle", *run[2:])
    assert nightly.returncode == 0 and "Nothing to do. With 0 held-out tasks" in nightly.stdout
    refused = kthulu(*run, "--data", data)
    assert refused.returncode == 1 and "which has 500.0 MiB" in refused.stderr
    assert overview().runs == ()
