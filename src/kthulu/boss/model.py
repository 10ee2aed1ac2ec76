"""A session's side of a model that a boss manages, with the session's lease on it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec
from msgspec.structs import replace

from kthulu.boss import local, rpc
from kthulu.boss.wire import SESSION_TTL, TURN_HEADER, Heartbeat, Join, Joined
from kthulu.config.settings import Settings
from kthulu.models import openai
from kthulu.models.client import WAITING, Client
from kthulu.models.failures import SessionExpiredError
from kthulu.models.profiles import profile_for
from kthulu.models.retry import RetryPolicy
from kthulu.protocol.errors import KthuluError, ModelBusyError, ModelError
from kthulu.protocol.events import Emit, Event, Notice, Progress
from kthulu.protocol.model import Chunk, Profile, Request
from kthulu.runtime import http


class BossModel:
    """A model that rejoins by itself after the boss restarts or the lease expires."""

    profile: Profile

    def __init__(self, join: Join, settings: Settings, remote: http.Endpoint | None = None) -> None:
        self._join, self._settings, self._remote = join, settings, remote
        self._joined: Joined | None = None
        self._local: local.Running | None = None
        self._joining = asyncio.Lock()
        self._working = False
        self._became_idle = asyncio.Event()
        self._heartbeats: asyncio.Task[None] | None = None

    async def load(self, emit: Emit) -> "BossModel":
        retries = RetryPolicy(self._settings.server)
        while self._joined is None:
            try:
                async with aclosing(self._join_boss()) as events:
                    async for event in events:
                        emit(event)
            except ModelError as error:
                await asyncio.sleep(retries.after(error).wait_seconds)
        joined, name = self._joined, self._joined.served.name
        for warning in joined.warnings:
            emit(Notice(warning, "warning"))
        url, own = self._remote.url if self._remote else "", self._settings.for_model(name)
        profile = profile_for(replace(joined.served, name=joined.base), joined.kind, url, own)
        self.profile = replace(profile, name=name)
        # After it has given way, the model must come back with room for the conversation.
        self._join = replace(self._join, window=joined.served.window)
        self._client = Client(self.chat, self.profile)
        return self

    @property
    def key(self) -> str:
        """The key that allows chat with this model, and nothing else."""
        return self._joined.key if self._joined else ""

    @property
    def chat(self) -> http.Endpoint:
        return replace(self._boss, authorization=f"Bearer {self.key}")

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        for last in (False, True):
            joined = self._joined
            try:
                async with self._joining:
                    if self._joined is None or not self._is_same_boss():
                        async with aclosing(self._join_boss()) as events:
                            async for event in events:
                                yield event
                joined, turn = self._joined, "working" if self._working else "idle"
                self._client.to = replace(self.chat, headers=((TURN_HEADER, turn),))
                async with aclosing(self._client.stream(request)) as stream:
                    async for chunk in stream:
                        yield chunk
                return
            except SessionExpiredError:
                self._joined = None if self._joined is joined else self._joined
                if last:
                    raise
            except http.UnreachableError as error:
                if self._remote is None or not error.transient:
                    raise
                raise ModelBusyError(str(error)) from None  # a restart takes a while

    async def read_ahead(self, request: Request, emit: Emit | None = None) -> bool:
        """Offer the boss the start of a request, and return False if it cannot read ahead.

        The boss declines if that could be in anyone's way. This starts no boss and loads nothing.
        """
        if self._joined is None or not self._is_same_boss():
            return True
        body = openai.payload(self.profile, request)
        try:
            async with aclosing(rpc.frames(self.chat, "POST", "read-ahead", body)) as frames:
                async for frame in frames:
                    if emit and (read := openai.delta(frame).read):
                        emit(Progress("Reading the prompt", *read, unit="tokens"))
        except KthuluError:
            return False
        return True

    def set_working(self, working: bool) -> None:
        """Say whether a turn is under way, so that the model is not idle while a tool runs."""
        self._working = working
        if not working:
            self._became_idle.set()

    async def release(self) -> None:
        joined, self._joined = self._joined, None
        if self._heartbeats is not None:
            self._heartbeats.cancel()
            self._heartbeats = None
        if joined is not None and self._is_same_boss():
            with suppress(KthuluError, TimeoutError):
                async with asyncio.timeout(2):
                    await rpc.call(self._boss, "DELETE", f"sessions/{joined.id}")

    def _is_same_boss(self) -> bool:
        """Return whether the joined boss still runs. After it, its port may be anyone's."""
        return self._remote is not None or local.running() == self._local

    async def _join_boss(self) -> AsyncGenerator[Event, None]:
        self._joined, activity = None, ""
        if self._remote is None:
            self._local = await local.started()
            self._boss = rpc.endpoint(self._local, self._settings.server)
        else:
            self._boss = self._remote
        try:
            async with aclosing(rpc.frames(self._boss, "POST", "sessions", self._join)) as frames:
                async for frame in frames:
                    if WAITING in frame:
                        yield Progress(activity := str(frame[WAITING]))
                    else:
                        self._joined = msgspec.convert(frame, Joined)
        except ModelError as error:
            if error.transient and not self._is_same_boss():
                raise local.exit_error() from None
            raise
        if self._joined is None:
            raise ModelError("The boss ended before the model was loaded.", transient=True)
        self._heartbeats = self._heartbeats or asyncio.create_task(self._send_heartbeats())
        if activity:
            yield Progress(activity, finished=True)

    async def _send_heartbeats(self) -> None:
        """Renew the lease, but start no boss: an idle session is no reason for one to run."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(SESSION_TTL / 3):
                    await self._became_idle.wait()
            self._became_idle.clear()
            if self._joined is not None and self._is_same_boss():
                with suppress(KthuluError):
                    heartbeat = Heartbeat(working=self._working)
                    await rpc.call(self._boss, "PUT", f"sessions/{self._joined.id}", heartbeat)
