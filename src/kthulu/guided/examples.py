"""Calls with their results, as a prompt or a docstring gives them, run on new code."""

import ast
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from kthulu.guided.code import parsed
from kthulu.guided.imports import module_of
from kthulu.guided.project import Project
from kthulu.protocol.trial import Trials

MOST, SECONDS, LONGEST = 12, 5, 300
_SCRIPT = "kthulu_examples.py"
_RUN = """import math, sys
sys.path.append("src")
def attempt(call, wanted):
    got = eval(call, vars(__import__({module!r}, fromlist=["_"])))
    return got == wanted or isinstance(got, float) and math.isclose(got, wanted, abs_tol=1e-6)
for call, wanted in {examples!r}:
    try:
        print("\\nexample", "right" if attempt(call, eval(wanted)) else "wrong")
    except Exception:
        print("\\nexample wrong")
"""
_APPENDED = """
for (const [call, wanted] of [{pairs}]) {{
  let right = false;
  try {{ right = JSON.stringify(call()) === JSON.stringify(wanted); }} catch {{}}
  console.log("\\nexample", right ? "right" : "wrong");
}}
"""
SUFFIXES = (".py", ".js", ".mjs", ".cjs")
_SIGN = r"[`\s]*(?:#\s*)?(?:=+>?|->|→|➞)"
_WANTED = r"[`\s#]*(?:should|must|has to) (?:return|be|give|equal)"
_STATED = r"[`\s#]*(?:(?:will |would )?(?:returns?|gives?)|is)|`?[ \t]*\n"
_CORRECTED = r"[^\n]{0,80}?\b(?:instead of|rather than|(?:should|must) (?:return|be|give))"


class Example(NamedTuple):
    call: str
    result: str


def found(name: str, text: str, *, promised: bool = False) -> list[Example]:
    """Unless the text is a promise, "f(1) gives 2" tells of the fault."""
    links = [_SIGN, _WANTED, *([_STATED] if promised else [_CORRECTED])]
    examples = []
    for call in re.finditer(rf"(?<![\w.]){re.escape(name)}(?=\()", text) if name else ():
        rest = text[call.end() : call.end() + 2 * LONGEST]
        arguments = next((rest[: end.end()] for end in _closings(rest)), "")
        after = rest[len(arguments) :]
        results = (_literal(after[m.end() :]) for m in (re.match(k, after) for k in links) if m)
        if arguments and (result := next(filter(None, results), "")):
            examples.append(Example(name + arguments, result))
    return examples[:MOST]


async def wrong(
    examples: Sequence[Example], path: str, text: str, project: Project, trials: Trials
) -> int:
    """How many fail with `text` as the file's content. None do where they may not be run."""
    files = {each: project.text(each) for each in project.changed} | {path: text}
    if path.endswith(".py"):
        files[_SCRIPT] = _RUN.format(module=module_of(path), examples=list(map(tuple, examples)))
        command = f"{trials.python} {_SCRIPT}"
    else:  # in its own file, it need not be exported
        pairs = (f"[() => {call}, {_as_javascript(result)}]" for call, result in examples)
        files[path] += _APPENDED.format(pairs=", ".join(pairs))
        command = f"node {shlex.quote(f'./{path}')}"
    output = await trials.output(files, command, SECONDS)
    return 0 if output is None else len(examples) - output.count("\nexample right")


def _as_javascript(literal: str) -> str:
    return {"True": "true", "False": "false", "None": "null"}.get(literal, literal)


def _closings(text: str) -> list[re.Match[str]]:
    """Where a list of arguments that holds only literals may end."""
    ends = list(re.finditer(r"\)", text))[:40]
    bare = (re.sub(r"(?<=[(,])\s*\w+\s*=", "", text[: end.end()]) for end in ends)
    return [end for end, each in zip(ends, bare, strict=True) if _is_literal(f"[{each[1:-1]}]")]


def _literal(text: str) -> str:
    """The longest that starts the text."""
    line = text.lstrip("`: \t\n").partition("\n")[0][:LONGEST]
    line = re.sub(r"^(?:true|false)\b", lambda word: word[0].title(), line)
    ends = [end.start() for end in re.finditer(r"[\s`,;#]|\.(?!\d)|$", line)]
    heads = (line[:end].rstrip(",. ") for end in reversed(ends))
    return next((head for head in heads if _is_literal(head)), "")


def _is_literal(text: str) -> bool:
    return parsed(lambda: [ast.literal_eval(text)]) is not None
