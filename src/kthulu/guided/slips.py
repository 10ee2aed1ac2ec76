"""The slips that people make in one line, each undone: the corrections worth trying on a line."""

import re
from collections.abc import Iterator, Sequence
from itertools import permutations

LIKELY, POSSIBLE, UNUSUAL, REMOTE = range(4)

_OPERATORS = (
    *("< <= > >=", "== !=", "=== !==", "== >=", "== <=", "+ -", "* /", "/ //", "+ *", "// %"),
    *("+= -=", "= +=", "and or", "&& ||", "|| ??", "-lt -le -gt -ge", "-eq -ne", "-z -n"),
)
_WORDS = (
    *("True False", "true false", "min max", "any all", "some every", "floor ceil round"),
    *("int round float", "lower upper", "toLowerCase toUpperCase", "startswith endswith"),
    *("startsWith endsWith", "strip lstrip rstrip", "trim trimStart trimEnd", "append extend"),
    *("keys values items", "break continue", "shift pop", "push unshift", "ljust rjust"),
    *("padStart padEnd", "split rsplit", "find rfind", "indexOf lastIndexOf", "find filter"),
    *("slice splice", "replace replaceAll", "parseInt parseFloat", "head tail", "sum len"),
    *(
        "basename dirname",
        "weekday isoweekday",
        "getDay getDate",
        "getUTCDay getUTCDate",
        "if elif",
    ),
)
_NAME = r"[A-Za-z_$][\w$]*"
_TERM = rf"(?<![\w$.])(?<!new )(?:new )?{_NAME}(?:\.{_NAME}|\[[^][]*\]|\([^()]*\))*"
_REWRITES: tuple[tuple[int, str, str], ...] = (
    (LIKELY, r" [-+] 1\b(?!\.)", ""),
    (LIKELY, r"\bnot |!(?=[\w(])", ""),
    (LIKELY, r"(?<=\w) is (?!not)", " is not "),
    (LIKELY, r"(?<=[\w\"')]) (?<!not )in ", " not in "),
    (LIKELY, r"\[0\]", "[-1]"),
    (LIKELY, r"\[-1\]", "[0]"),
    (LIKELY, r", reverse=True", ""),
    (LIKELY, r"\b(sorted\(.*|\.sort\(.+)\)(?=(?:\[[^][]*\])?$)", r"\1, reverse=True)"),
    (LIKELY, rf"({_TERM}) ([-/%]|//) ({_TERM})", r"\3 \2 \1"),
    (LIKELY, r"\.seconds\b", ".total_seconds()"),
    (LIKELY, r"\.sort\(\)", ".sort((a, b) => a - b)"),
    (LIKELY, r"(\.replace\(/.*?/)(?=,)", r"\1g"),
    (POSSIBLE, rf"(?<=[( \[])({_TERM}), ({_TERM})(?=[,)\]])", r"\2, \1"),
    (POSSIBLE, r"(?<=[(\[ ])-(?=\w)", ""),
    (POSSIBLE, r"(\brange\(.*?)(\)(?::$|[])]))", r"\1 + 1\2"),
    (POSSIBLE, r"(\[[^][]*:[^][]+)\]", r"\1 + 1]"),
    (POSSIBLE, r"\blen\([^()]*\)|\.length\b", r"\g<0> - 1"),
    (POSSIBLE, r"^(\s*)    (return\b)", r"\1\2"),
    (POSSIBLE, rf"^(\s+)(?=(?!print){_TERM};?$)", r"\1return "),
    (POSSIBLE, rf"^(\s+)({_NAME})(?=\.\w+\(.*\);?$)", r"\1\2 = \2"),
    (POSSIBLE, rf"({_TERM})\[(\w+)\] = (?=\w+$)", r"\g<0>\1.get(\2, 0) + "),
    (REMOTE, r"(?<=\bif )(?!not|\()", "not "),
    (REMOTE, r"(?<=\bif \()(?=\w)", "!"),
)
_FINISHES = {
    ".py": ("{}.strip()", "{}.lower()", "{}.upper()", "int({})", "float({})", "abs({})"),
    ".js": ("{}.trim()", "{}.toLowerCase()", "Number({})", "Math.abs({})", "[...{}]"),
}
_FINISHES[".py"] += ("round({}, 2)", "sorted({})", "list({})")
_FINISHES |= dict.fromkeys((".mjs", ".cjs", ".ts"), _FINISHES[".js"])
_TEXT = re.compile(r"""(?<![fF])(["'])(?:(?!\1)[^\\]|\\.)*\1|\s#.*|(?<=[;{,]) +// .*""")


def corrections(
    line: str, suffix: str, kin: Sequence[tuple[int, Sequence[str]]]
) -> Iterator[tuple[int, str]]:
    """Each with how seldom it is the right one. Names of one `kin` may stand for each other."""
    spans = (found.span() for found in _TEXT.finditer(line) if "$" not in found[0])
    inert = {at for start, end in spans for at in range(start + 1, end - 1)}

    def each(rank: int, pattern: str, new: str) -> Iterator[tuple[int, str]]:
        for found in re.finditer(pattern, line):
            if found.start() not in inert:
                yield rank, line[: found.start()] + found.expand(new) + line[found.end() :]

    def swapped(rank: int, group: Sequence[str], around: str) -> Iterator[tuple[int, str]]:
        for old, new in permutations(group, 2):
            if old in line:
                yield from each(rank, around.format(re.escape(old)), new.replace("\\", r"\\"))

    for group in _OPERATORS:
        yield from swapped(LIKELY, group.split(), "(?<= ){}(?= )")
    for group in _WORDS:
        yield from swapped(LIKELY, group.split(), r"\b{}\b")
    for rewrite in _REWRITES:
        yield from each(*rewrite)
    for rank, names in kin:
        yield from swapped(rank, names, r"(?<![\w$]){}(?![\w$])")
    for found in re.finditer(r"(?<![\w.])\d{1,9}(?:\.\d{1,9})?(?![\w.])", line):
        if found.start() not in inert:
            for rank, figure in _near(found[0]):
                yield rank, line[: found.start()] + figure + line[found.end() :]
    for finish in _FINISHES.get(suffix, ()):
        value = rf"(?:(?<=return )|(?<=[=,] )|(?<=[(\[])){_TERM}(?=;?$|[,)\]]| for | [=!i])"
        yield from each(UNUSUAL, value, finish.format(r"\g<0>"))


def _near(figure: str) -> Iterator[tuple[int, str]]:
    """A figure can be bent to fit any one test, so only the usual slips rank well."""
    value = float(figure)
    if value in (0, 1, 2):
        yield from ((POSSIBLE, f"{near:g}") for near in (value + 1, value - 1) if near >= 0)
        return
    yield from ((POSSIBLE, f"{near:.10g}") for near in (value * 10, value / 10))
    units = ((60, 3600), (60, 100), (1000, 1024), (12, 24), (5, 7), (3600, 86400))
    yield from ((POSSIBLE, str(sum(pair) - int(value))) for pair in units if value in pair)
    if figure.isdigit():
        yield from ((REMOTE, f"{near:.10g}") for near in (value + 1, value - 1))
