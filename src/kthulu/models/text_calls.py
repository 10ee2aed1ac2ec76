"""Tools for a template that drops calls from the history: calls and results as plain messages.

    <tool_call>Write
    file_path: hello.py
    content:
    ```python
    print("Hello")
    ```
    </tool_call>

Code stands in a fence, where a small model writes it best, needs no escaping and knows how to stop.
The history has each call just as the grammar has the model write it, so the cache stays good.
"""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path, PurePath

import msgspec

from kthulu.models.dialects.scanner import END_OF_THOUGHT
from kthulu.protocol.messages import Json, Message, ToolCall, ToolDefinition
from kthulu.protocol.model import Profile, Request

MAX_LINE_CHARS = 300
"""This limits the text before a call, or a brief answer. Given more, a model writes code there."""
_FENCED = ("code", "content", "old_string", "new_string")
_LANGUAGES = {"py": "python", "js": "javascript", "ts": "typescript", "rs": "rust", "sh": "bash"}
_LANGUAGES |= {"rb": "ruby", "md": "markdown", "yml": "yaml", "txt": "text", "cfg": "ini"}
_SCALARS = {
    "integer": '"-"? [0-9]{1,9}',
    "number": '[0-9]{1,9} ("." [0-9]{1,9})?',
    "boolean": '("true" | "false")',
}
_REPLIES = {
    "call": r'(sentence "\n")? "<tool_call>" call',
    "brief": r'(sentence "\n")? "<tool_call>" call | sentence "\n"? "</think>"?',
    "step": r'"<tool_call>" call | [^<{\n] text0',
}
_RULES = rf"""
sentence ::= [^\n<`{{] ([^\n<] | "<" [^\n/t]){{0,{MAX_LINE_CHARS}}}
inline ::= " " [^\n]+ "\n"
language ::= [a-z]{{0,12}} "\n"
line ::= ("`"{{0,2}} [^\n`] [^\n]* | "`"{{0,2}}) "\n"
lines ::= (line | "```" [a-z]+ "\n" line* "```\n")* "```\n"
long ::= "\n````" language (line | "```" ([^\n`] [^\n]*)? "\n")* "````\n"
"""


def as_text(profile: Profile, messages: Sequence[Message]) -> Iterator[Message]:
    for role, run in groupby(messages, lambda message: message.role):
        if role == "tool":
            results = list(run)
            text = "\n".join(f"<tool_response>\n{r.content}\n</tool_response>" for r in results)
            yield Message("user", text, images=tuple(i for r in results for i in r.images))
        elif role == "assistant":
            yield from (Message("assistant", _reply(profile, message)) for message in run)
        else:
            yield from run
        if role == "system":
            yield from as_text(profile, _examples())


def grammar(profile: Profile, request: Request) -> str:
    """Return the GBNF of a reply. It has one call: allowed more, a small model repeats it."""
    opening = "" if profile.reasoning == "off" else r'("<think>" thought0 "\n"{0,2})?'
    may_reason = profile.reasoning != "off" and request.reasoning_tokens != 0
    if profile.thinks and may_reason and profile.server == "llama.cpp":
        # After replies without reasoning, a model copies those and leaves the block empty.
        opening = r'"<think>\n" [^\n<] thought0 "\n"{0,2}'
    calls = " | ".join(map(_call_rule, request.allowed or request.tools))
    rules = [
        f"root ::= {opening} ({_REPLIES[request.form]})",
        f'call ::= ({calls}) "</tool_call>"',
        *_until("thought", END_OF_THOUGHT),
        *_until("text", "<tool_call>", then="call"),
    ]
    return "\n".join(rules) + _RULES


@cache
def _examples() -> tuple[Message, ...]:
    examples = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return msgspec.convert(examples["messages"], tuple[Message, ...])


def _reply(profile: Profile, message: Message) -> str:
    parts = [message.content, *map(_call, message.calls)]
    if profile.thinks and profile.reasoning != "off":  # when it is off, the template writes this
        parts.insert(0, f"<think>\n{message.reasoning}\n</think>")
    return "\n".join(filter(None, parts))


def _call(call: ToolCall) -> str:
    path = str(call.arguments.get("file_path", ""))
    values = (f"{name}:{_value(name, value, path)}" for name, value in call.arguments.items())
    return f"<tool_call>{call.name}\n{''.join(values)}</tool_call>"


def _value(name: str, value: object, path: str) -> str:
    """Return the text that follows an argument's colon."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if name not in _FENCED and text and "\n" not in text:
        return f" {text}\n"
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall("(?m)^`+", text))])
    ending = "\n" if text and not (name == "content" and text.endswith("\n")) else ""
    return f"\n{ticks}{fence_language(path)}\n{text}{ending}{ticks}\n"


def fence_language(path: str) -> str:
    """Returns the word that follows the opening of a Markdown fence around this file."""
    suffix = PurePath(path).suffix.removeprefix(".")
    return _LANGUAGES.get(suffix, suffix if re.fullmatch("[a-z]{1,12}", suffix) else "")


def _call_rule(tool: ToolDefinition) -> str:
    properties: Json = tool.input_schema.get("properties", {})
    paths = properties.get("file_path", {}).get("enum", ())
    path = paths[0] if len(set(map(fence_language, paths))) == 1 else None
    block = '"\\n```" language' if path is None else _literal(f"\n```{fence_language(path)}\n")
    # Markdown has fences of its own, and the first of them would end the file.
    block = "long" if fence_language(path or "") == "markdown" else f"({block} lines | long)"
    parts = [_literal(f"{tool.name}\n")]
    for name, entry in properties.items():
        if options := entry.get("enum"):
            value = " | ".join(_literal(_value(name, each, path or "")) for each in options)
        elif scalar := _SCALARS.get(str(entry.get("type"))):
            value = f'" " {scalar} "\\n"'
        else:
            value = block if name in _FENCED else f"inline | {block}"
        optional = name not in tool.input_schema.get("required", ())
        parts.append(f"({_literal(name + ':')} ({value}))" + "?" * optional)
    return " ".join(parts)


def _until(name: str, tag: str, *, then: str = "") -> Iterator[str]:
    """Yield rules for any text up to the first `tag`. Rule N has matched N of its characters.

    With `then`, that follows the tag, and the text may also end without one.
    """
    for number, wanted in enumerate(tag):
        following = then if number == len(tag) - 1 else f"{name}{number + 1}"
        again = f' | "<" {name}1' * bool(number)
        choices = f"{_literal(wanted)} {following}{again} | [^<{wanted}] {name}0"
        yield f"{name}{number} ::= ({choices})" + "?" * bool(then)


def _literal(text: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n"}
    escaped = re.sub(r'[\\"\0-\x1f]', lambda c: escapes.get(c[0], f"\\x{ord(c[0]):02x}"), text)
    return f'"{escaped}"'
