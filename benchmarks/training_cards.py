"""Trains each of the catalogue's models on the longest example that a card is said to hold.

python -m benchmarks.training_cards [--cards 24] [--model Qwen3.5-4B] [--jobs 3]

It needs an NVIDIA GPU at least as large as the card. The models are blank (see blank_models.py).
Each takes two steps in the real worker, with PyTorch held to what the card would leave it.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from benchmarks.blank_models import write_safetensors
from kthulu.boss.wire import DeviceStatus
from kthulu.config.settings import TrainingSettings
from kthulu.training import cards, memory, runs
from kthulu.training.supervisor import ENVIRONMENT, OFFLINE
from kthulu.training.tokens import IGNORED

SETTINGS = TrainingSettings(batch=1, max_steps=2)
CONTEXT_MIB = 700
"""CUDA takes this much for itself, outside PyTorch's count."""
WORKER = """
import sys, msgspec, torch
from kthulu.training.runs import WorkerConfig
from kthulu.training.worker.__main__ import main
total = torch.cuda.get_device_properties(0).total_memory >> 20
torch.cuda.set_per_process_memory_fraction(min(int(sys.argv[2]) / total, 1.0))
main(msgspec.json.decode(sys.argv[1], type=WorkerConfig))
"""


def stored_run(name: str, weights: Path, tokens: int, card: int) -> runs.StoredRun:
    shape, prompt = cards.SHAPES[name], tokens - int(tokens * cards.ANSWERED)
    counts = dict.fromkeys(("examples", "training", "held_back", "tokens", "held_out_tasks"), 1)
    run = runs.StoredRun(
        name=f"{weights.name}-{card}",
        started=time.time(),
        base=runs.AdapterBase("", "", ""),
        recipe=msgspec.convert(SETTINGS, runs.Recipe, from_attributes=True),
        weights=str(weights),
        modules=shape.modules(),
        data=runs.Data(source="", digest="", dropped={}, **counts),
    )
    run.save()
    ids = random.Random(0).choices(range(shape.vocab_size), k=tokens)
    example = json.dumps({"input_ids": ids, "labels": [IGNORED] * prompt + ids[prompt:]})
    for part in ("training", "held_back"):
        (run.folder / f"{part}.jsonl").write_text(example)
    return run


def train(name: str, weights: Path, card: int) -> str:
    shape, room = cards.SHAPES[name], int(card * 1024 * cards.USABLE)
    tokens = cards.longest(shape, card * 1024, on_gpu=True)
    lengths = [(tokens, int(tokens * cards.ANSWERED))]
    unused = {"leased_mib": 0, "strangers_mib": 0, "free_mib": room}
    device = DeviceStatus(id="gpu0", name="the card", total_mib=room, **unused)
    plan = memory.plan(shape, SETTINGS, [device], lengths=lengths, can_use_gpu=True)
    run, started = stored_run(name, weights, tokens, card), time.monotonic()
    usual = {"devices": 1, "checkpoint_seconds": 1e6, "keep_checkpoints": 1}
    config = runs.WorkerConfig(run=run.name, row=plan.row, recompute=plan.recompute, **usual)
    done = subprocess.run(
        [sys.executable, "-c", WORKER, msgspec.json.encode(config), str(room - CONTEXT_MIB)],
        capture_output=True,
        text=True,
        env=ENVIRONMENT | os.environ,
    )
    case = f"{weights.name} on {card} GB, {tokens} tokens: estimate {plan.mib} MiB"
    if done.returncode:
        print(case, done.stderr, file=sys.stderr)
        return f"{case}. FAILED: {done.stderr.strip().splitlines()[-1][:400]}"
    before, *_, after = runs.curve(run.folder).held_back.values()
    peak, seconds = done.stdout.strip().splitlines()[-1], time.monotonic() - started
    return f"{case}. {peak}. Loss {before:.3f} to {after:.3f}, {seconds:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cards", type=int, nargs="*", default=[], help="besides the smallest")
    parser.add_argument("--model", nargs="*", default=[""], help="parts of names")
    parser.add_argument("--jobs", type=int, default=1, help="side by side, on a large GPU")
    given = parser.parse_args()
    os.environ.update(OFFLINE)
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(given.jobs) as pool:
        os.environ["KTHULU_HOME"] = work
        for name, shape in reversed(cards.SHAPES.items()):
            if any(part in name for part in given.model):
                write_safetensors(shape, weights := Path(work, name.partition("/")[2]))
                fits = [gb for gb in cards.CARDS_GB if cards.longest(shape, gb * 1024, on_gpu=True)]
                for card in sorted({fits[0], *set(given.cards) & set(fits)}):
                    job = pool.submit(train, name, weights, card)
                    job.add_done_callback(lambda done: print(done.result(), flush=True))


if __name__ == "__main__":
    main()
