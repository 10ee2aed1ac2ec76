"""What the task leaves alone stays, whatever the model chooses and however the code is laid out."""

import asyncio

import pytest

from kthulu.guided import refactor
from kthulu.guided.changes import Changes
from kthulu.guided.plan import plan
from kthulu.guided.task import Task
from kthulu.guided.writer import Writer
from kthulu.protocol.errors import ModelError
from kthulu.protocol.events import Intent
from kthulu.solver import tests
from kthulu.solver.project import Project

OLD, NEW = "def old_sum():\n    return 1\n", "def new_sum():\n    return 2\n"
SUMS = f"{OLD}\n\n{NEW}"
CLASSES = "class Cart:\n    fee = 1\n\n    def verify(self):\n        return 1\n\n\n"
CLASSES += "class Order:\n    def verify(self):\n        return 2\n"


class Scripted:
    """Goes on from the prefill to one text, and stops where a server would."""

    def __init__(self, whole="", noun=""):
        self._whole, self._noun, self.warnings = whole, noun, []
        self.warn = self.warnings.append

    async def choose(self, prompt, question, choices):
        return choices[-1]

    async def removal(self, prompt):
        return self._noun

    async def name(self, shown, kind):
        return ""

    async def write(self, path, asked, start, sample, stop=(), **limits):
        rest = self._whole.removeprefix(start)
        for each in stop:
            rest = rest.partition(each)[0]
        return start + rest if self._whole else ""


def asked(prompt, files, action="edit", targets=(), new=""):
    return Task(prompt, (), Intent(action, True, targets=targets, new_name=new)), Project(
        list(files), files.get
    )


def after(prompt, files, model, *intent):
    task, project = asked(prompt, files, *intent)
    asyncio.run(Changes(Writer(task, project, model, None)).make(plan(task, project)))
    return files | {path: project.text(path) for path in project.changed}


def removed(name, files, prompt=None):
    return after(prompt or f"Remove {name}", files, Scripted(noun=name), "remove", (name,))


def renamed(old, new, files, model=None):
    return after(f"Rename {old} to {new}", files, model or Scripted(), "rename", (old,), new)


def moved(name, path, files):
    return after(f"Move {name} to {path}", files, Scripted(), "move", (name,), path)


@pytest.mark.parametrize(
    ("prompt", "target"), [("Remove the old_sum bug", "old_sum"), ("Drop --force's bug", "--force")]
)
def test_one_choice_to_remove_deletes_nothing(prompt, target):
    cli = "def main(parser):\n    parser.add_argument('--force')\n    parser.parse_args()\n"
    files = {"a.py": SUMS, "cli.py": cli}
    assert after(prompt, files, Scripted(noun="bug"), "remove", (target,)) == files
    assert removed(target, files) != files


def test_an_unconfirmed_removal_is_an_edit():
    model = Scripted(OLD.replace("1", "7").rstrip(), noun="bug")
    files = after("Remove the old_sum bug", {"a.py": SUMS}, model, "remove", ("old_sum",))
    assert files["a.py"] == SUMS.replace("1", "7")


def test_only_the_confirmed_target_goes():
    files = {"a.py": SUMS, "b.py": "from a import new_sum\n"}
    intent = "remove", ("old_sum", "new_sum")
    left = after("Remove old_sum, use new_sum", files, Scripted(noun="old_sum"), *intent)
    assert left == files | {"a.py": NEW}


def test_of_two_by_one_name_the_one_that_was_meant_goes():
    left = removed("verify", {"a.py": CLASSES}, "Remove the verify method from Order")["a.py"]
    assert "return 1" in left and "return 2" not in left
    files = {"one.py": SUMS, "two.py": SUMS}
    assert removed("old_sum", files, "Remove old_sum from two.py") == files | {"two.py": NEW}
    with pytest.raises(ModelError, match="defined more than once"):
        removed("old_sum", files)


def test_a_rename_neither_replaces_a_definition_nor_leaves_the_function_of_a_parameter():
    with pytest.raises(ModelError, match="defines `new_sum` already"):
        renamed("old_sum", "new_sum", {"a.py": SUMS})
    other = "def g(max_n):\n    return max_n\n"
    files = {"a.py": other.replace("g(", "f("), "b.py": other}
    left = after("Rename max_n in f to limit", files, Scripted(), "rename", ("max_n",), "limit")
    assert left["b.py"] == other


@pytest.mark.parametrize(
    ("prompt", "old", "files", "other"),
    [
        ("Rename verify of Cart to check", "verify", {"a.py": CLASSES}, "Order"),
        ("Rename old_sum in one.py to check", "old_sum", {"one.py": OLD, "two.py": OLD}, "two.py"),
    ],
)
def test_renaming_one_of_two_by_a_name_does_not_rename_both(prompt, old, files, other):
    with pytest.raises(ModelError, match=f"Nothing was renamed.*{other}"):
        after(prompt, files, Scripted(), "rename", (old,), "check")
    assert renamed(old, "check", files) == {p: t.replace(old, "check") for p, t in files.items()}


