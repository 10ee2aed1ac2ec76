"""The wheel gets the dashboard where it can be built, and is whole where it cannot."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.machine import ROOT, need

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]
UV = Path(sys.executable).with_name("uv")


@pytest.fixture
def build(tmp_path):
    """Builds a copy of the project; gives the wheel's files and what the build said."""
    copy = tmp_path / "copy"
    for name in ("src", "web"):
        ignored = shutil.ignore_patterns("__pycache__", "node_modules", "suite")
        shutil.copytree(ROOT / name, copy / name, ignore=ignored)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)

    def run(*options, path=os.environ["PATH"]):
        command = [UV, "build", "--python", sys.executable, *options, copy]
        done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True)
        assert done.returncode == 0, done.stderr
        with zipfile.ZipFile(next(copy.glob("dist/*.whl"))) as wheel:
            return wheel.namelist(), done.stderr.decode()

    return run


def test_a_wheel_made_from_the_sdist_has_it(build):
    need(shutil.which("npm"), "npm")
    files, said = build()
    assert "kthulu/api/dashboard/index.html" in files, said
    assert any(name.startswith("kthulu/api/dashboard/assets/Plot") for name in files)


@pytest.mark.parametrize("cause", ["npm is not on PATH", "No registry today"])
def test_without_a_working_npm_the_rest_is_built(build, tmp_path, cause):
    if "registry" in cause:
        (tmp_path / "npm").write_text(f"#!/bin/sh\necho {cause}; exit 1\n")
        (tmp_path / "npm").chmod(0o755)
    files, said = build("--wheel", path=str(tmp_path))
    assert "kthulu/api/pages.py" in files
    assert not [name for name in files if "/dashboard/" in name]
    assert "without its dashboard" in said and cause in said
