"""Lays out a Markdown table to fit the screen while its rows are still arriving."""

import re
from itertools import zip_longest

from rich.cells import cell_len
from rich.text import Text

from kthulu.terminal.inline import inline
from kthulu.terminal.rows import MIN_WIDTH, wrap

_DIVIDER = re.compile(r":?-+:?")
_BREAK = re.compile(r"(`[^`]*`)|\s*<br ?/?>\s*", re.IGNORECASE)
_GAP = "  "


class MarkdownTable:
    def __init__(self, header: str, divider: str) -> None:
        self._header = [_cell(cell) for cell in _cells(header)]
        self._dividers = _cells(divider)
        self._natural = [max(_widest(cell), 1) for cell in self._header]
        self._body: list[list[Text]] = []
        self._header_shown = False
        for cell in self._header:
            cell.stylize("bold")

    @staticmethod
    def is_start(header: str, divider: str) -> bool:
        cells = _cells(divider)
        return len(cells) == len(_cells(header)) and all(map(_DIVIDER.fullmatch, cells))

    @property
    def pending_rows(self) -> int:
        return len(self._body)

    def add(self, line: str) -> None:
        count = len(self._header)
        # A bar inside a cell makes too many of them; Markdown would drop the rest.
        cells = _cells(line, count)
        row = [_cell(cell) for cell in cells + [""] * (count - len(cells))]
        self._natural = [max(n, _widest(cell)) for n, cell in zip(self._natural, row, strict=True)]
        self._body.append(row)

    def rows(self, width: int) -> list[Text]:
        widths = self._widths(width)
        if widths is None:
            return self._records(width)
        rows = []
        if not self._header_shown:
            rows += self._row(self._header, widths)
            rows.append(Text(_GAP.join("─" * each for each in widths), "dim"))
        return rows + [line for cells in self._body for line in self._row(cells, widths)]

    def take(self, width: int) -> list[Text]:
        """Render the rows so far and forget them, so that later rows continue below."""
        rows = self.rows(width)
        self._body, self._header_shown = [], True
        return rows

    def _widths(self, width: int) -> list[int] | None:
        """Fit the columns by narrowing the widest first, or return None if they cannot fit."""
        room = width - len(_GAP) * (len(self._natural) - 1)
        for limit in range(width, MIN_WIDTH - 1, -1):
            widths = [min(each, limit) for each in self._natural]
            if sum(widths) <= room:
                return widths
        return None

    def _row(self, cells: list[Text], widths: list[int]) -> list[Text]:
        columns = [wrap(cell, width) for cell, width in zip(cells, widths, strict=True)]
        rows = []
        for parts in zip_longest(*columns, fillvalue=Text()):
            row = Text()
            for part, width, divider in zip(parts, widths, self._dividers, strict=True):
                spare = width - part.cell_len
                left = spare // (2 if divider[0] == ":" else 1) if divider[-1] == ":" else 0
                row.append(" " * left).append(part).append(" " * (spare - left) + _GAP)
            row.rstrip()
            rows.append(row)
        return rows

    def _records(self, width: int) -> list[Text]:
        """Render each cell as `column: value`, for a table with too many columns for the screen."""
        rows = []
        for cells in self._body:
            for name, cell in zip(self._header, cells, strict=True):
                rows += wrap(Text.assemble(name, ": ", cell), width, "", "  ")
            rows.append(Text("─" * MIN_WIDTH, "dim"))
        return rows or ([] if self._header_shown else wrap(Text(", ").join(self._header), width))


def _cell(source: str) -> Text:
    lines = _BREAK.sub(lambda found: found[1] or "\n", source).split("\n")
    return Text("\n").join(map(inline, lines))


def _widest(cell: Text) -> int:
    return max(map(cell_len, cell.plain.split("\n")))


def _cells(line: str, limit: int | None = None) -> list[str]:
    inner = re.sub(r"^\||(?<!\\)\|$", "", line.strip())
    cells = re.split(r"(?<!\\)\|", inner)
    while limit is not None and len(cells) > limit:
        in_code = (at for at, cell in enumerate(cells[: limit - 1]) if cell.count("`") % 2)
        at = next(in_code, limit - 1)
        cells[at : at + 2] = ["|".join(cells[at : at + 2])]
    return [cell.strip().replace("\\|", "|") for cell in cells]
