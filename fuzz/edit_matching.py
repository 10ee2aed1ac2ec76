"""An edit changes the one place that it means and no other byte, or is refused with a reason.

An input is a file's bytes, `old_string` and `new_string`, parted by a record separator.
"""

import codecs
import re
from pathlib import Path

from kthulu.acp.diffs import parse_diff
from kthulu.protocol.errors import ToolError
from kthulu.tools.files.matching import replace_text
from kthulu.tools.files.placeholders import refuse_elision
from kthulu.workspace.diff import MAX_DIFF_LENGTH, unified_diff
from kthulu.workspace.text import Text, is_binary, lines_of

PART = b"\x1e"
_CODE = (
    "def f(a):\n    if a:\n        return [\n            1,\n            2\n        ]\n\né = 3\n"
)
_FILES = [
    _CODE.encode(),
    _CODE.replace("    ", "\t").rstrip().encode("latin-1"),
    codecs.BOM_UTF8 + _CODE.replace("\n", "\r\n").encode(),
    codecs.BOM_UTF16_LE + _CODE.replace("\n", "\r\n").encode("utf-16-le"),
    _CODE.replace("\n", "\r").encode(),
    _CODE.replace("\n", "\r\n", 3).encode() + b"\xff\n",
]
_EDITS = [
    ("return [", "yield [\n0,"),
    ("if a:\n  return [", "if a:\n  a += 1\n  return ["),
    ("2\t    if a:\n3\t        return [", "2\t    if not a:\n3\t        return ["),
    ("\n ]  \n", ""),
    ("a", "b"),
    ("def g(a):", "# ... rest unchanged"),
]
SEEDS = [PART.join([file, old.encode(), new.encode()]) for file in _FILES for old, new in _EDITS]
_NUMBERED = re.compile(r" *\d+(?:\t|→|$)")


def check(data):
    saved, *given = [*data.split(PART, 2), b"", b""][:3]
    old, new = (each.decode(errors="replace").replace("\r\n", "\n") for each in given)
    text = Text(saved)
    assert text.encode(text.content) == saved
    if is_binary(saved) or not old or old == new:
        return
    before, everywhere = text.content, len(data) % 2 == 1
    first, last = before.find(old), before.rfind(old)
    try:
        refuse_elision(old, new)
    except ToolError:
        return
    try:
        after, where = replace_text(before, old, new, everywhere=everywhere)
    except ToolError as error:
        str(error).encode()
        assert first < 0 or (first != last and not everywhere)
        return
    where.encode()
    if first >= 0:
        assert (first == last or everywhere) and after == before.replace(old, new)
    else:
        _only_whitespace_was_forgiven(before, after, old, new)
    _is_saved_as_before(saved, text, after)
    _shows_the_change(before, after)


def mutate(data, chance):
    """Random bytes seldom match, so this copies lines of the file as a careless model would."""
    saved = data.split(PART)[0]
    lines = Text(saved).content.split("\n")
    start = chance.randrange(len(lines))
    old = lines[start : start + chance.randint(1, 5)]
    distort = chance.choice(
        [str, str.strip, str.lstrip, str.expandtabs, " {}".format, "{} ".format]
    )
    old = list(map(distort, old))
    if chance.random() < 0.3:
        old = [f"{number}\t{line}" for number, line in enumerate(old, start + 1)]
    new = list(old)
    for _ in range(chance.randint(1, 3)):
        at = chance.randint(0, len(new))
        new[at : at + chance.randint(0, 2)] = chance.sample([*lines, "", "x"], chance.randint(0, 2))
    return PART.join([saved, *("\n".join(each).encode(errors="replace") for each in (old, new))])


def _only_whitespace_was_forgiven(before, after, old, new):
    """Line numbers are ignored too, where all of `old` has them, as when pasted from Read."""
    readings = [(old, new)]
    if all(map(_NUMBERED.match, old.strip("\n").split("\n"))):
        numbered = re.search(r"(?m)^ *\d+[\t→]", new)
        readings.append((_without_numbers(old), _without_numbers(new) if numbered else new))
    assert any(_is_one_replacement(before, after, *each) for each in readings)


def _without_numbers(text):
    return "\n".join(
        _NUMBERED.split(n, 1)[1] if _NUMBERED.match(n) else n for n in text.split("\n")
    )


def _is_one_replacement(before, after, old, new):
    if old and old in before:
        return after == before.replace(old, new)
    was, now = before.split("\n"), after.split("\n")
    sought = _trimmed(old.split("\n"))
    places = [n for n in range(len(was)) if [x.strip() for x in was[n : n + len(sought)]] == sought]
    if len(places) != 1:
        return False
    head, tail = was[: places[0]], was[places[0] + len(sought) :]
    middle = now[len(head) : len(now) - len(tail)]
    return [*head, *middle, *tail] == now and _trimmed(middle) == _trimmed(new.split("\n"))


def _trimmed(lines):
    return "\n".join(line.strip() for line in lines).strip("\n").split("\n")


def _is_saved_as_before(saved, text, after):
    try:
        data = text.encode(after)
    except ToolError:  # its encoding lacks a character
        return
    mark = text.encode("")
    assert data.startswith(mark) and saved.startswith(mark)
    codec = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(
        mark, "latin-1"
    )
    was, now = (each[len(mark) :].decode(codec) for each in (saved, data))
    ends = set(re.findall(r"\r?\n", was) or re.findall("\r", was))
    if len(ends) == 1 and "\r" not in text.content + after:
        assert set(re.findall(r"\r\n|\r|\n", now)) <= ends
    if ends == {"\r"}:
        return
    # Of lines that read alike, nothing says which one was kept. Any other keeps its bytes.
    old, new = lines_of(text.content), lines_of(after)
    raw_old, raw_new = lines_of(was), lines_of(now)
    assert (len(old), len(new)) == (len(raw_old), len(raw_new))
    for step in (1, -1):
        for a, b, raw_a, raw_b in zip(
            *(x[::step] for x in (old, new, raw_old, raw_new)), strict=False
        ):
            if a != b:
                break
            assert raw_a == raw_b or (len(ends) > 1 and max(old.count(a), new.count(a)) > 1)


def _shows_the_change(before, after):
    """What the user is asked to allow is what happens."""
    if re.search("[\ud800-\udfff]", before):  # stray bytes are shown as one sign
        return
    lines, diff = lines_of(before), unified_diff("a", before, after)
    if len(diff) > MAX_DIFF_LENGTH:
        assert diff.endswith("cut short)\n")
        return
    for change in parse_diff(diff, Path()):
        for old, new in reversed(change.hunks):
            assert lines[old.at : old.at + len(old.lines)] == old.lines
            lines[old.at : old.at + len(old.lines)] = new.lines
    assert "".join(lines) == after
