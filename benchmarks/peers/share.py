"""How much of a real task's wall time is Kthulu's own, with its defaults and its own engine."""

import os
import re
import shlex
import sys
import time
from collections.abc import Iterator

import psutil

from . import inputs, task
from .agents import Kthulu
from .parts import Sample
from .runs import Desk, resident_mib

PROMPTS = (
    "Fix the discount function in basket.py: percent is out of 100.",
    "Add a function most_expensive(items) to basket.py that returns the item with the top price.",
    "How does a receipt show an amount of money?",
)
# The project's interpreter, which notes how long its tests run.
STOPWATCH = """\
#!/bin/bash
began=$EPOCHREALTIME
{python} "$@"
status=$?
echo "$began $EPOCHREALTIME" 2>/dev/null >>{times}
exit $status
"""


def share(runs: int = 1) -> Iterator[Sample]:
    desk = Desk(Kthulu(), None)
    (desk.home / ".kthulu/models").symlink_to(inputs.MODELS)
    wall = own = 0.0
    try:
        _task(desk, "Say hello.")  # loads the model
        for prompt in PROMPTS * runs:
            seconds, model, tests = _task(desk, prompt)
            wall, own = wall + seconds, own + seconds - model - tests
            print(f"  {seconds:.1f} s: model {model:.2f}, tests {tests:.2f}", file=sys.stderr)
        yield "Real tasks: wall time of one, s", "kthulu", wall / len(PROMPTS) / runs
        yield "Real tasks: Kthulu's own time in one, ms", "kthulu", own / len(PROMPTS) / runs * 1000
        yield "Real tasks: Kthulu's own share, %", "kthulu", own / wall * 100
        running = psutil.process_iter(["cmdline"], ad_value=[])
        (boss,) = (p for p in running if "kthulu.boss.service.server" in p.info["cmdline"])
        yield "The boss's memory, without the engine, MiB", "kthulu", resident_mib(boss)
    finally:
        desk.start(["boss", "stop", "--force"]).wait()


def _task(desk: Desk, prompt: str) -> tuple[float, float, float]:
    """Seconds in all, in the model, and in the project's tests."""
    python, times = desk.project / ".venv/bin/python", desk.project / ".venv/times"
    stopwatch = STOPWATCH.format(
        python=shlex.quote(os.path.realpath(sys.executable)), times=shlex.quote(str(times))
    )
    ignored = f"{task.FILES['.gitignore']}.venv/\n"
    desk.reset(task.FILES | {".gitignore": ignored, ".venv/bin/python": stopwatch, times: ""})
    python.chmod(0o755)
    before, started = _computed(desk), time.monotonic()
    status = desk.start(["--model", inputs.LARGE, *desk.agent.arguments(prompt)]).wait()
    seconds = time.monotonic() - started
    model = _computed(desk) - before
    if not model:
        raise desk.error(f"exited with {status}, and its engine did no work")
    spans = (line.split() for line in times.read_text().splitlines())
    return seconds, model, sum(float(ended) - float(began) for began, ended in spans)


def _computed(desk: Desk) -> float:
    """By llama.cpp's own log: reading prompts and writing replies, and nothing else."""
    logs = "".join(each.read_text() for each in desk.home.glob(".kthulu/engines/logs/*"))
    return sum(map(float, re.findall(r"total time = +([\d.]+) ms", logs))) / 1000
