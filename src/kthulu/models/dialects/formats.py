"""Each model family's markup for a call. A reader takes the text and the place where it starts."""

import re
from collections.abc import Callable
from typing import Any

from kthulu.models.dialects.lenient import call_from, skip, value_at
from kthulu.protocol.messages import Json, ToolCall

Found = tuple[list[ToolCall], int]
Reader = Callable[[str, int], Found | None]
"""A reader returns None if the text is prose after all, and raises ValueError for a broken call."""


_NAME = r"([\w.:-]{1,100})"
_BARE_PATCH = re.compile(r"\s*\*{3} Begin Patch.*?\n\*{3} End Patch", re.DOTALL)
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")


def json_calls(text: str, at: int) -> Found:
    """Read Hermes and Llama calls: an object with a name and arguments, or a list of them."""
    value, end = value_at(text, at)
    return [_json_call(each) for each in (value if isinstance(value, list) else [value])], end


def _json_call(value: Any) -> ToolCall:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict):
        raise ValueError("not a call")
    name = value.get("name") or value.get("tool") or value.get("function")
    if not isinstance(name, str):
        raise ValueError("no name")
    beside = {k: v for k, v in value.items() if v != name and k not in ("id", "type")}
    return call_from(name, next((value[k] or {} for k in _ARGUMENT_KEYS if k in value), beside))


def _named_json(head: str) -> Reader:
    """Return a reader for markup that gives the name, and then the arguments as an object."""

    def read(text: str, at: int) -> Found | None:
        if not (found := re.compile(head).match(text, at)):
            return None
        if patch := _BARE_PATCH.match(text, found.end()):
            return [call_from(found[1], patch[0])], patch.end()
        arguments, end = value_at(text, found.end())
        return [call_from(found[1], arguments)], end

    return read


def _tool_call(text: str, at: int) -> Found | None:
    at = skip(text, at + len("<tool_call>"))
    if fence := re.compile(r"```\w*\s*").match(text, at):
        calls, end = json_calls(text, fence.end())
        return calls, _past(r"\s*```", text, end)
    if text.startswith(("{", "["), at):
        return json_calls(text, at)
    if at == len(text) or "<function=".startswith(text[at : at + 10]):
        if found := _qwen(text, at):
            return found
        raise ValueError("no call in the tag")
    return _glm(text, at) or _fenced(text, at) or _named_json(_NAME + r"\s*(?=\{)")(text, at)


def _glm(text: str, at: int) -> Found | None:
    head = re.compile(_NAME + r"\s*(?=<arg_key>|</tool_call>)").match(text, at)
    if not head:
        return None
    pair = re.compile(
        r"<arg_key>([^<]*)</arg_key>\s*<arg_value>(.*?)</arg_value>\s*(?=<arg_key>|</tool_call>|\Z)",
        re.DOTALL,
    )
    return _pairs(head, pair, "<arg_key>", text)


def _fenced(text: str, at: int) -> Found | None:
    """Read the format of `text_calls`: `name: value`, or the value in a fence below."""
    head = re.compile(_NAME + r"\n(?=\w+:[ \n])").match(text, at)
    if not head:
        return None
    then = r"(?=\w+:[ \n]|</tool_call>)"
    pair = re.compile(rf"(\w+):(?: (.*)\n|\n(```+)\w*\n((?:.*\n)*?)\3\n{then})")
    arguments, at = {}, head.end()
    while found := pair.match(text, at):
        value, at = found[2] if found[4] is None else found[4], found.end()
        # A file ends with a line break, and a piece of one does not.
        arguments[found[1]] = value if found[1] == "content" else value.removesuffix("\n")
    if not text.startswith("</tool_call>", at):
        raise ValueError("not closed")
    return [ToolCall(head[1], arguments)], at


def _invoke(space: str) -> Reader:
    """Return a reader for `invoke` and `parameter` tags whose names start with `space`."""
    opening = rf"<{space}invoke name=[\"']?{_NAME}[\"']?>\s*"
    pair = rf"<{space}parameter name=[\"']?([^\"'>]*)[\"']?(?: string=\"\w+\")?>(.*?)"
    pair += rf"</{space}parameter>\s*(?=<{space}parameter |</{space}invoke>|\Z)"

    def read(text: str, at: int) -> Found | None:
        head = re.compile(opening).match(text, at)
        return head and _pairs(head, re.compile(pair, re.DOTALL), f"<{space}parameter", text)

    return read


def _pairs(head: re.Match[str], pair: re.Pattern[str], opener: str, text: str) -> Found:
    arguments, at = {}, head.end()
    while found := pair.match(text, at):
        arguments[found[1].strip()], at = found[2], found.end()
    if at < len(text) and opener.startswith(text[at : at + len(opener)]):
        raise ValueError("a value is not closed")
    return [ToolCall(head[1], arguments)], at


