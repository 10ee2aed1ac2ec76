"""CI's second look at a failed test lets only a rare failure through."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "scripts/rerun-failed"
COUNTING = """
import pathlib, pytest

@pytest.mark.parametrize("name", {names})
def test_it(name):
    with pathlib.Path(name).open("a") as file:
        file.write("x")
        assert file.tell() not in {failing}
"""


@pytest.mark.parametrize(
    ("folder", "names", "failing", "status", "runs"),
    [
        ("tools", ["a"], [1], 0, 4),
        ("tools", ["a"], [1, 3], 1, 3),
        ("tools", ["a", "b", "c"], [1], 1, 1),
        ("privacy", ["a"], [1], 1, 1),
        ("secrets", ["a"], [1], 1, 1),
    ],
)
def test_which_failures_pass(tmp_path, monkeypatch, folder, names, failing, status, runs):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tests := tmp_path / "tests" / folder).mkdir(parents=True)
    (tests / "test_it.py").write_text(COUNTING.format(names=names, failing=failing))
    command = [SCRIPT, sys.executable, "-m", "pytest", "-p", "xdist.plugin"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, (tmp_path / "a").read_text()) == (status, "x" * runs), done.stdout
    assert ("FLAKY" in done.stdout) == (not status)
