"""Keeps the model up to date on a list, such as the skills, by appending only what has changed."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, chain

from kthulu.core.tokens import fair_limit, text_tokens
from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context, State
from kthulu.protocol.text import one_line

INSTRUCTIONS = "instructions"
"""The listing of instruction files, whose entries hold each file's text."""


def listing_note(listing: str, heading: str, items: Mapping[str, str | None]) -> ev.Note:
    """Renders one line for each item. None marks an item that no longer exists."""
    shown = {name: "(removed)" if text is None else text for name, text in items.items()}
    lines = (f"- {name}: {text}" if text else f"- {name}" for name, text in shown.items())
    entries = tuple(ev.ListEntry(listing, name, text) for name, text in items.items())
    text = "\n".join([f"<{listing}>", heading, *lines, f"</{listing}>"])
    return ev.Note(text, listing, entries=entries)


def fit_descriptions(groups: Sequence[Mapping[str, str]], tokens: float) -> dict[str, str]:
    """Shortens descriptions, and then drops names, until the lines fit in `tokens`.

    Each group has an equal claim, so that a large collection takes nothing from a small one.
    """
    room, fitted = fair_limit([_size(group) for group in groups], tokens), dict[str, str]()
    for group in groups:
        widths = (400, 250, 160, 100, 60, 40)
        cut = ({name: one_line(text, width) for name, text in group.items()} for width in widths)
        if found := next((each for each in chain([group], cut) if _size(each) <= room), None):
            fitted |= found
        else:
            sizes = accumulate(_size({name: ""}) for name in group)
            fitted |= {name: "" for name, size in zip(group, sizes, strict=True) if size <= room}
    return fitted


def _size(items: Mapping[str, str]) -> int:
    return text_tokens("".join(f"- {name}: {text}\n" for name, text in items.items()))


def entries_in_view(state: State, listing: str) -> dict[str, ev.ListEntry]:
    """Returns by name the latest entries that no summary or rewind has taken from the model."""
    events = state.standing()
    summarized = max((e.seq for e in events if isinstance(e, ev.Summary)), default=0)
    messages = state.request().messages if summarized else ()
    found: dict[str, ev.ListEntry] = {}
    for note in (e for e in events if isinstance(e, ev.Note) and e.entries):
        lasts = note.topic == "opening" or note.seq > summarized
        if lasts or any(note.text in message.content for message in messages):
            found |= {entry.name: entry for entry in note.entries if entry.listing == listing}
    return {name: entry for name, entry in found.items() if entry.text is not None}


def append_changes(
    context: Context,
    listing: str,
    heading: str,
    items: Mapping[str, str],
    existing: Collection[str],
) -> None:
    """Tells the model of the items that are new or differ, and of those not in `existing`."""
    known = {name: e.text for name, e in entries_in_view(context.state, listing).items()}
    changes: dict[str, str | None] = {
        name: text for name, text in items.items() if not _same(known.get(name), text)
    }
    changes |= {name: None for name in known if name not in existing}
    if changes:
        context.emit(listing_note(listing, heading, changes))


def _same(known: str | None, text: str) -> bool:
    """Compares two texts, either of which may have been cut to fit a budget."""
    if known is None:
        return False
    shorter, longer = sorted((known, text), key=len)
    cut = not shorter or shorter.endswith("…")
    return known == text or (cut and longer.startswith(shorter[:-1]))
