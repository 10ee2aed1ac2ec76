"""Lists, search and analytics through `kthulu serve`, on SQLite and on PostgreSQL, without Redis.

python benchmarks/flight_store.py [SESSIONS [sqlite|postgresql|logs]]

Each session has 100 events and goes through the store's own ingest, as a push does. They spread
over a year, 5 models and 40 projects. A push before each request keeps any cache from answering.
With `logs` they are not pushed: they are this machine's own files, indexed in SQLite.
"""

import asyncio
import os
import random
import statistics
import string
import sys
import tempfile
import time
from contextlib import nullcontext
from datetime import date, timedelta
from itertools import accumulate
from pathlib import Path

import msgspec

sys.path.insert(0, str(Path(__file__).parents[1]))

from kthulu.protocol.messages import Usage
from kthulu.store import wire
from kthulu.store.database.archive import open_archive
from kthulu.store.sessions import log_path
from tests.support import logs
from tests.support.api import served
from tests.support.services import Postgres

ROUNDS, TARGET_MS = 60, 200
TOOLS = ["Read"] * 6 + ["Edit", "Bash"] * 3 + ["Grep", "Grep", "Glob", "Write", "Git", "Lsp"]
_letters = random.Random(0)
WORDS = ["".join(_letters.choices(string.ascii_lowercase, k=3 + n % 8)) for n in range(30_000)]
WEIGHTS = list(accumulate(1 / n for n in range(1, len(WORDS) + 1)))
REQUESTS = {
    "trivial": "/api/service",
    "list": "/api/sessions",
    "list, last page": "/api/sessions?offset={last}",
    "list, filtered": "/api/sessions?model=model-1&since=2026-06-01&status=done",
    "search, common word": f"/api/sessions?q={WORDS[3]}",
    "search, two rare words": f"/api/sessions?q={WORDS[900]}+{WORDS[1200]}",
    "search, no match": "/api/sessions?q=nowhere-at-all",
    "one session": "/api/sessions/s1",
    "analytics": "/api/analytics",
    "analytics, 30 days": "/api/analytics?since=2026-12-02",
    "analytics, one model": "/api/analytics?model=model-1",
}


def session(number):
    """Three turns, with 28 calls between them."""
    chance, id = random.Random(number), f"s{number}"

    def words(count):
        return " ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=count))

    def usage():
        prompt, times = chance.randrange(2000, 30_000), (chance.lognormvariate(0, 1) for _ in "ww")
        return Usage(prompt, chance.randrange(20, 600), prompt * 9 // 10, *times)

    def step():
        tool, repaired = chance.choice(TOOLS), chance.random() < 0.05
        if chance.random() < 0.1:
            return logs.step(tool, f"Failed: {words(1)}.", usage(), repaired, is_error=True)
        return logs.step(tool, "some of the output\n" * 30, usage(), repaired)

    events = logs.opening(id, f"model-{chance.randrange(5)}", f"/code/p{chance.randrange(40)}")
    for steps, checks in ((10, 2), (9, 2), (9, 1)):
        middle = [event for _ in range(steps) for event in step()]
        middle += chance.choices([logs.PASSED, logs.FAILED], [5, 1], k=checks)
        ending = {"answer": words(120), "seconds": chance.lognormvariate(4, 1), "usage": usage()}
        events += logs.turn(
            words(40), *middle, outcome=chance.choice(["done"] * 5 + ["stopped"]), **ending
        )
    day = date(2026, 1, 1) + timedelta(chance.randrange(365))
    return logs.whole(id, logs.lines(events, str(day)))


async def load(url, count):
    numbers = iter(range(count))

    async def pusher():
        for number in numbers:
            await archive.ingest(session(number))

    async with open_archive(url) as archive:
        await asyncio.gather(pusher(), pusher())


def save(push):
    (path := log_path(push.session)).parent.mkdir(exist_ok=True)
    path.write_bytes(push.chunks[0].data)


async def index(url, count):
    for number in range(count):
        save(session(number))
    async with open_archive(url) as archive:
        while await archive.sync():
            pass


def measure(http, count, local):
    times, pushed = {name: [] for name in REQUESTS}, count
    for _ in range(ROUNDS + 1):
        for name, path in REQUESTS.items():
            tiny = logs.whole(f"s{pushed}", logs.lines(logs.opening("tiny")))
            if local:
                save(tiny)
            else:
                body, headers = msgspec.json.encode(tiny), {"Content-Type": "application/json"}
                http.post(wire.ROUTE, content=body, headers=headers).raise_for_status()
            pushed, began = pushed + 1, time.perf_counter()
            http.get(path.format(last=max(count - 50, 0))).raise_for_status()
            times[name].append((time.perf_counter() - began) * 1000)
    total = http.get("/api/analytics").json()["total"]
    assert (total["sessions"], total["calls"]) == (count, count * 28)
    return {name: taken[1:] for name, taken in times.items()}


def run(kind, count):
    database = Postgres(fsync=True) if kind == "postgresql" else nullcontext()
    with tempfile.TemporaryDirectory() as folder, database as postgres:
        url = postgres.url if postgres else f"sqlite:///{folder}/flight.sqlite"
        os.environ.pop("KTHULU_REDIS_URL", None)
        os.environ.update(KTHULU_HOME=folder, KTHULU_DATABASE_URL=url)
        Path(folder, "config.toml").write_text("server.discover = []\n")
        began = time.perf_counter()
        asyncio.run((index if kind == "logs" else load)(url, count))
        seconds = time.perf_counter() - began
        print(f"\n{kind}: {count:,} sessions, {count * 100:,} events, loaded in {seconds:.0f} s")
        with served(Path(folder)) as api:
            times = measure(api.http, count, kind == "logs")
    trivial, worst = statistics.median(times["trivial"]), 0
    print(f"{'':24}{'p50 ms':>8}{'p95 ms':>8}{'p50 / trivial':>15}")
    for name, taken in times.items():
        median, p95 = statistics.median(taken), statistics.quantiles(taken, n=20)[-1]
        worst = max(worst, p95)
        print(f"{name:24}{median:8.1f}{p95:8.1f}{median / trivial:15.1f}")
    print(f"The worst p95 is {worst:.0f} ms; the target is under {TARGET_MS}.")


if __name__ == "__main__":
    for kind in sys.argv[2:] or ("sqlite", "postgresql", "logs"):
        run(kind, int(sys.argv[1]) if sys.argv[1:] else 10_000)
