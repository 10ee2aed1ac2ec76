"""Further attempts run in copies, and replace the work only if they pass and do all of the task."""

import re
import subprocess
import time

import pytest

from kthulu.features.verification.turn import Turn
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.workspace.changes.jobs import JobWatcher
from tests.support.agents import repository
from tests.support.server import call
from tests.support.solving import CALC, GREEN, UNITTEST, Ran, edit, write

BREAK, GOOD = edit("a + b", "a * b"), edit("a + b", "b + a")
BROKEN, FIXED = CALC.replace("a + b", "a * b"), CALC.replace("a + b", "b + a")
NOTE = call("Write", file_path="notes.txt", content="noted\n")


@pytest.fixture(autouse=True)
def no_repairs(configure, server):
    configure(f'verify.commands = ["{UNITTEST}"]\nsolve.repairs = 0')
    server.intent["attempt_complete"] = "yes"


@pytest.fixture
def attempt(opened, server, project):
    async def run(*script, attempts=2, **options):
        write(project, GREEN)
        server.will(*script)
        async with opened(attempts=attempts, **options) as session:
            return Ran(await session.submit("Tidy add"), session.state.events)

    return run


async def test_there_is_no_further_attempt_unless_the_user_asks(attempt, server, project):
    ran = await attempt(BREAK, "Done.", GOOD, attempts=None)
    assert (ran.result.outcome, len(server.requests)) == ("failed", 2)
    assert (project / "calc.py").read_text() == BROKEN


async def test_a_passing_attempt_replaces_the_work_as_one_undoable_edit(opened, server, project):
    write(project, GREEN)
    meanwhile = []

    def look(body):
        meanwhile.append((project / "calc.py").read_text())
        return "Second."

    server.will(NOTE, BREAK, "First.", GOOD, look)
    async with opened(attempts=2) as session:
        ran = Ran(await session.submit("Tidy add"), session.state.events)
        assert (ran.result.outcome, ran.statuses) == ("done", ["failing", "passed"])
        assert meanwhile == [BROKEN] and (project / "calc.py").read_text() == FIXED
        assert not (project / "notes.txt").exists() and ran.of(ev.Attempt)[0].chosen
        assert ran.result.result == "Second."
        await session.command("/undo")
    assert (project / "calc.py").read_text() == CALC
    task = server.requests[3]["messages"][-1]["content"]
    assert "Tidy add" in task and "6 != 5" in task


async def test_the_winner_stays_passed_when_its_edit_is_recorded_slowly(attempt, monkeypatch):
    record, report = JobWatcher.end_call, Turn.report_unchecked
    monkeypatch.setattr(JobWatcher, "end_call", lambda self: time.sleep(0.1) or record(self))
    monkeypatch.setattr(Turn, "report_unchecked", lambda *given: time.sleep(0.3) or report(*given))
    assert (await attempt(BREAK, "First.", GOOD, "Second.")).statuses == ["failing", "passed"]


async def test_an_attempt_keeps_what_was_saved_during_a_command(attempt, project):
    saving = call("Bash", command="sh -c 'echo \\# mine >> calc.py'")  # nobody can tell who it was
    ran = await attempt(BREAK, saving, "First.", edit("def add", "# second\ndef add"), "Second.")
    assert len(ran.of(ev.Attempt)) == 1 and "# mine" in (project / "calc.py").read_text()


async def test_attempts_that_fail_leave_the_first_in_place(attempt, project):
    ran = await attempt(BREAK, "One.", edit("a + b", "0"), "Two.", "Three.", attempts=3)
    assert ran.result.outcome == "failed" and (project / "calc.py").read_text() == BROKEN
    second, third = ran.of(ev.Attempt)
    assert "Newly failing" in second.summary and third.summary == "It changed nothing."


@pytest.mark.parametrize("answer", ["no", "unusable"])
async def test_an_attempt_does_not_win_by_doing_less(attempt, server, project, answer):
    server.intent["attempt_complete"] = answer
    ran = await attempt(BREAK, NOTE, "First.", NOTE, "Second.")
    assert ran.result.outcome == "failed" and (project / "calc.py").read_text() == BROKEN
    (second,) = ran.of(ev.Attempt)
    assert "leaves calc.py unchanged" in second.summary
    (project / "notes.txt").unlink()
    diff = re.search(r"is in (\S+\.txt)", second.summary)[1]
    subprocess.run(["git", "apply", diff], cwd=project, check=True)
    assert (project / "notes.txt").read_text() == "noted\n"


async def test_an_attempt_does_not_win_by_weakening_a_test(attempt, server, project):
    server.intent["test_change_requested"] = "unusable"
    ran = await attempt(BREAK, "First.", BREAK, edit("3), 5)", "3), 6)", "test_calc.py"))
    assert ran.result.outcome == "failed" and "3), 5)" in (project / "test_calc.py").read_text()


async def test_a_failure_that_the_user_asked_for_gets_no_attempt(attempt, server):
    server.intent["failure_requested"] = "yes"
    ran = await attempt(BREAK, "Done.", GOOD)
    assert (ran.result.outcome, ran.of(ev.Attempt)) == ("failed", [])


async def test_what_the_user_saved_before_an_attempt_outlives_it(attempt, project):
    def save(body):
        (project / "calc.py").write_text(f"{BROKEN}\n\n# mine\n")
        (project / "mine.txt").write_text("mine")
        return "First."

    ran = await attempt(BREAK, save, GOOD)
    assert ran.result.outcome == "done" and (project / "mine.txt").exists()
    assert (project / "calc.py").read_text() == f"{FIXED}\n\n# mine\n"


async def test_an_attempt_is_not_applied_over_what_the_user_saves_during_it(attempt, project):
    def save(body):
        (project / "calc.py").write_text("mine\n")
        return "Second."

    ran = await attempt(BREAK, "First.", GOOD, save)
    assert (ran.result.outcome, (project / "calc.py").read_text()) == ("failed", "mine\n")
    assert "calc.py changed meanwhile" in ran.of(ev.Attempt)[0].summary


async def test_an_interrupted_attempt_leaves_the_first_in_place(opened, server, project):
    write(project, GREEN)
    server.will(BREAK, "First.", GOOD, call("Bash", command="sleep 60"))

    def interrupt(event):
        if isinstance(event, ev.ChildActivity) and "sleep" in event.activity:
            session.cancel()

    async with opened(attempts=2, on_event=interrupt) as session:
        assert (await session.submit("Tidy")).outcome == "interrupted"
    assert (project / "calc.py").read_text() == BROKEN


async def test_work_that_is_committed_gets_no_further_attempt(attempt, project):
    repository(project, GREEN)
    commit = call("Bash", command="git -c user.name=T -c user.email=t@example.com commit -am x")
    ran = await attempt(BREAK, commit, commit, "Done.", GOOD)
    assert ran.result.outcome == "failed" and "No further attempt" in ran.warnings
    assert (project / "calc.py").read_text() == BROKEN


async def test_retry_makes_an_attempt_that_undo_takes_back_by_itself(opened, server, project):
    write(project, GREEN)
    server.will(BREAK, "First.", "Nothing.", GOOD)
    async with opened() as session:
        with pytest.raises(UsageError, match="follows a turn whose checks failed"):
            await session.command("/retry")
        await session.submit("Tidy add")
        with pytest.raises(KthuluError, match="Your files are as they were"):
            await session.command("/retry")
        await session.command("/retry")
        assert (project / "calc.py").read_text() == FIXED
        await session.command("/undo")
    assert (project / "calc.py").read_text() == BROKEN
