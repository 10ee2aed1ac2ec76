import os

import pytest
from click.testing import CliRunner

from kthulu.cli.feedback import command
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.store import annotations
from kthulu.store.sessions import log_path
from tests.support.logs import log

FLAGS = ("--correctness", "5", "--completeness", "4", "--code-quality", "3", "--efficiency", "2")


def feedback(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False)


def rating(id):
    found = annotations.read(log_path(id)).rating
    return found and tuple(vars(found).values())[:-1]


async def test_an_open_session_is_rated_from_inside_and_outside(opened):
    async with opened() as session:
        with pytest.raises(UsageError, match="nothing to rate"):
            await session.command("/feedback 5")
        await session.submit("Go")
        before = log_path(session.id).read_bytes()
        assert "Your rating: none yet.\nAutomatic score" in await session.command("/feedback")
        for typed, expected in [
            ("4", (4, 4, 4, 4, "")),
            ("5, 4,3 2  2 tests are missing", (5, 4, 3, 2, "2 tests are missing")),
            ("1 Wrong\nfile", (1, 1, 1, 1, "Wrong\nfile")),
        ]:
            await session.command(f"/feedback {typed}")
            assert rating(session.id) == expected
        for typed in ("6", "5 4", "0 1 2 3", "good", "4.5", "-1", "5 " + "x" * 5000):
            with pytest.raises(UsageError):
                await session.command(f"/feedback {typed}")
        assert feedback(*FLAGS).exit_code == 0
        assert "Your rating: correctness 5, completeness 4" in await session.command("/feedback")
        assert log_path(session.id).read_bytes() == before


def test_which_session_is_rated(home, project, monkeypatch):
    monkeypatch.chdir(project)
    with pytest.raises(KthuluError, match="no session to rate"):
        feedback(*FLAGS)
    (home / "sessions").mkdir()
    log_path("there").write_bytes(log("there"))
    assert "Session there" in feedback().output
    log_path("here").write_bytes(log("here", cwd=str(project)))
    os.utime(log_path("here"), (1, 1))
    feedback(*FLAGS, "--comment", "caf\udce9")
    assert (rating("here"), rating("there")) == ((5, 4, 3, 2, "caf\ufffd"), None)
    assert feedback("the", *FLAGS[:-1], "6").exit_code == 2
    with pytest.raises(UsageError, match="Add --efficiency"):
        feedback("the", *FLAGS[:-2])
    assert rating("there") is None
    assert "Rated session there" in feedback("the", *FLAGS).output


def test_a_damaged_rating_is_none_and_can_be_replaced(home):
    (home / "sessions/s1").mkdir(parents=True)
    log_path("s1").write_bytes(log("s1"))
    (home / "sessions/s1/rating.json").write_text('{"format":1,"value":{"correct')
    assert rating("s1") is None
    feedback("s1", *FLAGS)
    assert rating("s1") == (5, 4, 3, 2, "")
