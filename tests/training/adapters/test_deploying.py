"""The registry, and how a deployed adapter reaches sessions."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from kthulu.boss.library import deployed
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Notice
from kthulu.protocol.messages import Message
from kthulu.protocol.model import Request
from kthulu.training import lora, registry, runs
from kthulu.training.overview import overview
from kthulu.training.runs import StoredRun
from tests.support import adapters, toy_gguf


@pytest.fixture
def toy(tmp_path):
    return toy_gguf.model(tmp_path / "toy.gguf")


@pytest.fixture
def says(opened, toy, configure):
    configure('models.toy.driver = "native"')

    async def run(model=toy, **settings):
        events = []
        options = {"base_url": None, "model": str(model), "on_event": events.append}
        async with opened(**options, settings=settings) as session:
            await session.connect()
            request = Request((Message("user", "Hello"),), max_tokens=12, temperature=0)
            *_, reply = [chunk async for chunk in session.model.stream(request)]
        return reply.text, [each.text for each in events if isinstance(each, Notice)]

    return run


async def test_sessions_follow_deployments_and_survive_damage(says, toy, home):
    plain = await says()
    one, two = adapters.registered("one", toy), adapters.registered("two", toy)
    assert await says() == plain
    adapters.deploy("one")
    first = await says()
    adapters.deploy("two")
    assert len({plain[0], first[0], (await says())[0]}) == 3
    assert await says(boss={"adapter": "none"}) == plain

    two.file.write_bytes(two.file.read_bytes()[:-4] + b"\0\0\0\0")
    text, [warning] = await says()
    assert text == plain[0] and "two is damaged" in warning
    assert "two is damaged" in overview().deployed[0].problem
    assert "with one" in registry.roll_back(None)
    assert await says() == first

    one.file.unlink()
    assert "one is missing" in (await says())[1][0]
    deployed.registry_file().write_text('{"deployed": {"x"')
    text, [warning] = await says()
    assert text == plain[0] and "kthulu train status" in warning
    assert "registry.json.old" in overview().problems[0]


def test_an_adapter_belongs_to_the_content_of_its_base(toy, tmp_path):
    adapter = adapters.registered("one", toy)
    adapters.deploy("one")
    moved = shutil.copy(toy, tmp_path / "moved.gguf")
    assert deployed.adapter_for(moved) == (str(adapter.file), "")
    toy_gguf.model(toy, seed=1)
    assert deployed.adapter_for(toy) == ("", "")


def test_only_a_pass_against_what_is_in_use_deploys(toy):
    for name in ("one", "two"):
        adapters.registered(name, toy)
    with pytest.raises(KthuluError, match="has not passed"):
        registry.deploy("one")
    adapters.deploy("one")
    adapters.deploy("two")
    registry.roll_back(None)
    registry.roll_back("TOY")
    with pytest.raises(KthuluError, match="changed during the comparison"):
        registry.deploy("two")
    with pytest.raises(KthuluError, match="No adapter is deployed"):
        registry.roll_back(None)


def test_changes_at_once_are_all_kept_and_a_newer_format_is_left_alone():
    def note(number):
        with registry.changing() as known:
            known.note("trained", str(number))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(note, range(24)))
    assert len(registry.load().history) == 24
    deployed.registry_file().write_text('{"version": 2}')
    with pytest.raises(KthuluError, match="newer Kthulu"):
        note(0)
    assert deployed.registry_file().read_text() == '{"version": 2}'


def test_the_overview_forgets_steps_that_a_kill_lost(toy):
    assert overview().runs == () and overview().data is None
    adapters.registered("one", toy)
    lines = [{"step": 0, "steps": 2000}, {"step": 0, "held_back": 3.0}]
    lines += [{"step": step, "loss": 9.0} for step in range(1, 9)]
    lines += [{"step": 4, "steps": 2000}, *({"step": n, "loss": 1.0} for n in range(5, 2001))]
    lines += [{"step": n, "held_back": loss, "saved": True} for n, loss in ((8, 1), (9, 1.05))]
    lines += [{"step": 2000, "held_back": 1.4, "saved": True}]
    text = "".join(f"{json.dumps(line)}\n" for line in lines)
    (StoredRun.folder_of("one") / "curve.jsonl").write_text(f'{text}{{"step": 20')
    (StoredRun.folder_of("torn")).mkdir()
    (StoredRun.folder_of("torn") / "run.json").write_bytes(b"\xff")
    found = overview()
    [run] = found.runs
    assert [(p.step, p.loss) for p in run.loss[:2]] == [(4, 9), (8, 1)] and len(run.loss) == 500
    assert [each.step for each in run.checkpoints] == [2000, 9, 8]
    assert runs.curve(StoredRun.folder_of("one")).best == 9
    assert "torn" in found.problems[0] and found.data.dropped[0].count == 2
    json.dumps(msgspec.to_builtins(found), allow_nan=False)


def test_an_export_overwrites_nothing(toy, tmp_path):
    adapter, out = adapters.registered("one", toy), tmp_path / "out"
    assert lora.export(adapter, "ollama", out).startswith("ollama create kthulu-one")
    assert (out / "Modelfile").read_text() == f'FROM "{toy}"\nADAPTER ./adapter.gguf\n'
    assert (out / "adapter.gguf").read_bytes() == adapter.file.read_bytes()
    with pytest.raises(KthuluError, match="not an empty folder"):
        lora.export(adapter, "llama.cpp", out)
