"""Parses and matches permission rules, which are written `Tool` or `Tool(what)`."""

import re
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from kthulu.protocol.text import one_line

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_RULE_LENGTH = 10_000
_TOOL_ALIASES = {
    **dict.fromkeys(("write", "multiedit", "notebookedit"), "edit"),
    **dict.fromkeys(("glob", "grep", "ls"), "read"),
    "webfetch": "fetch",
    "task": "agent",
    "todowrite": "todo",
    "askuserquestion": "ask",
    "shell": "bash",
}


class Rule(Struct, frozen=True):
    text: str
    tool: str
    """The name is in lower case, and is `read` or `edit` for any rule that has a path."""
    what: str
    """An empty pattern covers every call."""


def parse_rule(text: str) -> Rule:
    found = re.fullmatch(r"([\w*.:-]+)\s*(?:\((.*)\))?", text.strip(), re.DOTALL)
    if not found or len(text) > MAX_RULE_LENGTH:
        raise ValueError(
            f"{one_line(text, 60)!r} is not a rule. Write it like Bash(npm test *), "
            "Read(.env) or Edit, one rule to a string."
        )
    tool, what = found[1].lower(), (found[2] or "").strip()
    what = "" if what == "*" else what
    if what or _TOOL_ALIASES.get(tool) not in ("read", "edit"):
        tool = _TOOL_ALIASES.get(tool, tool)
    if tool in ("read", "edit"):
        what = _with_slashes(what)
    return Rule(text.strip(), tool, what)


def _with_slashes(path: str) -> str:
    """Read a backslash as a Windows separator, unless it escapes a space or one of `[]!#`."""
    return re.sub(r"\\+(?![\\ \[\]!#])", "/", path)


def wildcard(pattern: str, text: str) -> bool:
    """Match `*` to any text and `\\*` to a star, without a regex that could backtrack."""
    first, *rest = (each.replace("\\*", "*") for each in re.split(r"(?<!\\)\*", pattern))
    if not rest or not text.startswith(first):
        return text == first
    at = len(first)
    for piece in rest[:-1]:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text[at:].endswith(rest[-1])


class PathRules:
    """Matches paths against the gitignore-style patterns of the `read` or `edit` rules."""

    def __init__(
        self, rules: Iterable[str] = (), tool: str = "", bases: Sequence[Path] = ()
    ) -> None:
        """Resolve relative patterns against each folder in `bases`."""
        self._patterns = [
            (rule, f"{base}".rstrip("/") + "/", pattern)
            for rule in map(parse_rule, rules)
            if rule.tool == tool and rule.what
            for base, pattern in _anchored(rule.what, bases)
        ]

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def covering(self, path: Path | str, *, folder: bool = False) -> Rule | None:
        name = f"{path}/" if folder else str(path)
        for rule, base, pattern in self._patterns:
            if name.startswith(base) and _spec(pattern).match_file(_fold_case(name[len(base) :])):
                return rule
        return None

    def globs(self) -> list[str]:
        """Return the anchored patterns as absolute globs, for trees too large to walk."""
        anchored = (base[:-1] + pattern for _, base, pattern in self._patterns if pattern[0] == "/")
        return [each.removesuffix("/**").rstrip("/") or "/" for each in anchored]


def _anchored(what: str, bases: Sequence[Path]) -> list[tuple[Path, str]]:
    if what.startswith(("//", "~/")):
        start = Path("/") if what[0] == "/" else Path.home()
        fixed = re.match(r"(?:[^*?\[/]*/)*", what[2:])
        folder = fixed[0] if fixed else ""
        # Paths are judged with their links resolved, so the pattern's folder must be too.
        return [((start / folder).resolve(), "/" + (what[2 + len(folder) :] or "**"))]
    if what.startswith("../"):
        return [each for base in bases[:1] for each in _anchored(f"./{what[3:]}", [base.parent])]
    pattern = "/**" if what in (".", "./") else re.sub(r"^\./", "/", what)
    pattern = f"\\{pattern}" if pattern[0] in "!#" else pattern
    # One slash means the project's root, but people also write an absolute path so.
    absolute = what.startswith("/") and not re.search(r"[*?\[]", what.split("/")[1] or "*")
    return [(base, pattern) for base in bases] + (_anchored(f"/{what}", ()) if absolute else [])


@lru_cache(maxsize=4096)
def _spec(pattern: str) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines([_fold_case(pattern)])
    except (ValueError, re.error):  # not a pattern, so it means itself
        return GitIgnoreSpec.from_lines([re.sub(r"[\\\[\]*?]", r"\\\g<0>", _fold_case(pattern))])


def _fold_case(text: str) -> str:
    return text.lower() if sys.platform == "darwin" else text