def _qwen(text: str, at: int) -> Found | None:
    head = re.compile(rf"<function=[\"']?{_NAME}[\"']?>\s*").match(text, at)
    if not head:
        return None
    if text.startswith("{", head.end()):  # Llama's use of the same tag
        value, end = value_at(text, head.end())
        return [call_from(head[1], value)], end
    arguments: Json = {}
    at = head.end()
    while key := re.compile(r"<parameter=[\"']?([^\"'>\n]*)[\"']?>").match(text, at):
        end, at = _value_end(text, key.end(), True) or _value_end(text, key.end(), False) or (0, 0)
        if not end:
            raise ValueError("a value is not closed")
        value = text[key.end() : end].removeprefix("\n").removesuffix("\n")
        if value or key[1] not in arguments:
            arguments[key[1]] = value
        at = skip(text, at)
    closed = text.startswith(("</function>", "</tool_call>"), at)
    if not closed and not (arguments and at == len(text)):
        if not arguments and text[at:].strip() and not text.startswith("<", at):
            return None
        raise ValueError("not closed")
    return [ToolCall(head[1], arguments)], at


_VALUE_MARKS = re.compile(
    r"(?P<open><function=)|(?P<shut></function>)|(?<=\n)(?P<next><parameter=\w+>\n)"
    r"|(?P<end></parameter>)(?=\s*(?:<parameter=|</function>|</tool_call>|\Z))"
)


def _value_end(text: str, start: int, nested: bool) -> tuple[int, int] | None:
    """Find the end of a value, which may hold its closing tag or a call, or lack the tag."""
    depth = 0
    for mark in _VALUE_MARKS.finditer(text, start):
        if mark["open"]:
            depth += nested
        elif depth:
            depth -= bool(mark["shut"])
        elif mark["end"]:
            return mark.span()
        elif _stands_for_end(mark, text[start : mark.start()], text[mark.end() :]):
            return mark.start(), mark.start()
    return None


def _stands_for_end(mark: re.Match[str], value: str, rest: str) -> bool:
    if mark["next"]:
        return "\n" not in value.strip()
    return not rest.replace("</tool_call>", "", 1).strip()


def _mistral(text: str, at: int) -> Found | None:
    at = skip(text, at + len("[TOOL_CALLS]"))
    if text.startswith(("[", "{"), at):
        return json_calls(text, at)
    return _named_json(_NAME + r"(?:\[CALL_ID\]\w*)?(?:\[ARGS\]|(?=\{))")(text, at)


def _deepseek(text: str, at: int) -> Found | None:
    head = r"<｜tool▁call▁begin｜>\s*(?:function<｜tool▁sep｜>)?" + _NAME
    found = _named_json(head + r"\s*(?:<｜tool▁sep｜>|```json)")(text, at)
    return found and (found[0], _past(r"\s*```(?=\s*<｜)", text, found[1]))


def _past(pattern: str, text: str, at: int) -> int:
    found = re.compile(pattern).match(text, at)
    return found.end() if found else at


_HARMONY = _named_json(r"(?:<\|channel\|>\w+)? to=" + _NAME + r"[^{]{0,80}?<\|message\|>")
_KIMI = _named_json(r"<\|tool_call_begin\|>\s*" + _NAME + r"\s*<\|tool_call_argument_begin\|>")
_DSML = ("｜DSML｜", "｜DSML｜ ")
_DSML_BLOCKS = ("function_calls", "tool_calls", " calls")

READERS: dict[str, Reader] = {
    "<tool_call>": _tool_call,  # Hermes, Qwen and GLM
    "<function=": _qwen,
    "<invoke name=": _invoke(""),  # MiniMax
    "[TOOL_CALLS]": _mistral,
    "<|channel|>commentary to=": _HARMONY,  # gpt-oss
    "<|channel|>analysis to=": _HARMONY,
    " to=functions.": _HARMONY,
    "<｜tool▁call▁begin｜>": _deepseek,  # to V3.1
    **{f"<{space}invoke name=": _invoke(space) for space in _DSML},  # DeepSeek from V3.2
    "<|tool_call_begin|>": _KIMI,
    "<|tool_call>": _named_json(r"<\|tool_call>\s*call:" + _NAME),  # Gemma 4
}
"""The keys open a call. Every reply is read for all: a model's name does not tell its dialect."""
CLOSERS = ("</function>", "</tool_call>", "</invoke>", *(f"</{each}invoke>" for each in _DSML))
"""These are dropped after a call. Elsewhere they may be someone's XML."""
WRAPPERS = (
    "<|im_end|>",  # Hermes and Qwen
    *("<|python_tag|>", "<|eom_id|>", "<|eot_id|>"),  # Llama
    *("<minimax:tool_call>", "</minimax:tool_call>"),
    *("<|channel|>final<|message|>", "<|channel|>commentary<|message|>"),  # gpt-oss
    *("<|start|>assistant", "<|call|>", "<|end|>", "<|return|>"),
    *("<｜tool▁calls▁begin｜>", "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"),  # DeepSeek
    *(f"<｜DSML｜{block}>" for block in _DSML_BLOCKS),
    *(f"</｜DSML｜{block}>" for block in _DSML_BLOCKS),
    *("<|tool_calls_section_begin|>", "<|tool_call_end|>", "<|tool_calls_section_end|>"),  # Kimi
    "<tool_call|>",  # Gemma 4
)
"""This markup carries no meaning, and is dropped."""
THOUGHTS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "[THINK]": "[/THINK]",  # Mistral
    "<|channel|>analysis<|message|>": "<|end|>",  # gpt-oss
    "<|channel>thought": "<channel|>",  # Gemma 4
}
"""This maps what opens reasoning at the start of a reply to what closes it."""
