"""Lets a call that the user asked for take the place of one reply by the model."""

from collections.abc import AsyncGenerator, Awaitable, Callable

from kthulu.protocol.model import Chunk, Profile, Reply, Request


class StandIn:
    """Stands in for the model for one reply, so that all else in the turn goes as usual."""

    def __init__(self, profile: Profile, answer: Callable[[], Awaitable[str]]) -> None:
        self.profile, self._answer = profile, answer

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        yield Reply(await self._answer())
