"""Outlines a file that is too long to read at once."""

from kthulu.codeintel.chunks import chunks
from kthulu.codeintel.symbols import MAX_SOURCE_SIZE, symbols


def outline(file_name: str, text: str, room: int) -> str:
    """Fit an outline into `room` characters by dropping signatures, inner levels, then the end."""
    found = [d for d in symbols(file_name, text).definitions if not d.local]
    entries = [(d.depth, f"{d.start}-{d.end}", d.signature, d.name) for d in found]
    if not found and len(text) <= MAX_SOURCE_SIZE:
        sections = [each for each in chunks(file_name, text.split("\n"), ()) if each.title]
        pairs = zip(sections, ["", *(each.title for each in sections)], strict=False)
        entries = [(0, str(s.start), s.title, s.title) for s, last in pairs if s.title != last]
    lines = [f"{' ' * depth}{span} {signature}" for depth, span, signature, _ in entries]
    for deepest in range(max((depth for depth, *_ in entries), default=0), -1, -1):
        if sum(map(len, lines)) + len(lines) > room:
            lines = [f"{' ' * at}{span} {name}" for at, span, _, name in entries if at <= deepest]
    whole = "\n".join(lines)
    return whole if len(whole) <= room else whole[: max(room - 2, 0)].rpartition("\n")[0] + "\n…"
