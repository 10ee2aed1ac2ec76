"""Prints into the scrollback above a prompt_toolkit application, without flicker."""

import os
import sys
from contextlib import suppress

from prompt_toolkit.application import Application
from prompt_toolkit.data_structures import Point, Size
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.renderer import Renderer
from rich.text import Text

from kthulu.terminal.rows import to_ansi

# Synchronized output: a terminal that supports it paints everything between these at once.
_BEGIN_SYNC, _END_SYNC = "\x1b[?2026h", "\x1b[?2026l"


class TerminalOutput(Vt100_Output):
    """Buffers a frame, so that erasing, printing and redrawing reach the terminal as one write."""

    def __init__(self) -> None:
        self._color = not os.environ.get("NO_COLOR")
        depth = ColorDepth.DEPTH_4_BIT if self._color else ColorDepth.DEPTH_1_BIT
        # Without cursor reports the live area is only as tall as its content.
        super().__init__(
            sys.stdout, _terminal_size, os.environ.get("TERM"), depth, enable_cpr=False
        )
        self.pending: list[Text] = []
        self._buffering = False

    def attach(self, app: Application[None]) -> None:
        app.renderer = _ReflowingRenderer(app.renderer.style, self)
        app.before_render += self._begin
        app.after_render += self._end

    def flush(self) -> None:
        if not self._buffering:
            with suppress(OSError):  # the terminal has gone, and a hang-up is on its way
                super().flush()

    def print_pending(self) -> None:
        self.write_raw(to_ansi(self.pending, color=self._color))
        self.pending.clear()
        self.flush()

    def _begin(self, app: Application[None]) -> None:
        self._buffering = True
        self.write_raw(_BEGIN_SYNC)
        if self.pending:
            app.renderer.erase()
            self.print_pending()

    def _end(self, _: Application[None]) -> None:
        self._buffering = False
        self.write_raw(_END_SYNC)
        self.flush()


class _ReflowingRenderer(Renderer):
    def erase(self, leave_alternate_screen: bool = True) -> None:
        """Also erase the extra rows that appear when a narrowed terminal rewraps the live area."""
        screen, size, columns = self._last_screen, self._last_size, self.output.get_size().columns
        if screen is not None and size is not None and columns < size.columns:
            x, y = self._cursor_pos
            up = x // columns
            for row in range(y):
                cells = screen.data_buffer[row]
                up += max((at for at in cells if cells[at].char != " "), default=0) // columns + 1
            self._cursor_pos = Point(x, up)
        super().erase(leave_alternate_screen)


def _terminal_size() -> Size:
    try:
        columns, rows = os.get_terminal_size(sys.stdout.fileno())
    except OSError:
        columns = rows = 0
    return Size(rows or 24, columns or 80)
