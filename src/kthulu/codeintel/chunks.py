"""Splits a file into search chunks along its definitions or Markdown sections."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from kthulu.codeintel.symbols import CLASSES, FUNCTIONS, Definition

MAX_LINES = 60
_COMMENT = re.compile(r"\s*(?://|/\*|\*|#(?!include|define|if|endif))")
_HEADING = re.compile(r"#{1,6} +(\S.*)")


class Chunk(Struct, frozen=True):
    start: int
    end: int
    title: str
    """This names the definition or heading that the chunk belongs to."""


def chunks(name: str, lines: Sequence[str], definitions: Sequence[Definition]) -> Iterator[Chunk]:
    """Yield chunks such that every non-blank line is in exactly one."""
    owners = [(0, "")] * len(lines)
    for number, each in enumerate(definitions, 1):  # an inner one comes later, and takes its lines
        if not each.local and each.kind in (*CLASSES, *FUNCTIONS, "type"):
            first, last = each.start - 1, min(each.end, len(lines))
            while 0 < first < last and _COMMENT.match(lines[first - 1]):
                first -= 1
            owners[first:last] = [(number, each.qualified)] * (last - first)
    if name.lower().endswith((".md", ".mdx", ".markdown")):
        owners = list(_sections(lines))
    first = 0
    for at in range(1, len(lines) + 1):
        if at == len(lines) or owners[at] != owners[first]:
            yield from _pieces(lines, first, at, owners[first][1])
            first = at


def _sections(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    section, fenced = (0, ""), False
    for number, line in enumerate(lines):
        fenced ^= line.startswith("```")
        if not fenced and (heading := _HEADING.match(line)):
            section = number, heading[1][:100]
        yield section


def _pieces(lines: Sequence[str], first: int, stop: int, title: str) -> Iterator[Chunk]:
    while first < stop:
        end = min(first + MAX_LINES, stop)
        if end < stop:
            blanks = (at for at in range(end, first + MAX_LINES // 2, -1) if not lines[at].strip())
            end = next(blanks, end)
        if filled := [at for at in range(first, end) if lines[at].strip()]:
            yield Chunk(filled[0] + 1, filled[-1] + 1, title)
        first = end
