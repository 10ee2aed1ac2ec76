"""OpenAI's routes, and the sessions that use them. A reply's bytes are passed on unread."""

import hashlib
import os
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from kthulu.boss.service import offers
from kthulu.boss.service.backend import Backend
from kthulu.boss.service.boss import Boss, Seat
from kthulu.boss.service.call import Call, ignore_waiting
from kthulu.boss.service.door import SEAT_PREFIX
from kthulu.boss.service.metrics import Metrics
from kthulu.boss.service.offers import Offer
from kthulu.boss.service.own import Order, OwnModel
from kthulu.boss.service.residents import Client
from kthulu.boss.wire import TURN_HEADER, Heartbeat, Join, Joined
from kthulu.config.settings import PRIORITIES
from kthulu.models.discovery import Served
from kthulu.models.proxy import InterruptedReplyError, UpstreamError, checked_messages, relay_reply
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ModelBusyError, ModelError, UsageError
from kthulu.protocol.messages import Json
from kthulu.protocol.model import ServerKind
from kthulu.protocol.version import VERSION
from kthulu.runtime.http_errors import HttpError

MOST_SESSIONS = 1024
T = TypeVar("T")


class Gateway:
    def __init__(self, boss: Boss, metrics: Metrics) -> None:
        self._boss, self._metrics = boss, metrics

    async def models(self, call: Call) -> None:
        # With a session's key nobody can join, so it looks like any other server.
        mark = {} if call.seat else {"kthulu_boss": VERSION}
        await call.respond({"object": "list", "data": self._listed(call)} | mark)

    async def model(self, call: Call) -> None:
        for entry in self._listed(call):
            if entry["id"].lower() == call.id.lower():
                return await call.respond(entry)
        raise offers.unknown(self._boss.settings, call.id)

    def _listed(self, call: Call) -> list[Json]:
        loaded = {each.path or each.name: each for each in self._boss.residents.status()}
        data = []
        for name in [call.seat.join.model] if call.seat else offers.listed(self._boss.settings):
            entry: Json = {"id": name, "object": "model", "created": 0, "owned_by": "kthulu"}
            found = loaded.get(offers.loaded_as(self._boss.settings, name))
            entry["status"] = {"value": "loaded" if found else "unloaded"}
            entry["context_length"] = found.window if found else None
            data.append(entry)
        return data

    async def chat(self, call: Call) -> None:
        body, seat = call.parse_body(Json), call.seat
        conversation = _conversation(checked_messages(body))
        turn = call.headers.get(TURN_HEADER)
        listens = bool(turn and body.get("stream"))
        tell, reading = (
            (call.send_waiting, call.send_prompt_progress) if listens else (ignore_waiting, None)
        )
        if seat:
            seat.renewed, seat.working = self._boss.ledger.clock(), turn == "working"
            offer, name, session = seat.offer, seat.join.model, seat.join.session
            client = Client(seat.join.priority, tell, seat.id)
        else:
            if not isinstance(name := body.get("model", 0), str):
                raise UsageError("The body names no model. GET /v1/models lists them.")
            if (priority := call.headers.get("kthulu-priority", "normal")) not in PRIORITIES:
                raise UsageError(f"Kthulu-Priority must be one of {', '.join(PRIORITIES)}.")
            offer = offers.offer(self._boss.settings, Join(model=name))
            session = call.headers.get("kthulu-conversation", "")
            client = Client(priority, tell)
        adapter = offer.adapter if isinstance(offer, Order) else ""

        async def relay(backend: Backend) -> None:
            if isinstance(backend, OwnModel) and backend.is_full:
                await tell("Waiting for the model, which is busy with other requests")
            # A session's sub-agents and side requests have caches of their own.
            own = session and session + conversation
            async with backend.chat(body, own, adapter, reading) as answer:
                await relay_reply(answer, call, streaming=bool(body.get("stream")))

        try:
            with self._metrics.request(name.lower(), call):
                try:
                    await self._somewhere(offer, session or conversation, client, relay)
                except UpstreamError as error:
                    await call.respond(error.body, error.status)
        finally:
            if seat and not (seat.working and seat in self._boss.seats.values()):
                self._boss.residents.rest(seat.id)

    async def join(self, call: Call) -> None:
        boss, join = self._boss, call.parse_body(Join)
        if not call.is_owner and (join.path or join.adapter or join.engine or join.memory_mib):
            text = (
                "Only the boss's owner may name files or engine settings. Name one of its models."
            )
            raise HttpError(403, text)
        if len(boss.seats) >= MOST_SESSIONS:
            raise ModelBusyError(f"There are {MOST_SESSIONS} sessions already. Try again later.")
        offer = offers.offer(boss.settings, join)
        for each in boss.seats.values():
            if join.parent and each.join.session == join.parent:  # it only waits for its child
                boss.residents.rest(each.id)

        async def describe(backend: Backend) -> tuple[Served, ServerKind, list[str]]:
            warnings = backend.warnings if isinstance(backend, OwnModel) else []
            return *await backend.describe(), warnings

        client = Client(join.priority, call.send_waiting)
        served, kind, warnings = await self._somewhere(offer, join.session, client, describe)
        base = served.name
        if isinstance(offer, Order):
            base, warnings = offer.name, [*warnings, *filter(None, [offer.warning])]
            offer = replace(offer, wishes=replace(offer.wishes, window=served.window))
        seat = Seat(os.urandom(8).hex(), join, offer, boss.ledger.clock())
        boss.seats[key := SEAT_PREFIX + os.urandom(24).hex()] = seat
        served = replace(served, name=join.model)
        await call.respond(
            Joined(id=seat.id, key=key, served=served, base=base, kind=kind, warnings=warnings)
        )

    async def heartbeat(self, call: Call) -> None:
        seat = self._boss.seats[self._key(call.id)]
        seat.renewed, seat.working = self._boss.ledger.clock(), call.parse_body(Heartbeat).working
        if not seat.working:
            self._boss.residents.rest(seat.id)
        await call.respond({})

    async def leave(self, call: Call) -> None:
        self._boss.unseat(self._key(call.id))
        await call.respond({})

    def _key(self, id: str) -> str:
        for key, seat in self._boss.seats.items():
            if seat.id == id:
                return key
        raise HttpError(404, "There is no such session. Its lease may have run out.")

    async def _somewhere(
        self, offer: Offer, who: str, client: Client, work: Callable[[Backend], Awaitable[T]]
    ) -> T:
        """On the replica that has its cache, else on the next that works."""
        boss, replicas = self._boss, self._boss.replicas
        if isinstance(offer, Order):
            async with boss.use(offer, client) as resident:
                try:
                    return await work(resident.backend)
                except ModelError as error:
                    if not error.transient or isinstance(error, InterruptedReplyError):
                        raise
                return await work(resident.backend)  # once its engine has restarted
        failures: list[ModelError] = []
        for replica in replicas.order(offer, who):
            replicas.stick(replica, who)
            replicas.requests[replica] += 1
            try:
                async with boss.use(replica, client) as resident:
                    try:
                        return await work(resident.backend)
                    except ModelError:
                        if not replica.memory:  # so that it is asked anew what it is
                            boss.residents.retire(resident, "a failure")
                        raise
            except ModelError as error:
                replicas.shun(replica)
                failures.append(error)
                if isinstance(error, InterruptedReplyError):
                    break
            finally:
                replicas.requests[replica] -= 1
        if isinstance(failures[-1], UpstreamError):
            raise failures[-1]
        text = str(failures[-1]).replace("--base-url", "its url under [[boss.upstreams]]")
        raise ModelError(text, transient=any(each.transient for each in failures))


def _conversation(messages: list[Json]) -> str:
    """A conversation only grows, so its opening names it."""
    first = next((each for each in messages if each.get("role") == "user"), messages[0])
    return hashlib.sha256(encoded(first)).hexdigest()[:16]
