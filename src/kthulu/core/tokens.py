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

IMAGE_TOKENS = 1200
_MESSAGE, _CALL = 8, 24
"""A chat template adds about this many tokens around each message and each call."""
# Four letters make a token. Many tokenizers give each digit one, and marks and the capitals of
# base64 merge less readily.
_SURCHARGES = (
    (string.digits.encode(), 0.75),
    (string.punctuation.encode() + b"\n\t", 0.3),
    (string.ascii_uppercase.encode(), 0.5),
    (bytes(range(128, 256)), 0.15),
)
_MIN_CREDIBLE_SHARE = 0.4
"""A count below this share of the estimate leaves out what the server had cached."""
_MAX_SCALE = 3.0
_MAX_REPLIES_CHECKED = 6


def text_tokens(text: str) -> int:
    return _in_bytes(text.encode("utf-8", "replace"))


def message_tokens(message: Message) -> int:
    calls = sum(_CALL + text_tokens(repr(call.arguments)) for call in message.calls)
    words = text_tokens(message.content) + text_tokens(message.reasoning)
    return _MESSAGE + words + calls + IMAGE_TOKENS * len(message.images)


def prefix_tokens(request: Request) -> int:
    """Estimates the tokens of the tools and the system message."""
    tools = _in_bytes(msgspec.json.encode(request.tools)) + _MESSAGE * len(request.tools)
    return tools + message_tokens(request.messages[0])


def _in_bytes(data: bytes) -> int:
    extra = (cost * (len(data) - len(data.translate(None, kind))) for kind, cost in _SURCHARGES)
    return round(len(data) / 4 + sum(extra))


class TokenCounter:
    def __init__(self) -> None:
        self.scale = 1.0
        """This is how many of the server's tokens there are to one estimated token."""
        self._messages: tuple[Message, ...] = ()
        self._sizes: list[int] = []
        self._doubted = 0

    def used(self, state: State) -> int:
        """Returns the size of the request that the model would be sent now."""
        request = state.request()
        sizes = self._measured(request.messages)
        estimate = prefix_tokens(request) + sum(sizes[1:])
        # A guided step may need no request, and a reply that was broken off has no usage.
        replies = zip(_replies(state.events), _places(request.messages), strict=False)
        for reply, place in islice(replies, _MAX_REPLIES_CHECKED):
            if not reply.usage.prompt_tokens or reply.seq <= self._doubted:
                continue
            since = sum(sizes[place:])
            counted, guessed = reply.usage.prompt_tokens, estimate - since
            if not state.profile.supports("conversation"):  # the count is of another prompt
                return counted + since
            if counted >= guessed * _MIN_CREDIBLE_SHARE:
                self.scale = min(counted / guessed, _MAX_SCALE)
                return counted + round(since * max(self.scale, 1))
        return round(estimate * self.scale)

    def to_send(self, state: State) -> int:
        """Returns the size of the next request, or 0 if the driver makes its own, or none."""
        return self.used(state) if state.profile.supports("conversation") else 0

    def refused(self, state: State) -> None:
        """The server found the request larger than the window, so the count was too low."""
        self._doubted = state.events[-1].seq
        short_by = max(state.profile.window / self.used(state), 1) * 1.1
        self.scale = min(self.scale * short_by, _MAX_SCALE)

    def _measured(self, messages: tuple[Message, ...]) -> list[int]:
        """Returns each message's size, measuring only the new ones and the one before them."""
        known = self._messages[:-1]
        same = len(known) if messages[: len(known)] == known else 0
        self._sizes[same:] = map(message_tokens, messages[same:])
        self._messages = messages
        return self._sizes


def _replies(events: Sequence[ev.Event]) -> Iterator[ev.AssistantMessage]:
    """Yields the replies, latest first, back to the last rewrite of the conversation."""
    for event in reversed(events):
        if isinstance(event, ev.AssistantMessage):
            yield event
        elif isinstance(event, ev.Summary | ev.Rewind | ev.Setup):
            return


def _places(messages: Sequence[Message]) -> Iterator[int]:
    """Yields the index of each of the model's replies, latest first."""
    for place in reversed(range(len(messages))):
        if messages[place].role == "assistant" and messages[place] is not PAUSE:
            yield place


def fair_limit(sizes: Sequence[int], total: float) -> float:
    """Returns the size to which the largest must be cut for all to fit, leaving the rest whole."""
    limit = total
    for done, size in enumerate(sorted(sizes)):
        limit = total / (len(sizes) - done)
        if size > limit:
            break
        total -= size
    return limit
