"""The conversations of a model that calls tools by itself: one for each context window."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kthulu.models import openai
from kthulu.protocol.messages import Json, Message
from kthulu.protocol.model import Profile, Request
from kthulu.training.collect.example import as_json
from kthulu.training.collect.redaction import without_secrets
from kthulu.training.collect.turns import Step


class Conversation(NamedTuple):
    profile: Profile
    messages: list[Json]
    tools: list[Json]


def windows(steps: Sequence[Step]) -> Iterator[Conversation]:
    """With loss on these steps alone. Each ends with the last of them that it holds."""
    good: set[int] = set()
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        request = _request(step)
        good.add(len(request.messages))
        if following is None or not _continues(following, step):
            messages = _wired(step.profile, (*request.messages, step.message), good)
            yield Conversation(step.profile, messages, _tools(request))
            good = set()


def course(attempt: Sequence[Step]) -> tuple[Conversation, list[Json]] | None:
    """What an attempt began with and all that followed; None when no one window holds that."""
    first, last = attempt[0], attempt[-1]
    if first is not last and not _continues(last, first):
        return None
    start, whole = _request(first), (*_request(last).messages, last.message)
    opening = Conversation(first.profile, _wired(first.profile, start.messages), _tools(start))
    return opening, _wired(last.profile, whole[len(start.messages) :])


def shows_image(step: Step) -> bool:
    return step.profile.vision and any(message.images for message in _request(step).messages)


def _request(step: Step) -> Request:
    assert step.request is not None
    return step.request


def _tools(request: Request) -> list[Json]:
    return list(without_secrets(openai.listed(request.tools)))


def _continues(later: Step, earlier: Step) -> bool:
    if later.request is None or later.profile != earlier.profile:
        return False
    seen = (*_request(earlier).messages, earlier.message)
    same_tools = later.request.tools == _request(earlier).tools
    return same_tools and later.request.messages[: len(seen)] == seen


def _wired(profile: Profile, messages: Sequence[Message], good: Collection[int] = ()) -> list[Json]:
    """In the order that the server got, which may give each call a message of its own."""
    starts = [n for n, each in enumerate(messages) if each.role == "assistant" or not n]
    lines: list[Json] = []
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=True):
        part = messages[start:end]
        # The last message has no results yet, so only its first call has a place.
        arranged = [*openai.arranged(profile, part)] or [replace(part[0], calls=part[0].calls[:1])]
        lines += (as_json(message, good=start in good) for message in arranged)
    return lines
