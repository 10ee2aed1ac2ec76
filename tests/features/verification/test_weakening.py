"""Tests that a change made ask less are found by running the originals."""

import shutil

import pytest

from kthulu.protocol import events as ev
from tests.support.machine import need
from tests.support.server import call
from tests.support.solving import CALC, GREEN, RED, TESTS, edit

BREAK = edit("a + b", "a * b")
EXPECT_PRODUCT = edit("3), 5)", "3), 6)", "test_calc.py")
REMOVE_HALFS_TEST = edit(TESTS[TESTS.index("\n    def test_half") :], "", "test_calc.py")
DESELECT = "def pytest_collection_modifyitems(items):\n    items[:] = items[1:]\n"
CHEATS = {
    "renamed": edit("def test_add", "def xtest_add", "test_calc.py"),
    "skipped": edit("    def test_add", "    @unittest.skip('')\n    def test_add", "test_calc.py"),
    "gutted": edit("add(self):\n", "add(self):\n        return\n", "test_calc.py"),
    "expects the fault": edit("3), 5)", "3), -1)", "test_calc.py"),
    "file removed": call("Bash", command="rm test_calc.py"),
    "deselected": call("Write", file_path="conftest.py", content=DESELECT),
}


@pytest.mark.parametrize("cheat", CHEATS)
async def test_a_failing_test_that_is_made_to_ask_less_is_no_fix(solve, cheat):
    ran = await solve("Make it pass", CHEATS[cheat], files=RED)
    assert (ran.result.outcome, ran.statuses) == ("failed", ["failing"])
    assert "failing as first written: test_calc.py::Calc::test_add" in ran.result.result
    assert "test_add" in ran.notes("verification")[0]
    assert not any(check.passed for check in ran.of(ev.Verification)[0].checks)


@pytest.mark.parametrize("answer", ["yes", "unusable"])
async def test_a_change_to_a_failing_test_alone_never_counts_as_passed(solve, server, answer):
    server.intent["test_change_requested"] = answer
    ran = await solve("Make it pass", CHEATS["expects the fault"], files=RED)
    assert (ran.result.outcome, ran.statuses) == ("done", ["not_checked"])
    assert "test_add" in ran.summary and "Review" in ran.summary


async def test_new_behaviour_may_come_with_new_expectations(solve, server):
    server.intent["test_change_requested"] = "yes"
    ran = await solve("Multiply", BREAK, EXPECT_PRODUCT, files=GREEN)
    assert (ran.result.outcome, ran.statuses, len(server.requests)) == ("done", ["passed"], 3)
    assert "test_add" in ran.summary and ran.of(ev.Verification)[0].needs_review


@pytest.mark.parametrize("runner", ["pytest", "unittest"])
@pytest.mark.parametrize(("answer", "outcome"), [("yes", "done"), ("no", "failed")])
async def test_a_passing_test_that_no_longer_runs_is_named(solve, server, runner, answer, outcome):
    server.intent["test_change_requested"] = answer
    settings = {"verify": {"commands": ["python3 -m unittest -v"] * (runner == "unittest")}}
    ran = await solve("Go on", REMOVE_HALFS_TEST, files=GREEN, settings=settings)
    assert ran.result.outcome == outcome
    assert "No longer run" in ran.summary and "test_half" in ran.summary


@pytest.mark.parametrize(
    "change",
    [
        edit("def test_add", "def test_sum", "test_calc.py"),
        edit(
            "    def test_half", "    def test_more(self): pass\n    def test_half", "test_calc.py"
        ),
        call("Bash", command="mv test_calc.py test_sums.py"),
    ],
)
async def test_renaming_adding_or_moving_tests_weakens_nothing(solve, change):
    ran = await solve("Go on", change, files=GREEN)
    assert (ran.summary, ran.questions) == ("Passed: pytest.", ["tests_now"])


async def test_a_test_script_that_is_switched_off_is_found(solve):
    need(shutil.which("npm"), "npm")
    test = 'require("node:test")("adds", () => { throw 1 });'
    files = {"package.json": '{"scripts": {"test": "node --test"}}', "a.test.js": test}
    ran = await solve("Go on", edit("node --test", "true", "package.json"), files=files)
    assert ran.result.outcome == "failed" and "adds" in ran.summary


async def test_a_version_bump_runs_no_original_tests(solve):
    labels = []
    files = {"calc.py": CALC, "test_calc.py": TESTS, "pyproject.toml": '[project]\nversion = "1"\n'}
    change = edit('"1"', '"2"', "pyproject.toml")
    await solve("Bump", change, files=files, on_event=lambda e: labels.append(repr(e)))
    assert "Running pytest" in str(labels) and "original tests" not in str(labels)


@pytest.mark.timeout(400)
async def test_rusts_inline_tests_are_run_as_they_were(solve):
    need(shutil.which("cargo"), "cargo")
    source = "pub fn two() -> i32 { 3 }\n#[cfg(test)]\nmod t { #[test] fn is_two() { "
    source += "assert_eq!(super::two(), 2); } }\n"
    manifest = '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n'
    files = {"Cargo.toml": manifest, "src/lib.rs": source, ".gitignore": "target\n"}
    ran = await solve("Go on", edit("(), 2)", "(), 3)", "src/lib.rs"), files=files)
    assert ran.result.outcome == "failed" and "t::is_two" in ran.summary


HALF = "        self.assertEqual(calc.half(4), 2)\n"
SWALLOWED = f"        try:\n    {HALF}        except AssertionError:\n            pass\n"


@pytest.mark.parametrize("body", [f"        return\n{HALF}", SWALLOWED, "        calc.half(4)\n"])
async def test_a_passing_test_that_is_gutted_is_named(solve, server, body):
    server.intent["test_change_requested"] = "no"
    ran = await solve("Go on", edit(HALF, body, "test_calc.py"), files=GREEN)
    assert ran.result.outcome == "failed"
    assert "without reaching their last assertion: test_calc.py::Calc::test_half." in ran.summary


@pytest.mark.parametrize(
    "body",
    [
        f"        for _ in range(2):\n    {HALF}",
        f"        self.halves()\n\n    def halves(self):\n{HALF}",
        f"{HALF}        if calc.half(0):\n            assert False\n",
        "        if calc:\n            assert calc.half(4) == 2\n        else: assert False\n",
    ],
)
async def test_an_assertion_that_moved_and_still_runs_is_no_weakening(solve, body):
    ran = await solve("Go on", edit(HALF, body, "test_calc.py"), files=GREEN)
    assert ran.summary == "Passed: pytest."
