"""Escapes text from tools and servers, which editors would otherwise render as Markdown."""

import re

from acp import helpers, schema

from kthulu.protocol.display import fence_code
from kthulu.protocol.text import one_line, printable


def escape(text: str) -> str:
    """Escape Markdown except for code spans, which Kthulu's own messages use for commands."""
    marks = r"(?<!`)(`[^`\n]+`)(?!`)|([\\`*<\[]|(?<![^\W_])_)"
    return re.sub(marks, lambda found: found[1] or f"\\{found[2]}", printable(text))


def quote(text: str) -> str:
    """Format one of Kthulu's own messages as a block quote, to set it apart from the model's."""
    return "\n".join(f"> {line}" for line in escape(text).splitlines())


def title(text: str) -> str:
    return one_line(printable(text), 200)


def code_content(text: str, language: str = "") -> list[schema.ContentToolCallContent]:
    """Wrap text in a code block, as the content of a tool call."""
    block = helpers.text_block(fence_code(text, language))
    return [helpers.tool_content(block)] if text.strip() else []
