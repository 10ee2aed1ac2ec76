import os
import shutil
import subprocess
import sys
import venv

import pexpect
import pytest

from kthulu.config.settings import Settings
from kthulu.evaluation import runner
from kthulu.evaluation.task import read_tasks
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.training.collect.collector import collect
from kthulu.training.practice import store
from kthulu.training.practice.run import PracticeOptions, practise
from tests.support.boss import no_gpu_and_no_boss_left  # noqa: F401
from tests.support.machine import KTHULU, need
from tests.support.server import Server, call
from tests.support.solving import write

TEST = f"{os.path.realpath(sys.executable)} -S -m unittest {{files}}"
ADD = "def add(a, b):\n    return a + b\n"
TWICE = "def twice(a):\n    return a * 2\n"
"""By its name, it is held out."""


def checking(*expressions, module="calc"):
    lines = "".join(f"        self.assertTrue({module}.{each})\n" for each in expressions)
    head = f"import unittest, {module}\n\nclass T(unittest.TestCase):\n    def test_it(self):\n"
    return head + lines


@pytest.fixture
def run(project, server):
    write(project, {"calc.py": ADD, "test_calc.py": checking("add(2, 3) == 5")})

    async def go(**options):
        usual = {"count": 1, "kinds": ("break",), "test": TEST}
        return await practise(
            project, {"base_url": server.url}, PracticeOptions(**usual | options), print
        )

    return go


def gathered():
    return collect(Settings())


