import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kthulu.config import front_matter
from kthulu.config.search_path import search_folders
from kthulu.protocol.errors import UsageError
from tests.support.trees import put

CLEAN = "---\nname: x\ndescription: Fix #12: now\nmaxTurns: 3\nhidden: true\n---\nBody\n---\nMore\n"


@pytest.fixture
def read(tmp_path):
    def written(content):
        put(tmp_path, {"a.md": content})
        return front_matter.Document(tmp_path / "a.md")

    return written


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        "\n  \n" + CLEAN.replace("---\nname", "---  \n\n# a comment\nname"),
        "# Title\n\n" + CLEAN,
        CLEAN.replace(": x", ":\tx # short").replace("maxTurns: 3", "MAX_TURNS : '3'"),
        CLEAN.replace("maxTurns", "max-turns").replace("true", "Yes"),
        CLEAN.replace("Fix #12: now", ">-\n  Fix #12:\n\tnow"),
        CLEAN.replace("Fix #12: now", '"Fix \\u002312: now"  # why'),
        CLEAN.replace("Fix #12: now", "\u201cFix #12: now\u201d"),
    ],
)
def test_files_read_alike_however_they_are_saved(read, content):
    document = read(content)
    assert (document.text("name"), document.text("description")) == ("x", "Fix #12: now")
    assert (document.count("maxTurns"), document.flag("hidden")) == (3, True)
    assert (document.body, document.unread()) == ("Body\n---\nMore", {})


@pytest.mark.parametrize(
    "written",
    [
        "Read, Bash(git diff:*), Bash(echo a, #b)",
        "Read Bash(git diff:*) Bash(echo a, #b)  # three",
        "[Read, \"Bash(git diff:*)\", 'Bash(echo a, #b)']",
        '"Read, Bash(git diff:*), Bash(echo a, #b)"',
        "\n- Read\n- Bash(git diff:*) # only looks\n- 'Bash(echo a, #b)'",
        "[\n\tRead,\n\tBash(git diff:*),\n\t'Bash(echo a, #b)',\n]",
        ">\n  Read, Bash(git diff:*),\n  Bash(echo a, #b)",
    ],
)
def test_lists(read, written):
    rules = read(f"---\ntools: {written}\nname: x\n---\n").rules("tools")
    assert rules == ("Read", "Bash(git diff:*)", "Bash(echo a, #b)")


@pytest.mark.parametrize("line", ["tools Read", "tools = Read"])
def test_a_limit_without_its_colon_still_holds(read, line):
    assert read(f"---\ndescription: x\n{line}\n---\n").rules("tools") == ("Read",)


@pytest.mark.parametrize(
    "written", ["*.py, **/*.{a,b}", "\n  - *.py\n  - **/*.{a,b}", '"*.py", "**/*.{a,b}"']
)
def test_globs_need_no_quotes(read, written):
    assert read(f"---\npaths: {written}\n---\n").items("paths") == ("*.py", "**/*.{a,b}")


def test_a_lone_quote_in_a_rule_does_not_join_it_to_the_next(read):
    rules = ("Bash(git commit -m ':*)", "Bash(git tag -m ':*)")
    assert read(f"---\ntools: {', '.join(rules)}\n---\n").rules("tools") == rules


def test_an_empty_list_is_not_an_absent_one(read):
    document = read("---\na: []\nb:\nhint: [x] [y]\ntext: |\n  one\n  ---\n  two\n---\n")
    assert (document.items("a"), document.items("b"), document.items("c")) == ((), None, None)
    assert (document.text("hint"), document.text("text")) == ("[x] [y]", "one --- two")


def test_a_dialogue_in_a_description_holds_no_fields(read):
    example = "<example>\nContext: one\nuser: hi\n</example>"
    document = read(f"---\ndescription: Use it\nwhen asked.\n{example}\nmodel: opus\n---\n")
    assert "user: hi" in document.text("description")
    assert (document.text("context"), document.text("model")) == ("", "opus")


def test_an_example_that_is_never_closed_swallows_no_fields(read):
    document = read("---\ndescription: <example>a</example> or <example>b\ntools: Read\n---\n")
    assert document.rules("tools") == ("Read",)


def test_a_description_may_go_on_with_one_very_long_word(read):
    assert len(read(f"---\ndescription: a\n{'A' * 60_000}!\n---\n").text("description")) == 60_003


@pytest.mark.parametrize(
    ("front", "said"),
    [
        ("name: x\nhidden: maybe\n---", "line 3, hidden: 'maybe' is not allowed"),
        ("maxTurns: 0\n---", "line 2, maxTurns"),
        ("tools: Bash(ls\n---", "line 2, tools: 'Bash(ls' is not a rule"),
        ("tools:\n  read: true\n---", "line 2, tools: it must be a list"),
        ("tools: Read\nTools: Bash\n---", "line 3: Tools is also on line 2"),
        ("name: x", "line 1: the front matter does not end"),
        ("a: b\n" * 20_000 + "---", "within 64,000 characters"),
    ],
    ids=lambda each: each[:20],
)
def test_a_problem_has_its_line(read, front, said):
    with pytest.raises(UsageError, match=r"a\.md") as raised:
        document = read(f"---\n{front}\nBody")
        document.flag("hidden"), document.count("maxTurns"), document.rules("tools")
    assert said in str(raised.value)


def test_aliases_are_never_expanded(read):
    levels = "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(30))
    document = read(f"---\nk0: &k0 [x]\n{levels}hooks:\n  Stop: x\n---\n")
    assert len(document.text("k30")) < 100
    assert document.unread()["k0"] == "k0 (line 2)"


@given(st.lists(st.sampled_from([*"a:-#'\"\\()[],|> \t\n", "\na: ", "\\U0011ffff"])).map("".join))
def test_any_text_is_read_or_refused_with_its_line(read, front):
    try:
        document = read(f"---\na: {front}\n---\nBody")
        assert document.body.endswith("Body")
        document.text("a"), document.rules("a"), document.count("a")
    except UsageError as error:
        assert re.search(r"a\.md, line \d+", str(error))


def test_places_are_nearest_first_and_each_once(project, home):
    wanted = [project / "sub/.agents", project / ".kthulu", project / ".claude", home]
    wanted.append(Path.home() / ".agents")
    for folder in (*wanted, project.parent / ".claude"):
        (folder / "skills").mkdir(parents=True)
    (project / ".git").mkdir()
    (project / ".agents").symlink_to(".claude")
    found = search_folders(project / "sub", "skills")
    assert [each.path.parent for each in found] == wanted
    assert [each.repository for each in found] == [project] * 3 + [None] * 2
