import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from kthulu.terminal.markdown import MAX_PENDING_LINE, MarkdownStream
from tests.support.rows import to_fragments

PIECES = [
    *("\n", "\n\n", "\r\n", " ", "    ", "\t", "word", "漢字", "# ", "- ", "1. ", "> ", "---"),
    *("```", "```c\n", "/*", "*/", "**", "*", "`", "|", "a|b\n-|-\n", "[x](y)", "\\", "\x1b"),
]


def streamed(text, size, width=40):
    markdown, rows = MarkdownStream(lambda: width), []
    for at in range(0, len(text), size):
        rows += markdown.feed(text[at : at + size])
        markdown.tail()
    return rows + markdown.close()


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), st.integers(1, 9))
def test_the_result_is_the_same_however_the_text_is_cut(text, size):
    rows = streamed(text, size)
    assert list(map(to_fragments, rows)) == list(map(to_fragments, streamed(text, 10_000)))
    assert "".join(row.plain for row in rows).count("word") == text.count("word")


@pytest.mark.parametrize(
    ("opening", "unit"),
    [("", "some **bold words** "), ("", "漢"), ("```\n", "x\n"), ("a|b\n-|-\n", "1|2\n")],
)
def test_what_is_held_back_stays_small(opening, unit):
    markdown = MarkdownStream(lambda: 80)
    markdown.feed(opening)
    for _ in range(1500):
        markdown.feed(unit * 3)
    assert sum(map(len, markdown.tail())) <= MAX_PENDING_LINE


def test_a_long_paragraph_wraps_like_a_short_one():
    rows = streamed("- " + "some **bold words** and `code` " * 100, 97)
    assert " ".join(row.plain.strip() for row in rows) == "• " + " ".join(
        ["some bold words and code"] * 100
    )
    assert all(34 <= cell_len(row.plain) <= 40 for row in rows[:-1])
    assert all(re.match(r"  \w", row.plain) for row in rows[1:])


def test_open_markup_is_styled_before_it_closes():
    markdown = MarkdownStream(lambda: 40)
    markdown.feed("so **very imp")
    assert to_fragments(markdown.tail()[0]) == [("", "so "), ("bold", "very imp")]


def test_a_comment_keeps_its_colour_over_lines():
    rows = streamed("```js\n/* one\nif two\n*/ if\n```", 3)
    assert to_fragments(rows[1])[1:] == [("dim", "if two")]
    assert to_fragments(rows[2])[-1] == ("ansimagenta", "if")


def test_a_fence_holds_a_shorter_one():
    rows = streamed("````\n```\n**x**\n```\n````\nafter", 5)
    assert [row.plain for row in rows] == ["  ```", "  **x**", "  ```", "after"]


def test_a_table_too_wide_for_the_screen_loses_nothing():
    names = [f"column{n}" for n in range(9)]
    text = "\n".join("|".join(row) for row in (names, "-" * 9, [f"value{n}" for n in range(9)]))
    assert "column8: value8" in [row.plain for row in streamed(text, 50)]


def test_a_cell_keeps_its_bars_and_line_breaks():
    rows = streamed("a|b\n-|-\n`x|y`|one<br>two\n`<br>`|p|q", 5)
    assert [row.plain for row in rows[2:]] == ["x|y   one", "      two", "<br>  p|q"]


def test_tabs_indent_code_inside_a_list():
    rows = streamed("1. Do\n   ```go\n   if x {\n   \ty()\n   ```", 4)
    assert [row.plain for row in rows[1:]] == ["     if x {", "         y()"]
