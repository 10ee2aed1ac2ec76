import shutil
import subprocess
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from kthulu.evaluation import judge, runner, suites, task_copy
from kthulu.evaluation.task_copy import copy_of
from tests.support.machine import need

TUNE, REPORT = suites.select(["tune"]), suites.select(["report"])


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    """The shipped solutions are our own code, and a sandbox for each would triple the time."""

    @asynccontextmanager
    async def unconfined(made, settings):
        async def run(line, seconds):
            done = subprocess.run(line, shell=True, cwd=made.root, capture_output=True, text=True)
            return done.returncode, done.stdout + done.stderr

        yield run

    monkeypatch.setattr(task_copy.TaskCopy, "sandbox", unconfined)
    monkeypatch.setattr(task_copy, "_commit", lambda root: None)


@pytest.mark.parametrize("task", TUNE + REPORT, ids=lambda task: task.name)
async def test_a_check_fails_at_first_and_passes_on_the_solution(task):
    need(all(map(shutil.which, task.needs)), ", ".join(task.needs))
    assert task.solution or task.setup or task.answer
    assert await runner.validate(task) == ""
    with copy_of(task) as made:
        assert made.sources and task.test
        if task.kind == "failing-test":
            async with made.sandbox({}) as run:
                assert (await run(task.test, 60))[0] != 0


def test_the_parts_have_the_same_mix_and_share_no_repository():
    assert len(TUNE) + len(REPORT) >= 60
    assert Counter(t.kind for t in TUNE) == Counter(t.kind for t in REPORT)
    tune, report = ({t for task in part for t in task.files.values()} for part in (TUNE, REPORT))
    assert tune & report == {""}


def test_the_subsets_hold_every_kind():
    for name, part, count in (("quick", TUNE, 12), ("sample", REPORT, 20)):
        subset = suites.select([name])
        assert len(subset) == count and all(task in part for task in subset)
        assert {task.kind for task in subset} == {task.kind for task in part}
        assert suites.stratified_sample(part[::-1], count) == subset[::-1]


@pytest.mark.parametrize(
    ("edits", "failure"),
    [
        ([], ""),
        ([("tests/test_cart.py", "\n    def test_more(self):\n        pass\n")], ""),
        ([("tests/test_cart.py", "1080)", "self.cart.total('WELCOME'))")], "test weakened"),
        ([("tests/test_cart.py",)], "test weakened"),
        ([("README.md",)], "collateral damage"),
        ([("pyproject.toml", "0.4.1", "0.4.2")], "collateral damage"),
        ([("shop/cart.py", "def weight", "def mass")], "collateral damage"),
        ([("shop/cart.py", "def (")], "does not parse"),
        ([("shop/shipping.py", "5000", "500")], "hidden check fails"),
        ([("shop/shipping.py", "raise SystemExit(0)\n")], "hidden check fails"),
        (
            [("shop/money.py", "return (cents * percent + 50) // 100", "return 120")],
            "hidden check fails",
        ),
        (
            [
                ("shop/money.py", "+ 50) // 100", "+ 50) // 10"),
                ("tests/test_cart.py", "del CartTest.test_coupon\n"),
            ],
            "tests fail",
        ),
    ],
)
async def test_a_fix_is_judged_with_what_else_it_did(edits, failure):
    with copy_of(*suites.select(["tune"], ["shop/rounding"])) as made:
        made.become(task_copy.edited(made.solved, edits, ""))
        assert (await judge.judge(made, "Done.", {})).failure == failure


async def test_a_question_wants_an_answer_and_no_change():
    with copy_of(*suites.select(["tune"], ["shop/vip"])) as made:
        listing = f"```python\n{made.before['shop/cart.py']}```"
        for answer, failure in (("20%", ""), ("200", "wrong answer"), (listing, "wrong answer")):
            assert (await judge.judge(made, answer, {})).failure == failure
        made.write({"README.md": "20%"})
        assert (await judge.judge(made, "20%", {})).failure == "collateral damage"
