"""Finds the text that an edit means. Wrong whitespace is accepted if only one place fits."""

import heapq
import re
from itertools import accumulate, pairwise

from kthulu.protocol.errors import ToolError
from kthulu.protocol.text import size, well_formed
from kthulu.workspace.files import MAX_FILE_BYTES

_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|→|$)", re.MULTILINE)
_SHOWN_LINES = 40


def replace_text(text: str, old: str, new: str, *, everywhere: bool = False) -> tuple[str, str]:
    """Return the new text and where it changed, or raise ToolError if the place is ambiguous."""
    readings = [(old, new)]
    if all(_LINE_NUMBER.match(line) for line in old.strip("\n").split("\n")):
        bare = _LINE_NUMBER.sub("", old)  # pasted from Read
        # A number alone is a blank line's only among numbered lines. Otherwise it is code.
        numbered = re.search(r"^ *\d+[\t→]", new, re.MULTILINE)
        readings += [(bare, _LINE_NUMBER.sub("", new) if numbered else new)] if bare.strip() else []
    for wanted, instead in readings:
        result = _exact(text, wanted, instead, everywhere) or _loose(text, wanted, instead)
        if result:
            return result
    raise not_found_error(text, *readings[-1], "old_string is not in the file")


def _exact(text: str, old: str, new: str, everywhere: bool) -> tuple[str, str] | None:
    count, lines = _occurrences(text, old)
    if not count:
        return None
    if count == 1:
        return text.replace(old, new), f"at line {lines[0]}."
    if not everywhere:
        raise _ambiguous_error(count, lines, ", or set replace_all")
    if len(text) + count * (len(new) - len(old)) > MAX_FILE_BYTES:
        raise ToolError(f"Nothing was changed: the file would grow past {size(MAX_FILE_BYTES)}.")
    return text.replace(old, new), f"in {text.count(old)} places."


def _occurrences(text: str, sought: str) -> tuple[int, list[int]]:
    """Return the number of occurrences, which may overlap, and the lines of the first ten."""
    starts = [-1]
    while len(starts) <= 10 and (start := text.find(sought, starts[-1] + 1)) >= 0:
        starts.append(start)
    lines = [text.count("\n", 0, start) + 1 for start in starts[1:]]
    return max(text.count(sought), len(lines)), lines


def _loose(text: str, old: str, new: str) -> tuple[str, str] | None:
    lines, wanted, instead = text.split("\n"), old.split("\n"), new.split("\n")
    if not old.strip():
        return None
    for end in (0, -1):
        while not wanted[end].strip():
            del wanted[end]
            if instead and not instead[end].strip():
                del instead[end]
    count, found = _occurrences(_stripped(lines), _stripped(wanted))
    if not count:
        return None
    if count > 1:
        raise _ambiguous_error(count, found, "")
    start, end = found[0] - 1, found[0] - 1 + len(wanted)
    fitted = reindented(instead if new else [], wanted, lines, start)
    lines[start:end] = fitted
    shown = _numbered(lines, start, start + len(fitted))
    return "\n".join(lines), f"at line {start + 1}, where the whitespace differed. Now:\n{shown}"


def _stripped(lines: list[str]) -> str:
    """Join stripped lines with a line break at each end, so that only whole lines match."""
    return "\n".join(["", *(line.strip() for line in lines), ""])


def reindented(new: list[str], old: list[str], lines: list[str], start: int) -> list[str]:
    """Indent `new` as the file is at `start`. The lines shared with `old` stay as they are."""
    from difflib import SequenceMatcher

    actual, unit = lines[start : start + len(old)], _indent_unit(lines)
    # Later lines win, because some servers trim the indentation off a value's first line.
    known = {_indent(o): _indent(a) for o, a in zip(old, actual, strict=True) if o.strip()}
    known = known or {"": ""}
    own_unit = _indent_unit([*old, *new])
    result = [
        _shifted(_indent(line), known, own_unit, unit) + line.lstrip(" \t") if line.strip() else ""
        for line in new
    ]
    if new and new[0].strip() and _indent(new[0]) == _indent(old[0]):
        result[0] = _indent(actual[0]) + new[0].lstrip(" \t")
    for at_old, at_new, count in SequenceMatcher(None, old, new).get_matching_blocks():
        result[at_new : at_new + count] = actual[at_old : at_old + count]
    return result


def _shifted(written: str, known: dict[str, str], own_unit: str, unit: str) -> str:
    if written in known:
        return known[written]
    nearest = min(known, key=lambda each: abs(len(each) - len(written)))
    shallow, deep = min(known, key=len), max(known, key=len)
    if len(deep) > len(shallow):
        scale = (len(known[deep]) - len(known[shallow])) / (len(deep) - len(shallow))
    else:
        scale = 1 if unit[0] == own_unit[0] else len(unit) / len(own_unit)
    width = len(known[nearest]) + round((len(written) - len(nearest)) * scale)
    return (known[nearest] or unit)[0] * width


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indent_unit(lines: list[str]) -> str:
    """Return one level of indentation, as these lines write it."""
    indents = [_indent(line) for line in lines if line.strip()]
    if 2 * sum("\t" in each for each in indents) > sum(map(bool, indents)):
        return "\t"
    steps = [abs(len(a) - len(b)) for a, b in pairwise(indents)]
    return " " * max((4, 2, 8, 3), key=steps.count)


def _ambiguous_error(count: int, lines: list[int], other_cure: str) -> ToolError:
    return ToolError(
        f"Nothing was changed: old_string matches {'at least ' * (count >= 10)}{count} places "
        f"(lines {', '.join(map(str, lines))}). Add surrounding lines to make it unique"
        f"{other_cure}."
    )


def not_found_error(text: str, old: str, new: str, problem: str) -> ToolError:
    message = f"Nothing was changed: {problem}."
    if len(new.strip()) > 20 and new not in old and new in text:
        message += " new_string is, so this edit may have been made already."
    lines = text.removesuffix("\n").split("\n")
    height = min(len(lines), old.strip("\n").count("\n") + 1)
    start = _closest(lines, old, height)
    if start is None:
        return ToolError(f"{message} Nothing like it is there either. Read the file.")
    shown = _numbered(lines, max(0, start - 1), start + height + 1)
    return ToolError(f"{message} The closest text is:\n{shown}")


def _closest(lines: list[str], old: str, height: int) -> int | None:
    from difflib import SequenceMatcher

    def pieces(text: str) -> set[str]:
        return set(re.findall(r"[a-z0-9]{1,4}|\S", text.lower()))

    def units(text: str) -> list[str]:
        text = " ".join(text[:1500].split())
        # By character, a long text takes seconds to compare.
        return re.findall(r"\w+|\S", text) if len(old) > 300 else list(text)

    def similarity(start: int) -> float:
        window = "\n".join(lines[start : start + height])
        return SequenceMatcher(None, units(window), units(old), autojunk=False).ratio()

    # Shared pieces pick a few candidates cheaply; the slow comparison judges only those.
    wanted = pieces(old)
    sums = [0, *accumulate(len(pieces(line[:300]) & wanted) for line in lines)]
    starts = range(len(lines) - height + 1)
    candidates = heapq.nlargest(12, starts, key=lambda n: sums[n + height] - sums[n])
    score, start = max((similarity(n), -n) for n in candidates)
    return -start if score > 0.4 else None


def _numbered(lines: list[str], start: int, end: int) -> str:
    chosen = lines[start : min(end, start + _SHOWN_LINES)]
    return well_formed("\n".join(f"{n}\t{line[:300]}" for n, line in enumerate(chosen, start + 1)))
