"""Shows the completion menu for commands, their arguments, past conversations and files."""

import re
from collections.abc import Callable

from msgspec import Struct
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from rich.text import Text

from kthulu.protocol.text import one_line
from kthulu.store import index
from kthulu.terminal.commands import time_ago
from kthulu.terminal.path_completion import PathCompleter
from kthulu.terminal.repl import Repl
from kthulu.terminal.rows import clip, literal

VISIBLE_ROWS = 8
MAX_CHOICES = 100
_MENTION = re.compile(r'(?:^|(?<=[\s(]))@(?:"([^"\n]*)|([^\s"]*))\Z')


class Completion(Struct, frozen=True):
    label: str
    detail: str
    text: str
    """This replaces everything before the cursor when the completion is accepted."""
    sends: bool
    """If true, Enter also sends the line after accepting the completion."""


class CompletionMenu:
    def __init__(self, repl: Repl, buffer: Buffer, redraw: Callable[[], None]) -> None:
        self.choices: list[Completion] = []
        self._repl, self._buffer, self._redraw = repl, buffer, redraw
        self._files = PathCompleter(repl.folder, self._on_paths_listed, trust=repl.trust)
        self._selected, self._closed = 0, False
        buffer.on_text_changed += lambda _: self.update()
        buffer.on_cursor_position_changed += lambda _: self._on_cursor_moved()
        self._typed = ""

    def update(self) -> None:
        self._typed = self._buffer.document.text_before_cursor
        self._closed, self._selected = False, 0
        self.choices = self._choices(self._typed)

    def close(self) -> None:
        self.choices, self._closed = [], True

    def move(self, steps: int) -> None:
        self._selected = (self._selected + steps) % len(self.choices)

    def accept(self) -> Completion:
        choice, after = self.choices[self._selected], self._buffer.document.text_after_cursor
        self._buffer.document = Document(choice.text + after, len(choice.text))
        return choice

    def rows(self, width: int) -> list[Text]:
        first = max(min(self._selected - VISIBLE_ROWS // 2, len(self.choices) - VISIBLE_ROWS), 0)
        shown = self.choices[first : first + VISIBLE_ROWS]
        column = max((len(each.label) for each in shown if each.detail), default=0)
        rows = []
        for at, choice in enumerate(shown, first):
            chosen, label = at == self._selected, choice.label.replace("\n", " ").ljust(column)
            if len(label) > width - 2:  # the end of a path says more than its start
                label = "…" + label[3 - width :]
            row = Text.assemble(
                literal(("▸ " if chosen else "  ") + label, "bold cyan" * chosen),
                literal(f"  {one_line(choice.detail, width)}", "" if chosen else "dim"),
            )
            rows.append(clip(row, width))
        if len(shown) < (count := len(self.choices)):
            rows.append(
                Text(f"  {self._selected + 1} of {count}{'+' * (count == MAX_CHOICES)}", "dim")
            )
        return rows

    def _on_cursor_moved(self) -> None:
        if self._buffer.document.text_before_cursor != self._typed:
            self.close()

    def _on_paths_listed(self) -> None:
        if not self._closed and not self._selected:
            self.update()
            self._redraw()

    def _choices(self, typed: str) -> list[Completion]:
        if typed.startswith("/") and "\n" not in typed and self._repl.opened.is_set():
            name, space, words = typed[1:].lower().partition(" ")
            if not space:
                return self._commands(name)
            if name == "resume":
                return self._sessions(words)
            if (command := self._repl.session.commands.get(name)) and command.choices:
                # Without a word, Enter must still run the command bare.
                found = ["", *command.choices] if not words else command.choices
                lines = [f"/{name} {each}" for each in found if each.lower().startswith(words)]
                return [Completion(line, "", line, True) for line in lines]
        if mention := _MENTION.search(typed[-500:]):
            before, wanted = typed[: -len(mention[0])], mention[1] or mention[2] or ""
            names = self._files.matching(wanted, MAX_CHOICES)
            return [Completion(name, "", before + _mention(name), name == wanted) for name in names]
        return []

    def _commands(self, typed: str) -> list[Completion]:
        known = self._repl.commands()
        first = typed or "help"
        names = sorted((n for n in known if typed in n), key=lambda n: not n.startswith(first))
        return [Completion(f"/{name}", known[name], f"/{name} ", True) for name in names]

    def _sessions(self, words: str) -> list[Completion]:
        return [
            Completion(time_ago(each.updated), each.prompt or each.id, f"/resume {each.id}", True)
            for each in index.search(words, self._repl.folder, MAX_CHOICES)
            if each.id != self._repl.session.id
        ]


def _mention(name: str) -> str:
    """Format a path as `@path`, leaving a folder open for further completion."""
    if '"' in name:  # quotes cannot hold it
        name, quote = name.replace(" ", "\\ "), ""
    else:
        quote = '"' * bool(re.search(r"\s", name))
    return f"@{quote}{name}" if name.endswith("/") else f"@{quote}{name}{quote} "
