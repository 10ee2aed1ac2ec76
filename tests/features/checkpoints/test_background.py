"""What changes while a job is alive and no call runs."""

import asyncio
import os
import time

import pytest

from tests.support.machine import eventually
from tests.support.server import call
from tests.support.trees import put

WAIT = "until [ -e .git/go ]; do sleep 0.02; done"


@pytest.fixture(autouse=True)
def files(project):
    (project / ".git").mkdir()  # no repository, so the signals in it are nothing to undo
    put(project, {"notes.txt": "mine", "a": "1\n"})


def let_go(project, mine=None):
    """An answer that takes until the job has done its work."""

    def answer(_=None):
        put(project, {".git/go": "", **(mine or {})})
        eventually((project / ".git/done").exists)
        time.sleep(0.3)  # for it to exit
        return "Done."

    return answer


@pytest.mark.parametrize("background", [True, False])
async def test_a_jobs_changes_are_its_turns(opened, turn, server, project, kthulu, background):
    command = f"{WAIT}; rm notes.txt; echo z > a; touch .git/done"
    job = call("Bash", command=command if background else f"({command}) &", background=background)
    async with opened() as session:
        await turn(session, "echo 2 > a")
        server.will(job, let_go(project, {"own": "mine"}))
        await session.submit("Second")
    assert 'Undid "Second"' in kthulu("undo").stdout
    assert [(project / n).read_text() for n in ("notes.txt", "a", "own")] == ["mine", "2\n", "mine"]


async def test_what_may_be_the_users_is_named_and_left(opened, server, project):
    put(project, {"job.sh": f"{WAIT}; echo z > a; touch .git/done; sleep 60", "b": "1"})
    job = call("Bash", command="touch b; echo 2 > b; sh job.sh", background=True)
    async with opened() as session:
        server.will(job, let_go(project, {"b": "mine"}))
        await session.submit("Go")
        report = await session.command("/undo")
        assert "left     a: a background job or you" in report and "/undo force" in report
        assert [(project / name).read_text() for name in "ab"] == ["z\n", "mine"]
        await session.command("/undo force")
        assert [(project / name).read_text() for name in "ab"] == ["1\n", "1"]
        await session.command("/redo")
        assert [(project / name).read_text() for name in "ab"] == ["z\n", "mine"]


async def test_between_turns_and_from_another_process(opened, turn, project, kthulu):
    async with opened() as session:
        await turn(session, "echo 2 > a")
        await turn(session, f"({WAIT}; rm notes.txt; touch .git/done; sleep 60) &")
        await session.command("/diff")
        await asyncio.to_thread(let_go(project))
        assert "left     notes.txt" in kthulu("undo").stdout
        kthulu("undo", "--force")
    assert [(project / name).read_text() for name in ("notes.txt", "a")] == ["mine", "2\n"]
    kthulu("undo")
    assert (project / "a").read_text() == "1\n"


async def test_what_a_job_does_as_the_run_ends_it(opened, turn, project, kthulu):
    command = "trap 'rm notes.txt; exit' TERM; while :; do sleep 0.02; done"
    async with opened(no_sandbox=True) as session:
        await turn(session, call("Bash", command=command, background=True))
    assert not (project / "notes.txt").exists()
    assert "notes.txt" in kthulu("undo").stdout
    kthulu("undo", "--force")
    assert (project / "notes.txt").read_text() == "mine"


async def test_edits_beside_a_job_are_undone_as_ever(opened, turn, project):
    async with opened() as session:
        await turn(session, "sleep 60 &", call("Write", file_path="new/b", content="b"), "rm a")
        await turn(session, "touch c")
        assert "left" not in await session.command("/undo") + await session.command("/undo")
    assert sorted(os.listdir(project)) == [".git", "a", "notes.txt"]
