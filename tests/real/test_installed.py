"""Installed outside the checkout, the command changes code with a real model."""

import runpy
import shutil
import subprocess
import sys

import pytest

from tests.support.machine import ROOT

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_adds_a_function(source, real_model, project, tmp_path):
    copy = tmp_path / "copy"
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    (copy / "web").mkdir()  # the hook alone: building the dashboard has a test of its own
    shutil.copy(ROOT / "web/hatch_build.py", copy / "web")
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    programs = tmp_path / "venv/bin"
    if source == "wheel":
        run(programs / "pip", "wheel", "--no-deps", copy, cwd=tmp_path)
        package = next(tmp_path.glob("kthulu-*.whl"))
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init"], ["add", "."], [*author, "commit", "-m", "copy"]):
            run("git", *step, cwd=copy)
        package = f"git+file://{copy}"
    locked = ["--constraint", ROOT / "requirements/base.txt"]
    run(programs / "pip", "install", "--no-compile", *locked, package, cwd=tmp_path)
    shutil.rmtree(copy)

    (project / "calc.py").write_text("def add(a, b):\n    return a + b\n")
    prompt = "Add a function multiply(a, b) to calc.py"
    run(programs / "kthulu", "-y", "--model", real_model, "-p", prompt, cwd=project)
    calc = runpy.run_path(str(project / "calc.py"))
    assert (calc["add"](2, 3), calc["multiply"](2, 3)) == (5, 6)
