"""What real repositories have: slow suites, flaky tests, several packages, and git."""

import socket

import pytest

from kthulu.config.settings import VerifySettings
from kthulu.protocol import events as ev
from kthulu.workspace.checks.finding import Check
from kthulu.workspace.checks.selection import checks_for, is_same
from tests.support.agents import git, repository
from tests.support.server import call
from tests.support.solving import CALC, GREEN, RED, TESTS, UNITTEST, edit, runs, write

HARMLESS, BREAK = edit("a / 2", "a * 0.5"), edit("a + b", "a * b")
TICKING = "import time\nwhile True:\n    print('.', flush=True)\n    time.sleep(0.02)\n"
# Counts its runs where checkpoints do not look.
COUNTING = """import os
def run():
    os.makedirs("__pycache__", exist_ok=True)
    with open("__pycache__/runs", "a+") as runs:
        runs.write("x ")
        runs.seek(0)
        return len(runs.read().split())
"""


def named(*commands, seconds=600):
    return {"verify": {"commands": commands, "seconds": seconds}, "solve": {"repairs": 0}}


async def test_a_suite_that_is_only_slow_is_not_blamed_or_waited_for_twice(opened, server, project):
    write(project, GREEN | {"test_slow.py": TESTS + TICKING})
    server.will(HARMLESS, "Done.", edit("0.5", ".5"), "Done.")
    async with opened(settings=named("python3 test_slow.py", seconds=2)) as session:
        assert [(await session.submit("Tidy")).outcome for _ in "12"] == ["done", "done"]
        said = [e.summary for e in session.state.events if isinstance(e, ev.Verification)]
        assert sum("takes too long, over 2 s" in each for each in said) == 2
        assert len(runs(project)) == 1
        write(project, {"test_slow.py": TESTS})
        await session.command("/verify")
        server.will(edit(".5", "0.5"))
        await session.submit("Tidy")
    assert len(runs(project)) == 3


async def test_a_check_that_ends_just_after_its_time_counts(solve, monkeypatch):
    monkeypatch.setattr("kthulu.features.verification.runner.GRACE_SHARE", 100)
    settings = named(f"sleep 1.2; {UNITTEST}", seconds=1)
    ran = await solve("Tidy", HARMLESS, files=GREEN, settings=settings)
    assert ran.statuses == ["passed"]


@pytest.fixture
def short_wait_for_the_rest(monkeypatch):
    """1.5 s, of a check's 600."""
    monkeypatch.setattr("kthulu.features.verification.comparison.REST_SHARE", 0.0025)


@pytest.mark.usefixtures("short_wait_for_the_rest")
async def test_once_the_nearest_tests_pass_the_rest_get_a_share_of_the_time(solve, project):
    files = GREEN | {"test_slow.py": TICKING, "pytest.ini": "[pytest]\naddopts = -s\n"}
    ran = await solve("Tidy", HARMLESS, files=files)
    assert (ran.result.outcome, ran.statuses) == ("done", ["not_checked"])
    assert "nearest the change ran in pytest: it takes too long, over 1.5 s" in ran.summary


@pytest.mark.usefixtures("short_wait_for_the_rest")
async def test_silence_is_blamed_on_a_change_only_after_the_whole_time(solve):
    build = "import time, unittest\ntime.sleep(2 * ('0.5' in open('calc.py').read()))\n"
    ran = await solve("Tidy", HARMLESS, files=GREEN | {"test_build.py": build})
    assert (ran.result.outcome, ran.statuses) == ("done", ["passed"])


async def test_a_test_that_fails_once_is_not_held_against_the_change(solve):
    # A copy counts its own runs, so there the test passes by having the old code.
    flaky = f"{COUNTING}def test_moody():\n    assert run() > 1 or '/' in open('calc.py').read()\n"
    ran = await solve("Tidy", HARMLESS, files={"calc.py": CALC, "test_moody.py": flaky})
    assert (ran.result.outcome, ran.statuses) == ("done", ["passed"])
    assert "one of two runs, so not counted: test_moody.py::test_moody" in ran.summary


@pytest.mark.parametrize(("before", "outcome"), [("1", "done"), ("0", "failed")])
async def test_a_failure_among_other_tests_is_compared_among_them(solve, before, outcome):
    files = {
        "state.py": f"dirty = 0\nleak = {before}\n",
        "test_a.py": "import state\ndef test_a():\n    state.dirty = state.leak\n",
        "test_b.py": "import state\ndef test_b():\n    assert not state.dirty\n",
    }
    change = edit(f"leak = {before}", "leak = 1 + 1", "state.py")
    ran = await solve("Tidy", change, files=files, settings={"solve": {"repairs": 0}})
    assert ran.result.outcome == outcome and "two runs" not in ran.summary
    assert "test_b.py::test_b" in ran.of(ev.Verification)[0].checks[0].detail


async def test_a_package_in_a_subfolder_is_checked_there(solve, project):
    files = {f"my lib/{name}": text for name, text in RED.items()}
    files |= {"my lib/pyproject.toml": "", "other/pyproject.toml": "", "other/test_x.py": TESTS}
    change = edit("a / 2", "a / 3", "my lib/calc.py")
    ran = await solve("Tidy", change, files=files, settings={"solve": {"repairs": 0}})
    ((check,),) = (event.checks for event in ran.of(ev.Verification))
    assert check.name == "pytest in my lib" and not runs(project / "other")
    assert "Newly failing: test_calc.py::Calc::test_half." in ran.result.result


