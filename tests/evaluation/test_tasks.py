import gzip
import json
import os
import sys
from hashlib import sha256
from pathlib import Path

import pytest

from kthulu.evaluation import report, results, runner, statistics, suites
from kthulu.evaluation.judge import judge
from kthulu.evaluation.task_copy import MAX_READ_BYTES, copy_of
from kthulu.protocol.errors import UsageError


def select(path):
    return suites.select([str(path)])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_as_people_save_it(tasks, encoding):
    clean = select(tasks.folder)
    text = tasks.file.read_text().replace("prompt", "Prompt").replace("\n", "  \r\n\r\n")
    tasks.add(text=text.encode(encoding))
    assert select(tasks.folder) == select(tasks.file) == select(tasks.file.parent) == clean


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("prompt = ", "task.toml"),
        ('prompt = "x"', "needs a prompt, and a test"),
        ('test = "true"', "prompt"),
        ('prompt = "x"\ntset = "true"', "tset"),
        ("version = 2", "Upgrade"),
        ("tasks = 3", "must be a table"),
        ('prompt = "x"\ntest = "true"\nrepo = "gone"', "not a folder"),
        ('prompt = "x"\ntest = "true"\nfiles."../x" = ""', "relative path"),
        ('prompt = "x"\ntest = "true"\n[tasks.".."]', "relative path"),
        ('prompt = "x"\nanswer_matches = "("', "unterminated"),
        ('prompt = "a"\ntest = "b"\nfiles = {"a\\u0000" = ""}', "NUL"),
    ],
)
def test_a_faulty_file_is_explained(tasks, text, words):
    with pytest.raises(UsageError, match=words):
        select(tasks.add(text=text))


async def test_a_check_that_measures_nothing_is_found_out(tasks):
    (always,) = select(tasks.add(text='prompt = "x"\ncheck = "true"'))
    assert "nothing done" in await runner.validate(always)
    (never,) = select(tasks.add(text='prompt = "x"\ncheck = "false"\nsolution = [["a", "b"]]'))
    assert "with the solution" in await runner.validate(never)


async def test_hidden_files_are_not_written_through_a_link(tasks, tmp_path):
    hidden = tasks.file.with_name("hidden") / "checks"
    hidden.mkdir(parents=True)
    (hidden / "more.sh").write_text("true\n")
    (outside := tmp_path / "outside").mkdir()
    with copy_of(*select(tasks.add(text='prompt = "x"\ncheck = "sh checks/more.sh"'))) as copy:
        assert "checks/more.sh" not in copy.before
        (copy.root / "checks").symlink_to(outside)
        assert (await judge(copy, "", {})).failure == ""
    assert not any(outside.iterdir()) and not copy.root.exists()


async def test_humaneval_is_found_in_its_package(tmp_path, monkeypatch):
    problem = {
        "task_id": "HumanEval/7",
        "prompt": 'def half(n):\n    """Half of n."""\n',
        "entry_point": "half",
        "canonical_solution": "    return n / 2\n",
        "test": "def check(candidate):\n    assert candidate(3) == 1.5\n",
    }
    data = tmp_path / "human_eval" / "data"
    data.mkdir(parents=True)
    (data.parent / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UsageError, match="pip install"):
        select("humaneval")
    (data / "HumanEval.jsonl.gz").write_bytes(gzip.compress(json.dumps(problem).encode() + b"\n"))
    (task,) = select("humaneval")
    assert task.name == "humaneval/7" and await runner.validate(task) == ""


async def test_a_polyglot_exercise_hides_its_tests_and_its_example(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for language, source, test, text in (
        ("python", "leap.py", "leap_test.py", "from leap import *\ndef test(): assert leap(4)\n"),
        ("javascript", "leap.js", "leap.spec.js", "test('a', f);\nxtest('b', f);\n"),
    ):
        files = {
            ".meta/config.json": json.dumps({"files": {"solution": [source], "test": [test]}}),
            ".meta/example": "the answer",
            ".docs/instructions.md": "Tell leap years.\n",
            source: "",
            test: text,
        }
        for name, content in files.items():
            path = tmp_path / "polyglot" / language / "exercises/practice/leap" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
    javascript, python = select(tmp_path / "polyglot")
    assert javascript.hidden == {"leap.spec.js": "test('a', f);\ntest('b', f);\n"}
    assert select(tmp_path / "polyglot/python") == [python]
    assert "Tell leap years." in python.prompt and "leap.py" in python.prompt
    with copy_of(python) as copy:
        assert sorted(copy.before) == [".docs/instructions.md", "leap.py"]
        assert (await judge(copy, "", {})).failure == "no change"
        copy.write({"leap.py": "def leap(year): return year % 4 == 0\n"})
        assert (await judge(copy, "", {})).failure == ""


def test_the_statistics_match_published_tables():
    assert statistics.wilson_interval(8, 20) == pytest.approx((0.2188, 0.6134), abs=1e-4)
    assert statistics.wilson_interval(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)
    assert (
        statistics.two_sided_sign_test(9, 1)
        == statistics.two_sided_sign_test(1, 9)
        == pytest.approx(0.0215, abs=1e-4)
    )
    assert statistics.two_sided_sign_test(0, 0) == statistics.two_sided_sign_test(3, 3) == 1


def test_the_result_of_a_task_that_is_gone_leaves_nothing_to_run():
    done = {name: results.Result(task=name, kind="other") for name in ("kept", "gone")}
    setup = results.RunConfig(suites=())
    run = results.EvalRun(
        name="a", kthulu_version="1", started=0, setup=setup, tasks=["kept"], results=done
    )
    assert not any(line.startswith("Left") for line in report.summary(run))


@pytest.fixture
def large_table(tasks):
    """A task whose test reads the last line of a file that is too large to be held as text."""
    path = tasks.add(text='prompt = "x"\ntest = "tail -1 table | grep 4"\nkeep = "table"')
    (path.with_name("repo") / "table").write_text("0\n" * MAX_READ_BYTES + "5\n")
    return select(path)[0]


async def test_changing_a_large_kept_file_solves_nothing(large_table):
    with copy_of(large_table) as copy:
        (copy.root / "table").write_text("0\n" * MAX_READ_BYTES + "4\n")
        assert (await judge(copy, "", {})).failure == "collateral damage"


@pytest.mark.parametrize("text", ["short", "1\n" * (MAX_READ_BYTES + 1)], ids=["less", "as long"])
def test_a_large_file_is_put_back_whole(large_table, text):
    with copy_of(large_table) as copy:
        original = (table := copy.root / "table").read_bytes()
        table.write_text(text)
        copy.become(copy.before)
        assert sha256(table.read_bytes()).digest() == sha256(original).digest()
