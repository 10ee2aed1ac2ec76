"""Watches a global push-to-talk key, whichever window has the focus."""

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
"""Some systems repeat a held key as a release followed by a press within this time."""
_ALIASES = {"control": "ctrl", "option": "alt", "super": "cmd", "win": "cmd", "command": "cmd"}
_MODIFIERS = ("ctrl", "alt", "shift", "cmd")


class Hotkey:
    def __init__(self, typed: str, down: Callable[[], None], up: Callable[[], None]) -> None:
        parts = (part.strip(" <>") for part in typed.lower().split("+"))
        self._keys = {_ALIASES.get(part, part) for part in parts}
        self._down, self._up = down, up
        self._pressed: set[str] = set()
        self._held = False
        self._release_timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()

    def watch(self, on_lost: Callable[[], None]) -> None:
        """Start watching or raise the reason why not; `on_lost` is called if that fails later."""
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
                raise KthuluError(
                    f'"{one_line(name, 30)}" is not a key: write the hotkey {example}.'
                )
        aliases = keyboard.Key.__members__
        self._keys = {aliases[name].name if name in aliases else name for name in self._keys}
        listener = keyboard.Listener(
            lambda key: self._on_key(key, True), lambda key: self._on_key(key, False)
        )

        def listen() -> None:
            with suppress(Exception):  # each back end has errors of its own
                listener.run()
            with suppress(RuntimeError):  # the daemon is ending
                self._loop.call_soon_threadsafe(self._release)
                self._loop.call_soon_threadsafe(on_lost)

        threading.Thread(target=listen, daemon=True).start()

    def changed(self, name: str, pressed: bool) -> None:
        """Track a press or release, ignoring every key that is not part of the hotkey."""
        side_less = name.rpartition("_")[0]
        mine = self._keys & {name, side_less if side_less in _MODIFIERS else name}
        self._pressed = self._pressed | mine if pressed else self._pressed - mine
        if self._pressed == self._keys:
            if self._release_timer is not None:
                self._release_timer.cancel()
                self._release_timer = None
            if not self._held:
                self._held = True
                self._down()
        elif self._held and self._release_timer is None:
            self._release_timer = self._loop.call_later(REPEAT_SECONDS, self._release)

    def _release(self) -> None:
        self._held, self._release_timer = False, None
        self._up()

    def _on_key(self, key: Any, pressed: bool) -> None:
        """Pass a key event from pynput's thread to the event loop."""
        name = getattr(key, "name", None) or (getattr(key, "char", None) or "").lower()
        with suppress(RuntimeError):  # the daemon is ending
            self._loop.call_soon_threadsafe(self.changed, name, pressed)
