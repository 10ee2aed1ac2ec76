"""The model routes, and the sessions that use them. A chat reply's bytes are passed on unread."""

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
from kthulu.models.apis.messages import Messages, MessagesRequest
from kthulu.models.apis.responses import Responses, ResponsesRequest
from kthulu.models.apis.translation import Translation
from kthulu.models.discovery import ServedModel
from kthulu.models.proxy import InterruptedReplyError, UpstreamError, checked_messages, relay_reply
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ModelBusyError, ModelError, UsageError
from kthulu.protocol.messages import Json
from kthulu.protocol.model import ServerKind
from kthulu.protocol.version import VERSION
from kthulu.runtime.http_errors import HttpError

MAX_SESSIONS = 1024
GUEST_SECONDS = 300
"""A client without a session is expected back for this long after its last reply."""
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
    await _answer(request, request.parse_body(Json))


async def messages(request: BossRequest) -> None:
    translation = Messages(request.parse_body(MessagesRequest))
    await _answer(request, translation.chat, translation)


async def responses(request: BossRequest) -> None:
    translation = Responses(request.parse_body(ResponsesRequest))
    await _answer(request, translation.chat, translation)


async def count_tokens(request: BossRequest) -> None:
    body, session = Messages(request.parse_body(MessagesRequest)).chat, request.session
    checked_messages(body)
    wanted = Join(model=body["model"])
    target = session.target if session else targets.resolve(request.boss.settings, wanted)
    if not isinstance(target, ModelSpec):
        raise HttpError(404, "The boss counts tokens only for its own engines, not for upstreams.")
    async with request.boss.use(target, Requester("normal", ignore_waiting)) as model:
        assert isinstance(model.backend, Engine)
        await request.respond({"input_tokens": await model.backend.count_tokens(body)})


async def _answer(request: BossRequest, body: Json, translation: Translation | None = None) -> None:
    """Answer a chat request, in the format of `translation` if there is one."""
    boss, session = request.boss, request.session
    conversation = _conversation(checked_messages(body))
    turn = request.headers.get(TURN_HEADER)
    streaming = translation.streams if translation else bool(body.get("stream"))
    wants_progress = turn and streaming and not translation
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
        own_name = translation.conversation[-200:] if translation else ""
        session_id = request.headers.get("kthulu-conversation", own_name)
        requester = Requester(priority, on_wait)
    adapter = target.adapter if isinstance(target, ModelSpec) else ""

    async def relay(backend: Backend) -> None:
        if isinstance(backend, Engine) and backend.busy >= backend.launch.slots:
            await on_wait("Waiting for the model, which is busy with other requests")
        # A session's sub-agents and side requests have caches of their own.
        cache_key = session_id and session_id + conversation
        async with backend.chat(body, cache_key, adapter, on_progress) as response:
            reply = translation.translated(response) if translation else response
            await relay_reply(reply, request, streaming=streaming)

    try:
        with metrics.measure(name.lower(), request):
            await _dispatch(boss, target, session_id or conversation, requester, relay)
    finally:
        if not session:
            boss.last_guest = time.monotonic()
        elif not (session.working and session in boss.sessions.values()):
            boss.pool.end_turn(session.id)


async def read_ahead(request: BossRequest) -> None:
    """Read the start of a session's next request, if its engine is loaded and is its alone."""
    boss, session, body = request.boss, request.session, request.parse_body(Json)
    if session is None or not isinstance(target := session.target, ModelSpec):
        raise HttpError(404, "Only a session on one of the boss's own engines can read ahead.")
    known, model = checked_messages(body), boss.pool.find(target)
    others = [each.target for each in boss.sessions.values() if each is not session]
    is_shared = (
        time.monotonic() < boss.last_guest + GUEST_SECONDS
        or any(each.requesters for each in boss.pool.all)
        or any(model and model.backend.serves(each) for each in others)
    )
    # An image is not among the tokens of a rendered prompt, so the cache would be cut there.
    is_text = all(isinstance(each.get("content"), str) for each in known)
    if model and model.ready and isinstance(model.backend, Engine) and is_text and not is_shared:
        has_prompt = any(each.get("role") == "user" for each in known[:-1])
        conversation = _conversation(known) if has_prompt else ""
        await model.backend.read_ahead(
            body, session.join.session, conversation, target.adapter, request.send_prompt_progress
        )
    await request.respond({})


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
