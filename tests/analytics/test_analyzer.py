import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from kthulu.analytics.analyzer import Latency, analyze
from kthulu.cli.stats import command
from kthulu.protocol import events as ev
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Usage
from kthulu.store.logs import LogStore
from kthulu.store.metrics import LogMetrics
from tests.support.logs import lines, log, opening, step, turn, whole


def stats(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False).output


@pytest.fixture
def recorded(home):
    (home / "sessions").mkdir()
    (home / "sessions/a.jsonl").write_bytes(log("a", model="qwen-large", turns=2))
    (home / "sessions/b.jsonl").write_bytes(log("b", "Go", "qwen-\x1b[2J", "/blog", "2026-03-05"))


async def test_percentiles_span_sessions():
    store = LogStore()
    for id, waits in (("a", range(1, 100, 2)), ("b", range(100, 0, -2))):
        turns = [e for n in waits for e in turn(usage=Usage(wait_seconds=n))]
        await store.ingest(whole(id, lines([*opening(id), *turns, *turn(usage=Usage())])))
    assert (await analyze(store)).total.first_token == Latency(50, 90, 95, 99)


async def test_failures_of_a_kind_fall_together():
    said = [
        ("Bash", "Traceback\nNameError: name 'a' is not defined\nExit code 1"),
        ("Bash", "NameError: name 'total' is not defined\nExit code 1"),
        ("Fetch", "http://127.0.0.1:8080/v1 does not answer."),
        ("Edit", "old_string was not found in src/a.py. The closest lines:\nx"),
        ("Edit", "old_string was not found in setup.cfg. Read it again."),
    ]
    steps = [e for name, text in said for e in step(name, text, is_error=True)]
    await LogStore().ingest(whole("a", lines([*opening("a"), *turn("Go", *steps)])))
    assert [(f.message, f.count) for f in (await analyze(LogStore())).failures] == [
        ("NameError: name … is not defined", 2),
        ("old_string was not found in …", 2),
        ("… does not answer", 1),
    ]


def test_a_calls_time_leaves_out_the_wait_for_approval():
    tally = LogMetrics()
    events = [
        ev.ApprovalRequest("Allow?", time=100),
        ev.Approval("", True, time=160),
        ev.ToolResult("a", "Bash", "", seconds=62),
        ev.ToolStarted("b", "Bash", {}),
        ev.ToolResult("b", "Bash", "", seconds=3),
    ]
    tally.add(map(encoded, events))
    assert [each.tools["Bash"]["seconds"] for each in tally.slices.values()] == [5]


def test_a_byte_that_is_not_utf_8_costs_no_figure(recorded, home):
    whole, path = stats("--json"), home / "sessions/a.jsonl"
    path.write_bytes(path.read_bytes().replace(b'"text":"', b'"text":"\xff'))
    assert stats("--json") == whole


def test_stats_without_sessions():
    assert stats() == "There are no sessions yet.\n"
    assert json.loads(stats("--json"))["total"]["sessions"] == 0


def test_stats_shows_and_filters(recorded):
    shown = stats()
    assert "Turns     3: 3 done" in shown and "80% of them cached" in shown
    assert "\x1b" not in shown and "qwen-\\x1b[2J" in shown
    for filters, turns in [
        (("--since", "2026-03-02"), 1),
        (("--until", "2026-03-01"), 2),
        (("--model", "LARGE"), 2),
        (("--project", "/blog/"), 1),
        (("--days", "1"), 0),
    ]:
        assert json.loads(stats("--json", *filters))["total"]["turns"] == turns
    with pytest.raises(UsageError, match="Several models"):
        stats("--model", "qwen")


def test_the_commands_need_no_server_extra(recorded):
    script = """
import sys
sys.modules.update(dict.fromkeys(["sqlalchemy", "alembic", "psycopg", "fastapi", "pydantic"]))
from kthulu.cli.main import _run
rating = "--correctness 5 --completeness 5 --code-quality 5 --efficiency 5"
for line in ("stats", f"feedback a {rating}", "sessions --delete b"):
    assert _run(line.split()) == 0
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(
        each in done.stdout for each in ("Sessions  2", "Rated session a", "Deleted session b")
    )
