"""Reads `CLAUDE_ENV_FILE`, in which a SessionStart hook leaves variables for commands."""

import re
from collections.abc import Mapping

_LINE = re.compile(
    r"""(?s)(?:(?:export|declare\ -x)[ \t]+)?(?P<name>[A-Za-z_]\w*)
    (?:=(?P<value>(?>(?:'[^']*'|"(?>(?:[^"\\]++|\\.)*)"|\\.|[^\s'"\\;&|]++)*)))?
    [ \t;]*(?:\#[^\n]*)?(?:\n|\Z)
    |(?P<other>[^\n]+)""",
    re.VERBOSE,
)
_QUOTED = re.compile(r"""(?s)'([^']*)'|"((?:[^"\\]|\\.)*)"|((?:[^'"\\]|\\.)+)""")
_SPECIAL = re.compile(r"(?s)\\(.)|\$(\w+)|\$\{(\w+)\}|([$`])")


def parse_env_file(text: str, known: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Returns the variables, and the lines that are no plain assignment.

    It is read and not run: a `source` there would run the project's code outside the sandbox.
    """
    found, skipped = dict[str, str](), list[str]()
    for line in _LINE.finditer(text.replace("\r\n", "\n").replace("\0", "")):
        try:
            if line["value"] is not None:
                found[line["name"]] = _value(line["value"], {**known, **found})
            elif line["other"] and line["other"].strip()[:1] not in "#":
                raise ValueError
        except ValueError:
            skipped.append(line[0].strip())
    return found, skipped


def _value(written: str, known: Mapping[str, str]) -> str:
    def expanded(mark: re.Match[str]) -> str:
        if mark[4]:
            raise ValueError
        if mark[1]:
            return mark[1] if mark[1] in "\\$`\"' " else mark[0]
        return known.get(mark[2] or mark[3], "")

    parts = _QUOTED.findall(re.sub(r"^~(?=/|$)", "${HOME}", written))
    return "".join(literal + _SPECIAL.sub(expanded, a + b) for literal, a, b in parts)
