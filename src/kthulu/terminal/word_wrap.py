"""Breaks the input between words. prompt_toolkit would break it at the edge, mid-word."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate, pairwise

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.formatted_text import fragment_list_to_text
from prompt_toolkit.layout.processors import Processor, Transformation, TransformationInput
from prompt_toolkit.layout.utils import explode_text_fragments
from prompt_toolkit.utils import get_cwidth


def row_starts(line: str, width: int) -> list[int]:
    """Where each row begins. The cursor needs a cell after the last character."""
    found, used, word = [0], 0, 0
    for at, character in enumerate(f"{line} "):
        cells = get_cwidth(character)
        if used + cells > width:
            found.append(word if word > found[-1] else at)
            used = get_cwidth(line[found[-1] : at])
        used += cells
        if character == " ":
            word = at + 1
    return found


class WordWrap(Processor):
    """Fills each row up to the edge with spaces that are only shown."""

    def __init__(self, width: Callable[[], int]) -> None:
        self._width = width

    def apply_transformation(self, given: TransformationInput) -> Transformation:
        line, width = fragment_list_to_text(given.fragments), self._width()
        rows = row_starts(line, width)
        cells = explode_text_fragments(given.fragments)
        shown, added = cells[:0], [0]
        for start, end in pairwise(rows):
            added.append(max(width - get_cwidth(line[start:end]), 0))
            shown += [*cells[start:end], ("", " " * added[-1])]
        shifts = list(accumulate(added))
        moved = [start + shift for start, shift in zip(rows, shifts, strict=True)]
        return Transformation(
            [*shown, *cells[rows[-1] :]],
            source_to_display=lambda at: at + shifts[bisect_right(rows, at) - 1],
            display_to_source=lambda at: at - shifts[bisect_right(moved, at) - 1],
        )

    def step(self, buffer: Buffer, steps: int) -> bool:
        """Moves the cursor a row up or down. False when there is no such row."""
        rows, at = list[int](), 0
        for line in buffer.document.lines:
            rows += [at + start for start in row_starts(line, self._width())]
            at += len(line) + 1
        row = bisect_right(rows, buffer.cursor_position) - 1
        if not 0 <= row + steps < len(rows):
            return False
        start, end = [*rows, at][row + steps : row + steps + 2]
        buffer.cursor_position = min(start + buffer.cursor_position - rows[row], end - 1)
        return True
