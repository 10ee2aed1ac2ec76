"""Tells a skill's own text from the code that it shows, in which `$1` and `!` mean other things."""

import re
from collections.abc import Iterator
from typing import Literal

Kind = Literal["prose", "span", "commands", "sample"]
"""A block of `commands` is shell for the model to run. Any other block is a `sample`."""
_FENCE = re.compile(r"[ \t>]*(?:(?:[-*+]|\d+[.)]) +)?(`{3,}+(?!.*`)|~{3,}+)\s*(\S*)")
_SHELLS = ("", "sh", "bash", "zsh", "shell", "console")
_HAS_OWN_ARGUMENTS = re.compile(r"(?m)^\s*(?:#!|function \w|[\w-]+ *\(\) *\{)")
_SPAN = re.compile(r"(?<![^\s(\[:=*])!`[^`\n]+`|(?<!`)(`++)[^\n]{1,2000}?(?<!`)\1(?!`)")
_INDENTED = re.compile(r"(?m)^(?![\s\d*+<-]).*\n\n((?:(?: {4}|\t).*\n?|\n)+)")


def split(body: str) -> Iterator[tuple[Kind, str]]:
    """Yields the whole text in order, in parts. A fence that is opened with `!` counts as prose."""
    fences: list[re.Match[str]] = []
    lines: list[str] = []
    for line in body.splitlines(keepends=True):
        fence = _FENCE.match(line)
        # Authors nest fences in a Markdown sample without making the outer one longer.
        if fence and (not fences or (fence[2] and fences[0][2] in ("markdown", "md", "yaml"))):
            if not fences:
                yield from _outside_fences("".join(lines))
                lines = []
            fences.append(fence)
        lines.append(line)
        if fence and fence is not fences[-1] and not fence[2]:
            if fence[1].startswith(fences[0][1]) and len(fences[0][1]) > len(fences[-1][1]):
                del fences[1:]
            if fence[1].startswith(fences[-1][1]) and (closed := fences.pop()) and not fences:
                yield _block(closed[2], "".join(lines))
                lines = []
    if fences:
        yield "sample", "".join(lines)
    else:
        yield from _outside_fences("".join(lines))


def _block(language: str, text: str) -> tuple[Kind, str]:
    if language == "!":
        return "prose", text
    is_commands = language.lower() in _SHELLS and not _HAS_OWN_ARGUMENTS.search(text)
    return "commands" if is_commands else "sample", text


def _outside_fences(text: str) -> Iterator[tuple[Kind, str]]:
    blocks = [found.span(1) for found in _INDENTED.finditer(text)]
    at = 0
    for start, end in (*blocks, (len(text), len(text))):
        for span in (each for each in _SPAN.finditer(text, at, start) if each[1]):
            yield "prose", text[at : span.start()]
            yield "span", span[0]
            at = span.end()
        yield "prose", text[at:start]
        yield _block("", text[start:end])
        at = end
