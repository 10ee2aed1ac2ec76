"""Tokenizes examples as the engine would, with loss only on what the model writes."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from msgspec import Struct, field
from tokenizers import Tokenizer

from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line, well_formed

IGNORED = -100


class Tokens(Struct):
    """Holds one sequence, in the columns that TRL reads."""

    input_ids: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)

    @property
    def lengths(self) -> tuple[int, int]:
        """Returns the number of all tokens, and of those that bear loss."""
        return len(self.labels), len(self.labels) - self.labels.count(IGNORED)


class UnusableError(Exception):
    """The example cannot be used, and the message says why it is dropped."""


class Encoder:
    def __init__(
        self, tokenizer: Path, template: str, bos: int | None, eos: int | None, adds_bos: bool
    ) -> None:
        """`tokenizer` is a tokenizer.json. The rest is what the engine's GGUF file says."""
        try:
            self._tokenizer = Tokenizer.from_file(str(tokenizer))
        except Exception as error:  # it raises no narrower kind
            raise UsageError(f"Cannot read {tokenizer}: {error}. Get the file again.") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._added = self._tokenizer.get_added_tokens_decoder()
        self._start = [bos] if adds_bos and bos is not None else []
        self._specials = {
            name: "" if id is None else self._tokenizer.id_to_token(id) or ""
            for name, id in (("bos_token", bos), ("eos_token", eos))
        }
        self._is_harmony = "<|channel|>" in template
        self._shows_reasoning = "reasoning_content" in template
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda value, **options: json.dumps(
            value, **{"ensure_ascii": False} | options
        )
        jinja.globals |= {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
        # transformers' own tag only marks text.
        plain = re.sub(r"(?<=\{%)(-?\s*)(end)?generation\b", _as_if, template)
        try:
            self._template = jinja.from_string(plain)
        except TemplateError as error:
            raise UsageError(
                f"The model's chat template cannot be read: {error}. Name another build of it."
            ) from None

    def sequences(
        self, messages: Sequence[Json], tools: Sequence[Json], most: int
    ) -> tuple[list[Tokens], int]:
        """Returns the sequences, and how many answers were left out for exceeding `most`.

        Answers share a sequence for as long as each prompt goes on from the answer before. A
        template that drops earlier reasoning, say, gives a sequence for each.
        """
        found: list[Tokens] = []
        too_long, so_far = 0, ""
        for prompt, answer in self._answers(messages, tools):
            if so_far and prompt.startswith(so_far):
                before, read = found[-1], self._after_special(prompt[len(so_far) :])
            else:
                before, read = Tokens(), self._encode(prompt)
                read = read if read[:1] == self._start else self._start + read
            written, seamless = self._continuation(prompt, answer)
            if len(before.input_ids) + len(read) + len(written) > most:
                too_long += 1
                continue
            if not before.input_ids:
                found.append(before)
            before.input_ids += read + written
            before.labels += [IGNORED] * len(read) + written
            so_far = prompt + answer if seamless and written[-1] in self._added else ""
        return found, too_long

    def _answers(
        self, messages: Sequence[Json], tools: Sequence[Json]
    ) -> Iterator[tuple[str, str]]:
        """Yields each prompt that the engine reads, with the answer that it is to write."""
        if self._is_harmony:
            messages = [_with_thinking(each) for each in messages]
        # With thinking off, a template closes the block itself, so no loss teaches skipping it.
        options: Json = {"enable_thinking": any(map(self._has_reasoning, messages))}
        if tools:  # as a session asks of Qwen3.6
            options |= {"tools": tools, "preserve_thinking": True}
        for number, message in enumerate(messages):
            if message["role"] != "assistant" or not message.get("weight", 1):
                continue
            prefill = well_formed(message["content"][: message.get("prefilled", 0)])
            asked = self._render(messages[:number], options, asking=True)
            whole = self._render(messages[: number + 1], options, asking=False).rstrip()
            if not whole.startswith(asked + prefill) or whole == asked + prefill:
                raise UnusableError("the model's template writes its answer unlike its prompt")
            yield asked + prefill, whole[len(asked + prefill) :]

    def _has_reasoning(self, message: Json) -> bool:
        apart = self._shows_reasoning and bool(message.get("reasoning_content"))
        return message["role"] == "assistant" and (apart or "</think>" in message["content"])

    def _continuation(self, prompt: str, answer: str) -> tuple[list[int], bool]:
        """Returns the answer's tokens, and whether tokenizing both as one text agrees."""
        edges = (prompt.rfind(each.content) for each in self._added.values())
        tail = prompt[max(0, *edges, 0) :]
        read, both = self._encode(tail), self._encode(tail + answer)
        if both[: len(read)] == read:
            return both[len(read) :], True
        return self._after_special(answer), False

    def _after_special(self, text: str) -> list[int]:
        """Tokenizes without the space that some tokenizers put at the start of a text."""
        anchor = next((each.content for each in self._added.values()), "")
        return self._encode(anchor + text)[bool(anchor) :]

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def _render(self, messages: Sequence[Json], options: Json, *, asking: bool) -> str:
        try:
            text = self._template.render(
                messages=messages, add_generation_prompt=asking, **options, **self._specials
            )
        except (TemplateError, TypeError, ValueError, LookupError, AttributeError) as error:
            cause = one_line(str(error), 80)
            raise UnusableError(f"the model's template refuses it ({cause})") from None
        called = (call for each in messages for call in each.get("tool_calls") or ())
        if any(call["function"]["name"] not in text for call in called):
            raise UnusableError("it has tool calls, which the model's template leaves out")
        return well_formed(text)


def _with_thinking(message: Json) -> Json:
    """Moves reasoning to where gpt-oss's template reads it, as llama.cpp does."""
    if not (reasoning := message.get("reasoning_content")):
        return message
    return (
        message | {"thinking": reasoning} | ({"content": ""} if message.get("tool_calls") else {})
    )


def _as_if(tag: re.Match[str]) -> str:
    return tag[1] + ("endif" if tag[2] else "if true")


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
