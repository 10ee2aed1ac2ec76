"""Editors render text as Markdown. These keep a tool's or a server's words plain text there."""

import re

from acp import helpers, schema

from kthulu.protocol.text import one_line, printable


def fence_code(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def escape(text: str) -> str:
    """Code spans stay, since our own messages put commands in them."""
    marks = r"(?<!`)(`[^`\n]+`)(?!`)|([\\`*<\[]|(?<![^\W_])_)"
    return re.sub(marks, lambda found: found[1] or f"\\{found[2]}", printable(text))


def quote(text: str) -> str:
    """Kthulu's own words, set apart from the model's."""
    return "\n".join(f"> {line}" for line in escape(text).splitlines())


def title(text: str) -> str:
    return one_line(printable(text), 200)


def code_content(text: str, language: str = "") -> list[schema.ContentToolCallContent]:
    """As the content of a tool call."""
    block = helpers.text_block(fence_code(text, language))
    return [helpers.tool_content(block)] if text.strip() else []
