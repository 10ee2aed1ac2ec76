"""JSON as models write it. Nothing is invented: a value that stops short is an error."""

import json
import re
from typing import Any

from kthulu.protocol.messages import ToolCall

MAX_DEPTH = 100
UNREADABLE = "The call was not run: its arguments are not valid JSON. Send it again, complete."
_GEMMA_QUOTE = '<|"|>'
_SPACE = re.compile(r"\s*")
_NUMBER = re.compile(r"-?\d{1,100}(\.\d+)?([eE][-+]?\d{1,2})?")
_WORD = re.compile(r"[\w$-]+")
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_STRINGS = {q: re.compile(rf"{q}((?>(?:[^{q}\\]++|\\.)*)){q}", re.DOTALL) for q in "\"'"}
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\(.)", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"} | {c: c for c in "\"'\\/"}


def value_at(text: str, at: int, depth: int = 0) -> tuple[Any, int]:
    """Return the value that starts at `at`, and where it ends, or raise ValueError.

    Beyond JSON it takes trailing commas, Python's quotes and constants, raw line breaks, unknown
    escapes (kept as written), bare keys and Gemma's string delimiter.
    """
    at = skip(text, at)
    if depth > MAX_DEPTH:
        raise ValueError("nested too deeply")
    if text.startswith(("{", "["), at):
        return _collection(text, at, depth)
    if text.startswith(_GEMMA_QUOTE, at):
        end = text.index(_GEMMA_QUOTE, at + len(_GEMMA_QUOTE))
        return text[at + len(_GEMMA_QUOTE) : end], end + len(_GEMMA_QUOTE)
    if text[at : at + 1] in _STRINGS and (string := _STRINGS[text[at]].match(text, at)):
        return _ESCAPE.sub(_unescaped, string[1]), string.end()
    if number := _NUMBER.match(text, at):
        return (float if number[1] or number[2] else int)(number[0]), number.end()
    if (word := _WORD.match(text, at)) and word[0].lower() in _WORDS:
        return _WORDS[word[0].lower()], word.end()
    raise ValueError("no value")


def sole_value(text: str) -> Any:
    """Return the text's value, or None unless it is one value and nothing else."""
    try:
        value, end = value_at(text, 0)
    except ValueError:
        return None
    return None if text[end:].strip(" \t\r\n}") else value


def call_from(name: str, arguments: Any) -> ToolCall:
    """Make a call whose arguments are an object, its JSON, or that encoded once more."""
    written = arguments
    for _ in range(2):
        if isinstance(arguments, str) and arguments.lstrip().startswith("*** Begin Patch"):
            arguments = {"input": arguments}  # gpt-oss was trained to send a patch bare
        elif isinstance(arguments, str):
            arguments = sole_value(arguments) if arguments.strip() not in ("", "null") else {}
    if not isinstance(arguments, dict):
        return ToolCall(name, {}, fault=UNREADABLE)
    try:
        repaired = bool(written) and not isinstance(json.loads(written), dict)
    except (TypeError, ValueError):
        repaired = True
    return ToolCall(name, arguments, repaired=repaired)


def skip(text: str, at: int) -> int:
    found = _SPACE.match(text, at)
    return found.end() if found else at


def _collection(text: str, at: int, depth: int) -> tuple[Any, int]:
    closer = "}" if text[at] == "{" else "]"
    pairs: dict[str, Any] = {}
    items: list[Any] = []
    at = skip(text, at + 1)
    while not text.startswith(closer, at):
        if closer == "}":
            bare = _WORD.match(text, at)
            key, at = (bare[0], bare.end()) if bare else value_at(text, at, depth + 1)
            at = skip(text, at)
            if not isinstance(key, str) or not text.startswith(":", at):
                raise ValueError("no key")
            pairs[key], at = value_at(text, at + 1, depth + 1)
        else:
            item, at = value_at(text, at, depth + 1)
            items.append(item)
        at = skip(text, at)
        if text.startswith(",", at):
            at = skip(text, at + 1)
        elif depth == 0 and pairs and text.startswith("</tool_call>", at):
            return pairs, at  # the tag shows that only the last brace was forgotten
        elif not text.startswith(closer, at):
            raise ValueError("not closed")
    return (pairs if closer == "}" else items), at + 1


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1] is None:  # all in a row at once, since an emoji takes two
        return str(json.loads(f'"{escape[0]}"'))
    return _ESCAPES.get(escape[1], escape[0])
