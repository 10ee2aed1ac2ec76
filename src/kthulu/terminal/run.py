"""Starts the interactive REPL with the view that the terminal or pipe supports."""

import io
import os
import sys
from collections.abc import Mapping
from typing import Any


async def run(prompt: str | None, options: Mapping[str, Any], *, verbose: bool) -> int:
    """Run the REPL with these `open_session` options, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a locale without our symbols
    options = {**options, "offers": os.isatty(0) and os.isatty(1)}
    dumb = os.environ.get("TERM", "").lower() in ("dumb", "unknown")
    if dumb or not (os.isatty(0) and os.isatty(1)):
        from kthulu.terminal.plain import PlainView

        return await PlainView(options, verbose=verbose).run(prompt)

    from kthulu.terminal.screen import ScreenView

    return await ScreenView(options, verbose=verbose).run(prompt)


def take_keyboard() -> None:
    """Switch stdin to the terminal after piped input has been read."""
    if os.isatty(1) and not os.isatty(0):
        os.dup2(1, 0)
