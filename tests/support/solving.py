"""A small project with real tests, and ways to look at a turn that worked on it."""

from dataclasses import dataclass

from kthulu.protocol import events as ev
from tests.support.server import call

CALC = "def add(a, b):\n    return a + b\n\n\ndef half(a):\n    return a / 2\n"
# Each run leaves a line in a file that checkpoints do not notice.
TESTS = """import os, unittest
import calc

os.makedirs("__pycache__", exist_ok=True)
with open("__pycache__/runs", "a") as runs:
    runs.write(__name__ + "\\n")


class Calc(unittest.TestCase):
    def test_add(self):
        self.assertEqual(calc.add(2, 3), 5)

    def test_half(self):
        self.assertEqual(calc.half(4), 2)
"""
UNITTEST = "python3 -m unittest"
GREEN = {"calc.py": CALC, "test_calc.py": TESTS}
RED = GREEN | {"calc.py": CALC.replace("a + b", "a - b")}


def write(project, files):
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)


def edit(old, new, path="calc.py"):
    return call("Edit", file_path=path, old_string=old, new_string=new)


def runs(project):
    log = project / "__pycache__/runs"
    return log.read_text().split() if log.exists() else []


@dataclass
class Ran:
    result: ev.Result
    events: list

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def notes(self, topic):
        return [note.text for note in self.of(ev.Note) if note.topic == topic]

    @property
    def warnings(self):
        return "\n".join(each.text for each in self.of(ev.Notice) if each.level == "warning")

    @property
    def statuses(self):
        return [each.status for each in self.of(ev.Verification) if each.status]

    @property
    def summary(self):
        return self.of(ev.Verification)[-1].summary

    @property
    def questions(self):
        return [each.question for each in self.of(ev.Intent)]
