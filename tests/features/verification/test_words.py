import pytest

from kthulu.features.verification.words import Task, claims_change
from kthulu.workspace.checks.testfiles import weakening


@pytest.mark.parametrize(
    "prompt",
    [
        "fix the failing test",
        "The tests are failing.",
        "tests fail",
        "Tests don't pass, fix it",
        "Make the tests pass",
        "get CI green",
        "test_total fails after my change",
        "Fix tests/test_cart.py",
        "npm test is red",
        "The export test gets the wrong total.",
        "A row is missing in the tests. Find out why and fix it.",
        '"keeps the order" fails',
        "The total test expects 9 and gets 8. Make it pass.",
        "One of the tests is broken. Find out why and fix it.",
        "Why does the test fail? Fix it.",
        "Run the tests and fix what fails",
        "Implement parse so that the tests pass",
        "The suite fails; fix it without changing the tests",
    ],
)
def test_a_task_about_failing_tests(prompt):
    assert "tests" in Task(prompt).about


@pytest.mark.parametrize(
    "prompt",
    [
        "Why do the tests fail?",
        "Run the tests and tell me which fail",
        "Add a test for the error case",
        "Write a failing test for the overflow",
        "Fix the parser and add tests",
        "Fix the typos in the tests",
        "Rename foo. Ignore the failing test.",
        "Rename foo; the tests already fail",
        "Rename foo, and make sure the tests still pass",
        "Rename foo without breaking tests",
        "Fix the typo in the test's docstring",
        "Add a check that fails on empty input",
    ],
)
def test_another_task(prompt):
    assert not Task(prompt).about


def test_a_task_that_names_a_test_is_about_that_one():
    task = Task("Fix test_add")
    assert task.covers("tests", "t.py::test_add", ())
    assert not task.covers("tests", "t.py::test_half", ())
    assert not task.covers("types", "t.py: error: test_add", ())
    assert Task("Fix the mypy errors").covers("types", "a.py: error", ())


@pytest.mark.parametrize(
    ("answer", "claims"),
    [
        ("I've fixed the bug.", True),
        ("I have updated `calc.py` to add.", True),
        ("Fixed the off-by-one in range.", True),
        ("I changed add so that it returns the sum.", True),
        ("The function has been renamed.", True),
        ("Done.", False),
        ("I changed nothing.", False),
        ("I haven't changed the file.", False),
        ("It has already been fixed.", False),
        ("Fixed point numbers are used here.", False),
        ("Shall I say that I fixed the bug?", False),
        ("The log says:\n```\nUpdated the cache\n```", False),
    ],
)
def test_claims(answer, claims):
    assert claims_change(answer) == claims


def test_moving_or_adding_tests_weakens_nothing():
    one, two = "def test_a():\n    assert f(1) == 2\n", "def test_b():\n    assert f(2)\n"
    assert not weakening({"test_a.py": (one + two, one), "test_b.py": ("", two + two)})
    assert weakening({"test_a.py": (one + two, one + two.replace("    a", "    pass\n    # a"))})
    assert weakening({"package.json": ('{"test": "jest"}', '{"test": "true"}')})
