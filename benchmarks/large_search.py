"""`kthulu search` in a project of many files: without an index, and with the whole of it.

python benchmarks/large_search.py [FILES]

Each file has 100 lines from Python's standard library, and a function of its own.
"""

import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.repo_map import LEFT_OUT
from tests.support.machine import KTHULU

QUERY = "give the money back for invoices"


def write(folder, count):
    library, chance = Path(sysconfig.get_path("stdlib")), random.Random(0)
    paths = sorted(p for p in library.rglob("*.py") if LEFT_OUT.isdisjoint(p.parts))
    texts = [t for p in paths if len(t := p.read_text(errors="replace").split("\n")) > 150]
    for number in range(count):
        (path := folder / f"p{number // 2000}/m{number // 50}").mkdir(parents=True, exist_ok=True)
        start = chance.randrange(len(lines := chance.choice(texts)) - 100)
        own = [f"def handler_{number}(x):", "    return x", ""]
        (path / f"f{number}.py").write_text("\n".join(own + lines[start : start + 100]))
    (path / "z.py").write_text("def refund(order):\n    'Give back the money of an invoice.'\n")
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)


def search(label, folder, home, *arguments):
    began, environment = time.monotonic(), os.environ | {"KTHULU_HOME": str(home)}
    command = [KTHULU, "search", *arguments, QUERY]
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE)
    assert process.stdout.read().split(b"\n")[0].endswith(b" refund")
    used = os.wait4(process.pid, 0)[2]
    seconds, cpu = time.monotonic() - began, used.ru_utime + used.ru_stime
    print(f"{label:12}{seconds:7.1f} s{cpu:7.1f} s CPU{used.ru_maxrss >> 10:5} MiB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        project, home = Path(scratch, "project"), Path(scratch, "home")
        home.mkdir(mode=0o700)
        (home / "config.toml").write_text("server.discover = []\n")
        write(project, int(sys.argv[1]) if sys.argv[1:] else 100_000)
        search("no index", project, home)
        search("--index", project, home, "--index")
        search("indexed", project, home)
        print(f"The index takes {sum(p.stat().st_size for p in home.rglob('*.db')) >> 20} MiB.")
