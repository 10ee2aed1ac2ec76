"""Erases the copies of a session's prompts that are kept outside its own files."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kthulu.config.home import home
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.store import log


def erase(logs: Sequence[Path]) -> None:
    """Takes the session's log first, then those of its sub-agents."""
    from kthulu.workspace.changes import journal

    ids, events = {path.stem for path in logs}, list[ev.Event]()
    with suppress(OSError, KthuluError):
        events = log.read(logs[0])
    folders = {event.cwd for event in events if isinstance(event, ev.SessionStart)}
    said = {event.text.strip() for event in events if isinstance(event, ev.UserMessage)}

    with suppress(FileNotFoundError), (home() / "history.jsonl").open("r+b") as file:
        for line in file:
            with suppress(ValueError, LookupError, TypeError, AttributeError):  # a torn line
                entry = json.loads(line)
                # Older entries name no session.
                is_same = entry["cwd"] in folders and entry["text"].strip() in said
                if is_same or entry.get("session") in ids:
                    # In place and at the same length, since another process may be appending.
                    blank = b" " * len(line.rstrip(b"\n"))
                    os.pwrite(file.fileno(), blank, file.tell() - len(line))
    journal.erase_prompts(ids)
    # An engine's saved cache holds a conversation's tokens, and does not say whose.
    for note in home().glob("engines/saved/*.json"):
        with suppress(FileNotFoundError, ValueError):
            if not json.loads(note.read_bytes()).get("rendered"):  # not just the fixed prefix
                note.with_suffix(".cache").unlink(missing_ok=True)
                note.unlink()