def tree(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


def test_the_command_teaches_from_the_original_and_goes_on(kthulu, project, server, configure):
    configure('[models."*"]\ndriver = "guided"')
    files = {"calc.py": f"{ADD}\n\n{TWICE}".replace("\n", "\r\n")}
    write(project, files | {"test_calc.py": checking("add(2, 3) == 5", "twice(4) == 8")})
    before = tree(project)
    command = ("train", "practice", "--base-url", server.url, "--teacher", "original")
    for _ in range(2):
        done = kthulu(*command, "--test", TEST, "--count", 1)
        assert done.stdout == "Solved 1 of 1. Held out for the gate: 1 made fault.\n", done.stderr
    assert tree(project) == before and not server.requests
    (practice,) = store.stored()
    assert sorted(each.kind for each in practice.exercises.values()) == ["blank", "break"]
    found = gathered()
    assert {each.task for each in found.examples} == {"practice:add"}
    # Where a prompt does not quote the name, the driver first asks which function is meant.
    answers = [each.messages[-1]["content"] for each in found.examples]
    code = [each for each in answers if each != "The function that has to change is `add`."]
    assert [each.endswith("return a + b\n```") for each in code] == [True, True]
    assert "twice" in store.held_out_tasks()[0].prompt


def test_the_command_asks_before_a_download(run, project, server, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    arguments = ["train", "practice", "--model", "some/model", "--test", TEST]
    child = pexpect.spawn(KTHULU, arguments, cwd=project, timeout=60)
    child.expect(r"some/model.*\] ")
    child.sendline("n")
    child.expect("is not downloaded")
    child.expect(pexpect.EOF)
    assert child.wait() and not server.headers


async def test_a_held_out_task_is_sound_and_outlasts_changes(run, project):
    write(project, {"calc.py": TWICE, "test_calc.py": checking("twice(4) == 8")})
    await run(count=0)
    (task,) = store.held_out_tasks()
    write(project, {"calc.py": TWICE.replace("a * 2", "a + a")})
    await run(count=0)
    assert store.held_out_tasks() == [task]
    assert await runner.validate(task) == ""
    settings = task.over({"solve": {"attempts": 5}})
    assert settings["solve"]["attempts"] == 1 and not settings["verify"]["trials"]


async def test_a_failure_is_set_again_for_a_teacher_and_makes_a_pair(run, server, monkeypatch):
    monkeypatch.setattr("kthulu.training.practice.prompts.digest", lambda _: "0")  # with the path
    server.will(call("Write", file_path="tests/conftest.py", content="#"), "Done.")
    assert (await run()).solved == 0 and not gathered().examples
    assert (await run(teacher="original")).solved == 1
    found = gathered()
    (example,) = found.examples
    called = [c["function"]["name"] for m in example.messages for c in m.get("tool_calls", ())]
    assert (called, example.model) == (["Read", "Edit"], "original")
    assert "conftest" in str(found.pairs[0].rejected) and found.pairs[0].chosen[0]["tool_calls"]


async def test_a_new_file_that_switches_the_tests_off_solves_nothing(run, server):
    server.intent["test_change_requested"] = "yes"  # so that the session itself lets it pass
    server.will(call("Write", file_path="conftest.py", content="#"), "Done.")
    assert (await run(test=f"test -e conftest.py || {TEST}")).solved == 0
    assert next(store.stored()).attempts[0].failure == "tests changed"


async def test_a_teacher_is_sought_on_the_students_server_unless_it_is_a_file(run, tmp_path):
    with pytest.raises(KthuluError, match="Give --teacher one of"):
        await run(teacher="large")
    (file := tmp_path / "large.gguf").write_text("not a model")
    with pytest.raises(KthuluError, match="GGUF"):
        await run(teacher=str(file))


async def test_a_teacher_is_driven_as_the_student_and_not_given_its_key(run, configure):
    configure('api_key = "of-the-student"\n[models.qwen3]\ndriver = "guided"')
    teacher = Server()
    try:
        teacher.routes["/v1/models"] = {"data": [{"id": "large-70b", "max_model_len": 9000}]}
        teacher.will("return a + b")
        assert (await run(teacher="large", teacher_base_url=teacher.url)).solved == 1
    finally:
        teacher.close()
    assert "of-the-student" not in str(teacher.headers)
    assert [(e.model, e.driver) for e in gathered().examples] == [("large-70b", "guided")]


async def test_the_model_cannot_find_the_original(run, server, project, home, configure):
    configure(f'sandbox.readable = ["{project.parent}"]')  # as if it were not under /tmp
    (project / "calc.py").unlink()
    venv.create(project / ".venv", symlinks=True)
    (site,) = project.glob(".venv/lib/*/site-packages")
    write(site, {"editable.pth": f"{project}/src\n", "needed/__init__.py": "", "calc.py": ADD})
    sources = {"src/calc.py": f"import needed\n{ADD}", "src/calc.py.orig": ADD}
    write(project, sources | {".gitignore": ".venv\nbuild\n", "build/calc.py": ADD})
    git = "git init -q && git add -A && git -c user.name=a -c user.email=a@b commit -qm start"
    subprocess.run(git, shell=True, cwd=project, check=True)
    search = f"grep -Rs 'a + b' . {project} {home}; git log -p; git -C {project} log -p; ls {site}"
    server.will(call("Bash", command=search), call("Read", file_path=str(project / "src/calc.py")))
    assert (await run(test="")).attempted == 1
    seen = "".join(m["content"] for m in server.requests[2]["messages"])
    assert "def add" in seen and "needed" in seen and "a + b" not in seen


async def test_only_functions_whose_results_are_tested_become_tasks(run, project):
    unchecked = "def grow(a):\n    print(a + 1)\n\n\ndef gap(a):\n    return a - 1\n"
    files = {"calc.py": f"{unchecked}\n\n{ADD}", "copy.py": ADD}
    write(project, files | {"test_calc.py": checking("add(2, 3) == 5", "grow(1) or True")})
    write(project, {"test_a.py": "raise Exception", "test_b.py": "raise Exception"})
    with pytest.raises(KthuluError, match="No function was found"):
        await run(kinds=("break", "blank"))


async def test_tests_that_are_missing_or_fail_are_named(run, project):
    write(project, {"calc.py": ADD.replace("+", "-")})
    with pytest.raises(KthuluError, match=r"test_calc\.py` fails with nothing broken .*test_it"):
        await run()
    (project / "test_calc.py").unlink()
    with pytest.raises(KthuluError, match="No tests were found"):
        await run(test="")


async def test_the_time_limit_ends_it_between_tasks(run, project, server, monkeypatch):
    options = PracticeOptions(count=9, minutes=1.5, teacher="original", test=TEST)
    said = []
    student = {"base_url": server.url}
    monkeypatch.setattr(
        "kthulu.training.practice.run.monotonic", lambda: 100 * str(said).count("✓")
    )
    tally = await practise(project, student, options, said.append)
    assert (tally.attempted, tally.ended) == (1, "The time is up.")


async def test_javascript_is_practised_with_the_tests_that_are_found(run, project):
    need(shutil.which("node"), "node")
    for name in ("calc.py", "test_calc.py"):
        (project / name).unlink()
    test = "require('assert').equal(require('./calc').add(2, 3), 5);\n"
    code = "function add(a, b) {\n  return a + b;\n}\nmodule.exports = { add };\n"
    write(project, {"calc.js": code, "calc.test.js": test})
    assert (await run(teacher="original", test="")).solved == 1


def test_a_task_file_cannot_bring_settings(tmp_path):
    (tmp_path / "task.toml").write_text('prompt = "x"\ntest = "y"\n[origin]\nfolder = "/"')
    with pytest.raises(UsageError, match="no key `origin`"):
        read_tasks(tmp_path / "task.toml")