@pytest.mark.parametrize(
    ("changed", "commands"),
    [
        (["app.py"], ["python3 -m pytest -q"]),
        (["web/src/a.js"], ["(cd ./web && npm test)"]),
        (["web/a.js", "app.py"], ["(cd ./web && npm test)", "python3 -m pytest -q"]),
        (["plugin/a.py"], ["python3 -m pytest -q"]),
        (["tests/sample/a.js"], ["python3 -m pytest -q"]),
        (["../elsewhere/a.js"], ["python3 -m pytest -q"]),
    ],
)
def test_which_checks_a_change_calls_for(project, changed, commands):
    node = '{"scripts": {"test": "vitest"}}'
    write(project, {"test_app.py": "", "web/package.json": node, "tests/sample/package.json": node})
    write(project, {"plugin/pyproject.toml": "", "plugin/test_a.py": ""})
    assert [check.command for check in checks_for(VerifySettings(), project, changed)] == commands


@pytest.mark.parametrize(
    ("check", "command", "same"),
    [
        ("python3 -m pytest -q", "cd {} && pytest -x --tb=short 2>&1", True),
        ("python3 -m pytest -q", "cd tests && pytest", False),
        ("python3 -m pytest -q", "pytest -k add", False),
        ("(cd ./web && npm test)", "cd web && npm test", True),
        ("(cd ./web && npm test)", "npm test", False),
    ],
)
def test_which_run_of_the_models_stands_for_a_check(project, check, command, same):
    assert is_same(Check("", check), command.format(project), project) == same


@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        ("git switch red 2>&1 | tail -1", "done"),
        ("git switch red && echo >> calc.py", "failed"),
        ("git status > /dev/null | sed -i s/+/-/ calc.py", "failed"),
    ],
)
async def test_another_branch_is_not_the_agents_work(solve, project, command, outcome):
    repository(project, RED)
    git(project, "branch", "red")
    write(project, GREEN)
    git(project, "commit", "-qam", "Fix")
    script = call("Bash", command=command)
    ran = await solve("Go to the other branch", script, settings=named(UNITTEST))
    assert ran.result.outcome == outcome and bool(runs(project)) == (outcome == "failed")
    assert "a - b" in (project / "calc.py").read_text()


@pytest.mark.parametrize(
    ("changed", "names"),
    [("a.py", ["pytest"]), ("a.tsx", ["npm test"]), ("a.html", ["pytest", "npm test"])],
)
def test_source_calls_only_for_its_own_languages_checks(project, changed, names):
    write(project, {"test_a.py": "", "package.json": '{"scripts": {"test": "grunt test"}}'})
    assert [check.name for check in checks_for(VerifySettings(), project, [changed])] == names


@pytest.mark.parametrize(
    "check",
    [UNITTEST, "python3 test_calc.py", "python3 -m pytest -qq --continue-on-collection-errors"],
)
async def test_a_check_that_tests_nothing_before_or_after_has_not_passed(solve, check):
    files = GREEN | {"test_calc.py": "import absent\n"}
    ran = await solve("Tidy", HARMLESS, files=files, settings=named(check))
    assert (ran.result.outcome, ran.statuses) == ("done", ["not_checked"])
    assert "it fails without the change too (" in ran.summary and "absent" in ran.summary


async def test_an_old_failure_beside_tests_that_pass_is_named_however_quiet_the_runner(solve):
    ran = await solve("Tidy", HARMLESS, files=RED, settings=named("python3 -m pytest -qq"))
    assert (ran.result.outcome, ran.statuses) == ("done", ["failing"])


@pytest.mark.parametrize("found", [True, False])
async def test_a_failure_that_a_stopped_suite_had_met_counts(solve, project, found):
    early = "import calc\ndef test_early():\n    assert calc.add(2, 3) == 5\n"
    slow = "import time, pytest\n@pytest.mark.parametrize('n', range(999))\n"
    slow += "def test_slow(n):\n    time.sleep(0.1)\n"
    settings = named(*[] if found else ["python3 -m pytest -q"], seconds=4)
    files = {"calc.py": CALC, "test_a.py": early, "test_z.py": slow}
    ran = await solve("Tidy", BREAK, files=files, settings=settings)
    assert ran.result.outcome == "failed" and ("test_a.py::test_early" in ran.summary) == found


async def test_a_package_in_an_added_folder_is_checked(solve, project):
    library = project.parent / "library"
    write(library, GREEN | {"pyproject.toml": ""})
    change = edit("a + b", "a * b", "../library/calc.py")
    ran = await solve("Tidy", change, files={"app.py": ""}, add_dirs=[str(library)])
    assert ran.result.outcome == "failed"
    assert "Newly failing: test_calc.py::Calc::test_add" in ran.summary


async def test_a_new_test_that_the_sandbox_stops_is_not_checked(solve, project):
    with socket.create_server(("127.0.0.1", 0)) as service:
        address = service.getsockname()
        test = f"import socket\ndef test_db():\n    socket.create_connection({address})\n"
        ran = await solve("Go on", call("Write", file_path="test_db.py", content=test), files=GREEN)
    assert (ran.result.outcome, ran.statuses[-1]) == ("done", "not_checked")
    assert "sandbox.ports" in ran.summary and "sandbox" in ran.notes("verification")[0]
    assert (project / "test_db.py").exists()
