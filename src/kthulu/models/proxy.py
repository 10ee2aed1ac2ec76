"""Forwards an OpenAI chat request to a model server, and relays the reply or its error."""

import os
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

import msgspec
from msgspec import Struct

from kthulu.models import ollama
from kthulu.models.discovery import ServedModel
from kthulu.models.frames import read_frames
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ModelError, UsageError
from kthulu.protocol.messages import Json
from kthulu.runtime import http
from kthulu.runtime.exchange import EVENTS, Exchange
from kthulu.runtime.http_errors import HttpError

MAX_CHAT_BYTES = 64 << 20
_NOTHING = "The model's server answered with nothing. Check its log."


class InterruptedReplyError(ModelError):
    """Part of the reply has gone out, so only the client can retry."""


class UpstreamError(HttpError, ModelError):
    """A server's own error, which goes to the client unchanged unless a replica does better."""

    def __init__(self, error: Json) -> None:
        super().__init__(error["status"], str(error["message"]))
        self._error = error

    def body(self) -> Json:
        return {"error": self._error}


class ChatResponse(Struct, frozen=True):
    """A server's response, in OpenAI's format."""

    status: int
    chunks: AsyncGenerator[bytes, None]


@asynccontextmanager
async def forward_chat(
    to: http.Endpoint, body: Json, first_timeout: float | None = None, timeout: float | None = None
) -> AsyncIterator[ChatResponse]:
    url = f"{to.url}/chat/completions"
    async with http.send(to, url, encoded(body), timeout=first_timeout) as response:
        yield ChatResponse(response.status, response.chunks(first_timeout, timeout))


@asynccontextmanager
async def forward_to_ollama(
    to: http.Endpoint, body: Json, served: ServedModel
) -> AsyncIterator[ChatResponse]:
    try:
        messages = ollama.messages_from_openai(body["messages"])
        request = ollama.request_from_openai(body, messages, served.window)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"The body is not in OpenAI's chat format: {error!r}.") from None
    if served.thinks is False:
        request.pop("think", None)
    async with http.send(to, ollama.url(to), encoded(request)) as response:
        chunks = response.chunks()
        if response.status == 200:
            chunks = _from_ollama(chunks, body)
        yield ChatResponse(response.status, chunks)


async def _from_ollama(
    chunks: AsyncGenerator[bytes, None], body: Json
) -> AsyncGenerator[bytes, None]:
    streaming, calls = bool(body.get("stream")), 0
    key = "delta" if streaming else "message"
    head: Json = {
        "id": f"chatcmpl-{os.urandom(12).hex()}",
        "object": "chat.completion.chunk" if streaming else "chat.completion",
        "created": int(time.time()),
        "model": body["model"],
    }
    async for frame in read_frames(chunks):
        if frame.get("error"):
            raise ModelError(f"Ollama failed: {frame['error']}. Check its log.", transient=True)
        reply = head | ollama.reply_to_openai(frame, key, calls)
        calls += len(reply["choices"][0][key].get("tool_calls", ()))
        if streaming:
            yield b"data: %b\n\n" % encoded(reply) + b"data: [DONE]\n\n" * ("usage" in reply)
        else:
            yield encoded(reply)


async def relay_reply(response: ChatResponse, exchange: Exchange, *, streaming: bool) -> None:
    async with aclosing(response.chunks) as chunks:
        if streaming and response.status == 200:
            # Nothing goes out before the first bytes, so until then another replica can step in.
            if not (first := await anext(chunks, b"")):
                raise ModelError(_NOTHING, transient=True)
            await exchange.begin(200, EVENTS)
            await exchange.write(first)
            try:
                async for chunk in chunks:
                    await exchange.write(chunk)
            except ModelError as error:
                raise InterruptedReplyError(str(error), transient=True) from None
            return await exchange.write(b"", last=True)
        whole = bytearray()
        async for chunk in chunks:
            whole += chunk
            if len(whole) > MAX_CHAT_BYTES:
                raise ModelError("The model's server does not stop answering. Check its log.")
    if response.status == 200:
        if not whole:
            raise ModelError(_NOTHING, transient=True)
        return await exchange.respond(bytes(whole))
    detail = _error(bytes(whole), response.status)
    if response.status in (401, 403, 502, 503, 504):  # the server's trouble, not the request's
        text = f"The model's server answered {response.status}: {detail['message']}."
        raise ModelError(f"{text} Check it, and its api_key.", transient=response.status > 500)
    # llama-server takes the blame for these.
    unparsed = re.match("Failed to parse( tools:| messages:)?", str(detail["message"]))
    status = 400 if unparsed and unparsed[1] else response.status
    if (status == 429 or status >= 500) and not unparsed:
        raise UpstreamError(detail | {"status": status})
    return await exchange.respond({"error": detail | {"status": status}}, status)


def _error(body: bytes, status: int) -> Json:
    """Return a server's error in OpenAI's shape, with whatever else the server put in it."""
    detail: object = body[:2000].decode("utf-8", "replace")
    with suppress(msgspec.DecodeError):
        detail = (whole := msgspec.json.decode(body, type=Json)).get("error") or whole
    shape: Json = HttpError(status, str(detail)).body()["error"]
    return shape | detail if isinstance(detail, dict) else shape


def checked_messages(body: Json) -> list[Json]:
    """Return the messages. Media must be inline, or the server would fetch what they point to."""
    messages = body.get("messages")
    if not (messages and isinstance(messages, list) and all(type(m) is dict for m in messages)):
        raise UsageError("messages must be a list of objects, with at least one.")
    lists = (each["content"] for each in messages if isinstance(each.get("content"), list))
    for part in (part for parts in lists for part in parts if isinstance(part, dict)):
        for key, value in part.items():
            inner = value if isinstance(value, dict) else {key: value}
            for name, text in inner.items():
                if not isinstance(text, str) or not (name.endswith("url") or name == "data"):
                    continue
                is_link = name != "data" or re.match(r"\s*\w+:", text)
                if is_link and not text.startswith("data:"):
                    raise UsageError(f"Kthulu fetches nothing. Send {key} as a data: URL.")
    return messages
