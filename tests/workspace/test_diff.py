import difflib
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kthulu.acp.diffs import parse_diff
from kthulu.workspace import diff, spans
from kthulu.workspace.changes.text_diff import merge
from kthulu.workspace.text import Text, lines_of

TEXTS = st.lists(st.sampled_from("abcdefghijklmnop"), max_size=30).map("\n".join)


@settings(max_examples=200)
@given(TEXTS, TEXTS, TEXTS, st.sampled_from([0, 9, spans.MAX_PAIRS]))
def test_a_diff_leads_from_the_old_text_to_the_new(old, shared, new, most_pairs):
    old, new = old + shared + old[:3], new + shared + new[:3]
    with patch.object(spans, "MAX_PAIRS", most_pairs):
        found = parse_diff(diff.unified_diff("a", old, new), Path())
    lines = lines_of(old)
    for was, now in [hunk for change in found for hunk in change.hunks]:
        assert lines[now.at : now.at + len(was.lines)] == was.lines
        lines[now.at : now.at + len(was.lines)] = now.lines
    assert "".join(lines) == new


@pytest.mark.parametrize("gone", [[], [0], [19], [5, 12], [5, 13], range(20)])
def test_it_is_written_as_difflib_writes_it(gone):
    whole = [f"{n}\n" for n in range(20)]
    part = [line for n, line in enumerate(whole) if n not in gone]
    for old, new in ((whole, part), (part, whole)):
        expected = "".join(difflib.unified_diff(old, new, "a/f", "b/f"))
        assert diff.unified_diff("f", "".join(old), "".join(new)) == expected


@pytest.mark.timeout(60)
def test_thousands_of_scattered_changes_are_shown_in_time():
    old = "".join(f"x{n} = old()\ny{n} = 1\n" for n in range(20_000))
    shown = diff.unified_diff("f", old, old.replace("old", "new"))
    assert "\n y0 = 1\n-x1 = old()\n+x1 = new()\n y1 = 1\n" in shown


@pytest.mark.parametrize("changed", [[0], [7000], [7000, 7010], [19_999], [5, 15_000]])
def test_a_large_file_is_compared_from_its_first_change(changed):
    old = [f"line {n}\n" for n in range(20_000)]
    new = [f"{line}more\n" if n in changed else line for n, line in enumerate(old)]
    whole = diff.unified_diff("f", "".join(old), "".join(new))
    with patch.object(diff, "WINDOW", 40_000):
        shown = diff.unified_diff("f", "".join(old), "".join(new))
    far_apart = changed[-1] - changed[0] > 10_000
    assert shown == (
        whole.partition("@@ -149")[0] + "\n… (diff cut short)\n" if far_apart else whole
    )


@pytest.mark.timeout(60)
def test_so_are_they_merged_and_given_their_line_ends():
    old = "".join(f"x{n} = old()\r\ny{n} = 1\n" for n in range(10_000)).encode()
    new, text = old.replace(b"old", b"new"), Text(old)
    assert text.encode(text.content.replace("old", "new")) == new
    assert merge(old, new, old + b"end\n") == new + b"end\n"
