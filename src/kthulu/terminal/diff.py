"""Renders a unified diff with line numbers, colours and the changed part of a line highlighted."""

import re
from itertools import takewhile

from rich.cells import chop_cells
from rich.text import Text

from kthulu.terminal.rows import MIN_WIDTH, literal

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_COLORS = {"+": "green", "-": "red"}


def is_diff(text: str) -> bool:
    return bool(re.search(r"^(diff --git |--- .*\n\+\+\+ .*\n@@ )", text, re.MULTILINE))


def diff_rows(diff: str, width: int, *, names: bool = True) -> list[Text]:
    """Render the diff without clipping, since the user approves it; `names` adds file headings."""
    lines = diff.removesuffix("\n").split("\n")
    rows: list[Text] = []
    old = new = old_left = new_left = 0
    before, hunks = "", 0
    heading: int | None = None  # the name goes above a mode or a renaming, which git prints first
    for at, line in enumerate(lines):
        sign = line[:1]
        # By count, not by prefix: a removed line may itself begin with "--".
        if (old_left > 0 or new_left > 0) and sign in ("", " ", "+", "-"):
            body = literal(line[1:].removesuffix("\r"), _COLORS.get(sign, ""))
            _highlight_change(body, lines, at)
            rows += _numbered_rows(old if sign == "-" else new, sign, body, width)
            old, old_left = (old, old_left) if sign == "+" else (old + 1, old_left - 1)
            new, new_left = (new, new_left) if sign == "-" else (new + 1, new_left - 1)
        elif hunk := _HUNK.match(line):
            old, old_left, new, new_left = (int(each or 1) for each in hunk.groups())
            rows += [Text("     ⋮", "dim")] if hunks else []
            hunks += 1
        elif line.startswith("--- "):
            before = line[4:]
        elif line.startswith("+++ "):
            name, hunks = before if line[4:] == "/dev/null" else line[4:], 0
            if names:
                title = literal("  " + re.sub("^[ab]/", "", name), "bold")
                rows.insert(len(rows) if heading is None else heading, title)
            heading = None
        elif _has_file_header(lines, at):
            heading = len(rows)
        elif not line.startswith("index "):
            rows.append(literal(f"  {line}", _COLORS.get(sign, "dim")))
    return rows


def _has_file_header(lines: list[str], at: int) -> bool:
    """Tell whether a `diff --git` line is followed by a `---` header that repeats the name."""
    below = next((n for n in lines[at + 1 : at + 8] if n.startswith(("--- ", "diff "))), "")
    return lines[at].startswith("diff --git ") and below.startswith("--- ")


def _numbered_rows(number: int, sign: str, body: Text, width: int) -> list[Text]:
    gutter = f"{number:>6} "
    rows, start = [], 0
    for piece in chop_cells(body.plain, max(width - len(gutter) - 2, MIN_WIDTH)) or [""]:
        margin = " " * len(gutter) if start else gutter
        part, start = body[start : start + len(piece)], start + len(piece)
        rows.append(Text.assemble((margin, "dim"), (f"{sign:1} ", body.style), part))
    return rows


def _highlight_change(body: Text, lines: list[str], at: int) -> None:
    """Highlight the part that differs where exactly one line replaces one other."""
    first = at - lines[at].startswith("+")
    signs = "".join(line[:1] or " " for line in lines[first - 1 : first + 3]).ljust(4)
    if signs[1:3] != "-+" or signs[0] == "-" or signs[3] == "+":
        return
    own, other = body.plain, literal(lines[first + (first == at)][1:]).plain
    head = sum(takewhile(bool, map(str.__eq__, own, other)))
    tail = sum(takewhile(bool, map(str.__eq__, own[head:][::-1], other[head:][::-1])))
    if head + tail >= max(len(own), len(other)) // 2:
        body.stylize("reverse", head, len(own) - tail)
