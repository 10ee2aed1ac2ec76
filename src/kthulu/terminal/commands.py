"""Parses slash commands, and renders the output of the terminal's built-in ones."""

import time
from collections.abc import Mapping, Sequence

from rich.text import Text

from kthulu.protocol.commands import parse
from kthulu.protocol.text import one_line
from kthulu.store.sessions import SessionListing
from kthulu.terminal.rows import clip, literal, wrap

IMMEDIATE = ("act", "help", "plan", "quit", "sessions")
"""These commands run without waiting for the current turn to end."""
AFTER_FAILURE = {
    **dict.fromkeys(("k", "keep"), ""),
    **dict.fromkeys(("t", "try again"), "/retry"),
    **dict.fromkeys(("u", "undo"), "/undo"),
}
"""The command that each answer stands for, when a turn has left failing changes."""
_KEYS = {
    "Enter": "Send; during a turn, steer it",
    "Alt-Enter": "New line; so is \\ then Enter",
    "Esc, Ctrl-C": "Interrupt the turn, or skip its checks",
    "Shift-Tab": "Switch between plan and act",
    "Up, Ctrl-R": "Earlier prompts, and search in them",
    "Ctrl-G": "Write the prompt in $EDITOR",
    "Ctrl-O": "Show all of the last tool result",
    "Ctrl-D": "Leave",
    "@path": "Attach a file, image, PDF or notebook",
    "!command": "Run it yourself; the model sees the output",
}


def is_immediate(name: str, arguments: str) -> bool:
    return name in IMMEDIATE or (name == "voice" and arguments.lower() in ("off", "status"))


def is_prompt(line: str) -> bool:
    return not line.startswith("!") and not parse(line)[0]


def help_rows(known: Mapping[str, str], width: int, *, keys: bool) -> list[Text]:
    entries = {f"/{name}": text for name, text in known.items()}
    column = max(map(len, [*entries, *_KEYS])) + 2
    rows = []
    for section in (entries, _KEYS) if keys else (entries,):
        rows.append(Text())
        for name, text in section.items():
            rows += wrap(literal(text), width, literal(f"  {name:<{column}}", "cyan"))
    return rows[1:]


def session_rows(found: Sequence[SessionListing], width: int) -> list[Text]:
    rows = []
    for each in found:
        lead = literal(f"  {each.id[-6:]}  ", "cyan") + Text(f"{time_ago(each.updated):<11}")
        rows.append(clip(Text.assemble(lead, literal(one_line(each.prompt, width))), width))
    hint = "/resume ID opens one." if found else "No conversation in this folder matches."
    return [*rows, Text(f"  {hint}", "dim")]


def time_ago(timestamp: float) -> str:
    seconds = time.time() - timestamp
    if seconds >= 30 * 86400:
        return time.strftime("%Y-%m-%d", time.localtime(timestamp))
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"
