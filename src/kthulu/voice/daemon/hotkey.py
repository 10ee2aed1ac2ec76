"""Push to talk: a key that is seen whichever window has the focus."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kthulu.config import extras
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line

REPEAT_SECONDS = 0.04
"""Some systems repeat a held key as a release with a press on its heels."""
_SPELLINGS = {"control": "ctrl", "option": "alt", "super": "cmd", "win": "cmd", "command": "cmd"}
_MODIFIERS = ("ctrl", "alt", "shift", "cmd")


class Hotkey:
    def __init__(self, typed: str, down: Callable[[], None], up: Callable[[], None]) -> None:
        parts = (part.strip(" <>") for part in typed.lower().split("+"))
        self._keys = {_SPELLINGS.get(part, part) for part in parts}
        self._down, self._up = down, up
        self._pressed: set[str] = set()
        self._held = False
        self._letting_go: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()

    def watch(self, gone: Callable[[], None]) -> None:
        """Raises the reason where it cannot. `gone` is called if it no longer can."""
        if sys.platform != "darwin":
            if os.environ.get("WAYLAND_DISPLAY") or os.environ.get("XDG_SESSION_TYPE") == "wayland":
                raise KthuluError("Wayland allows no global keys.")
            if not os.environ.get("DISPLAY"):
                raise KthuluError("There is no display, so no global key.")
        if not extras.has("daemon"):
            raise KthuluError(f"A global key needs `{extras.command('daemon')}`.")
        try:
            from pynput import keyboard
        except ImportError:
            raise KthuluError("The display cannot be reached, so there is no global key.") from None
        for name in self._keys:
            if len(name) != 1 and name not in keyboard.Key.__members__:
                example = "as in f9, ctrl_r or ctrl+alt+space"
                raise KthuluError(f'"{one_line(name, 30)}" is no key: write the hotkey {example}.')
        aliases = keyboard.Key.__members__
        self._keys = {aliases[name].name if name in aliases else name for name in self._keys}
        listener = keyboard.Listener(
            lambda key: self._seen(key, True), lambda key: self._seen(key, False)
        )

        def listen() -> None:
            with suppress(Exception):  # each back end has errors of its own
                listener.run()
            with suppress(RuntimeError):  # the daemon is ending
                self._loop.call_soon_threadsafe(self._let_go)
                self._loop.call_soon_threadsafe(gone)

        threading.Thread(target=listen, daemon=True).start()

    def changed(self, name: str, pressed: bool) -> None:
        """No other key than the hotkey's own is kept."""
        side_less = name.rpartition("_")[0]
        mine = self._keys & {name, side_less if side_less in _MODIFIERS else name}
        self._pressed = self._pressed | mine if pressed else self._pressed - mine
        if self._pressed == self._keys:
            if self._letting_go is not None:
                self._letting_go.cancel()
                self._letting_go = None
            if not self._held:
                self._held = True
                self._down()
        elif self._held and self._letting_go is None:
            self._letting_go = self._loop.call_later(REPEAT_SECONDS, self._let_go)

    def _let_go(self) -> None:
        self._held, self._letting_go = False, None
        self._up()

    def _seen(self, key: Any, pressed: bool) -> None:
        """In pynput's thread."""
        name = getattr(key, "name", None) or (getattr(key, "char", None) or "").lower()
        with suppress(RuntimeError):  # the daemon is ending
            self._loop.call_soon_threadsafe(self.changed, name, pressed)
