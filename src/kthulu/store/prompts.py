"""Erases the copies of a session's prompts that are kept outside its own files."""

import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kthulu.config.home import home
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.store import log


def erase(logs: Sequence[Path]) -> None:
    """Takes the session's log first, then those of its sub-agents."""
    ids, events = {path.stem for path in logs}, list[ev.Event]()
    with suppress(OSError, KthuluError):
        events = log.read(logs[0])
    folders = {event.cwd for event in events if isinstance(event, ev.SessionStart)}
    said = {event.text.strip() for event in events if isinstance(event, ev.UserMessage)}

    def in_history(line: bytes) -> bytes:
        entry = json.loads(line)
        # Older entries name no session.
        is_same = entry["cwd"] in folders and entry["text"].strip() in said
        return b" " * len(line) if is_same or entry.get("session") in ids else line

    def in_journal(line: bytes) -> bytes:
        if not line.startswith(b'{"type":"started"') or json.loads(line)["session"] not in ids:
            return line
        return re.sub(rb'(?<="prompt":)"(?:[^"\\]|\\.)*"', _blank, line, count=1)

    _overwrite(home() / "history.jsonl", in_history)
    for journal in home().glob("checkpoints/*/turns/*.jsonl"):
        _overwrite(journal, in_journal, lines=2)
    # An engine's saved cache holds a conversation's tokens, and does not say whose.
    for note in home().glob("engines/saved/*.json"):
        with suppress(FileNotFoundError, ValueError):
            if not json.loads(note.read_bytes()).get("rendered"):  # not just the fixed prefix
                note.with_suffix(".cache").unlink(missing_ok=True)
                note.unlink()


def _blank(found: re.Match[bytes]) -> bytes:
    return (b'"(deleted)"' if len(found[0]) >= 11 else b'""').ljust(len(found[0]))


def _overwrite(path: Path, change: Callable[[bytes], bytes], lines: int | None = None) -> None:
    """Rewrites lines in place at the same length, since another process may be appending."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        status, offset, changed = os.fstat(file.fileno()), 0, False
        for line in islice(file, lines):
            old = line.rstrip(b"\n")
            with suppress(ValueError, LookupError, TypeError, AttributeError):  # a torn line
                if (new := change(old)) != old:
                    changed = bool(os.pwrite(file.fileno(), new, offset))
            offset += len(line)
        if changed:  # checkpoints expire by this time
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
