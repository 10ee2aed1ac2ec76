"""Runs targets under atheris. `scripts/fuzz` installs it and calls this."""

import argparse
import random
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import atheris

from fuzz import TARGETS


def fuzz(name, seconds):
    """Fuzz one target until libFuzzer ends the process."""
    with atheris.instrument_imports(include=["kthulu"]):
        target = import_module(f"fuzz.{name}")
    folder = Path(".cache/fuzz", name)
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-timeout=10", "-max_len=8192"]
    output = [f"-artifact_prefix={folder}/", "-verbosity=0", "-print_final_stats=1"]

    def mutate(data, most, seed):
        chance = random.Random(seed)
        if hasattr(target, "mutate") and chance.random() < 0.7:
            return target.mutate(data, chance)[:most]
        return atheris.Mutate(data, most)

    atheris.Setup([sys.argv[0], *limits, *output, str(corpus)], target.check, custom_mutator=mutate)
    atheris.Fuzz()


parser = argparse.ArgumentParser("scripts/fuzz")
parser.add_argument("name", nargs="?", default="all", choices=["all", *TARGETS])
parser.add_argument("seconds", nargs="?", default=60, type=int)
given = parser.parse_args()
if given.name != "all":
    fuzz(given.name, max(given.seconds, 1))
failed = []
for name in TARGETS:
    print(f"== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", "fuzz", name, str(given.seconds)]).returncode:
        failed.append(name)
sys.exit(f"Findings in: {', '.join(failed)}" if failed else 0)
