"""A repository whose commits each fix one function and add its test."""

import os
import subprocess
import sys

from tests.support.solving import write

TEST = f"{os.path.realpath(sys.executable)} -S -m unittest -v {{files}}"


def git(project, *arguments):
    who = ("-c", "user.name=T", "-c", "user.email=t@localhost")
    done = subprocess.run(["git", *who, *arguments], cwd=project, check=True, capture_output=True)
    return done.stdout.decode().strip()


def commit(project, message, files):
    write(project, files)
    git(project, "init", "-q")
    git(project, "add", "-A")
    git(project, "commit", "-qm", message)
    return git(project, "rev-parse", "HEAD")


def checking(module, *expressions):
    head = f"import unittest, {module}\n\nclass T(unittest.TestCase):\n"
    tests = (
        f"    def test_{n}(self):\n        self.assertTrue({module}.{each})\n"
        for n, each in enumerate(expressions)
    )
    return head + "".join(tests)


def function(name, body):
    return f"def {name}(number):\n    return {body}\n"


def fixes(project, **factors):
    """Each function multiplies by its factor only after its own commit. Returns their ids."""
    commit(project, "Start the project", {f"{n}.py": function(n, "number") for n in factors})
    return [
        commit(
            project,
            f"Make {name} really multiply\n\nSigned-off-by: T <t@localhost>",
            {
                f"{name}.py": function(name, f"number * {factor}"),
                f"test_{name}.py": checking(name, f"{name}(1) == {factor}"),
            },
        )
        for name, factor in factors.items()
    ]
