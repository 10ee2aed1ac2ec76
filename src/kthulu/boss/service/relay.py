"""A chat on its way through: what is checked going in, and how the reply or its error comes out."""

import re
from contextlib import aclosing, suppress

import msgspec

from kthulu.boss.service.backend import Answer
from kthulu.boss.service.call import EVENTS, LARGEST_CHAT, Call
from kthulu.protocol.errors import ModelError, UsageError
from kthulu.protocol.messages import Json
from kthulu.runtime.http_errors import HttpError

_NOTHING = "The model's server answered with nothing. Check its log."


class BrokenOffError(ModelError):
    """Part of the reply has gone out, so only the client can try again."""


class TroubleError(ModelError):
    """A server's own error, which goes to the client as it is unless a replica does better."""

    def __init__(self, said: Json) -> None:
        super().__init__(str(said["message"]))
        self.said = said


async def pass_on(answer: Answer, call: Call, *, streaming: bool) -> None:
    async with aclosing(answer.chunks) as chunks:
        if streaming and answer.status == 200:
            # Nothing goes out before the first bytes, so until then another replica can step in.
            if not (first := await anext(chunks, b"")):
                raise ModelError(_NOTHING, transient=True)
            await call.begin(200, EVENTS)
            await call.write(first)
            try:
                async for chunk in chunks:
                    await call.write(chunk)
            except ModelError as error:
                raise BrokenOffError(str(error), transient=True) from None
            return await call.write(b"", last=True)
        whole = bytearray()
        async for chunk in chunks:
            whole += chunk
            if len(whole) > LARGEST_CHAT:
                raise ModelError("The model's server does not stop answering. Check its log.")
    if answer.status == 200:
        if not whole:
            raise ModelError(_NOTHING, transient=True)
        return await call.answer(bytes(whole))
    said = _error(bytes(whole), answer.status)
    if answer.status in (401, 403, 502, 503, 504):  # the server's trouble, not the request's
        text = f"The model's server answered {answer.status}: {said['message']}."
        raise ModelError(f"{text} Check it, and its api_key.", transient=answer.status > 500)
    # llama-server takes the blame for these.
    unparsed = re.match("Failed to parse( tools:| messages:)?", str(said["message"]))
    status = 400 if unparsed and unparsed[1] else answer.status
    if (status == 429 or status >= 500) and not unparsed:
        raise TroubleError(said | {"status": status})
    return await call.answer({"error": said | {"status": status}}, status)


def _error(body: bytes, status: int) -> Json:
    """In OpenAI's shape, with whatever else the server put in it."""
    said: object = body[:2000].decode("utf-8", "replace")
    with suppress(msgspec.DecodeError):
        said = (whole := msgspec.json.decode(body, type=Json)).get("error") or whole
    shape: Json = HttpError(status, str(said)).body()["error"]
    return shape | said if isinstance(said, dict) else shape


def checked_messages(body: Json) -> list[Json]:
    """Servers fetch or open what a message's media point to, so they must come inline."""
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
