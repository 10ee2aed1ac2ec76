"""Whatever the model chooses and writes, files parse, and only a removal loses a definition."""

import ast
import asyncio
import json
import time
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from kthulu.guided.changes import Changes
from kthulu.guided.intent import OPERANDS
from kthulu.guided.plan import plan
from kthulu.guided.task import Task
from kthulu.guided.writer import Writer
from kthulu.protocol.errors import ModelError
from kthulu.protocol.events import Failure, Intent
from kthulu.protocol.model import Reply
from kthulu.solver.project import Project
from kthulu.solver.solve import Solver

FILES = {
    "box.py": "import os\nLIMIT = 3\n\n\nclass Box:\n    def size(self):\n        return LIMIT\n",
    "lib/use.py": "from box import Box\n\n\ndef main(flag):\n    if flag:\n        Box().size()\n",
    "a.js": "function go(a) {\n  return a + 1;\n}\n\nmodule.exports = { go };\n",
    "app.json": '{\n  "port": 1,\n  "name": "x"\n}\n',
    "tests/test_box.py": "def test_size():\n    assert Box().size() == 4\n",
    "Makefile": "all:\n\ttrue\n",
    "empty.py": "",
}
NAMES = ["Box", "size", "Box.size", "LIMIT", "go", "port", "main", "flag", "--flag", "fresh"]
WORDS = st.sampled_from([*NAMES, *NAMES, *FILES, "new.py", "class", "2", "é"])
CODE = ["", " 5", "):\n    return 1", "\n    return 1", "x) {\n}", "(((", "\n\n"]


class Babbler:
    def __init__(self, written, noun):
        self._written, self._noun = written, noun

    def warn(self, text):
        pass

    async def choose(self, name, text, choices):
        return choices[-1]

    async def removal(self, prompt):
        return self._noun

    async def name(self, shown, kind):
        return "size"

    async def send(self, request):
        return Reply(self._written)

    async def write(self, path, asked, start, sample, **limits):
        return start + self._written


def definitions(files):
    """Counts them with the standard parsers, which raise on a broken file."""
    trees = [ast.parse(text) for path, text in files.items() if path.endswith(".py")]
    kinds = (ast.FunctionDef, ast.ClassDef)
    python = sum(isinstance(node, kinds) for tree in trees for node in ast.walk(tree))
    return python + len(json.loads(files["app.json"])) + files["a.js"].count("function ")


async def carry_out(task, project, model):
    writer, planned = Writer(task, project, model, None), plan(task, project)
    if planned.kind == "repair":
        solver = Solver(task, task.failures, project, None, model.send, id, time.time() + 60)
        if fix := await solver.solve():
            project.put(fix.piece.path, fix.text)
    elif planned.kind not in ("answer", "move_file"):
        await Changes(writer).make(planned)


@settings(max_examples=600)
@given(
    st.sampled_from([*OPERANDS, "fix_checks"]),
    st.lists(WORDS, max_size=3).map(tuple),
    WORDS,
    st.sampled_from(CODE),
    st.booleans(),
)
def test_no_choice_breaks_a_file_or_loses_a_definition(action, targets, new, written, confirms):
    failures = [Failure("test_size")] * (action == "fix_checks")
    task = Task(
        " ".join([*targets, new]), (), Intent(action, True, targets=targets, new_name=new), failures
    )
    project = Project(list(FILES), FILES.get)
    model = Babbler(written, targets[0] if confirms and targets else "bug")
    with suppress(ModelError):  # a refusal, which proposes nothing
        asyncio.run(carry_out(task, project, model))
        left = definitions(FILES | {path: project.text(path) for path in project.changed})
        assert left >= definitions(FILES) or (action == "remove" and confirms)
