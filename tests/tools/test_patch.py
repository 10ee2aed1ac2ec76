import json
import os

import pytest

from kthulu.models.dialects.lenient import call_from
from kthulu.protocol.errors import ToolError
from kthulu.tools.files import change
from kthulu.tools.files.patch import parse, patched
from tests.support.server import call, say

CODE = "def f():\n\treturn 1\n\n\ndef g():\n\treturn 1\n"


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


WHOLE = patch(
    *("*** Add File: new/b.txt", "+one", "+", "+two"),
    *("*** Update File: a.py", "*** Move to: c.py", "@@ def g():", "-\treturn 1", "+\treturn 2"),
    "*** Delete File: old.txt",
)


def contents(project):
    return {str(p.relative_to(project)): p.read_bytes() for p in project.rglob("*") if p.is_file()}


@pytest.fixture
def before(project):
    (project / "a.py").write_bytes(CODE.replace("\n", "\r\n").encode())
    (project / "a.py").chmod(0o755)
    (project / "old.txt").write_text("old\n")
    return contents(project)


@pytest.mark.parametrize(
    ("lines", "after"),
    [
        (["@@ def g", "-    return 1", "+    return 2"], CODE[:-2] + "2\n"),
        (
            ["@@ -1,2 +1,2 @@", " def f():", "-\treturn 1", "+\tpass", "", ""],
            CODE.replace("return 1", "pass", 1),
        ),
        (
            ["-\treturn 1", "+\ta", "@@", "-\treturn 1", "+\tb"],
            "def f():\n\ta\n\n\ndef g():\n\tb\n",
        ),
        (["@@", "-\treturn 1", "+\treturn 2", "*** End of File"], CODE[:-2] + "2\n"),
        (
            ["@@", " \treturn 1", "", "+x = 1", "", " def g():"],
            CODE.replace("\n\n\n", "\n\nx = 1\n\n"),
        ),
        (["@@", "+h()"], CODE + "h()\n"),
    ],
)
def test_hunks_find_their_place(lines, after):
    assert patched(CODE, parse(patch("*** Update File: a", *lines))[0]) == after


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (patch("*** Update File: a", "-\treturn 1", "+\tpass"), "lines 2 and 6"),
        (patch("*** Update File: a", "-\treturn 7", "+\tpass"), "closest text"),
        (patch("*** Update File: a", "@@ def h():", "-\treturn 1"), "no line 'def h"),
        (patch("*** Update File: a", "@@ def f():", "+\tpass"), "context line"),
        (patch("*** Update File: a"), "no lines"),
        (patch("*** Add File: a", "bare"), "'bare' does not belong"),
        (patch(""), "a patch starts"),
        ("*** Begin Patch\n*** Add File: a\n+cut of", "ends with"),
    ],
)
def test_a_patch_without_one_sure_meaning_is_refused(text, said):
    with pytest.raises(ToolError, match=said):
        patched(CODE, parse(text)[0])


@pytest.mark.parametrize(
    "asked",
    [
        call("apply_patch", input=WHOLE),
        say(f"<|channel|>commentary to=functions.apply_patch<|message|>{WHOLE}<|call|>"),
        call("functions.apply_patch", content=WHOLE),
        call("Bash", command=f"apply_patch <<'EOF'\n{WHOLE}\nEOF\n"),
        call("shell", command=["apply_patch", WHOLE]),
        call(
            "shell", command=["bash", "-lc", f"cd .. && apply_patch <<P\n{WHOLE}\nP"], workdir="x"
        ),
    ],
)
async def test_every_form_is_one_edit_that_undo_takes_back(opened, server, project, before, asked):
    server.will(asked)
    async with opened() as session:
        await session.submit("Go.")
        moved = (CODE[:-2] + "2\n").replace("\n", "\r\n").encode()
        assert contents(project) == {"new/b.txt": b"one\n\ntwo\n", "c.py": moved}
        assert os.access(project / "c.py", os.X_OK)
        await session.command("/undo")
    assert contents(project) == before


def test_a_bare_patch_is_the_argument():
    for arguments in (WHOLE, json.dumps(WHOLE)):
        assert call_from("apply_patch", arguments).arguments == {"input": WHOLE}


async def test_one_refusal_leaves_every_file(turn, project, before):
    (project / "link").symlink_to("old.txt")
    said = await turn(
        call("apply_patch", input=WHOLE.replace("Delete File: old.txt", "Delete File: gone")),
        call("apply_patch", input=WHOLE.replace("Delete File: old.txt", "Delete File: link")),
        call("apply_patch", input=WHOLE.replace("new/b.txt", "old.txt")),
        call("apply_patch", input=WHOLE.replace("c.py", "kept.py")),
        call("Bash", command=f"touch x; apply_patch <<'EOF'\n{WHOLE}\nEOF"),
        settings={"permissions": {"deny": ["Edit(kept.py)"]}},
    )
    expected = ("does not exist", "is a link", "Read it before", "off limits", "by itself")
    assert all(words in text for words, text in zip(expected, said, strict=True)), said
    (project / "link").unlink()
    assert contents(project) == before


async def test_a_failed_write_takes_back_the_earlier_ones(turn, project, before, monkeypatch):
    def full(path, data):
        if path.name == "c.py":
            raise OSError(28, "No space left on device")
        write(path, data)

    write = change.write_bytes
    monkeypatch.setattr(change, "write_bytes", full)
    assert await turn(call("apply_patch", input=WHOLE)) == ["No space left on device"]
    assert contents(project) == before and not (project / "new").exists()
    assert os.access(project / "a.py", os.X_OK)


async def test_it_asks_as_an_edit_does(turn, project, before):
    [said] = await turn(call("Bash", command=["apply_patch", WHOLE]), yes=False)
    assert "approval" in said and contents(project) == before


async def test_a_hook_for_edits_sees_each_file(turn, project, before, configure):
    guard = """! grep -q '"file_path": *"[^"]*old.txt' || exit 2"""
    configure(f"[[hooks.PreToolUse]]\nmatcher = 'Edit|Write'\ncommand = {json.dumps(guard)}")
    [said] = await turn(call("apply_patch", input=WHOLE))
    assert "hook blocks it" in said and contents(project) == before


@pytest.mark.parametrize(("model", "offered"), [("gpt-oss-20b", True), ("qwen3-coder", False)])
async def test_only_gpt_oss_is_offered_it(turn, server, model, offered):
    server.routes["/v1/models"] = {"data": [{"id": model}]}
    await turn(model=model)
    names = [tool["function"]["name"] for tool in server.requests[0]["tools"]]
    assert ("apply_patch" in names) == offered and "Edit" in names
