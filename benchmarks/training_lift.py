"""What practice and training add to a small model's first attempts at held-out tasks.

python benchmarks/training_lift.py

It runs `kthulu train practice`, `export`, `run` and `deploy` on the library in
training_library.txt. The same command again goes on where it stopped. docs/benchmarks.md has
the method.
"""

import argparse
import math
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from kthulu.evaluation import statistics
from kthulu.evaluation.results import EvalRun
from kthulu.protocol.events import Exchange
from kthulu.store import log
from kthulu.training import registry
from kthulu.training.practice import store

HERE = Path(__file__).parent
NAME = "lift"
TARGET = 15
SETTINGS = """\
server.discover = []

[training]
epochs = 1
batch = 4
learning_rate = 5e-4
priority = "normal"
task_seconds = 1200  # so that a busy machine fails no task
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, default=HERE.parent / ".cache/training-lift")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0")
    parser.add_argument("--teacher", default="original")
    parser.add_argument("--kind", default="break", choices=("break", "blank"))
    parser.add_argument("--tasks", type=int, default=340, help="for the teacher to attempt")
    parser.add_argument("--held-out", type=int, default=70, help="at most")
    parser.add_argument("--only-practice", action="store_true", help="stop before training")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    work = given.work.resolve()
    library, home = work / "everyday", work / "home"
    lay_out(library)
    home.mkdir(mode=0o700, exist_ok=True)
    (home / "config.toml").write_text(SETTINGS)
    for name in [name for name in os.environ if name.startswith("KTHULU_")]:
        del os.environ[name]
    os.environ["KTHULU_HOME"] = str(home)
    model = os.path.abspath(given.model) if os.path.exists(given.model) else given.model
    changed = [word for each in given.set for word in ("--set", each)]

    def train(*arguments: object, fine: tuple[int, ...] = (0,)) -> None:
        words, started = ["train", *map(str, arguments)], time.monotonic()
        print(f"$ kthulu {shlex.join(words)}", flush=True)
        status = subprocess.run([sys.executable, "-m", "kthulu", *words], cwd=library).returncode
        with (work / "seconds.txt").open("a") as record:
            print(words[1], round(time.monotonic() - started), file=record)
        if status not in fine:
            sys.exit(status)

    test = f"{shlex.quote(os.path.realpath(sys.executable))} -S -m unittest {{files}}"
    left = max(given.tasks - len(store.load(library).attempts), 0)
    try:
        train(
            *("practice", "--model", model, "--teacher", given.teacher, "--kind", given.kind),
            *("--count", left, "--held-out", given.held_out, "--test", test, "--yes"),
        )
        train("export", "--out", work / "examples.jsonl")
        if given.only_practice:
            return 0
        data = ("--data", work / "examples.jsonl")
        train("run", "--model", model, *data, "--name", NAME, "--yes", *changed)
        train("deploy", NAME, *changed, fine=(0, 3))
    finally:
        subprocess.run([sys.executable, "-m", "kthulu", "boss", "stop"], capture_output=True)
    summarize(work, given.teacher)
    return 0


def lay_out(library: Path) -> None:
    """A module and a test file for each part. Tests expect what the sound function gives."""
    modules: dict[str, list[list[str]]] = {}
    for line in (HERE / "training_library.txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            entries = modules[line.strip("[]")] = []
        elif line and not line.startswith("#"):
            entries.append(line.split(" :: "))
    files = {"everyday/__init__.py": "", "tests/__init__.py": ""}
    for module, entries in modules.items():
        parts = ["import math\n"] if any("math." in entry[2] for entry in entries) else []
        tests = [
            f"import unittest\n\nfrom everyday import {module}\n\n\nclass Test(unittest.TestCase):"
        ]
        for signature, about, body, cases in entries:
            lines = (f'"""{about}"""', *body.split("¶"))
            parts.append(f"def {signature}:\n" + "".join(f"    {line}\n" for line in lines))
            name, scope = signature.partition("(")[0], {"math": math}
            exec(parts[-1], scope)
            calls = [f"{name}({case.rstrip(',')})" for case in cases.split(" | ")]
            asserts = (
                f"        self.assertEqual({module}.{c}, {eval(c, scope)!r})\n" for c in calls
            )
            tests.append(f"    def test_{name}_works(self):\n{''.join(asserts)}")
        files[f"everyday/{module}.py"] = "\n\n".join(parts)
        files[f"tests/test_{module}.py"] = "\n".join(tests)
    for name, text in files.items():
        (library / name).parent.mkdir(parents=True, exist_ok=True)
        (library / name).write_text(text)
    subprocess.run(["git", "init", "-q"], cwd=library, check=True)


def first_attempts(name: str) -> dict[str, bool]:
    """Solved, and by the first code that the model wrote."""
    run = EvalRun.load(name)

    def samples(task: str) -> int:
        events = log.read(run.folder / "tasks" / task / "log.jsonl")
        return sum(isinstance(e, Exchange) and "```" in "".join(e.request.stop) for e in events)

    return {each.task: each.solved and samples(each.task) == 1 for each in run.counted}


def difference(pairs: list[tuple[bool, bool]]) -> tuple[float, float, float]:
    """After less before, with Newcombe's 95% interval for paired proportions."""
    n, both = len(pairs), sum(a and b for a, b in pairs)
    before, after = sum(a for a, _ in pairs), sum(b for _, b in pairs)
    spread = math.sqrt(before * (n - before) * after * (n - after))
    phi = (both * n - before * after) / spread if spread else 0
    (low_a, high_a), (low_b, high_b) = (
        statistics.wilson_interval(before, n),
        statistics.wilson_interval(after, n),
    )

    def reach(x: float, y: float) -> float:
        return math.sqrt(max(x * x - 2 * phi * x * y + y * y, 0))

    lift = (after - before) / n
    low = lift - reach(after / n - low_b, high_a - before / n)
    return lift, low, lift + reach(high_b - after / n, before / n - low_a)


