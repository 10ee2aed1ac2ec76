import pytest

from kthulu.workspace.checks.finding import find_checks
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
