"""OpenAI's routes, and the sessions that use them. A reply's bytes are passed on unread."""

import hashlib
import os
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from kthulu.boss.engines.engine import Engine
from kthulu.boss.engines.launch import ModelSpec
from kthulu.boss.service import metrics, targets
from kthulu.boss.service.boss import Boss, SessionLease
from kthulu.boss.service.pool import Backend, Requester
from kthulu.boss.service.request import SESSION_KEY_PREFIX, BossRequest, ignore_waiting
from kthulu.boss.service.targets import Target
from kthulu.boss.wire import TURN_HEADER, Heartbeat, Join, Joined
from kthulu.config.settings import PRIORITIES
from kthulu.models.discovery import ServedModel
from kthulu.models.proxy import InterruptedReplyError, UpstreamError, checked_messages, relay_reply
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ModelBusyError, ModelError, UsageError
from kthulu.protocol.messages import Json
from kthulu.protocol.model import ServerKind
from kthulu.protocol.version import VERSION
from kthulu.runtime.http_errors import HttpError

MAX_SESSIONS = 1024
T = TypeVar("T")


async def models(request: BossRequest) -> None:
    # With a session's key nobody can join, so it looks like any other server.
    mark = {} if request.session else {"kthulu_boss": VERSION}
    await request.respond({"object": "list", "data": _listed(request)} | mark)


async def model(request: BossRequest) -> None:
    for entry in _listed(request):
        if entry["id"].lower() == request.id.lower():
            return await request.respond(entry)
    raise targets.unknown(request.boss.settings, request.id)


def _listed(request: BossRequest) -> list[Json]:
    loaded = {each.path or each.name: each for each in request.boss.pool.status()}
    data = []
    session, settings = request.session, request.boss.settings
    for name in [session.join.model] if session else targets.model_names(settings):
        entry: Json = {"id": name, "object": "model", "created": 0, "owned_by": "kthulu"}
        found = loaded.get(targets.loaded_as(settings, name))
        entry["status"] = {"value": "loaded" if found else "unloaded"}
        entry["context_length"] = found.window if found else None
        data.append(entry)
    return data


async def chat(request: BossRequest) -> None:
    boss, session, body = request.boss, request.session, request.parse_body(Json)
    conversation = _conversation(checked_messages(body))
    turn = request.headers.get(TURN_HEADER)
    wants_progress = bool(turn and body.get("stream"))
    on_wait = request.send_waiting if wants_progress else ignore_waiting
    on_progress = request.send_prompt_progress if wants_progress else None
    if session:
        session.renewed, session.working = time.monotonic(), turn == "working"
        target, name, session_id = session.target, session.join.model, session.join.session
        requester = Requester(session.join.priority, on_wait, session.id)
    else:
        if not isinstance(name := body.get("model", 0), str):
            raise UsageError("The body names no model. GET /v1/models lists them.")
        if (priority := request.headers.get("kthulu-priority", "normal")) not in PRIORITIES:
            raise UsageError(f"Kthulu-Priority must be one of {', '.join(PRIORITIES)}.")
        target = targets.resolve(boss.settings, Join(model=name))
        session_id = request.headers.get("kthulu-conversation", "")
        requester = Requester(priority, on_wait)
    adapter = target.adapter if isinstance(target, ModelSpec) else ""

    async def relay(backend: Backend) -> None:
        if isinstance(backend, Engine) and backend.busy >= backend.launch.slots:
            await on_wait("Waiting for the model, which is busy with other requests")
        # A session's sub-agents and side requests have caches of their own.
        cache_key = session_id and session_id + conversation
        async with backend.chat(body, cache_key, adapter, on_progress) as response:
            await relay_reply(response, request, streaming=bool(body.get("stream")))

    try:
        with metrics.measure(name.lower(), request):
            await _dispatch(boss, target, session_id or conversation, requester, relay)
    finally:
        if session and not (session.working and session in boss.sessions.values()):
            boss.pool.end_turn(session.id)


async def join(request: BossRequest) -> None:
    boss, join = request.boss, request.parse_body(Join)
    if not request.is_owner and (join.path or join.adapter or join.engine or join.memory_mib):
        text = "Only the boss's owner may name files or engine settings. Name one of its models."
        raise HttpError(403, text)
    if len(boss.sessions) >= MAX_SESSIONS:
        raise ModelBusyError(f"There are {MAX_SESSIONS} sessions already. Try again later.")
    target = targets.resolve(boss.settings, join)
    for each in boss.sessions.values():
        if join.parent and each.join.session == join.parent:  # it only waits for its child
            boss.pool.end_turn(each.id)

    async def describe(backend: Backend) -> tuple[ServedModel, ServerKind, list[str]]:
        return *await backend.describe(), backend.warnings if isinstance(backend, Engine) else []

    requester = Requester(join.priority, request.send_waiting)
    served, kind, warnings = await _dispatch(boss, target, join.session, requester, describe)
    base = served.name
    if isinstance(target, ModelSpec):
        base, warnings = target.name, [*warnings, *filter(None, [target.warning])]
        target = replace(target, window=served.window)
    session = SessionLease(os.urandom(8).hex(), join, target, time.monotonic())
    boss.sessions[key := SESSION_KEY_PREFIX + os.urandom(24).hex()] = session
    served = replace(served, name=join.model)
    joined = Joined(id=session.id, key=key, served=served, base=base, kind=kind, warnings=warnings)
    await request.respond(joined)


async def heartbeat(request: BossRequest) -> None:
    boss = request.boss
    session = boss.sessions[_session_key(request)]
    session.working, session.renewed = request.parse_body(Heartbeat).working, time.monotonic()
    if not session.working:
        boss.pool.end_turn(session.id)
    await request.respond({})


async def leave(request: BossRequest) -> None:
    request.boss.end_session(_session_key(request))
    await request.respond({})


def _session_key(request: BossRequest) -> str:
    for key, session in request.boss.sessions.items():
        if session.id == request.id:
            return key
    raise HttpError(404, "There is no such session. Its lease may have run out.")


async def _dispatch(
    boss: Boss,
    target: Target,
    affinity: str,
    requester: Requester,
    work: Callable[[Backend], Awaitable[T]],
) -> T:
    """Run `work` on the replica that has the cache, or else on the next that works."""
    replicas = boss.replicas
    if isinstance(target, ModelSpec):
        async with boss.use(target, requester) as model:
            try:
                return await work(model.backend)
            except ModelError as error:
                if not error.transient or isinstance(error, InterruptedReplyError):
                    raise
            return await work(model.backend)  # once its engine has restarted
    failures: list[ModelError] = []
    for replica in replicas.ranked(target, affinity):
        replicas.assign(replica, affinity)
        replicas.requests[replica] += 1
        try:
            async with boss.use(replica, requester) as model:
                try:
                    return await work(model.backend)
                except ModelError:
                    if not replica.memory:  # so that it is asked anew what it is
                        boss.pool.retire(model, "a failure")
                    raise
        except ModelError as error:
            replicas.mark_failed(replica)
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
    """Identify a conversation by its first user message, which never changes."""
    first = next((each for each in messages if each.get("role") == "user"), messages[0])
    return hashlib.sha256(encoded(first)).hexdigest()[:16]
