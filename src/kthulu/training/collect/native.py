"""Rebuilds a native model's conversations, one for each context window."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kthulu.models import openai
from kthulu.protocol.messages import Json, Message
from kthulu.protocol.model import Profile
from kthulu.training.collect.example import as_json
from kthulu.training.collect.redaction import without_secrets
from kthulu.training.collect.turns import Step


class Transcript(NamedTuple):
    messages: list[Json]
    tools: list[Json]


def windows(steps: Sequence[Step]) -> Iterator[tuple[Profile, Transcript]]:
    """Yields conversations with loss only on `steps`, each ending with the last it holds."""
    good: set[int] = set()
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        good.add(step.sent.length + 1)
        if following is None or not _continues(following, step):
            messages = _as_sent(step.profile, (*step.sent.messages(), step.message), good)
            yield step.profile, Transcript(messages, _tools(step))
            good = set()


def trajectory(steps: Sequence[Step]) -> tuple[Transcript, list[Json]] | None:
    """Returns an attempt's opening and all that followed, unless it spans two windows."""
    first, last = steps[0], steps[-1]
    if last.shows_image or (first is not last and not _continues(last, first)):
        return None
    opening = Transcript(_as_sent(first.profile, first.sent.messages()), _tools(first))
    rest = (*last.sent.messages(first.sent.length + 1), last.message)
    return opening, _as_sent(last.profile, rest)


def _tools(step: Step) -> list[Json]:
    if step.profile.text_calls:  # its system message describes them
        return []
    return list(without_secrets(openai.tool_list(step.sent.setup.tools)))


def _continues(later: Step, earlier: Step) -> bool:
    new, old = later.sent, earlier.sent
    if later.profile != earlier.profile or new.length <= old.length:
        return False
    if (new.setup.system, new.setup.tools) != (old.setup.system, old.setup.tools):
        return False
    same = new.window is old.window or new.window[: old.length] == old.window[: old.length]
    return same and new.window[old.length] == earlier.message


def _as_sent(
    profile: Profile, messages: Sequence[Message], good: Collection[int] = ()
) -> list[Json]:
    """Orders messages as the server got them, which may give each call its own message."""
    starts = [n for n, each in enumerate(messages) if each.role == "assistant" or not n]
    lines: list[Json] = []
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=True):
        part = messages[start:end]
        # The last message has no results yet, so only its first call has a place.
        arranged = [*openai.arrange(profile, part)] or [replace(part[0], calls=part[0].calls[:1])]
        lines += (as_json(message, good=start in good) for message in arranged)
    return lines
