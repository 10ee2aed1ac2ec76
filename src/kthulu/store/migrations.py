"""Brings the events of logs that earlier releases wrote up to date, as they are read."""

import re

from msgspec.structs import replace

from kthulu.protocol.events import Event, ListEntry, Note

_LISTINGS = ("memory-index", "available-skills")
_FILE = r'(?s)<instructions-file path="([^"\n]*)"(?: cut="(\w+)")?>\n(.*?)\n</instructions-file>'
_LINE = r"(?m)^- (\S+?)(?:: (.*))?$"
_GONE = ("(removed)", "(These no longer apply.)")


def migrated(event: Event) -> Event:
    """Gives `entries` to a note from 0.1.0, which had its lists only in its text."""
    topics = ("opening", "instructions", *_LISTINGS)
    if not isinstance(event, Note) or event.entries or event.topic not in topics:
        return event
    found = [("instructions", name, text, cut) for name, cut, text in re.findall(_FILE, event.text)]
    for tag in _LISTINGS:
        for block in re.findall(rf"(?ms)^<{tag}>\n(.*?)\n</{tag}>$", event.text)[-1:]:
            found += ((tag, name, text, "") for name, text in re.findall(_LINE, block))
    entries = (
        ListEntry(listing, name, None if text in _GONE else text, digest)
        for listing, name, text, digest in found
    )
    return replace(event, entries=tuple(entries))
