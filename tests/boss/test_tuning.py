import json
import random

import psutil
import pytest
from msgspec.structs import replace

from kthulu.boss import tuning
from kthulu.boss.engines import tuned
from kthulu.boss.engines.launch import Launch
from kthulu.boss.engines.shape import shape_of
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import ModelError
from tests.support import boss, toy_gguf
from tests.support.boss import no_gpu_and_no_boss_left  # noqa: F401

CHANGES = [{"speculation": "long"}, {"speculation": "off"}, {"threads": 4}, {"micro_batch": 512}]


async def kept(seconds, limit=1e9, emit=lambda event: None):
    async def run(changes):
        return seconds(changes)

    return (await tuning.search(CHANGES, run, limit, emit)).changes


async def test_real_gains_add_up_and_a_small_one_is_left():
    factors = {"long": 0.9, "off": 0.7, 4: 0.97, 512: 0.8}

    def seconds(changes):
        return (
            10
            * factors.get(changes.get("speculation"), 1)
            * (factors.get(changes.get("threads"), 1) * factors.get(changes.get("micro_batch"), 1))
        )

    assert await kept(seconds) == {"speculation": "off", "micro_batch": 512}


@pytest.mark.parametrize("spread", [0.03, 0.1, 0.3])
async def test_noise_alone_seldom_wins(spread):
    chance = random.Random(0)
    wins = [await kept(lambda _: chance.lognormvariate(0, spread)) for _ in range(500)]
    assert sum(map(bool, wins)) <= 15


async def test_a_machine_that_only_gets_quieter_keeps_the_defaults():
    times = iter(range(100, 0, -10))
    assert await kept(lambda _: next(times)) == {}


async def test_a_setting_that_fails_is_skipped_and_a_lack_of_time_is_said():
    def seconds(changes):
        if "speculation" in changes:
            raise ModelError("It crashed.")
        return 5 if "threads" in changes else 10

    assert await kept(seconds) == {"threads": 4}
    said = []
    assert await kept(seconds, limit=0, emit=said.append) == {}
    assert "threads = 4" in said[-1].text and "It crashed" in said[0].text


def test_only_what_the_user_left_open_and_the_model_allows_is_tried(tmp_path):
    path = toy_gguf.model(tmp_path / "toy.gguf", "qwen3next", draft_head=True)
    settings = EngineSettings(threads=2, cache_type="q8_0")
    launch = Launch("m", "m", 4096, speculation="long", settings=settings)
    tried = [*tuning.candidates(launch, shape_of(path))]
    assert tried == [*({"speculation": e} for e in ("mtp", "short", "off")), {"micro_batch": 512}]


def test_a_result_yields_to_the_user_and_is_for_one_file(tmp_path):
    path, settings = toy_gguf.model(tmp_path / "toy.gguf"), EngineSettings(program="xllamacpp")
    tuned.save(settings, path, {"threads": 3, "speculation": "off"})
    found = tuned.apply(replace(settings, threads=5), path)
    assert (found.threads, found.speculation, found.micro_batch) == (5, "off", None)
    toy_gguf.model(path, "gemma3")
    assert tuned.apply(settings, path) == settings


async def test_the_command_times_the_engine_and_sessions_use_a_result(
    kthulu, opened, tmp_path, home
):
    path = toy_gguf.model(tmp_path / "toy.gguf")
    assert "no model to tune" in kthulu("engine", "tune").stderr
    done = kthulu("engine", "tune", "--model", path, "--minutes", "0")
    assert done.returncode == 0 and 'speculation = "long": ' in done.stderr, done.stderr
    assert not (await boss.status())["models"] and not list(home.glob("engines/saved/*"))
    tuned.save(EngineSettings(program="xllamacpp"), path, {"micro_batch": 64})
    async with opened(base_url=None, model=str(path)) as session:
        await session.connect()
        (model,) = (await boss.status())["models"]
        assert json.loads(psutil.Process(model["pid"]).cmdline()[-3])["micro_batch"] == 64
