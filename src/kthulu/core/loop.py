"""The conversation loop: build the request from the log, stream, record, run the calls."""

import asyncio
from collections import deque
from collections.abc import Iterable
from contextlib import aclosing

from msgspec.structs import asdict, replace

from kthulu.core.pipeline import Pipeline
from kthulu.protocol import events as ev
from kthulu.protocol.errors import ModelError
from kthulu.protocol.extension import Context, Continue, Extension, Halt
from kthulu.protocol.model import Reply

MAX_ABORTED_CHARACTERS = 300
"""Characters kept of a reply that an extension broke off: the rest would invite more of it."""


class Loop:
    def __init__(self, context: Context, extensions: Iterable[Extension], tools: Pipeline) -> None:
        self._context = context
        self._extensions = extensions
        self._tools = tools
        self.steering: deque[ev.UserMessage] = deque()
        """What the user typed during the turn; it is sent with the next request."""

    async def run(self, prompt: str) -> str | Halt:
        """Runs one turn, and returns the model's answer or why the turn was ended early."""
        context = self._context
        if halt := await self._accept_prompt(ev.UserMessage(prompt)):
            return halt
        begun = ""  # an answer that the output limit cut short
        while True:
            while self.steering:
                halt = await self._accept_prompt(self.steering[0])
                self.steering.popleft()  # only now, so that a cancellation does not lose it
                if halt:
                    return halt
            for extension in self._extensions:
                if halt := await extension.before_model(context):
                    return halt
            try:
                reply, decision = await self._reply()
            except ModelError as error:
                if await self._recovered(error):
                    continue
                raise
            answer = f"{begun}\n{reply.text}" if begun else reply.text
            begun = answer if reply.cut_off and not reply.calls and decision is None else ""
            if reply.calls:
                await self._tools.run(reply.calls)
                continue
            if decision is None and not self.steering:
                decision = await self._on_stop(reply)
            if isinstance(decision, Continue):
                self._continue(decision)
            elif not self.steering:
                return decision or answer

    def _continue(self, decision: Continue) -> None:
        if decision.as_prompt and not self._context.state.profile.supports("conversation"):
            self._context.emit(ev.UserMessage(decision.as_prompt))
        else:
            self._context.emit(ev.Note(decision.note, decision.topic))

    async def _accept_prompt(self, message: ev.UserMessage) -> Halt | None:
        prompt = message.text
        for extension in self._extensions:
            revised = await extension.on_prompt(self._context, prompt)
            if isinstance(revised, Halt):
                return revised
            prompt = revised
        self._context.emit(replace(message, text=prompt))
        return None

    async def _reply(self) -> tuple[ev.AssistantMessage, Continue | Halt | None]:
        context = self._context
        reply, shown, thought, decision = Reply(), list[str](), list[str](), None
        try:
            async with aclosing(context.model.stream(context.state.request())) as stream:
                async for chunk in stream:
                    if isinstance(chunk, Reply):
                        reply = chunk
                        continue
                    context.emit(chunk)
                    if isinstance(chunk, ev.Token):
                        shown.append(chunk.text)
                    elif isinstance(chunk, ev.Thinking):
                        thought.append(chunk.text)
                    elif isinstance(chunk, ev.Retry):
                        shown.clear()
                        thought.clear()
                    if decision := self._on_stream(chunk):
                        text = "".join(shown)[:MAX_ABORTED_CHARACTERS]
                        reply = Reply(text, "".join(thought), cut_off=True)
                        break
        except asyncio.CancelledError:
            if shown or thought:  # the user read it, and may refer to it
                context.emit(ev.AssistantMessage("".join(shown), "".join(thought), cut_off=True))
            raise
        calls = tuple(self._tools.toolbox.canonical(call) for call in reply.calls)
        return context.emit(ev.AssistantMessage(**asdict(replace(reply, calls=calls)))), decision

    def _on_stream(self, chunk: ev.Event) -> Continue | Halt | None:
        for extension in self._extensions:
            if decision := extension.on_stream(self._context, chunk):
                return decision
        return None

    async def _recovered(self, error: ModelError) -> bool:
        for extension in self._extensions:
            if await extension.on_model_error(self._context, error):
                return True
        return False

    async def _on_stop(self, reply: ev.AssistantMessage) -> Continue | Halt | None:
        decision = None
        for extension in self._extensions:
            if decision := await extension.on_stop(self._context, reply):
                break
        if isinstance(decision, Continue):
            return decision
        for extension in self._extensions:
            if last := await extension.before_end(self._context, reply, decision):
                return decision or last
        return decision
