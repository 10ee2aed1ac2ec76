"""CPU time of each step of `kthulu -p` in a large repository, with a scripted server.

    python benchmarks/large_project.py [--files 100000] [--commands 5]

The session makes an edit, then runs commands that each write a file. The repository is that of
`checkpoint.py`. Only the session's own process counts, since the code indexer works in another.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.checkpoint import generate
from tests.support.machine import KTHULU
from tests.support.server import Server, call


def cpu_seconds() -> float:
    (session,) = psutil.Process().children()
    return sum(session.cpu_times()[:2])


def stored_mib(home: Path) -> float:
    return sum(path.lstat().st_blocks for path in home.glob("checkpoints/**/*")) / 2048


def measure(project: Path, edited: Path, home: Path, commands: int) -> None:
    server, seconds, stored = Server(), [], []

    def marked(answer):
        def reply(_):
            seconds.append(cpu_seconds())
            if len(stored) < 3:
                stored.append(stored_mib(home))
            return answer

        return reply

    steps = [call("Edit", file_path=str(edited), old_string=" = 59", new_string=" = -59")]
    steps += [call("Bash", command=f"sh -c 'echo {n} > made{n}'") for n in range(commands + 1)]
    server.will(*map(marked, [*steps, "Done."]))
    home.mkdir(mode=0o700)
    (home / "config.toml").write_text("server.discover = []\nverify.enabled = false\n")
    subprocess.run(
        [KTHULU, "-y", "--base-url", server.url, "-p", "Change it."],
        cwd=project,
        env=os.environ | {"KTHULU_HOME": str(home)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    )
    server.close()
    assert " = -59" in edited.read_text() and len(list(project.glob("made*"))) == commands + 1
    edit, first, *later = (after - before for before, after in pairwise(seconds))
    print(f"first edit: {edit:.2f} s CPU, {stored[1]:.1f} MiB stored")
    print(f"first command: {first:.2f} s CPU, {stored[2]:.1f} MiB stored")
    print(f"later commands: {statistics.median(later):.2f} s CPU (median of {commands})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--commands", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project").resolve()
        files = generate(project, options.files, per_folder=50)
        measure(project, files[0], Path(scratch, "home"), options.commands)
