"""Evaluation and training runs for the pages to show, written by the code that stores real ones."""

import hashlib
import math
import time

import msgspec

from kthulu.config.home import write_private
from kthulu.evaluation import results
from kthulu.training import registry, runs, verdict
from tests.support import adapters


def evaluation(name, failures, left=0):
    found = {
        f"shop/task-{n}": results.Result(task=f"shop/task-{n}", kind="bug", failure=failure)
        for n, failure in enumerate(failures)
    }
    setup = results.RunConfig(suites=("quick",))
    tasks = [f"shop/task-{n}" for n in range(len(found) + left)]
    results.EvalRun(
        name=name, kthulu_version="0", started=1e9, setup=setup, tasks=tasks, results=found
    ).save()


def training(name, solved, steps=60):
    """Of 40 held-out tasks the base model solves 10. It is deployed if it passes the gate."""
    base = runs.AdapterBase("tiny/model", "model.gguf", "print")
    recipe = runs.Recipe(
        weights="tiny/model",
        quantize=True,
        rank=16,
        alpha=32,
        modules=(),
        learning_rate=2e-4,
        epochs=2,
        max_steps=None,
        batch=8,
        max_tokens=4096,
        seed=0,
    )
    data = runs.Data(
        source="sessions",
        digest="",
        examples=264,
        training=240,
        held_back=24,
        tokens=90_000,
        dropped={"undone": 7, "duplicate": 31},
        held_out_tasks=40,
    )
    common = {"name": name, "base": base, "recipe": recipe, "data": data}
    run = runs.StoredRun(started=time.time(), weights="", modules=(), state="trained", **common)
    run.save()
    curve = [runs.CurveEntry(0, steps=steps, held_back=1.5)]
    for step in range(1, steps + 1):
        loss = 0.3 + 1.2 * math.exp(-step / 14)
        curve.append(runs.CurveEntry(step, loss=loss + math.sin(step * step) / 20))
        if step % 15 == 0:
            curve.append(runs.CurveEntry(step, held_back=loss + 0.12, saved=True))
    write_private(run.folder / "curve.jsonl", msgspec.json.Encoder().encode_lines(curve))

    sides = {
        side: verdict.Side({f"held/{n}": n < count for n in range(40)}, {"shop/rounding": True})
        for side, count in (("base", 10), ("candidate", solved))
    }
    judged = adapters.judged(sides)
    digest = hashlib.sha256(b"").hexdigest()
    adapter = registry.Adapter(made=0, step=steps, sha256=digest, verdict=judged, **common)
    write_private(adapter.file, b"")
    with registry.changing() as known:
        known.adapters[name] = adapter
        known.note("passed" if judged.passed else "refused", name, judged.reason)
    if judged.passed:
        registry.deploy(name)
