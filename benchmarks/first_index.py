"""How soon `kthulu serve` answers and has indexed many local sessions, and how soon on a restart.

python benchmarks/first_index.py [SESSIONS]

The sessions are those of flight_store.py. A list is asked for four times a second meanwhile.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.flight_store import save, session
from tests.support.api import served


def start(label, folder, count):
    began, waits, peak = time.monotonic(), [], 0
    with served(folder) as api:
        process, listening, listed = psutil.Process(api.process.pid), time.monotonic() - began, -1
        while listed < count:
            time.sleep(0.25 * bool(waits))
            asked = time.monotonic()
            listed = api.http.get("/api/sessions").json()["total"]
            waits.append(time.monotonic() - asked)
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)  # SQLite maps its file
        print(
            f"{label}: first list after {listening + waits[0]:.1f} s, whole after "
            f"{time.monotonic() - began:.1f} s, slowest list {max(waits):.2f} s, "
            f"{sum(process.cpu_times()[:2]):.1f} s CPU, {peak >> 20} MiB"
        )


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 10_000
    with tempfile.TemporaryDirectory() as home:
        for name in ("KTHULU_REDIS_URL", "KTHULU_DATABASE_URL"):
            os.environ.pop(name, None)
        os.environ["KTHULU_HOME"] = home
        Path(home, "config.toml").write_text("server.discover = []\n")
        start("no sessions", Path(home), 0)
        for number in range(count):
            save(session(number))
        start("first start", Path(home), count)
        start("restart", Path(home), count)
