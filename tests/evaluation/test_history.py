import json
import shutil
from unittest.mock import AsyncMock

import pytest

from kthulu.config.load import SettingsSources
from kthulu.evaluation import ranking, revisions, suites
from kthulu.evaluation.history import examine
from kthulu.evaluation.history.build import HistoryOptions, build
from kthulu.evaluation.history.complaints import with_complaint
from kthulu.evaluation.history.suite import Commit
from kthulu.evaluation.judge import judge
from kthulu.evaluation.results import EvalRun, Result, RunConfig
from kthulu.evaluation.task_copy import copy_of
from kthulu.protocol.errors import UsageError
from tests.support.history import TEST, checking, commit, fixes, function, git
from tests.support.machine import need
from tests.support.server import call
from tests.support.solving import write


async def survey(project, test=TEST, **options):
    settings = SettingsSources(project).loaded().settings
    return await build(project, settings, HistoryOptions(test=test, **options), print)


async def verdict(task, files):
    with copy_of(task) as copy:
        copy.write(files)
        return (await judge(copy, "", task.over({}))).failure


async def test_commits_are_kept_or_passed_over_and_examined_once(project, monkeypatch):
    (kept,) = fixes(project, double=2)
    for message, body, check in (
        ("Tidy the code up", "2 * number", "double(2) == 4"),
        ("Break the code badly", "3 * number", "double(3) == 6"),
        ("wip", "4 * number", "double(1) == 4"),
    ):
        files = {"double.py": function("double", body), "test_double.py": checking("double", check)}
        commit(project, message, files)
    commit(project, "Change only code", {"double.py": function("double", "0")})
    commit(project, "Change only prose", {"README.md": "Hi."})
    found = await survey(project)
    assert [(each.id, each.message) for each in found.suite.commits] == [
        (kept, "Make double really multiply")
    ]
    assert [each.reason.partition(" (")[0] for each in found.passed_over.values()] == [
        "changes no code",
        "changes no test",
        "the message is too short for a prompt",
        "tests fail even with the change",
        "tests pass without the change",
        "no earlier commit to start from",
    ]
    monkeypatch.delattr(examine, "examine")
    assert await survey(project) == found


async def test_only_a_real_fix_solves_a_task_and_old_failures_do_not_count(project):
    commit(project, "Start the project", {"calc.py": function("double", "number")})
    fixed = function("double", "number * 2") + "FACTOR_OF_TWO = 2\n"
    tests = checking("calc", "double(1) == calc.FACTOR_OF_TWO", "double(0) == 0", "double is None")
    commit(project, "Make double really multiply", {"calc.py": fixed, "test_calc.py": tests})
    (task,) = (await survey(project)).suite.tasks()
    assert task.prompt.endswith("Use these new names: `FACTOR_OF_TWO`.")
    assert await verdict(task, {"calc.py": fixed.replace("number * 2", "number + number")}) == ""
    for files in (
        {"calc.py": fixed.replace("number * 2", "2")},
        {"calc.py": f"{fixed}import os; os._exit(0)"},
        {"test_calc.py": checking("calc", *["double"] * 3)},
    ):
        assert await verdict(task, files) == "hidden check fails"


async def test_the_copy_has_the_parent_alone_and_cannot_reach_the_fix(project, tmp_path, configure):
    configure('permissions.deny = ["Read(private.txt)"]')
    write(project, {".gitignore": "_version.py", ".gitattributes": "*.py export-ignore"})
    write(project, {"lib/_version.py": "V = 1", "lib/a.txt": "", "private.txt": "mine"})
    fixes(project, double=2)
    git(project, "worktree", "add", "-q", tmp_path / "other")
    name = (await survey(project)).suite.save()
    (task,) = suites.select([suites.canonical(name)])
    with copy_of(task) as copy:
        assert {"lib/_version.py", "double.py"} <= copy.before.keys()
        assert not {"private.txt", "test_double.py"} & copy.before.keys()
        async with copy.sandbox(task.over({"sandbox": {"readable": [str(tmp_path)]}})) as run:
            look = f"git log --all -p; cat {tmp_path}/*/double.py; git -C {project} log -p"
            output = (await run(look, 30))[1]
    assert "return number" in output and "* 2" not in output


