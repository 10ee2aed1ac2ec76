"""A warm checkpoint against `git status`, turn about, in one generated repository.

    python benchmarks/checkpoint.py [--files 50000] [--per-folder 15] [--rounds 15]

Each round edits five files and adds one, then times both. Exits 1 when a ratio is over 3.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kthulu.config.settings import CheckpointSettings
from kthulu.workspace.changes.store import SnapshotStore

TARGET = 3


def git(project: Path, *arguments: str) -> None:
    plain = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    options = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "gc.auto=0"]
    subprocess.run(
        ["git", *options, *arguments],
        cwd=project,
        env={"PATH": os.environ["PATH"]} | plain,
        stdout=subprocess.DEVNULL,
        check=True,
    )


def generate(project: Path, count: int, per_folder: int) -> list[Path]:
    files = []
    for number in range(count):
        folder = number // per_folder
        path = project / f"package{folder // 60}" / f"module{folder % 60}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"value_{number}_{line} = {line}\n" for line in range(60)))
        files.append(path)
    (project / ".gitignore").write_text("*.pyc\n*.log\nbuild/\ndist/\nnode_modules/\n.env\n")
    for number in range(count // 10):
        path = project / "node_modules" / f"package{number // 20}" / f"{number}.js"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"export default {number}\n")
    git(project, "init", "-q")
    git(project, "add", ".")
    git(project, "commit", "-qm", "Start")
    git(project, "gc", "-q")
    time.sleep(1.1)  # git rereads files that are as new as its index
    git(project, "status")
    return files


def measure(project: Path, files: list[Path], rounds: int) -> dict[str, list[float]]:
    chance, settings = random.Random(0), CheckpointSettings()
    store = SnapshotStore(project, settings)
    started = time.perf_counter()
    previous = store.take()
    print(f"first checkpoint: {time.perf_counter() - started:.1f} s")
    times: dict[str, list[float]] = {"git status": [], "same run": [], "new run": []}
    for number in range(rounds * 2):
        for path in [*chance.sample(files, 5), project / f"new{number}.py"]:
            path.write_text(f"edited = {number}\n")
        if fresh := number % 2:
            store.close()
        started = time.perf_counter()
        git(project, "status")
        between = time.perf_counter()
        if fresh:
            store = SnapshotStore(project, settings)
        snapshot = store.take()
        store.keep(f"round{number}", snapshot)
        times["new run" if fresh else "same run"].append(time.perf_counter() - between)
        times["git status"].append(between - started)
        assert sum(not change.is_vcs for change in store.changes(previous, snapshot)) == 6
        previous = snapshot
    store.close()
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--per-folder", type=int, default=15)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["KTHULU_HOME"] = f"{scratch}/home"
        project = Path(scratch, "project").resolve()
        times = measure(
            project, generate(project, options.files, options.per_folder), options.rounds
        )
    floor = statistics.median(times.pop("git status"))
    print(f"git status: {floor * 1000:.0f} ms")
    ratios = {name: statistics.median(each) / floor for name, each in times.items()}
    for name, ratio in ratios.items():
        print(f"warm checkpoint, {name}: {ratio * floor * 1000:.0f} ms, {ratio:.2f} times")
    return int(max(ratios.values()) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
