"""Each runner for real: an old failure is told from a new one, which is named with its cause."""

import shutil
import subprocess
import sys

import pytest

from kthulu.protocol import events as ev
from tests.support.machine import need
from tests.support.solving import CALC, GREEN, TESTS, edit, runs, write

PYTEST = {
    "calc.py": CALC,
    "tests/test_calc.py": "from calc import *\n\ndef test_add():\n    assert add(2, 3) == 5\n\n"
    "def test_stale():\n    assert half(1) == 7\n",
    "tests/test_unreadable.py": "import absent\n",
}
UNITTEST = {
    "calc.py": CALC,
    "tests/test_calc.py": TESTS + "    def test_stale(self):\n        1 / 0\n",
}
NODE = {
    "calc.js": "exports.add = (a, b) => a + b;\n",
    "calc.test.js": """const { describe, it } = require("node:test"), assert = require("assert");
describe("calc", () => {
  it("test_add", () => assert.strictEqual(require("./calc").add(2, 3), 5));
  it("test_stale", () => assert.fail());
});
""",
}
NPM = NODE | {"package.json": '{"scripts": {"test": "node --test --test-reporter=spec"}}'}
GO = {
    "go.mod": "module calc\n\ngo 1.18\n",
    "calc.go": "package calc\n\nfunc Add(a, b int) int { return a + b }\n",
    "calc_test.go": """package calc
import "testing"
func Test_add(t *testing.T) { if n := Add(2, 3); n != 5 { t.Errorf("got %d", n) } }
func Test_stale(t *testing.T) { t.Fail() }
""",
}
CARGO = {
    "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": """pub fn add(a: i32, b: i32) -> i32 { a + b }
#[test] fn test_add() { assert_eq!(add(2, 3), 5); }
#[test] fn test_stale() { panic!(); }
""",
}
MAKE = {
    "calc.sh": "a=2 b=3; sum=$((a + b))\n",
    "Makefile": "test:\n\t@. ./calc.sh; [ $$sum = 5 ] || echo FAILED test_add: $$sum; "
    "echo FAILED test_stale; false\n",
}


def bare_environment(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)


@pytest.mark.parametrize(
    ("name", "files", "cause"),
    [
        ("pytest", PYTEST, "assert 6 == 5"),
        ("unittest", UNITTEST, "6 != 5"),
        ("node --test", NODE, "6 !== 5"),
        ("npm test", NPM, "6 !== 5"),
        ("go test", GO, "calc_test.go:3: got 6"),
        ("cargo test", CARGO, "left: 6"),
        ("make test", MAKE, "FAILED test_add: 6"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.timeout(400)  # Go first compiles its standard library
async def test_new_failures_are_told_from_old(solve, project, name, files, cause):
    if name == "unittest":
        bare_environment(project)
    else:
        need(shutil.which(name.split()[0]), name)
    source = next(path for path, text in files.items() if "a + b" in text)
    options = {"settings": {"solve": {"repairs": 0}}}
    ran = await solve("Tidy", edit("a + b", "a * b", source), files=files, **options)
    ((check,),) = (event.checks for event in ran.of(ev.Verification))
    new, old = check.failures[0], check.failures[1:]
    lines = "\n".join(new.lines)
    assert (check.name, check.passed) == (name, False)
    assert "est_add" in new.id and cause in lines and len(new.lines) <= 11
    newly, _, as_before = ran.summary.partition("Failing as before")
    assert old and "est_add" in newly and "stale" not in newly and "est_stale" in as_before
    assert not any(foreign in lines for foreign in ("site-packages", "node:", str(project)))


async def test_unittest_stands_in_for_a_pytest_that_is_not_installed(solve, project):
    bare_environment(project)
    files = GREEN | {"pytest.ini": "[pytest]\n"}
    ran = await solve("Tidy", edit("a + b", "a * b"), files=files)
    assert "Newly failing: test_calc.Calc.test_add" in ran.result.result


async def test_the_nearest_tests_run_first_and_none_runs_twice(solve, project):
    files = GREEN | {"test_a_slow.py": TESTS}
    script = (edit("a + b", "a * b"), "Done.", edit("a * b", "b + a"))
    ran = await solve("Tidy", *script, files=files)
    assert ran.statuses == ["failing", "passed"]
    # With the fault, then fixed; and only then the rest. The comparison ran in a copy.
    assert runs(project) == ["test_calc"] * 2 + ["test_a_slow"]


async def test_a_type_error_that_only_moved_is_not_new(solve, project):
    write(project, {"mypy.ini": "[mypy]\n", "a.py": "x = 1\nold: int = ''\n"})
    ran = await solve("Tidy", edit("x = 1", "x = 1\nnew: str = 1", "a.py"))
    new, _, old = ran.summary.partition("Failing as before")
    assert 'has type "int", v' in new and 'has type "str", v' in old


async def test_a_document_that_a_test_reads_is_checked(solve):
    test = "def test_prompt():\n    assert '{name}' in open('prompt.md').read()\n"
    files = {"prompt.md": "Hello {name}", "test_prompt.py": test}
    ran = await solve("Shorten it", edit("{name}", "you", "prompt.md"), files=files)
    assert ran.result.outcome == "failed" and "test_prompt" in ran.summary


async def test_a_project_without_checks_is_not_checked(solve):
    ran = await solve("Tidy", edit("a + b", "b + a"), files={"calc.py": CALC})
    assert ran.statuses == ["not_checked"] and "no tests or type checks were found" in ran.summary
