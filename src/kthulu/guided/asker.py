"""The short requests that a small model can answer: choose one, write some code, explain."""

import json
from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from kthulu.guided import code
from kthulu.models.dialects.lenient import sole_value
from kthulu.protocol.errors import ModelError
from kthulu.protocol.events import Event, Exchange, Notice, Progress, Token
from kthulu.protocol.messages import Json, Message, Usage
from kthulu.protocol.model import Model, Reply, Request


@cache
def _examples(name: str) -> tuple[Message, ...]:
    """A system message, then the user's and the model's parts in turn."""
    text = Path(__file__).with_name(f"{name}.md").read_text("utf-8").strip()
    system, *turns = text.split("\n===\n")
    told = (Message("assistant" if n % 2 else "user", turn) for n, turn in enumerate(turns))
    return (Message("system", system), *told)


class Asker:
    def __init__(self, model: Model, emit: Callable[[Event], object], rules: str) -> None:
        """`rules` are the project's instructions."""
        self.usage = Usage()
        self._coder = Message("system", f"{_examples('coder')[0].content}\n\n{rules}".strip())
        self._model, self.emit = model, emit

    async def choose(self, prompt: str, question: str, choices: Sequence[str] = ()) -> str:
        """Under a grammar, so one of the choices; any one line when there are none."""
        if len(choices) == 1:
            return choices[0]
        answer: Json = {"enum": list(choices)} if choices else {"type": "string"}
        schema: Json = {"type": "object", "properties": {prompt: answer}, "required": [prompt]}
        schema |= {"additionalProperties": False}
        messages = (*_examples(prompt), Message("user", question))
        request = Request(messages, schema=schema, max_tokens=200, temperature=0)
        chosen = sole_value((await self.ask(request, "Choosing")).text)
        value = chosen.get(prompt) if isinstance(chosen, dict) else None
        if not isinstance(value, str) or (choices and value not in choices):
            raise ModelError(
                f"The model answered {json.dumps(chosen)[:60]}, outside the reply's schema. "
                "A guided model needs a server that supports json_schema."
            )
        return value

    async def name(self, shown: str, kind: str) -> str:
        """Of what has to change. Said in its own words, it is right more often than in a choice."""
        asked = Message("user", f"{shown}\nWhich one {kind} has to change?")
        begun = Message("assistant", f"The {kind} that has to change is `")
        request = Request(
            (self._coder, asked, begun), max_tokens=16, temperature=0, stop=("`", "(")
        )
        said = (await self.ask(request, "Choosing")).text.removeprefix(begun.content)
        return said.strip().rpartition(".")[2]

    async def write(
        self, path: str, asked: str, start: str, sample: int, lead: str = "", **limits: object
    ) -> str:
        """Code that begins with `start`, after the words `lead`; empty when it was cut off.

        The first sample is greedy. Every other one first says in a line what it will do, which
        keeps it from copying the code unchanged.
        """
        messages = (self._coder, Message("user", asked))
        temperature = min(0.35 * sample, 0.8)
        if sample % 2 and not lead:
            begun = Message("assistant", "To do this, we need to")
            request = Request((*messages, begun), max_tokens=60, stop=("\n", " Here"))
            reply = await self.ask(replace(request, temperature=temperature), "Thinking")
            lead = f"{begun.content}{reply.text.removeprefix(begun.content)}\n\n"
        fence = code.ticks(start)
        prefill = Message("assistant", lead + code.opening_fence(path, start) + start)
        request = replace(Request((*messages, prefill), temperature=temperature), **limits)
        reply = await self.ask(
            replace(request, stop=(*request.stop, f"\n{fence}\n")), f"Writing {path}"
        )
        return "" if reply.cut_off else code.unfenced(reply.text, fence, start)

    def warn(self, text: str) -> None:
        self.emit(Notice(text, "warning"))

    async def answer(self, messages: Sequence[Message], most: int = 300) -> Reply:
        request = Request((self._coder, *messages), max_tokens=most, temperature=0)
        return await self.ask(request, None)

    async def ask(self, request: Request, activity: str | None) -> Reply:
        """Without an activity to show, the text itself is shown."""
        reply, count = Reply(), 0
        async with aclosing(self._model.stream(request)) as stream:
            async for chunk in stream:
                if isinstance(chunk, Reply):
                    reply = chunk
                elif isinstance(chunk, Token) and activity:
                    self.emit(Progress(activity, count := count + 1, unit="tokens"))
                else:
                    self.emit(chunk)
        self.emit(Exchange(request, reply.text))
        self.usage += reply.usage
        return reply
