import pytest

from kthulu.protocol.errors import ToolError
from kthulu.tools.files.definitions import with_definitions
from tests.support.server import call

SHAPES = '''import math

SIDES = 4


@cache
def area(r):
    """Of a circle."""
    return r


class Box:
    width: int

    def area(self):
        return 0

    def grow(self):
        self.width += 1


if __name__ == "__main__":
    area(1)
'''
STORE = "function one() {\n  return 1;\n}\n\nmodule.exports = { one };\n"


@pytest.mark.parametrize(
    ("code", "old", "new"),
    [
        ("def area(r):\n    return r * r", "    return r\n", "    return r * r\n"),
        ('def area(r):\n    """Of a."""\n    return 3', "    return r\n", "    return 3\n"),
        ('def area(r):\n    """New."""\n    return r', "Of a circle.", "New."),
        ("def area(self):\n    return 1", "return 0", "return 1"),
        ("    def area(self):\n        return 1", "return 0", "return 1"),
        ("```python\ndef area(self):\n    return 1\n```", "return 0", "return 1"),
        ("class Box:\n    # ...\n    def area(self):\n        return 1", "return 0", "return 1"),
        ("class Box:\n    width: int\n    tall: bool", ": int\n", ": int\n    tall: bool\n"),
        ("class Box:\n    width: float", ": int\n", ": float\n"),
        ("SIDES = 5", "SIDES = 4", "SIDES = 5"),
        ("TOP = 9", "@cache", "TOP = 9\n\n\n@cache"),
        ("def cut(self):\n    pass", "+= 1\n", "+= 1\n\n    def cut(self):\n        pass\n"),
        ("def grow(box):\n    pass", "+= 1\n", "+= 1\n\n\ndef grow(box):\n    pass\n"),
        ("import math\nimport re\n\nSIDES = 4", "import math\n", "import math\nimport re\n"),
    ],
)
def test_a_definition_takes_its_place_and_all_else_stays(code, old, new):
    assert with_definitions("shapes.py", SHAPES, code)[0] == SHAPES.replace(old, new)


def test_what_is_no_definition_is_named_and_left_out():
    text, said = with_definitions("shapes.py", SHAPES, "SIDES = 5\nprint(area(2))")
    assert "print" not in text and "`print(area(2))`" in said


def test_exports_are_set_or_their_lack_is_named():
    two = "function two() {\n  return 2;\n}"
    assert "two is not exported" in with_definitions("store.js", STORE, two)[1]
    text, said = with_definitions("store.js", STORE, f"{two}\nmodule.exports = {{ one, two }};")
    assert text.endswith(f"{two}\n\nmodule.exports = {{ one, two }};\n") and "not exp" not in said


@pytest.mark.parametrize(
    ("name", "text", "code", "why"),
    [
        ("shapes.py", SHAPES, "return 3", "no whole function"),
        ("notes.txt", "a\n", "def f():\n    pass", "no whole function"),
        ("shapes.py", SHAPES, "def area(self):\n    return 0", "exactly this code"),
        ("shapes.py", SHAPES, "def area(self):\n    return 1 +", "syntax error"),
        ("shapes.py", SHAPES + "class Bag:\n    pass\n", "def cut(self):\n    pass", "which class"),
        ("a.py", "def f():\n    pass\n" * 2, "def f():\n    return 1", "line 1, f at line 3"),
    ],
)
def test_what_is_not_sure_is_refused(name, text, code, why):
    with pytest.raises(ToolError, match=why):
        with_definitions(name, text, code)


async def test_define_keeps_line_ends_and_is_an_edit_to_rules(turn, project, configure):
    configure('permissions.deny = ["Edit(locked.py)"]')
    for name in ("open.py", "locked.py"):
        (project / name).write_bytes(b"def f():\r\n    return 1\r\n")
    code = "def f():\n    return 2"
    await turn(*(call("Define", file_path=name, code=code) for name in ("open.py", "locked.py")))
    assert (project / "open.py").read_bytes() == b"def f():\r\n    return 2\r\n"
    assert (project / "locked.py").read_bytes() == b"def f():\r\n    return 1\r\n"