@pytest.mark.parametrize("owner", ["Cart", "Order"])
def test_a_method_is_renamed_with_its_overrides_and_test_doubles(owner):
    classes = CLASSES.replace("class Order:", "class Mid(Cart):\n    pass\n\n\nclass Order(Mid):")
    files = {"a.py": classes, "test_a.py": "class Fake:\n    def verify(self):\n        pass\n"}
    left = after(f"Rename {owner}.verify to ok", files, Scripted(), "rename", ("verify",), "ok")
    assert left == {path: text.replace("verify", "ok") for path, text in files.items()}


def test_a_value_is_no_new_name():
    files = {"c.toml": "debug = false\n"}
    assert renamed("debug", "true", files) == files


def test_a_removal_leaves_lines_and_tests_that_only_have_the_word():
    rest = "def run(d):\n    d.get(1)\n    print('we get it')\n    d.x()  # to get on\n"
    test = "def test_d(d):\n    assert d.get(1)\n"
    files = {"a.py": f"def get():\n    pass\n\n\n{rest}", "test_a.py": test}
    assert removed("get", files) == files | {"a.py": rest}


def test_a_block_goes_whole_though_it_has_a_blank_line():
    head = "def run(x):\n    if x:\n        x.a()\n"
    text = f"{OLD}\n\n{head}    if old_sum():\n        x.b()\n\n        x.c()\n    x.d()\n"
    assert removed("old_sum", {"a.py": text})["a.py"] == f"{head}\n    x.d()\n"


def test_an_alias_goes_with_its_name():
    files = {"a.py": SUMS, "b.py": "from a import new_sum, old_sum as o\n"}
    assert removed("old_sum", files)["b.py"] == "from a import new_sum\n"


@pytest.mark.parametrize(
    ("path", "text", "kept"),
    [
        ("a.js", "function old_sum() {} function other() {}\n", "other"),
        ("a.c", "#include <a.h>\nint old_sum() {\n  return 1;\n}\n", "#include"),
        ("a.py", f"import os\n# a\x0cb\n{OLD}", "import os"),
        ("a.sh", "old_sum() {\n  a\n} >&2\n\nother() {\n  b\n}\n", "other"),
        ("a.yml", "job:\n  old_sum: |\n    make\n  other: 1\n", "old_sum"),
    ],
)
def test_a_neighbour_is_not_removed(path, text, kept):
    assert kept in removed("old_sum", {path: text})[path]


def test_a_rename_leaves_other_libraries_alone():
    text = "import json\n\n\ndef load(f):\n    return json.load(f)\n"
    files = renamed("load", "read", {"a.py": text, "b.py": "import a\na.load(1)\n"})
    assert files == {"a.py": text.replace("def load", "def read"), "b.py": "import a\na.read(1)\n"}
    text = "def get(d):\n    return d.get(1) or d[0].get(2)\n"
    assert renamed("get", "pick", {"a.py": text})["a.py"] == text.replace("get", "pick", 1)


def test_a_rename_to_a_name_in_use_is_pointed_out():
    model = Scripted()
    renamed("total", "sum", {"a.py": "def total(x):\n    return sum(x)\n"}, model)
    assert "a.py uses `sum` already" in model.warnings[0]


def test_a_moved_function_stays_in_lists_and_shadows_nothing():
    listed = "ALL = [\n    old_sum,\n    new_sum,\n]\n"
    files = {"a.py": SUMS, "b.py": f"from a import (\n    old_sum,\n    new_sum,\n)\n\n{listed}"}
    text = moved("old_sum", "lib.py", files)["b.py"]
    assert text == f"from a import (\n    new_sum,\n)\nfrom lib import old_sum\n\n{listed}"
    files["lib.py"] = "def old_sum():\n    return 9\n"
    assert moved("old_sum", "lib.py", files) == files


@pytest.mark.parametrize(
    "text",
    [
        "def users():\n    a = 1\n\n\n    return a\n",
        "def users():\n    a = 1\n# b = 2\n    return a\n",
        '@route("/users")\ndef users():\n    return 1\n',
        'class A:\n    def b():\n        pass\n    def users():\n        return 1, """\nx"""\n',
    ],
)
def test_a_rewrite_keeps_all_of_an_unusual_function(text):
    new = text.replace("1", "7")
    whole = new[new.find("    def users") :] if "class" in new else new
    assert (
        after("Fix users()", {"a.py": text}, Scripted(whole.rstrip()), "edit", ("users",))["a.py"]
        == new
    )


def test_a_corrected_line_lands_on_that_line():
    text = "def f(a):\n    # return a + 1\n    return a + 1\n"
    task, project = asked("Fix f()", {"a.py": text})
    writer = Writer(task, project, Scripted("return a"), None)
    new = asyncio.run(writer.line(project.pieces("a.py")[0], "    return a + 1", "", ""))
    assert new == "def f(a):\n    # return a + 1\n    return a\n"


def test_an_export_is_not_put_into_a_method():
    text = "module.exports = { a() { return b } }\n"
    assert refactor.export("c", text) == text


def test_thousands_of_one_line_tests_are_read():
    text = "".join(f"it('case {n}', () => same('a', 'b'));\n" for n in range(1000))
    _, project = asked("Fix it", {"a.test.js": text})
    assert [each.text for each in tests.failing_tests([], project)] == [text]
