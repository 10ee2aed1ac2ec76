"""Finds which answers to a guided model's short requests became the change."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from kthulu.models.dialects.lenient import sole_value
from kthulu.protocol.events import Exchange
from kthulu.protocol.messages import Json, Message
from kthulu.solver.code import unfenced
from kthulu.training.collect.example import as_json
from kthulu.training.collect.turns import Step
from kthulu.training.practice.store import ORIGINAL


class Sample(NamedTuple):
    prompt: tuple[Message, ...]
    prefill: str
    text: str
    """The text follows the prefill, with the ending that a stop sequence took away."""

    @property
    def answer(self) -> Message:
        return Message("assistant", self.prefill + self.text)

    @property
    def messages(self) -> list[Json]:
        answer = as_json(self.answer, good=True, prefilled=len(self.prefill))
        return [*map(as_json, self.prompt), answer]


class _Code(NamedTuple):
    asked: tuple[Message, ...]
    prefill: str
    fence: str
    start: str
    """This part of `text` was prefilled."""
    text: str

    def sample(self) -> Sample:
        return Sample(self.asked, self.prefill, f"{self.text[len(self.start) :]}\n{self.fence}")


def written(step: Step) -> list[Sample]:
    """Returns every sample of code, whatever became of it."""
    return [code.sample() for code in map(_code, step.exchanges) if code]


def accepted(step: Step) -> tuple[list[Sample], list[Sample]]:
    """Returns the samples that the step was made from, and the unused samples of code.

    The driver completes, trims and sometimes ignores what the model wrote, so a sample counts only
    if its lines are found in the change itself.
    """
    old, new = Counter[str](), Counter[str]()
    for call in step.message.calls:
        old.update(_lines(call.arguments.get("old_string", "")))
        new.update(_lines(call.arguments.get("new_string") or call.arguments.get("content", "")))
    added, codes = set(new - old), [code for code in map(_code, step.exchanges) if code]
    best: dict[tuple[Message, ...], tuple[int, _Code, _Code]] = {}
    diagnosis = step.chosen.diagnosis if step.chosen else ""
    # A losing candidate may hold the same lines, with a different diagnosis.
    for code in [each for each in codes if each.prefill.startswith(diagnosis)] or codes:
        used_part = _used_part(code, set(new))
        share = len(added.intersection(_lines(used_part.text))) if used_part else 0
        if used_part and share and share >= best.get(code.asked, (0,))[0]:
            best[code.asked] = share, code, used_part
    taken = [used_part for _, _, used_part in best.values()]
    used = {code for _, code, _ in best.values()}
    others = [each for exchange in step.exchanges for each in _other(exchange, step, taken)]
    if step.chosen and step.profile.name != ORIGINAL:  # whose diagnosis is a placeholder
        others += dict.fromkeys(s for each in step.exchanges for s in _leading_to(taken, each))
    unused = (code.sample() for code in codes if code not in used)
    return [*others, *(c.sample() for c in taken)], [s for s in unused if s not in others]


def _leading_to(taken: list[_Code], exchange: Exchange) -> Iterator[Sample]:
    """Yields an answer, such as a diagnosis, that the request for the winning code began with."""
    *asked, last = exchange.request.messages
    if last.role != "assistant" or not (text := exchange.text.removeprefix(last.content)).strip():
        return
    code = _code(exchange)
    sample = code.sample() if code else Sample(tuple(asked), last.content, f"{text.rstrip(' :.')}.")
    if any(each.prefill.startswith(sample.answer.content) for each in taken):
        yield sample


def _code(exchange: Exchange) -> _Code | None:
    request = exchange.request
    fence = request.stop[-1].strip() if request.stop else ""
    if len(request.messages) < 2 or not fence.startswith("```"):
        return None
    *asked, last = request.messages
    start = last.content.rpartition(fence)[2].partition("\n")[2]
    text = unfenced(exchange.text.removeprefix(last.content), fence, start)
    if "\n" in request.stop:  # for a server that ignores it
        text = text.partition("\n")[0]
    if last.role != "assistant" or not text.startswith(start) or text == start:
        return None
    return _Code(tuple(asked), last.content, fence, start, text)


def _used_part(code: _Code, new: set[str]) -> _Code | None:
    """Returns the code without the extras after it, or None if it was not used as written."""
    known = new.union(_lines(code.asked[-1].content), _lines(code.start))
    lines = code.text.split("\n")
    for at, line in enumerate(lines):
        if not known.issuperset(_lines(line)):
            text = "\n".join(lines[:at]).rstrip()
            is_extra = not line[0].isspace() and len(text) > len(code.start)
            return code._replace(text=text) if is_extra else None
    return code


def _other(exchange: Exchange, step: Step, taken: list[_Code]) -> Iterator[Sample]:
    """Yields a choice that the step confirms, or the answer that it gave."""
    request, text, reply = exchange.request, exchange.text, step.reply
    if reply is None or len(request.messages) < 2:
        return
    *asked, last = request.messages
    if request.schema:
        chosen = sole_value(text)
        if isinstance(chosen, dict) and _is_confirmed(chosen, step):
            yield Sample(request.messages, "", json.dumps(chosen, ensure_ascii=False))
    elif last.role != "assistant":
        whole = reply.usage.completion_tokens < (request.max_tokens or float("inf"))
        if text == reply.text and whole:
            yield Sample(request.messages, "", text)
    elif last.content.endswith("`") and (name := text.removeprefix(last.content).strip()):
        subject = f" of `{name.rpartition('.')[2]}`."
        if any(code.asked[-1].content.endswith(subject) for code in taken):
            yield Sample(tuple(asked), last.content, f"{name}`.")


def _is_confirmed(chosen: Json, step: Step) -> bool:
    """Only a place or a command shows in the calls, so no other choice is trained on."""
    arguments = [call.arguments for call in step.message.calls]
    if place := chosen.get("place"):
        return any(str(place).partition(":")[0] == each.get("file_path") for each in arguments)
    return set(chosen) == {"command"} and chosen in arguments


def _lines(text: object) -> list[str]:
    return [bare for line in str(text).split("\n") if (bare := line.strip().rstrip(","))]
