"""Defines the key bindings, on top of prompt_toolkit's Emacs-style editing."""

import time

from prompt_toolkit.application import Application
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from kthulu.terminal.draft import Draft
from kthulu.terminal.menu import CompletionMenu
from kthulu.terminal.repl import Repl
from kthulu.terminal.word_wrap import WordWrap

ESCAPE_SECONDS = 0.05
"""An Esc counts as a key of its own if no other byte follows within this time."""
HINT_SECONDS = 2
_SHIFT_ENTER = ("\x1b[13;2u", "\x1b[27;2;13~")


class KeyHandler:
    def __init__(self, repl: Repl, draft: Draft, menu: CompletionMenu, word_wrap: WordWrap) -> None:
        self._repl, self._draft, self._menu, self._word_wrap = repl, draft, menu, word_wrap
        self._hint, self._hint_until = "", 0.0
        self.bindings = KeyBindings()
        for keys, handler in {
            ("enter",): self._enter,
            ("escape", "enter"): lambda _: draft.buffer.insert_text("\n"),
            ("escape",): self._escape,
            ("c-c",): self._control_c,
            ("<sigint>",): self._control_c,
            ("tab",): self._tab,
            ("s-tab",): lambda _: repl.switch_mode(),
            ("up",): lambda _: self._move(-1),
            ("c-p",): lambda _: self._move(-1),
            ("down",): lambda _: self._move(1),
            ("c-n",): lambda _: self._move(1),
            ("c-g",): self._edit,
            ("c-x", "c-e"): self._edit,
            ("c-o",): lambda _: repl.transcript.expand(),
            ("c-z",): lambda event: event.app.suspend_to_background(),
            (Keys.BracketedPaste,): lambda event: draft.paste(event.data),
        }.items():
            self.bindings.add(*keys, filter=~is_searching)(handler)
        empty = Condition(lambda: not draft.buffer.text)
        self.bindings.add("c-d", filter=empty & ~is_searching)(lambda _: repl.quit())

    @property
    def hint(self) -> str:
        return self._hint if time.monotonic() < self._hint_until else ""

    def attach(self, app: Application[None]) -> None:
        ANSI_SEQUENCES.update(dict.fromkeys(_SHIFT_ENTER, (Keys.Escape, Keys.ControlM)))
        app.ttimeoutlen = ESCAPE_SECONDS

        def set_timeout(_: object) -> None:
            # Esc must act at once, while Ctrl-X may wait for its second key.
            waiting = [press.key for press in app.key_processor.key_buffer]
            app.timeoutlen = ESCAPE_SECONDS if waiting == [Keys.Escape] else 3

        app.key_processor.after_key_press += set_timeout

    def _enter(self, _: KeyPressEvent) -> None:
        buffer = self._draft.buffer
        if buffer.document.char_before_cursor == "\\" and buffer.cursor_position:
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif not self._menu.choices or self._menu.accept().sends:
            self._send()

    def _send(self) -> None:
        answering, line = self._draft.answering, self._draft.take().strip("\n").rstrip()
        self._menu.close()
        if line and not answering:
            self._repl.enter(line)
        elif line and not self._repl.answer(line):
            self._show_hint("This one cannot be allowed for always. Answer y or n.")

    def _escape(self, _: KeyPressEvent) -> None:
        if self._menu.choices:
            self._menu.close()
        else:
            self._repl.skip_or_interrupt()

    def _control_c(self, _: KeyPressEvent) -> None:
        again = "Press Ctrl-C again to leave."
        if self._draft.buffer.text and not self._repl.working:
            self._draft.take()  # Up brings it back
            self._menu.close()
        elif self.hint == again:
            self._repl.quit()
        elif not self._repl.skip_or_interrupt():
            self._show_hint(again)

    def _tab(self, _: KeyPressEvent) -> None:
        if self._menu.choices:
            self._menu.accept()
        elif self._repl.questions and not self._draft.answering:
            self._draft.set_aside()
        else:
            self._menu.update()

    def _move(self, steps: int) -> None:
        if self._menu.choices:
            self._menu.move(steps)
            return
        buffer = self._draft.buffer
        if not self._word_wrap.step(buffer, steps):
            buffer.auto_up() if steps < 0 else buffer.auto_down()
        self._menu.close()  # or a recalled command would capture the next Up

    def _edit(self, _: KeyPressEvent) -> None:
        self._draft.buffer.document = Document(self._draft.expanded_text())
        self._draft.buffer.open_in_editor()

    def _show_hint(self, hint: str) -> None:
        self._hint, self._hint_until = hint, time.monotonic() + HINT_SECONDS
