"""Whatever the prompt, and whatever the model writes, no file that parsed is left broken."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from kthulu.guided import code
from kthulu.guided.changes import Changes
from kthulu.guided.project import Project
from kthulu.guided.repair import repair
from kthulu.guided.steps import steps
from kthulu.guided.task import Task
from kthulu.guided.writer import Writer
from kthulu.protocol.messages import Message

FILES = {
    "box.py": "import os\nLIMIT = 3\n\n\nclass Box:\n    def size(self):\n        return LIMIT\n",
    "lib/use.py": "from box import Box\n\n\ndef main(flag):\n    if flag:\n        Box().size()\n",
    "a.js": "function go(a) {\n  return a + 1;\n}\n\nmodule.exports = { go };\n",
    "app.json": '{\n  "port": 1,\n  "name": "x"\n}\n',
    "tests/test_box.py": "def test_size():\n    assert Box().size() == 4\n",
    "Makefile": "all:\n\ttrue\n",
    "empty.py": "",
}
WORDS = [*FILES, "add", "remove", "rename", "to", "from", "create", "function", "what", "and", "?"]
WORDS += ["Box", "size", "size()", "LIMIT", "go", "port", "name", "main", "--flag", "fresh(x)"]
WORDS += [
    "move",
    "make",
    ",",
    "option",
    "a step parameter",
    "pass",
    "new.py",
    "class",
    "in",
    "if",
    "2",
    "é",
    ".",
    "`",
]


class Babbler:
    def __init__(self, written):
        self._written = written

    def warn(self, text):
        pass

    async def choose(self, prompt, question, choices):
        return choices[-1]

    async def name(self, shown, kind):
        return "size"

    async def write(self, path, asked, start, sample, **limits):
        return start + self._written


@settings(max_examples=600)
@given(
    st.lists(st.sampled_from(WORDS), min_size=1, max_size=6).map(" ".join),
    st.sampled_from(["", " 5", "):\n    return 1", "x) {\n}", "(((", "\n\n"]),
    st.sampled_from(["", "Failing checks:\ntest_size\n\n"]),
)
def test_no_prompt_breaks_a_file(prompt, written, failing):
    task = Task([Message("user", failing + prompt, prompt=prompt)])
    project = Project(list(FILES), FILES.get)
    writer, parts = Writer(task, project, Babbler(written), None), steps(task, project)
    suspects = parts[0].plan.suspects
    asyncio.run(repair(writer, suspects, set()) if suspects else Changes(writer).make(parts))
    assert all(code.parses(path, project.text(path)) for path in project.changed)
