"""Every request that a session's model answered, rebuilt from the log alone."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from kthulu.core.history import History
from kthulu.protocol.events import AssistantMessage, Event, Exchange
from kthulu.protocol.model import Profile, Request


def requests(events: Iterable[Event]) -> Iterator[tuple[Profile, Request]]:
    history = History()
    for event in events:
        profile = history.setup and history.setup.profile  # none when its line was damaged
        asked = isinstance(event, AssistantMessage) and not event.relayed
        if profile and profile.supports("conversation") and asked:
            yield profile, history.request()
        history.apply(event)
        if profile and isinstance(event, Exchange):
            yield profile, replace(event.request, messages=history.exchanged)
