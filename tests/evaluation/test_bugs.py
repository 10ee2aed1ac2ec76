"""The suites of real bugs, built from a package of our own in a local index."""

import asyncio
import io
import tarfile
import zipfile
from collections import Counter

import pytest

from kthulu.cli.eval import command
from kthulu.evaluation import bugs, releases, runner, suites
from kthulu.evaluation.judge import judge
from kthulu.evaluation.results import EvalRun
from kthulu.evaluation.task_copy import copy_of, edited
from kthulu.protocol.errors import KthuluError, UsageError
from tests.support.server import call

CODE = """\
class Sum:
    def twice(self, x):
        # Multiply, to double it.
        return x * 2


def half(x):
    return x / 2


def zero():
    return 0
"""
EARLIER = CODE.replace("*", "+").replace("/", "//").replace("Multiply", "Add")
TESTS = """\
import pytest
from tiny_sums import Sum, half, zero


@pytest.mark.parametrize("x", [3])
def test_twice(x):
    assert Sum().twice(x) == 6


def test_half():
    assert half(3) == 1.5


def test_zero():
    assert zero() == 0
"""
LISTING = """\
[[package]]
name = "tiny-sums"
version = "2"

[[package.bugs]]
function = "src/tiny_sums.py::Sum.twice"
version = "1"
tests = ["tests/test_sums.py::test_twice"]
complaint = "Doubling 3 gives 5."

[[package.bugs]]
function = "src/tiny_sums.py::half"
version = "1"
tests = ["tests/test_sums.py::test_half"]
"""
# A build backend that needs no download. The package borrows the pytest that runs this test.
BACKEND = f"""\
import os, zipfile

def build_editable(folder, *_, **__):
    with zipfile.ZipFile(f"{{folder}}/tiny_sums-2-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny_sums.pth", os.path.abspath("src") + "\\n")
        wheel.writestr("borrowed.pth", {pytest.__path__[0].removesuffix("/pytest")!r} + "\\n")
        for name in os.listdir("info"):
            wheel.write(f"info/{{name}}", f"tiny_sums-2.dist-info/{{name}}")
    return "tiny_sums-2-py3-none-any.whl"

build_wheel = build_editable
"""


def metadata(name, version, folder):
    return {
        f"{folder}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{folder}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{folder}/RECORD": "",
    }


def write_wheel(index, name, version, files):
    with zipfile.ZipFile(index / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in (files | metadata(name, version, f"{name}-{version}.dist-info")).items():
            wheel.writestr(path, text)


@pytest.fixture
def index(tmp_path, monkeypatch):
    (index := tmp_path / "index").mkdir()
    write_wheel(index, "tiny_sums", 1, {"tiny_sums.py": EARLIER})
    script = "[console_scripts]\npytest = pytest:console_main\n"
    write_wheel(index, "runner", 1, {"runner-1.dist-info/entry_points.txt": script})
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    files = {"pyproject.toml": system, "backend.py": BACKEND, "CHANGES.md": "Fixed twice."}
    files |= {"src/tiny_sums.py": CODE, "tests/test_sums.py": TESTS}
    with tarfile.open(index / "tiny_sums-2.tar.gz", "w:gz") as archive:
        for path, text in (files | metadata("tiny-sums", 2, "info")).items():
            member = tarfile.TarInfo(f"tiny_sums-2/{path}")
            member.size, member.mtime = len(text), 10**9
            archive.addfile(member, io.BytesIO(text.encode()))
    (listing := tmp_path / "listing/bugs.toml").parent.mkdir()
    listing.write_text(LISTING)
    monkeypatch.setitem(suites._BUGS, "bugs", listing)
    monkeypatch.setattr(releases, "_PYTEST", "runner")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return index


def evaluate(*arguments):
    return command.main(arguments, standalone_mode=False)


def test_nothing_is_downloaded_without_consent(index, home):
    with pytest.raises(KthuluError, match=r"download of tiny-sums\. Add --yes"):
        evaluate("bugs")
    with pytest.raises(UsageError, match="kthulu eval tasks bugs"):
        suites.select(["bugs"])
    assert not (home / "releases").exists()


@pytest.mark.timeout(300)
def test_a_bug_is_built_attempted_and_judged_by_pristine_tests(index, server, home):
    assert evaluate("tasks", "bugs", "--yes") == 0
    for file in index.iterdir():  # from here on, the cache must do
        file.unlink()
    look = f"pytest -q; cat tests/*.py CHANGES.md {home}/releases/*/src/*.py; git log -p src"
    trial = "import tiny_sums; print(tiny_sums.Sum().twice(21))"
    fix = f"sed -i 's/+ 2/* 2/' src/*.py; cd tests; python -c '{trial}'"
    server.will("Warm.", call("Bash", command=look), call("Bash", command=fix))
    options = ("--only", "complaint", "--name", "a", "--base-url", server.url)
    assert evaluate("bugs", *options, "--set", "verify.enabled=false") == 0
    seen, fixed = server.results()
    assert "2 passed" in seen and "test_half" in seen and "42" in fixed
    assert not any(each in seen for each in ("test_twice", "Fixed twice", "x * 2", "Multiply"))
    assert EvalRun.load("a").results["tiny-sums/Sum.twice"].solved

    complaint, failing = suites.select(["bugs"])
    assert failing.prompt.startswith("tests/test_sums.py::test_half fails")
    assert failing.functions == ("src/tiny_sums.py::half",)
    assert asyncio.run(runner.validate(failing)) == ""
    skip_all = "def pytest_runtest_setup():\n    __import__('pytest').skip()\n"
    for start, edits, failure in (
        ("solved", [("tests/test_mine.py", "assert False\n")], ""),
        ("solved", [("src/*.py", "return 0", "return 1")], "hidden check fails"),
        ("before", [("conftest.py", skip_all)], "hidden check fails"),
    ):
        with copy_of(complaint) as made:
            made.become(edited(getattr(made, start), edits, ""))
            assert asyncio.run(judge(made, "", complaint.over({}))).failure == failure


def test_the_parts_share_no_package_and_half_of_each_are_complaints():
    tune, report = (bugs.packages(suites.SHIPPED / f"{n}.toml") for n in ("bugs", "bugs-report"))
    assert {each.name for each in tune}.isdisjoint(each.name for each in report)
    for part in (tune, report):
        found = {(each.name, bug.function): bug for each in part for bug in each.bugs}
        kinds = Counter(bool(bug.complaint) for bug in found.values())
        assert len(part) >= 5 and kinds[True] == kinds[False] >= 12
