"""Wraps a model so that calls and reasoning that it writes as text come out as what they are."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from msgspec.structs import replace

from kthulu.models import forms
from kthulu.models.dialects.lenient import sole_value
from kthulu.models.dialects.reply_parser import ReplyParser
from kthulu.protocol.events import Progress, Thinking, Token
from kthulu.protocol.model import Chunk, Model, Reply, Request


class Dialects:
    def __init__(self, inner: Model, is_tool: Callable[[str], bool]) -> None:
        """`is_tool` says whether a name means one of the session's tools."""
        self._inner, self._is_tool = inner, is_tool
        self.profile = inner.profile

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        parser, held = ReplyParser(self._is_tool), 0
        in_json = forms.method(self.profile, request) == "schema"  # read only once it is whole
        # The rest of a prefilled reply is code, whose leading whitespace counts.
        ends_in_reply = any(each.role == "assistant" for each in request.messages[-1:])
        is_prefilled = ends_in_reply and not request.tools
        async with aclosing(self._inner.stream(request)) as stream:
            async for chunk in stream:
                chunks: list[Chunk] = []
                if is_prefilled:
                    chunks.append(chunk)
                elif isinstance(chunk, Token):
                    chunks += [] if in_json else parser.text(chunk.text)
                    held += in_json or parser.holding
                    if held % 8 == 7:
                        chunks.append(Progress("Writing a call", held, unit="tokens"))
                elif isinstance(chunk, Thinking):
                    chunks += parser.reasoning(chunk.text)
                elif isinstance(chunk, Reply):
                    text = _unwrapped(chunk.text) if in_json else chunk.text
                    chunks += parser.text(text) if in_json else []
                    events, reply = parser.finish(chunk)
                    if text != chunk.text:  # it could have made the call, and chose to answer
                        reply = replace(reply, stray_call=False)
                    if request.tool_choice == "none":  # some servers ignore it
                        reply = replace(reply, calls=())
                    chunks += [*events, reply]
                else:
                    chunks.append(chunk)
                for each in chunks:
                    yield each


def _unwrapped(text: str) -> str:
    """Return an answer without its JSON wrapper. Any other text is left as it is."""
    value = sole_value(text)
    return str(value["answer"]) if isinstance(value, dict) and "answer" in value else text