def summarize(work: Path, teacher: str) -> None:
    adapter = registry.load().find(NAME)
    verdict = adapter.verdict
    if not verdict.sides:
        sys.exit(verdict.reason)
    sides = {"Before": verdict.sides["base"], "After": verdict.sides["candidate"]}
    before, after = (first_attempts(side.runs[0]) for side in sides.values())
    pairs = [(solved, after.get(task, False)) for task, solved in before.items()]
    print(f"\n{adapter.base.name}, taught by {teacher}: {adapter.data.training} examples")
    for at, (title, side) in enumerate(sides.items()):
        solved, total = sum(pair[at] for pair in pairs), len(pairs)
        low, high = statistics.wilson_interval(solved, total)
        rate = f"{solved / total:.0%} (95% interval {low:.0%} to {high:.0%})"
        general = f"{sum(side.general.values())} of {len(side.general)} general tasks"
        print(f"{title:<7} {solved} of {total} at the first attempt: {rate}; {general}")
    lift, low, high = (100 * each for each in difference(pairs))
    wins, losses = sum(b > a for a, b in pairs), sum(a > b for a, b in pairs)
    print(f"Lift    {lift:+.0f} points (95% interval {low:+.0f} to {high:+.0f}); target +{TARGET}")
    p = statistics.two_sided_sign_test(wins, losses)
    print(f"Paired  {wins} won, {losses} lost; sign test, p = {p:.2g}")
    print(f"Gate    {'passed' if verdict.passed else 'refused'}. {verdict.reason}")
    spent: dict[str, int] = {}
    for step, seconds in map(str.split, (work / "seconds.txt").read_text().splitlines()):
        spent[step] = spent.get(step, 0) + int(seconds)
    steps = ", ".join(f"{step} {seconds} s" for step, seconds in spent.items())
    print(f"Time    {sum(spent.values()) / 60:.0f} min: {steps}")


if __name__ == "__main__":
    sys.exit(main())
