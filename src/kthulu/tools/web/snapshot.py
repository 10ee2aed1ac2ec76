"""Playwright's accessibility snapshot, without what tells a model nothing."""

import re

from kthulu.protocol.text import one_line

_NOISE = re.compile(r" \[(?:active|cursor=pointer)\]")
_REF = re.compile(r" \[ref=\w+\]")
_ONLY_READ = re.compile(
    r"(?:generic|paragraph|heading|list|listitem|table|rowgroup|row|cell|columnheader|main|banner"
    r"|navigation|contentinfo|separator|code|strong|emphasis|article|region|term|definition)\b"
)


def compact(snapshot: str) -> str:
    """Drop wrapper elements, and the refs of plain text, which can be named by its words."""
    lines, kept = list[str](), list[int]()
    for line in snapshot.splitlines():
        depth, text = len(line) - len(line.lstrip()), line.strip().removeprefix("- ")
        while kept and kept[-1] >= depth:
            kept.pop()
        if _ONLY_READ.match(text) and "[cursor=pointer]" not in text:
            text = _REF.sub("", text, count=1)
        text = _NOISE.sub("", text).removesuffix(":")
        if text in ("generic", "rowgroup", "paragraph", '/url: "#"'):
            continue
        if text.startswith("/baseURI: "):
            continue
        if text.startswith("/url: ") and lines:
            lines[-1] += f" -> {one_line(text[6:], 80)}"
            continue
        lines.append(" " * len(kept) + re.sub(r"^(?:generic|text|paragraph): ", "", text))
        kept.append(depth)
    return "\n".join(lines)
