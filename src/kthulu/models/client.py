"""The model client, which streams a chat request in its server's wire format."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec import Raw
from msgspec.structs import replace

from kthulu.models import ollama, openai
from kthulu.models.call_assembler import CallAssembler
from kthulu.models.frames import FrameStream
from kthulu.models.openai import Delta
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ModelError
from kthulu.protocol.events import Progress, Thinking, Token
from kthulu.protocol.messages import Json, Message, Usage
from kthulu.protocol.model import Chunk, Profile, Reply, Request
from kthulu.runtime.http import Endpoint

WAITING = "kthulu_waiting"
"""In a frame from the boss, this key says what the request is waiting for."""


class Client:
    def __init__(self, to: Endpoint, profile: Profile) -> None:
        self.to, self.profile = to, profile
        self._wire = ollama if profile.server == "ollama" else openai
        self._cached: tuple[Message, ...] = ()
        self._encoded = b""

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        body = self._wire.payload(self.profile, request, self._messages(request))
        stream = FrameStream(self.to, self._wire.url(self.to), body)
        text, reasoning, fragments = list[str](), list[str](), CallAssembler()
        finish, usage, written = "", Usage(), 0
        sent = first = time.monotonic()
        async with aclosing(stream.frames()) as frames:
            async for frame in frames:
                if WAITING in frame:
                    yield Progress(str(frame[WAITING]))
                    continue
                delta = self._delta(frame)
                finish, usage = delta.finish or finish, delta.usage or usage
                # With a grammar, llama-server sends the template's own blank space before it reads.
                if not stream.started and (f"{delta.text}{delta.reasoning}".strip() or delta.calls):
                    stream.started, first = True, time.monotonic()
                if delta.read and not stream.started:
                    yield Progress("Reading the prompt", *delta.read, unit="tokens")
                if delta.reasoning:
                    reasoning.append(delta.reasoning)
                    yield Thinking(delta.reasoning)
                if delta.text:
                    text.append(delta.text)
                    yield Token(delta.text)
                for fragment in delta.calls:
                    fragments.add(fragment)
                    written += 1
                    if written % 8 == 0:
                        activity = f"Writing a call to {fragments.latest_name}"
                        yield Progress(activity, written, unit="tokens")
        if not finish or finish in ("abort", "error"):
            raise stream.unfinished()
        waited, wrote = round(first - sent, 3), round(time.monotonic() - first, 3)
        usage = replace(usage, wait_seconds=waited, write_seconds=wrote)
        cut_off = finish in ("length", "max_tokens", "model_length")
        if finish == "tool_calls":  # vLLM says so even when a limit ended the call
            room = self.profile.window - usage.prompt_tokens
            cut_off = usage.completion_tokens in (body.get("max_tokens"), room or None)
        yield Reply("".join(text), "".join(reasoning), fragments.calls(), cut_off, usage)

    def _messages(self, request: Request) -> list[Raw]:
        """Encode the messages, reusing the bytes of those before the latest reply."""
        profile, messages = openai.fitted(self.profile, request), request.messages
        if messages[: len(self._cached)] != self._cached:
            self._cached, self._encoded = (), b""
        start = len(self._cached)
        replies = (n for n in range(start, len(messages)) if messages[n].role == "assistant")
        end = max(replies, default=start)
        fresh = encoded(self._wire.encode_messages(profile, messages[start:end]))[1:-1]
        rest = encoded(self._wire.encode_messages(profile, messages[end:]))[1:-1]
        self._cached = messages[:end]
        self._encoded = b",".join(filter(None, (self._encoded, fresh)))
        return [Raw(part) for part in (self._encoded, rest) if part]

    def _delta(self, frame: Json) -> Delta:
        try:
            delta: Delta = self._wire.delta(frame)
            functions = (call.get("function") or call for call in delta.calls)
            well_formed = all(isinstance(each, dict) for each in functions)
        except (AttributeError, KeyError, TypeError):
            well_formed = False
        if not (well_formed and isinstance(delta.text, str) and isinstance(delta.reasoning, str)):
            raise ModelError(f"{self.to.url} does not answer as a chat API. Check --base-url.")
        return delta
