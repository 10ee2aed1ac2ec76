"""The short requests that a small model can answer: choose a value, or write some code."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import accumulate, takewhile

from msgspec.structs import replace

from kthulu.core.listings import INSTRUCTIONS, entries_in_view
from kthulu.core.prompts import read_prompt
from kthulu.guided import intent
from kthulu.guided.questions import UNUSABLE, answer_in, object_of, one_of, question
from kthulu.protocol.errors import ModelError
from kthulu.protocol.events import Event, Notice
from kthulu.protocol.extension import State
from kthulu.protocol.messages import Json, Message
from kthulu.protocol.model import Reply, Request
from kthulu.solver import code

MAX_INSTRUCTIONS = 600
"""Characters of the project's instruction files. More would distract a small model."""
Send = Callable[[Request, str | None], Awaitable[Reply]]
"""Sends a request and logs it. It shows the given activity, the reply for "", or nothing."""


class Asker:
    def __init__(self, send: Send, emit: Callable[[Event], object], state: State) -> None:
        self._send, self.emit = send, emit
        system = f"{read_prompt(__file__, 'coder')}\n\n{_instructions(state)}"
        self._system = Message("system", system.strip())

    async def choose(self, name: str, text: str, choices: Sequence[str] = ()) -> str:
        """Returns one of the choices, or any string if there are none. `NAME.md` has examples."""
        if len(choices) == 1:
            return choices[0]
        allowed: Json = one_of(choices) if choices else {"type": "string"}
        reply = await self._send(question(name, text, object_of(**{name: allowed})), "Choosing")
        value = answer_in(reply).get(name)
        if not isinstance(value, str) or (choices and value not in choices):
            raise ModelError(UNUSABLE)
        return value

    async def removal(self, prompt: str) -> str:
        """Returns the word of the prompt for the very thing that is to be removed.

        Asked whether a function is to go, a small model agrees whenever the prompt names it. Asked
        for the main noun of "the parse bug", it says "bug".
        """
        prompt = intent.shortened(prompt, intent.MAX_SHOWN)
        schema = object_of(words={"type": "string"}, noun=intent.any_word_of(prompt))
        noun = answer_in(await self._send(question("removal", prompt, schema), "Choosing")).get(
            "noun"
        )
        if not isinstance(noun, str):
            raise ModelError(UNUSABLE)
        return noun

    async def name(self, shown: str, kind: str) -> str:
        """Returns the name of what has to change. A sentence gets it right more than a choice."""
        asked = Message("user", f"{shown}\nWhich one {kind} has to change?")
        prefill = Message("assistant", f"The {kind} that has to change is `")
        messages = (self._system, asked, prefill)
        request = Request(messages, max_tokens=16, temperature=0, stop=("`", "("))
        said = (await self._send(request, "Choosing")).text.removeprefix(prefill.content)
        return said.strip().rpartition(".")[2]

    async def write(
        self, path: str, asked: str, start: str, sample: int, lead: str = "", **limits: object
    ) -> str:
        """Returns code that begins with `start`, after the words `lead`; nothing if it is cut off.

        Sample 0 is greedy. Odd samples first say in a line what they will do, which keeps the
        model from copying the code unchanged.
        """
        messages = (self._system, Message("user", asked))
        temperature = min(0.35 * sample, 0.8)
        if sample % 2 and not lead:
            begun = Message("assistant", "To do this, we need to")
            request = Request((*messages, begun), max_tokens=60, stop=("\n", " Here"))
            reply = await self._send(replace(request, temperature=temperature), "Thinking")
            lead = f"{begun.content}{reply.text.removeprefix(begun.content)}\n\n"
        fence = code.ticks(start)
        prefill = Message("assistant", lead + code.opening_fence(path, start) + start)
        request = replace(Request((*messages, prefill), temperature=temperature), **limits)
        request = replace(request, stop=(*request.stop, f"\n{fence}\n"))
        reply = await self._send(request, f"Writing {path}")
        return "" if reply.cut_off else code.unfenced(reply.text, fence, start)

    async def answer(self, messages: Sequence[Message], max_tokens: int = 300) -> Reply:
        request = Request((self._system, *messages), max_tokens=max_tokens, temperature=0)
        return await self._send(request, "")

    async def quietly(self, request: Request) -> Reply:
        return await self._send(request, None)

    def warn(self, text: str) -> None:
        self.emit(Notice(text, "warning"))


def _instructions(state: State) -> str:
    texts = (entry.text or "" for entry in entries_in_view(state, INSTRUCTIONS).values())
    lines = [line for text in texts for line in text.splitlines() if line.strip()]
    sizes = accumulate(len(line) + 1 for line in lines)
    return "\n".join(lines[: len(list(takewhile(lambda size: size < MAX_INSTRUCTIONS, sizes)))])