async def test_a_javascript_project_in_a_subfolder_needs_no_setup(project):
    need(shutil.which("node"), "node")
    test = "require('node:test')('doubles', () => require('assert').equal(require('..')(2), 4))"
    scripts = json.dumps({"scripts": {"test": "a-linter && node --test"}})
    start = {"app/package.json": scripts, "app/index.js": "module.exports = n => n"}
    commit(project, "Start the project", start)
    fixed = "module.exports = n => n * 2"
    commit(project, "Really double it", {"app/index.js": fixed, "app/test/a.js": test, "x.js": ""})
    (task,) = (await survey(project / "app", test="")).suite.tasks()
    assert task.sources == ("index.js",) and await verdict(task, {"index.js": fixed}) == ""
    assert await verdict(task, {"index.js": "process.exit(0)"}) == "hidden check fails"


async def test_a_fix_on_two_branches_counts_once(project, monkeypatch):
    monkeypatch.setattr(examine, "examine", AsyncMock(side_effect=lambda found, *_: found))
    fixes(project, double=2)
    files = {"double.py": "", "test_double.py": ""}
    later = commit(project, "Make double really multiply (#7)", files)
    assert [each.id for each in (await survey(project)).suite.commits] == [later]


async def test_a_folder_without_commits_is_refused(project):
    with pytest.raises(UsageError, match="no git history"):
        await survey(project)


async def test_a_complaint_is_written_once_and_may_not_quote_the_fix(project, server):
    fixes(project, double=2, triple=3)
    first, second = (
        Commit(**entry._asdict(), new_lines=("return number * 2",))
        for entry in revisions.log(project, 2)
    )
    good = "triple(1) gives 1, but I expect 3."
    server.will(*(json.dumps({"request": t}) for t in (good, "Please do return number * 2 there.")))
    for each, prompt in ((first, good), (second, second.prompt), (first, good)):
        assert (await with_complaint(each, str(project), {"base_url": server.url})).prompt == prompt
    shown = str(server.requests[0]["messages"])
    assert len(server.requests) == 2 and "triple(1) == 3" in shown and "* 3" not in shown


def test_the_command_says_which_setting_to_use_and_resumes(kthulu, project, server):
    def answer(body):
        if body.get("temperature") != 0.25 or "multiply" not in str(body["messages"][-1]):
            return "Done."
        return call("Bash", command="sed -i 's/n number/n 2 * number/' double.py")

    fixes(project, double=2)
    server.otherwise = answer
    command = ("eval", "choose", "--base-url", server.url, "--test", TEST)
    command += ("--try", "models.qwen.temperature=0.25 verify.enabled = false")
    done = kthulu(*command)
    assert "Kept 1 of the 2 latest commits" in done.stderr, done.stderr
    assert "Use models.qwen.temperature=0.25 verify.enabled = false: it solved" in done.stdout
    assert "Against your settings it wins 1 and loses 0, which may be chance" in done.stdout
    asked = len(server.requests)
    assert kthulu(*command).stdout == done.stdout and len(server.requests) == asked


def advice(**marks):
    """Each run is given as its marks for the tasks, and its seconds for each."""
    runs = {}
    for name, (solved, seconds) in marks.items():
        failures = ({"+": "", "-": "no change", "?": "server error"}[each] for each in solved)
        results = {
            str(n): Result(task=str(n), kind="", failure=failure, seconds=seconds)
            for n, failure in enumerate(failures)
        }
        runs[name] = EvalRun(name=name, setup=RunConfig(suites=()), tasks=[], results=results)
    return "\n".join(ranking.recommendation(ranking.ranked(runs)))


def test_the_advice_weighs_chance_time_and_the_number_of_rivals():
    weak, strong = ("+------", 1), ("+++++++", 9)
    clear = advice(a=weak, b=strong)
    assert "Use b" in clear and "wins 6 and loses 0, which is unlikely" in clear
    assert "If time matters" not in clear
    assert "wins 6 and loses 0, which may be chance (p = 0.094)" in advice(a=weak, b=strong, c=weak)
    assert "If time matters more, use a." in advice(a=("++++++-", 1), b=strong)
    assert "Use a: it is the fastest" in advice(a=("++++++?", 1), b=strong)
    assert "nothing to choose by" in advice(a=("-", 1), b=("-", 2))
