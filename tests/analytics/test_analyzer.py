import json
import subprocess
import sys
from datetime import date

import pytest
from click.testing import CliRunner

from kthulu.analytics.analyzer import Latency, analyze
from kthulu.analytics.local import analyze_rows, read_rows
from kthulu.cli import sessions
from kthulu.cli.stats import command
from kthulu.core.history import NOT_RUN
from kthulu.protocol import events as ev
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Usage
from kthulu.store import annotations, index, session_files
from kthulu.store.database.archive import open_archive
from kthulu.store.metrics import LogMetrics
from kthulu.store.records import Filter, Rating
from kthulu.store.sessions import child_log_path, log_path
from tests.support.logs import FAILED, lines, log, opening, step, turn


def stats(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False).output


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def report(where=None):
    return analyze_rows(list(read_rows()), where or Filter())


@pytest.fixture
def recorded(home):
    (home / "sessions").mkdir()
    (home / "sessions/a.jsonl").write_bytes(log("a", model="qwen-large", turns=2))
    (home / "sessions/b.jsonl").write_bytes(log("b", "Go", "qwen-\x1b[2J", "/blog", "2026-03-05"))


def test_a_log_is_counted_once_until_it_changes_and_is_forgotten_when_deleted(monkeypatch):
    for id in "ab":
        write(log_path(id), log(id, f"A private word of {id}"))
    first, read, add = report(), [], LogMetrics.add
    monkeypatch.setattr(LogMetrics, "add", lambda *given: read.append(add(*given)))
    assert report() == first and not read

    write(log_path("a"), log("a", "A private word of a", turns=3))
    assert report().total.requests == first.total.requests * 2 and len(read) == 1
    annotations.rate(log_path("b"), Rating(1, 2, 3, 4))
    assert {row.session for row in read_rows() if row.rating} == {"b"}

    assert b"word of a" in index.path().read_bytes()
    session_files.erase(log_path("a"))
    assert b"word of a" not in index.path().read_bytes()
    log_path("b").unlink()
    assert report().total.sessions == 0


def test_percentiles_span_sessions():
    for id, waits in (("a", range(1, 100, 2)), ("b", range(100, 0, -2))):
        turns = [e for n in waits for e in turn(usage=Usage(wait_seconds=n))]
        write(log_path(id), lines([*opening(id), *turns, *turn(usage=Usage())]))
    assert report().total.first_token == Latency(50, 90, 95, 99)


def test_failures_of_a_kind_fall_together():
    said = [
        ("Bash", "Traceback\nNameError: name 'a' is not defined\nExit code 1"),
        ("Bash", "NameError: name 'total' is not defined\nExit code 1"),
        ("Fetch", "http://127.0.0.1:8080/v1 does not answer."),
        ("Edit", "old_string was not found in src/a.py. The closest lines:\nx"),
        ("Edit", "old_string was not found in setup.cfg. Read it again."),
    ]
    steps = [e for name, text in said for e in step(name, text, is_error=True)]
    write(log_path("a"), lines([*opening("a"), *turn("Go", *steps)]))
    assert [(f.message, f.count) for f in report().failures] == [
        ("NameError: name … is not defined", 2),
        ("old_string was not found in …", 2),
        ("… does not answer", 1),
    ]


@pytest.mark.parametrize(
    ("error", "rest"),
    [
        ("TypeError: x is not a function", "    at main (/a.js:1:1)\n\nNode.js v20.20.2"),
        ("Error [ERR_MODULE_NOT_FOUND]: No module", "  error: 'x'\n}\n\nNode.js v20.20.2"),
        ("FAILED t.py::test_a - AssertionError: no", "1 failed in 0.1s"),
        ("a.ts(1,7): error TS2322: Wrong type", "Found 1 error."),
        ("panic: boom", "goroutine 1 [running]:\nexit status 2"),
        ("sh: 1: frob: not found", ""),
    ],
)
def test_a_commands_failure_is_its_last_error(error, rest):
    failing = step("Bash", f"Starting\n{error}\n{rest}\nExit code 1", is_error=True)
    write(log_path("a"), lines([*opening("a"), *turn("Go", *failing)]))
    assert [each.latest.text for each in report().failures] == [error]


