"""Renders streaming Markdown, drawing each finished line once so that cost stays linear."""

import re
from collections.abc import Callable

from rich.text import Text

from kthulu.protocol.text import printable
from kthulu.terminal.highlight import Highlighter
from kthulu.terminal.inline import closing_marks, inline
from kthulu.terminal.rows import wrap
from kthulu.terminal.table import MarkdownTable

MAX_PENDING_LINE = 4000
"""A longer line is broken, so that redrawing its unfinished part stays cheap."""
MAX_PENDING_TABLE_ROWS = 24

_FENCE = re.compile(r"( *)((?:[-*+]|\d+[.)]) +)?(`{3,}(?=[^`]*$)|~{3,}) *([\w+#-]*)")
_RULE = re.compile(r" *([-*_=])(?: *\1){2,} *")
_HEADING = re.compile(r" {0,3}(#{1,6}) +(.*?)(?: #+)?")
_PREFIX = re.compile(r"( *)((?:> ?){0,8})( *)(?:([-*+]|\d{1,9}[.)]) +)?")


class MarkdownStream:
    def __init__(self, width: Callable[[], int]) -> None:
        self._width = width
        self._line = ""
        self._code: Highlighter | None = None
        self._fence, self._fence_indent = "", 0
        self._table: MarkdownTable | None = None
        self._header: str | None = None
        """A line containing `|` waits here until the next line shows whether it heads a table."""
        self._in_list = self._started = self._gap = False

    def feed(self, text: str) -> list[Text]:
        """Add text, and return the rows that no later text can change."""
        *lines, self._line = (self._line + text).split("\n")
        rows = [row for line in lines for row in self._finish(line)]
        while len(self._line) > MAX_PENDING_LINE:
            cut = self._line.rfind(" ", 0, MAX_PENDING_LINE) + 1 or MAX_PENDING_LINE
            head, self._line = self._line[:cut], self._line[cut:]
            rows += self._finish(head)
        return rows

    def tail(self) -> list[Text]:
        """Render the text that is not final yet."""
        line, rows = self._clean(self._line), list[Text]()
        if self._table is not None:
            rows = self._table.rows(self._width())
        elif self._code is not None:
            if line.strip(" `~"):
                rows = [self._code_row(self._code, line, finished=False)]
        else:
            rows = [] if self._header is None else self._prose(self._header)
            if line.strip(" #*-`|:") and not _FENCE.match(line):
                line = line.rstrip("*` ")
                rows += self._prose(line + closing_marks(line))
        return [Text(), *rows] if rows and self._gap else rows

    def close(self) -> list[Text]:
        line, self._line = self._line, ""
        rows = self._finish(line) if line else []
        return rows + self._with_gap(self._flush_table())

    def _finish(self, line: str) -> list[Text]:
        line = self._clean(line)
        if self._code is not None:
            return self._with_gap(self._in_fence(self._code, line))
        if self._table is not None and "|" in line:
            self._table.add(line)
            full = self._table.pending_rows >= MAX_PENDING_TABLE_ROWS
            return self._with_gap(self._table.take(self._width())) if full else []
        if self._header is not None and MarkdownTable.is_start(self._header, line):
            self._table, self._header = MarkdownTable(self._header, line), None
            return []
        return self._with_gap(self._flush_table()) + self._with_gap(self._block(line))

    def _block(self, line: str) -> list[Text]:
        if not line:
            self._gap = self._started
        elif fence := _FENCE.match(line):
            self._code, self._fence = Highlighter(fence[4]), fence[3]
            self._fence_indent = fence.start(3)
            return self._prose(line[: fence.start(3)]) if fence[2] else []
        elif "|" in line:
            self._header = line
        else:
            prefix = _prefix(line)
            self._in_list = bool(prefix[4]) or (self._in_list and line.startswith(" "))
            return self._prose(line)
        return []

    def _in_fence(self, code: Highlighter, line: str) -> list[Text]:
        marks = line.strip()
        near = len(line) - len(marks) < self._fence_indent + 4
        if near and marks.startswith(self._fence) and not marks.strip(self._fence[0]):
            self._code = None
            return []
        return [self._code_row(code, line, finished=True)]

    def _code_row(self, code: Highlighter, line: str, *, finished: bool) -> Text:
        """Highlight a line without wrapping it, so that a long line is copied as one."""
        indent = min(self._fence_indent, len(line) - len(line.lstrip()))
        row = code.line(line[indent:], finished=finished)
        return Text.assemble(" " * (self._fence_indent + 2), row) if line else row

    def _flush_table(self) -> list[Text]:
        table, header, self._table, self._header = self._table, self._header, None, None
        if table is not None:
            return table.take(self._width())
        return [] if header is None else self._prose(header)

    def _prose(self, line: str) -> list[Text]:
        width = self._width()
        if _RULE.fullmatch(line):
            return [Text("─" * min(width, 40), "dim")]
        if heading := _HEADING.fullmatch(line):
            body = inline(heading[2])
            body.stylize("bold underline" if len(heading[1]) == 1 else "bold")
            return wrap(body, width)
        prefix = _prefix(line)
        if len(prefix[1]) >= 4 and not (self._in_list or prefix[4]):  # code, marked by its indent
            return wrap(Text(line), width)
        limit = width // 4
        margin = Text.assemble(
            prefix[1][:limit], ("▎ " * prefix[2].count(">"), "dim"), prefix[3][:limit]
        )
        bullet = f"{'•' if len(prefix[4]) == 1 else prefix[4]} " if prefix[4] else ""
        body = inline(line[prefix.end() :])
        return wrap(body, width, margin + bullet, margin + " " * len(bullet))

    def _clean(self, line: str) -> str:
        """Escape control characters and expand tabs, counting from the code's margin in a fence."""
        line = printable(line.rstrip(" \t\r"))
        margin = min(self._fence_indent, len(line) - len(line.lstrip(" "))) if self._code else 0
        return line[:margin] + line[margin:].expandtabs(4)

    def _with_gap(self, rows: list[Text]) -> list[Text]:
        """Put one blank row before `rows` if blank lines separate them from earlier rows."""
        if not rows:
            return rows
        gap, self._gap, self._started = self._gap, False, True
        return [Text(), *rows] if gap else rows


def _prefix(line: str) -> re.Match[str]:
    found = _PREFIX.match(line)
    assert found  # every part of it is optional
    return found
