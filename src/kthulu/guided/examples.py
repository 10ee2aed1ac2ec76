"""Finds example calls with their results in a prompt or a docstring, and runs them on new code."""

import ast
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from kthulu.guided.asker import Asker
from kthulu.protocol.trial import Trials
from kthulu.solver.code import parsed
from kthulu.solver.imports import module_of
from kthulu.solver.project import Project

MAX_EXAMPLES, MAX_ASKED = 12, 3
TIMEOUT = 5
MAX_LENGTH = 300
"""Characters of a call's arguments, or of its result."""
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
NOT_STATED = "not stated"
_NOTATION = re.compile(r"[`\s]*(?:#\s*)?(?:=+>?|->|→|➞)|`?[ \t]*\n")
"""What stands between a call and its result in a doctest, an equation or an arrow."""
_LITERAL_START = re.compile(r"""(?<![\w.'"])(?:[-\d"'\[{(]|(?:[Tt]rue|[Ff]alse|None)\b)""")


class Example(NamedTuple):
    call: str
    result: str


def in_docstring(name: str, docstring: str) -> list[Example]:
    examples = []
    for call, after in _literal_calls(name, docstring):
        if (sign := _NOTATION.match(after)) and (result := _literal(after[sign.end() :])):
            examples.append(Example(call, result))
    return examples


async def in_prompt(name: str, prompt: str, asker: Asker) -> list[Example]:
    """The model says which value is wanted: "f(1) gives 2" may describe the bug."""
    examples = []
    for call, after in _literal_calls(name, prompt)[:MAX_ASKED]:
        if values := _literals(after):
            asked = f"{prompt}\nCall: {call}"
            if (result := await asker.choose("example", asked, [*values, NOT_STATED])) in values:
                examples.append(Example(call, result))
    return examples


async def count_wrong(
    examples: Sequence[Example], path: str, text: str, project: Project, trials: Trials
) -> int:
    """Returns how many fail with `text` as the file's content; 0 if they may not be run."""
    files = {each: project.text(each) for each in project.changed} | {path: text}
    if path.endswith(".py"):
        files[_SCRIPT] = _RUN.format(module=module_of(path), examples=list(map(tuple, examples)))
        command = f"{trials.python} {_SCRIPT}"
    else:  # in its own file, it need not be exported
        pairs = (f"[() => {call}, {_as_javascript(result)}]" for call, result in examples)
        files[path] += _APPENDED.format(pairs=", ".join(pairs))
        command = f"node {shlex.quote(f'./{path}')}"
    output = await trials.output(files, command, TIMEOUT)
    return 0 if output is None else len(examples) - output.count("\nexample right")


def _as_javascript(literal: str) -> str:
    return {"True": "true", "False": "false", "None": "null"}.get(literal, literal)


def _literal_calls(name: str, text: str) -> list[tuple[str, str]]:
    """Returns each call whose arguments are all literals, with the text up to the next call."""
    calls = []
    for rest in re.split(rf"(?<![\w.]){re.escape(name)}(?=\()", text)[1:]:
        for end in list(re.finditer(r"\)", rest[:MAX_LENGTH]))[:40]:
            arguments = re.sub(r"(?<=[(,])\s*\w+\s*=", "", rest[: end.end()])
            if _is_literal(f"[{arguments[1:-1]}]"):
                calls.append((name + rest[: end.end()], rest[end.end() :]))
                break
    return calls[:MAX_EXAMPLES]


def _literals(text: str) -> list[str]:
    found, at = [], 0
    while start := _LITERAL_START.search(text, at, MAX_LENGTH):
        found.append(_literal(text[start.start() :]))
        at = start.start() + max(len(found[-1]), 1)
    return list(dict.fromkeys(filter(None, found)))


def _literal(text: str) -> str:
    """Returns the longest literal that starts the text."""
    line = text.lstrip("`: \t\n").partition("\n")[0][:MAX_LENGTH]
    line = re.sub(r"^(?:true|false)\b", lambda word: word[0].title(), line)
    ends = [end.start() for end in re.finditer(r"[\s`,;#]|\.(?!\d)|$", line)]
    heads = (line[:end].rstrip(",. ") for end in reversed(ends))
    return next((head for head in heads if _is_literal(head)), "")


def _is_literal(text: str) -> bool:
    return parsed(lambda: [ast.literal_eval(text)]) is not None
