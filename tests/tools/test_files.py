import os
from contextlib import nullcontext

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kthulu.protocol.errors import ToolError
from kthulu.tools.files.matching import replace_text
from kthulu.tools.files.placeholders import refuse_elision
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


async def test_a_long_miss_shows_the_closest_text(turn, project):
    lines = [f"    total_{n} = compute(rows[{n}], {n * 7})\n" for n in range(200)]
    (project / "a.txt").write_text("".join(lines))
    (said,) = await turn(edit("".join(lines[120:150]).replace("rows", "row"), "t"))
    assert f"is:\n120\t{lines[119]}121\t{lines[120]}" in said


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


@pytest.mark.parametrize(
    ("comment", "encoding"),
    [
        ("计算订单的总价", "gbk"),
        ("合計金額を計算する", "shift_jis"),
        ("ユーザーリスト、ファイルサイズ", "shift_jis"),
        ("Привет, мир", "cp1251"),
        ("주문 합계를 계산한다", "euc-kr"),
        ("café à la carte", "latin-1"),
        ("it’s “quoted” – €5", "cp1252"),
    ],
)
def test_older_encodings_are_read_and_kept(comment, encoding):
    source = "int a;\r\n" * 3000 + f"// {comment}\r\nint b;\r\n"
    text = Text(source.encode(encoding))
    assert comment in text.content
    edited = text.encode(text.content.replace("int b;", f"// {comment}"))
    assert edited == source.replace("int b;", f"// {comment}").encode(encoding)


@settings(max_examples=200)
@given(st.binary(max_size=40))
def test_no_guess_loses_a_byte(data):
    assert Text(data).encode(Text(data).content) == data


PLACEHOLDERS = """\
# ... rest of the file unchanged ...
// ... existing code ...
/* rest of the implementation */
{/* ... other components ... */}
# other methods remain the same
// existing imports here
<!-- keep the existing content unchanged -->
# (remaining test cases omitted)
# previous code...
// rest unchanged
# same as before
... (rest of the file)
# Helpers omitted for brevity"""
COMMENTS = """\
# Reuse the existing connection here
# The original list stays unchanged
// Other errors are handled here
# Skip the rest of the file if the header is bad
# Wait for the other thread...
// Keep the previous value as is when the input is empty
# Same as before, but retries
# remaining tests run in parallel"""


@pytest.mark.parametrize("line", [*PLACEHOLDERS.split("\n"), *COMMENTS.split("\n")])
def test_only_a_comment_that_stands_for_code_is_a_placeholder(line):
    with pytest.raises(ToolError) if line in PLACEHOLDERS.split("\n") else nullcontext():
        refuse_elision("a()\nb()\nc()\n", f"    {line}\nd()\n")


async def test_names_that_look_alike_are_one_file(turn, project):
    (project / "re\u0301sume\u0301").mkdir()
    real = project / "re\u0301sume\u0301/Shot at 4.10\u202fPM.txt"
    real.write_text("one\n")
    typed = "r\xe9sum\xe9/Shot at 4.10 PM.txt"
    found, _ = await turn(call("Glob", pattern="* PM.txt"), edit("one", "two", typed))
    assert project / found == real and real.read_text() == "two\n"


async def test_the_sessions_temporary_folder_is_shared_with_commands(turn, project):
    name = f"{os.urandom(6).hex()}.sh"
    made, _, ran, *outside = await turn(
        call("Write", file_path=f"/tmp/{name}", content="echo one\n"),
        edit("one", "two", f"$TMPDIR/{name}"),
        call("Bash", command=f"sh $TMPDIR/{name}"),
        call("Write", file_path=str(project.parent / name), content="x"),
        call("Write", file_path="$TMPDIR/../x", content="x"),
    )
    assert all("outside" in each for each in outside)
    assert made.startswith(f"Created $TMPDIR/{name}") and ran == "two"
    assert not os.path.exists(f"/tmp/{name}") and not os.listdir(project)
