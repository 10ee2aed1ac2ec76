"""Wraps the input between words, where prompt_toolkit would break it mid-word at the edge."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate, pairwise

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.formatted_text import fragment_list_to_text
from prompt_toolkit.layout.processors import Processor, Transformation, TransformationInput
from prompt_toolkit.layout.utils import explode_text_fragments
from prompt_toolkit.utils import get_cwidth


def row_starts(line: str, width: int) -> list[int]:
    """Return the offset of each wrapped row, leaving a cell for the cursor at the end."""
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
    """Pads each row to the edge with display-only spaces, so that it wraps between words."""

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
        """Move the cursor one row up or down, and return False if there is no such row."""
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
