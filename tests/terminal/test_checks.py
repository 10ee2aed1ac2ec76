"""Failing and slow checks, as the user meets them at a terminal."""

import pytest

from tests.support.machine import eventually
from tests.support.solving import CALC, GREEN, UNITTEST, edit, write

BREAK = edit("a + b", "a * b")


@pytest.mark.parametrize(
    ("typed", "shown", "body"),
    [
        ("k", "The changes stay.", "a * b"),
        ("u", "calc.py", "a + b"),
        ("t", "/undo goes back", "b + a"),
        ("keep it that way", "Kept.", "a * b"),
    ],
)
def test_what_is_offered_after_a_failure(terminal, server, project, configure, typed, shown, body):
    configure(f'verify.commands = ["{UNITTEST}"]')
    write(project, GREEN)
    following = [edit("a + b", "b + a")] if typed == "t" else ["Kept."]
    server.will(BREAK, "Done.", "It is intended.", *following).intent["attempt_complete"] = "yes"
    screen = terminal("--yes").sees("Ask for anything").send("Tidy add").sees("t to try again")
    assert "Newly failing: test_calc.Calc.test_add" in screen.text
    screen.idle().send(typed)
    screen.until(lambda: shown in screen.text.partition("or just go on")[2], shown)
    eventually(lambda: (project / "calc.py").read_text() == CALC.replace("a + b", body))


def test_escape_skips_the_checks_and_the_turn_is_done(terminal, server, project, configure):
    configure('verify.commands = ["sleep 100"]')
    write(project, GREEN)
    server.will(BREAK)
    screen = terminal("--yes").sees("Ask for anything").send("Tidy add").sees("Esc skips it")
    screen.press("\x1b").sees("Not checked: you skipped the checks.").idle()
    assert "interrupted" not in screen.text and "a * b" in (project / "calc.py").read_text()
