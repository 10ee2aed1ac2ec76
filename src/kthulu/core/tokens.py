"""How many tokens a request takes: estimated from its bytes, corrected by what the server says."""

import string
from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec

from kthulu.core.history import PAUSE
from kthulu.protocol import events as ev
from kthulu.protocol.extension import State
from kthulu.protocol.messages import Message
from kthulu.protocol.model import Request

IMAGE = 1200
_MESSAGE, _CALL = 8, 24
"""What a template puts around each."""
# Four letters make a token. Many tokenizers give each digit one, and marks and the capitals of
# base64 merge less readily.
_SURCHARGES = (
    (string.digits.encode(), 0.75),
    (string.punctuation.encode() + b"\n\t", 0.3),
    (string.ascii_uppercase.encode(), 0.5),
    (bytes(range(128, 256)), 0.15),
)
_LEAST_CREDIBLE = 0.4
"""A count below this share of the estimate leaves out what the server had cached."""
_MOST_SCALE = 3.0
_FARTHEST_BACK = 6


def in_text(text: str) -> int:
    return _in_bytes(text.encode("utf-8", "replace"))


def in_message(message: Message) -> int:
    calls = sum(_CALL + in_text(repr(call.arguments)) for call in message.calls)
    words = in_text(message.content) + in_text(message.reasoning)
    return _MESSAGE + words + calls + IMAGE * len(message.images)


def in_prefix(request: Request) -> int:
    """The tools and the system message."""
    tools = _in_bytes(msgspec.json.encode(request.tools)) + _MESSAGE * len(request.tools)
    return tools + in_message(request.messages[0])


def _in_bytes(data: bytes) -> int:
    extra = (cost * (len(data) - len(data.translate(None, kind))) for kind, cost in _SURCHARGES)
    return round(len(data) / 4 + sum(extra))


class Meter:
    def __init__(self) -> None:
        self.scale = 1.0
        """The server's tokens for one estimated token."""
        self._messages: tuple[Message, ...] = ()
        self._sizes: list[int] = []
        self._doubted = 0

    def used(self, state: State) -> int:
        """By the request that the model would be sent now."""
        request = state.request()
        sizes = self._measured(request.messages)
        estimate = in_prefix(request) + sum(sizes[1:])
        # A guided step may need no request, and a reply that was broken off has no usage.
        replies = zip(_replies(state.events), _places(request.messages), strict=False)
        for reply, place in islice(replies, _FARTHEST_BACK):
            if not reply.usage.prompt_tokens or reply.seq <= self._doubted:
                continue
            since = sum(sizes[place:])
            counted, guessed = reply.usage.prompt_tokens, estimate - since
            if not state.profile.supports("conversation"):  # the count is of another prompt
                return counted + since
            if counted >= guessed * _LEAST_CREDIBLE:
                self.scale = min(counted / guessed, _MOST_SCALE)
                return counted + round(since * max(self.scale, 1))
        return round(estimate * self.scale)

    def to_send(self, state: State) -> int:
        """Returns the size of the next request, or 0 if the driver makes its own, or none."""
        return self.used(state) if state.profile.supports("conversation") else 0

    def refused(self, state: State) -> None:
        """The server found the request larger than the window, so the count was too low."""
        self._doubted = state.events[-1].seq
        short_by = max(state.profile.window / self.used(state), 1) * 1.1
        self.scale = min(self.scale * short_by, _MOST_SCALE)

    def _measured(self, messages: tuple[Message, ...]) -> list[int]:
        """A step pays only for its new messages. A note may have joined the one before them."""
        known = self._messages[:-1]
        same = len(known) if messages[: len(known)] == known else 0
        self._sizes[same:] = map(in_message, messages[same:])
        self._messages = messages
        return self._sizes


def _replies(events: Sequence[ev.Event]) -> Iterator[ev.AssistantMessage]:
    """The latest first, as far back as the requests that they answered have not been rewritten."""
    for event in reversed(events):
        if isinstance(event, ev.AssistantMessage):
            yield event
        elif isinstance(event, ev.Summary | ev.Rewind | ev.Setup):
            return


def _places(messages: Sequence[Message]) -> Iterator[int]:
    """Where those replies are."""
    for place in reversed(range(len(messages))):
        if messages[place].role == "assistant" and messages[place] is not PAUSE:
            yield place
