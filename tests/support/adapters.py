"""Adapters without training, and what an engine says with them."""

import json
import time

from kthulu.boss.library import deployed
from kthulu.config.settings import TrainingSettings
from kthulu.training import registry
from kthulu.training.runs import AdapterBase, Data, Recipe, StoredRun
from kthulu.training.verdict import GateVerdict, Side, decide
from tests.support import boss, toy_gguf

RECIPE = Recipe(**{key: getattr(TrainingSettings(), key) for key in Recipe.__struct_fields__})
DATA = Data(
    source="sessions",
    digest="d",
    examples=30,
    training=24,
    held_back=6,
    tokens=900,
    dropped={"undone turns": 2},
    held_out_tasks=6,
)


def registered(name, model, write=None, *, named=None):
    """`write` is given the adapter's path."""
    base = AdapterBase(named or str(model), str(model), deployed.fingerprint(model))
    (file := deployed.file_of(name)).parent.mkdir(parents=True)
    (write or (lambda path: toy_gguf.adapter(path, seed=len(registry.load().adapters))))(file)
    shared = {"name": name, "base": base, "recipe": RECIPE, "data": DATA}
    StoredRun(started=time.time(), weights="", modules=(), state="trained", **shared).save()
    adapter = registry.Adapter(made=time.time(), step=1, sha256=deployed.checksum(file), **shared)
    with registry.changing() as known:
        known.adapters[name] = adapter
    return adapter


def deploy(name):
    """As if it had passed the gate."""
    with registry.changing() as known:
        against = known.current(known.adapters[name].base)
        known.adapters[name].verdict = GateVerdict(
            at=0, passed=True, reason="", against=against, wins=5, losses=0, p=0.03
        )
    registry.deploy(name)


def judged(sides):
    """The verdict on sides that solve the same tasks in every round."""
    rounds, against = [sides], "old" if "current" in sides else ""
    while isinstance(found := decide(rounds, against, TrainingSettings()), str):
        field = found.replace("-", "_")
        rounds.append({name: Side(**{field: each.solved(found)}) for name, each in sides.items()})
    return found


async def reply(model, messages=boss.HELLO):
    """Through the gateway."""
    body = {"model": model, "messages": messages, "max_tokens": 12, "temperature": 0}
    async with await boss.client() as http:
        answer = await http.post("/v1/chat/completions", json=body)
    return answer.json()["choices"][0]["message"]["content"]


def write_examples(path, pairs):
    lines = (
        {"messages": [{"role": "user", "content": asked}, {"role": "assistant", "content": said}]}
        for asked, said in pairs
    )
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return path
