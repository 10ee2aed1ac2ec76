import shutil

import pytest

from kthulu.protocol import events as ev
from kthulu.store import annotations
from kthulu.store import log as logs
from kthulu.store.records import Score
from kthulu.store.score import score_events
from kthulu.store.sessions import log_path
from tests.support.logs import FAILED, PASSED, lines, step, turn
from tests.support.server import call

STATUS = {each: ev.Verification((), each) for each in ("passed", "failing", "not_checked")}
BEFORE = ev.Verification(PASSED.checks, "passed", before=True)
GOOD = turn("Go", *step(), PASSED)
SLIP = step("Read", "No such file.", is_error=True)
REFUSED = step("Edit", "Not allowed.", is_error=True, refused="user")


@pytest.mark.parametrize(
    ("events", "undone", "expected"),
    [
        (GOOD[:-1], [], None),
        (GOOD, [], (5, 5, 5, 5)),
        (turn("Go", FAILED, *SLIP, *step(), PASSED), [], (5, 5, 5, 5)),
        (turn("Go", *step(), FAILED, *step(), PASSED), [], (5, 5, 4, 5)),
        (turn("Go", *step()), [], (3, 4, 3, 5)),
        (turn("Go", *step(), PASSED, *step()), [], (3, 4, 3, 5)),
        (turn("Go", *step(), FAILED, outcome="failed"), [], (1, 1, 2, 2)),
        (turn("Go", *step(), STATUS["passed"]), [], (5, 5, 5, 5)),
        (turn("Go", *step(), STATUS["failing"]), [], (1, 2, 2, 3)),
        (turn("Go", *step(), STATUS["failing"], PASSED), [], (1, 2, 2, 3)),
        (turn("Go", *step(), PASSED, STATUS["not_checked"]), [], (3, 4, 3, 5)),
        (GOOD + turn("Go", *step("Bash"), STATUS["not_checked"]), [], (3, 4, 3, 5)),
        ([*turn("Go", *step(), STATUS["not_checked"]), PASSED], [], (5, 5, 5, 5)),
        (turn("Go", BEFORE, *step("Bash")), [], (3, 4, 3, 5)),
        (turn("Go", outcome="interrupted"), [], (2, 1, 3, 2)),
        (turn("Go", *SLIP * 50, *step(), PASSED), [], (5, 5, 5, 1)),
        (turn("Go", *REFUSED), [], (2, 1, 3, 2)),
        (turn("Go", *REFUSED, *step(), PASSED), [], (5, 5, 5, 5)),
        (GOOD + turn("Why?"), [], (5, 5, 5, 5)),
        (GOOD + turn("Why?"), [1], (1, 1, 1, 2)),
        (GOOD + GOOD, [1], (4, 3, 5, 5)),
    ],
)
def test_the_score_follows_the_evidence(events, undone, expected):
    numbered = logs.parse(lines(events).splitlines(), None)
    assert score_events(numbered, undone)[1] == (expected and Score(*expected))


async def test_every_kind_of_undo_is_known(opened, server, kthulu, home):
    def undone():
        path = log_path(session.id)
        return score_events(logs.read(path), annotations.read(path).undone)[0].undone

    server.will(call("Write", file_path="a.txt", content="a"), "Done.")
    async with opened() as session:
        await session.submit("Write it")
        for command, expected in [("undo", 1), ("redo", 0), ("rewind 1 files", 1), ("redo", 0)]:
            await session.command(command)
            assert undone() == expected
    assert kthulu("undo").returncode == 0
    assert undone() == 1
    shutil.rmtree(home / "checkpoints")
    assert undone() == 1