def test_refusals_keep_their_rule_and_an_interrupted_call_is_counted_apart():
    rules = [f"The user's rule denies Read({each})" for each in ("a/b.txt", "c/d.txt")]
    steps = [
        *step("Read", "Not run.", is_error=True, refused="rule", cause=f"t{rules[0][1:]}."),
        *step("Read", f"Not run. {rules[1]}. Do not.", is_error=True, refused="rule"),
        *step("Read", NOT_RUN, is_error=True),
    ]
    write(log_path("a"), lines([*opening("a"), *turn("Go", *steps)]))
    found = report()
    assert [each.message for each in found.refusals] == rules and not found.failures
    assert [(t.calls, t.failures, t.refused, t.interrupted) for t in found.tools] == [(3, 0, 2, 1)]
    assert f"Read: {rules[0]}" in stats()


KILLED = [ev.UserMessage("Killed"), *step()]


@pytest.mark.parametrize(
    ("events", "done", "unfinished"),
    [
        ([*turn(), *KILLED], 1, 1),
        ([KILLED[0], *turn(seconds=2.7)], 1, 1),
        ([*KILLED, *KILLED, *turn(seconds=2)], 1, 2),
        ([*KILLED, ev.UserMessage("Left over", steering=4), *turn(seconds=3)], 1, 1),
        (turn("Go", *step(), ev.UserMessage("Steered, in the first release"), seconds=6), 1, 0),
        (turn("The machine slept", *step(), ev.UserMessage("On", steering=4), seconds=0.1), 1, 0),
    ],
)
def test_a_killed_turn_counts_as_unfinished(events, done, unfinished):
    write(log_path("a"), lines([*opening("a"), *events]))
    total = report().total
    assert (total.turns, total.done, total.unfinished) == (done + unfinished, done, unfinished)
    assert f"{unfinished} unfinished" in stats()


def test_ratings_are_in_the_stats_and_in_the_list(recorded):
    write(log_path("c"), log("c"))
    annotations.rate(log_path("a"), Rating(5, 4, 3, 2, "Tidy"))
    annotations.rate(log_path("b"), Rating(4, 4, 4, 4))
    assert "Rated     2: correctness 4.5, completeness 4.0, code quality 3.5" in stats()
    by_project = json.loads(stats("--json"))["by_project"]
    assert [each["rating"]["overall"] for each in by_project] == [3.5, 4]
    listed = CliRunner().invoke(sessions.command, ["--all", "--json"]).output.splitlines()
    ratings = {each["id"]: each["rating"] for each in map(json.loads, listed)}
    assert (ratings["a"]["comment"], ratings["b"]["efficiency"], ratings["c"]) == ("Tidy", 4, None)


def test_a_subfolder_counts_for_its_repository(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(person := tmp_path.resolve() / "me"))
    for name in (".git", "notes", "shop/.git", "shop/api"):
        (person / name).mkdir(parents=True)
    for id, folder in enumerate(["shop", "shop/api", "notes"]):
        write(log_path(str(id)), log(str(id), cwd=str(person / folder)))
    elsewhere = ev.SessionStart("far", "/far/blog/web", "1", project="/far/blog")
    write(log_path("far"), lines([elsewhere, *turn()]))
    found = {each.key: each.sessions for each in report().by_project}
    assert found == {f"{person}/shop": 2, f"{person}/notes": 1, "/far/blog": 1}
    assert "Sessions  2" in stats("--project", "~/shop/api")


async def test_the_logs_and_the_database_give_the_same_report(recorded):
    missing = step("Read", "No such file: a.py.", is_error=True)
    failing = lines([*opening("c"), *turn("Go", *missing * 2, FAILED, outcome="failed")])
    parent = write(log_path("c"), failing + b'{"type":"turn_complete","outcome":"do')
    child = [*opening("d", "tiny", "/worktree", "c"), *turn("Look", *missing)]
    write(child_log_path(parent, "d"), lines(child, "2026-03-02"))
    log_path("folder").mkdir()
    annotations.rate(parent, Rating(1, 2, 3, 4))
    denied = step(
        "Bash", "Not run: the user's rule denies Bash(rm *).", is_error=True, refused="rule"
    )
    write(log_path("a"), lines([*opening("a"), *turn("Go", *missing, *denied)[:-1]]))
    async with open_archive() as archive:
        await archive.sync()
        for where, count in [
            (Filter(), 3),
            (Filter(model="tiny"), 1),
            (Filter(project="/code/shop"), 2),
            (Filter(date(2026, 3, 2), date(2026, 3, 4)), 1),
        ]:
            assert report(where) == await analyze(archive, where)
            assert report(where).total.sessions == count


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
