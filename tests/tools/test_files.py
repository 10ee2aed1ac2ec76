import os

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kthulu.protocol.errors import ToolError
from kthulu.tools.files.matching import replace_text
from kthulu.workspace.text import Text
from tests.support.server import call


def edit(old, new, path="a.txt", **more):
    return call("Edit", file_path=path, old_string=old, new_string=new, **more)


LINES = st.lists(st.tuples(st.text("ab é\t", max_size=6), st.sampled_from(["\n", "\r\n"])))
SAVED = [("utf-8", b""), ("utf-8", b"\xef\xbb\xbf"), ("latin-1", b""), ("utf-16-le", b"\xff\xfe")]


@settings(max_examples=400)
@given(LINES, LINES, st.sampled_from(SAVED), st.text("xyz\n", max_size=8), st.booleans())
def test_an_edit_changes_only_its_span(before, after, saved, new, last_newline):
    encoding, mark = saved
    head = mark + ("".join(map("".join, before)) + "(").encode(encoding)
    tail = ")" + "".join(map("".join, after))
    tail = (tail if last_newline else tail.rstrip("\r\n")).encode(encoding)
    text = Text(head + "OLD".encode(encoding) + tail)
    assume(new)
    data = text.encode(replace_text(text.content, "OLD", new)[0])
    assert data.startswith(head) and data.endswith(tail)
    assert data[len(head) : -len(tail)].decode(encoding).replace("\r\n", "\n") == new


async def test_mode_and_links_survive(turn, project):
    real = project / "real.sh"
    real.write_text("one\n")
    real.chmod(0o751)
    (project / "a.txt").symlink_to("real.sh")
    os.link(real, project / "twin")
    await turn(edit("one", "two"))
    assert (project / "a.txt").is_symlink() and real.stat().st_mode & 0o777 == 0o751
    assert (project / "twin").read_text() == "two\n"


async def test_a_whitespace_slip_is_forgiven_only_in_one_place(turn, project):
    (project / "a.txt").write_text("def f():\n\tif a:\n\t\tb()\n\tc()\n\tc()\n")
    said = await turn(
        edit("    if a:\n        b()", "    if a:\n        d()"), edit("  c()", "  e()")
    )
    assert (project / "a.txt").read_text() == "def f():\n\tif a:\n\t\td()\n\tc()\n\tc()\n"
    assert "matches 2 places" in said[1]


def test_line_numbers_are_dropped_and_numbers_in_the_code_are_not():
    text = "sizes = [\n    1,\n\n]\n"
    pasted = "2\t    1,\n3\n4\t]"
    assert replace_text(text, pasted, "2\t    5,\n3\n4\t]")[0] == text.replace("1", "5")
    assert replace_text(text, pasted, "    1,\n    2\n]")[0] == "sizes = [\n    1,\n    2\n]\n"


@pytest.mark.timeout(60)
def test_a_file_of_like_lines_is_refused_in_time():
    with pytest.raises(ToolError, match=r"places \(lines 1, 2, 3,"):
        replace_text("0,\n" * 500_000, " 0,\n" * 50_000, "1,")
    with pytest.raises(ToolError, match="would grow past 64"):
        replace_text("0,\n" * 500_000, "0", "1" * 50_000, everywhere=True)


async def test_a_miss_shows_the_closest_text(turn, project):
    (project / "a.txt").write_text("x = 1\n" * 30 + "timeout = compute(30)\n")
    assert "31\ttimeout = compute(30)" in (await turn(edit("timeout = compute(3)", "t")))[0]


async def test_work_is_never_overwritten_blind(turn, project):
    path, content = project / "a.txt", "a = 1\nb = 2\nc = 3\nd = 4\n"
    path.write_text(content)

    def after_the_user_saved(_):
        path.write_text(content + "mine\n")
        return edit("a = 1", "a = 2")

    said = await turn(
        call("Write", file_path="a.txt", content="new"),
        call("Read", file_path="a.txt"),
        call("Write", file_path="a.txt", content="a = 2\n# ... rest unchanged\n"),
        after_the_user_saved,
    )
    assert "Read it before" in said[0] and "placeholder" in said[2] and "has changed" in said[3]
    assert path.read_text() == content + "mine\n"


async def test_a_long_file_is_read_in_pages(turn, project):
    (project / "a.txt").write_text("".join(f"line {n}\n" for n in range(1, 9001)))
    first, later = await turn(
        call("Read", file_path="a.txt"), call("Read", file_path="a.txt", offset="9000")
    )
    assert "Go on with offset=" in first and later == "9000\tline 9000"
