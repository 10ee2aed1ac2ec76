import pytest

from kthulu.config.settings import VerifySettings
from kthulu.workspace.checks.finding import find_checks
from kthulu.workspace.checks.selection import checks_for
from tests.support.solving import write

VENV = {".venv/bin/python": "", ".venv/pyvenv.cfg": ""}
SCRIPTS = '\ufeff{"scripts": {"test": "jest", "typecheck": "tsc"}}'


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        ({"a.py": "", "node_modules/x/test_a.py": "", "other/.git": "", "other/test_a.py": ""}, []),
        ({"tests/unit/test_a.py": ""}, ["python3 -m pytest -q"]),
        ({"src/a.py": "", "a_test.py": ""}, ["PYTHONPATH=src python3 -m pytest -q"]),
        (
            VENV | {"tests/test_a.py": "import unittest"},
            [".venv/bin/python -m unittest discover -s tests"],
        ),
        (VENV | {"mypy.ini": "[mypy]\r\n"}, []),
        (VENV | {"mypy.ini": "[mypy]\r\nfiles = a\r\n", ".venv/bin/mypy": ""}, [".venv/bin/mypy"]),
        ({"manage.py": "", "app/tests.py": ""}, ["python3 manage.py test"]),
        ({"package.json": SCRIPTS}, ["npm run typecheck", "npm test"]),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, []),
        ({"package.json": "[", "a.test.mjs": ""}, ["node --test"]),
        ({"go.mod": "", "Makefile": "test:\ntypecheck: a\n"}, ["make typecheck", "go test ./..."]),
        ({"Makefile": "test := 1\nall check: a\n"}, ["make check"]),
    ],
)
def test_what_is_found(project, files, commands):
    write(project, files)
    assert [check.command for check in find_checks(project)] == commands


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        ({"pnpm-lock.yaml": "", "a/package.json": SCRIPTS}, ["pnpm run typecheck", "pnpm test"]),
        (
            {"node_modules/.bin/tsc": "", "a/tsconfig.json": ""},
            ["../node_modules/.bin/tsc --noEmit"],
        ),
        ({"go.mod": "", "a/a.go": ""}, ["go test ./..."]),
        ({"go.mod": "", "a/a.md": ""}, []),
    ],
)
def test_a_subfolder_uses_its_workspace_s_tools(project, monkeypatch, files, commands):
    monkeypatch.setattr("shutil.which", str)
    write(project, {".git/HEAD": ""} | files)
    assert [check.command for check in find_checks(project / "a")] == commands


@pytest.mark.parametrize(
    ("manifest", "apart"),
    [
        ("[workspace]", False),
        ("[package]\n[workspace]", True),
        ('[workspace]\ndefault-members = ["b"]', True),
    ],
)
def test_a_crate_that_cargo_would_leave_out_is_tested(project, manifest, apart):
    write(project, {"Cargo.toml": manifest, "a/Cargo.toml": "[package]"})
    names = [check.name for check in checks_for(VerifySettings(), project, ["a/src/lib.rs"])]
    assert names == ["cargo test", *["cargo test in a"] * apart]
