"""CPU time and peak memory of `kthulu -p` as it makes one `replace_all` in a 50 MB file.

python benchmarks/large_edit.py [KIND ...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.machine import KTHULU
from tests.support.server import Server, call

SIZE = 50_000_000
# Python stores a whole text as wide as its widest character.
KINDS = {
    "tiny": ("", "\n"),
    "ASCII": ("", "\n"),
    "CRLF": ("", "\r\n"),
    "mixed line ends": ("one line\n", "\r\n"),
    "one dash": ("\u2014\n", "\n"),
    "one emoji": ("\U0001f600\n", "\n"),
    "one emoji, CRLF": ("\U0001f600\r\n", "\r\n"),
}


def content(kind, word):
    first, end = KINDS[kind]
    yield first.encode()
    for number in range(10 if kind == "tiny" else SIZE // 40):
        name = word if number % 3 else "other"
        yield f"{number:09},{name},".ljust(40 - len(end), "x").encode() + end.encode()


def run(kind, folder, server):
    (project := folder / "project").mkdir()
    (home := folder / "home").mkdir(mode=0o700)
    (home / "config.toml").write_text("server.discover = []\nverify.enabled = false\n")
    with (path := project / "rows.txt").open("wb") as file:
        file.writelines(content(kind, "apple"))
    edit = {"old_string": "apple", "new_string": "lemon", "replace_all": True}
    server.will(call("Edit", file_path=path.name, **edit), "Done.")
    process = subprocess.Popen(
        [KTHULU, "-y", "--base-url", server.url, "-p", "Replace it."],
        cwd=project,
        env=os.environ | {"KTHULU_HOME": str(home)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    used = os.wait4(process.pid, 0)[2]
    with path.open("rb") as file:
        assert all(file.read(len(each)) == each for each in content(kind, "lemon"))
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


if __name__ == "__main__":
    server, base = Server(), None
    for kind in ("tiny", *(sys.argv[1:] or list(KINDS)[1:])):
        with tempfile.TemporaryDirectory() as folder:
            seconds, peak = run(kind, Path(folder), server)
        base = base or peak
        times = (peak - base) * 2**20 / SIZE
        print(f"{kind:18}{seconds:6.1f} s CPU{peak:6.0f} MiB{times:6.1f} times the file, over tiny")
    server.close()
