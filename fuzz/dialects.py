"""Any split of a reply reads the same, nothing of prose is lost, and values arrive as written."""

import json
import re

from kthulu.models.dialects.formats import CLOSERS, READERS, THOUGHTS, WRAPPERS
from kthulu.models.dialects.reply_parser import ReplyParser
from kthulu.protocol.events import Token
from kthulu.protocol.model import Reply

_CALL = '{"name": "Write", "arguments": {"content": "a\\n\\u00e9", "n": [1.5, null]}}'
SEEDS = [
    text.encode()
    for text in (
        f"<think>Hm.</think>\nSo:\n<tool_call>\n{_CALL}\n</tool_call>",
        f"Use `<tool_call>`, é 🙂:\n```json\n{_CALL}\n```",
        f"~~~\n[TOOL_CALLS][{_CALL}][TOOL_CALLS]Write[CALL_ID]a[ARGS]{{'a': True,}}\n~~~",
        "<function=Write>\n<parameter=a>\nb\n</parameter>\n<parameter=c>\nd\n</function>",
        "<tool_call>Write<arg_key>a</arg_key><arg_value>b</arg_value></tool_call>",
        '<invoke name="Write"><parameter name="a">b</parameter></invoke>',
        '<|channel|>commentary to=functions.Write <|constrain|>json<|message|>{"a": 1}<|call|>',
        '<｜tool▁call▁begin｜>Write<｜tool▁sep｜>{"a": 1}<｜tool▁call▁end｜>',
        '<|channel>thought\nHm<channel|><|tool_call>call:Write{a:<|"|>b<|"|>,n:5}<tool_call|>',
    )
]
_MARKS = [*READERS, *WRAPPERS, *CLOSERS, *THOUGHTS, *THOUGHTS.values()]
_PIECES = [*_MARKS, *"`~\n \r{}[]\"':,", "```", "```json\n", "\n```\n", _CALL, "For example"]
_PIECES += ["<parameter=a>\n", "</parameter>", "\\ud83d", "\\ude00"]


def check(data):
    text = data.decode(errors="ignore")
    shown, reply = _read(text, len(text) + 1)
    assert _read(text, len(text) % 7 + 1) == (shown, reply)
    if not reply.calls and not any(mark in text for mark in _MARKS):
        assert shown == reply.text == text.lstrip("\r\n").rstrip()
    assert all(not call.arguments for call in reply.calls if call.fault)
    _arrives_whole(text[:300])


def mutate(data, chance):
    at = chance.randrange(len(data) + 1)
    piece = chance.choice(_PIECES) * chance.choice((1,) * 20 + (2, 3, 200))
    return data[:at] + piece.encode() + data[at + chance.randrange(3) :]


def _read(text, size):
    reading = ReplyParser(lambda name: "Write" in name)
    events = [e for at in range(0, len(text), size) for e in reading.text(text[at : at + size])]
    last, reply = reading.finish(Reply())
    return "".join(each.text for each in events + last if isinstance(each, Token)), reply


def _arrives_whole(content):
    """A file's content is the same after the call, and a call that stops short never runs."""
    arguments = {"content": content}
    written = [f"<tool_call>{json.dumps({'name': 'Write', 'arguments': arguments})}"]
    if not re.search(r"</?(?:parameter|function)", content):  # there, XML without escapes guesses
        written.append(f"<function=Write>\n<parameter=content>\n{content}\n</parameter>")
    for text in written:
        assert [call.arguments for call in _read(text, len(text))[1].calls] == [arguments]
        assert all(call.fault for call in _read(text[:-3], len(text))[1].calls)
