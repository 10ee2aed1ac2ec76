"""A server's bytes give one reply or a clear error, however they are framed and split."""

import asyncio
import json
import re
from unittest import mock

import msgspec

from kthulu.models.client import Client
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ModelError
from kthulu.protocol.events import Thinking, Token
from kthulu.protocol.messages import Message, Usage
from kthulu.protocol.model import Profile, Reply, Request
from kthulu.runtime import http


def _events(*deltas, finish):
    frames = [{"choices": [{"delta": delta}]} for delta in deltas]
    usage = {"prompt_tokens": 9, "completion_tokens": 2}
    usage["prompt_tokens_details"] = {"cached_tokens": 4}
    frames += [{"choices": [{"finish_reason": finish}], "usage": usage, "timings": {"cache_n": 4}}]
    return "".join(f"data: {json.dumps(each)}\n\n" for each in frames).encode() + b"data: [DONE]\n"


def _fragment(arguments, **more):
    return {"tool_calls": [{"index": 0, "id": "a", "function": {"arguments": arguments, **more}}]}


SEEDS = [
    _events(
        {"reasoning_content": "Hm"}, {"content": "é"}, {"content": [{"text": "b"}]}, finish="stop"
    ),
    _events(_fragment('{"a', name="Read"), _fragment('": [1.5, "x"]}'), finish="tool_calls"),
    _events(_fragment("{}", name="Glob"), _fragment({"a": 1}, name="Glob"), finish="length"),
    b'{"message": {"thinking": "Hm", "content": "a"}}\n'
    b'{"message": {"tool_calls": [{"function": {"name": "Read", "arguments": {"a": 1}}}]}}\n'
    b'{"done": true, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 2}\n',
    b': ping\r\nevent: x\r\ndata: {"prompt_progress":\ndata: {"processed": 1, "total": 2}}\n\n'
    b'{"kthulu_waiting": "memory"}\nerror: {"message": "exceeds the context size (4096 tokens)"}\n',
    b'HTTP/1.1 400 Bad\r\nContent-Length: 41\r\n\r\n{"error": {"message": "x", "n_ctx": 512}}',
    b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 302 Found\r\nLocation: /x\r\n\r\n<p>Moved</p>",
]
_VALUES = [
    *(b"null", b"true", b"-1", b"0", b"1e999", b"NaN", b"9" * 30, b'""', b'"\\ud83d"', b'"length"'),
    *(
        b"[]",
        b"[null]",
        b"[[1]]",
        b"{}",
        b'{"a": 1}',
        b'[{"function": 1}]',
        b"[" * 990 + b"]" * 990,
    ),
]
_TO = http.Endpoint("http://server.invalid/v1")
_REQUEST = Request((Message("user", "Hi"),))
_loop = asyncio.new_event_loop()


def check(data):
    for server in ("openai", "ollama"):
        if data.startswith(b"HTTP/"):
            assert _outcome(server, _split(data, 7)) == _outcome(server, [data])
            continue
        whole = _outcome(server, [b"HTTP/1.1 200 OK\r\n\r\n" + data])
        parts = _split(data, len(data) % 23 + 5)
        chunked = [b"%x\r\n%b\r\n" % (len(part), part) for part in (*parts, b"")]
        head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        assert _outcome(server, [head, *chunked]) == whole
        if b"finish_reason" not in data and b"done" not in data and b"\\u" not in data:
            assert not isinstance(whole, Reply)


def mutate(data, chance):
    """Replace the value of one key, or repeat one line."""
    if chance.random() < 0.3 or not (keys := list(re.finditer(rb'"\w+": ', data))):
        lines = data.splitlines(keepends=True) or [b""]
        lines.insert(chance.randrange(len(lines)), chance.choice(lines))
        return b"".join(lines)
    at = chance.choice(keys).end()
    return data[:at] + chance.choice(_VALUES) + b', "_": ' + data[at:]


def _split(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


class _Link:
    """Stands in for both ends of a connection, inside this process."""

    def __init__(self, parts):
        self._parts, self.transport = iter(parts), self

    async def read(self, _):
        return next(self._parts, b"")

    def write(self, _):
        pass

    def abort(self):
        pass


def _outcome(server, parts):
    async def connect(*_):
        return (_Link(parts),) * 2

    async def chunks():
        client = Client(_TO, Profile(name="m", window=4096, server=server))
        return [chunk async for chunk in client.stream(_REQUEST)]

    try:
        with mock.patch.object(http, "_connect", connect):
            *events, reply = _loop.run_until_complete(chunks())
    except ModelError as error:
        assert len(str(error)) < 600 and "\n" not in str(error)
        return type(error), str(error), error.transient
    assert reply.text == "".join(each.text for each in events if isinstance(each, Token))
    assert reply.reasoning == "".join(each.text for each in events if isinstance(each, Thinking))
    counts = reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.cached_tokens
    assert all(0 <= count < 1 << 31 for count in counts)  # they are summed, and stored in SQL
    # As it would come back from the log.
    return msgspec.json.decode(
        encoded(msgspec.structs.replace(reply, usage=Usage(*counts))), type=Reply
    )
