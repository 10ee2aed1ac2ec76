"""Defines the routes that read, drive, rate, delete and receive sessions."""

import asyncio
from datetime import date
from pathlib import Path
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, Header, Query, Request, Response

from kthulu.api.claims import Action, AnswerApproval, CancelTurn, CloseSession, SendPrompt
from kthulu.api.responses import EVENTS, content, json, returns
from kthulu.api.schemas import (
    Accepted,
    EventPage,
    NewApproval,
    NewMessage,
    NewRating,
    NewSession,
    Permissions,
    SessionDetail,
    SessionPage,
    SessionRow,
)
from kthulu.api.service import ApiService, CurrentService
from kthulu.api.session_manager import is_local, remote_message
from kthulu.api.stream import Stream
from kthulu.config.project_state import load_decisions, save_decisions
from kthulu.protocol.events import Approval
from kthulu.runtime.http_errors import HttpError
from kthulu.store import records, wire
from kthulu.store.push import deliver

router = APIRouter(prefix="/api", tags=["sessions"])
MAX_POSITION = 1 << 53
Position = Annotated[int, Query(ge=0, le=MAX_POSITION)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Text = Annotated[str, Query(max_length=4096)]


async def _filter(
    since: date | None = None, until: date | None = None, model: Text = "", project: Text = ""
) -> records.Filter:
    return records.Filter(since, until, model, project)


Where = Annotated[records.Filter, Depends(_filter)]


@router.get("/sessions", **returns(SessionPage))
async def list_sessions(
    service: CurrentService,
    where: Where,
    q: Text = "",
    status: records.Status | None = None,
    rated: bool | None = None,
    limit: Limit = 50,
    offset: Position = 0,
) -> Response:
    """Lists the latest first. Each word of `q` must be in the id, a prompt or an answer."""
    await service.index_all()
    query = records.Query(
        **vars(where), words=q, status=status, rated=rated, limit=limit, offset=offset
    )
    page, live = await service.archive.sessions(query), service.sessions.live
    rows = [SessionRow(**vars(each), state=live(each).state) for each in page.sessions]
    return json(SessionPage(rows, page.total))


@router.post("/sessions", **returns(Accepted, 201))
async def create_session(service: CurrentService, body: NewSession) -> Response:
    """Starts the first turn. The session's events report how it goes, failures included."""
    folder = service.options.folder(body.folder or "")
    id = await service.sessions.start(folder, SendPrompt(body.prompt, body.mode))
    return json(Accepted(id, steered=False), 201)


@router.get("/sessions/{id}", **returns(SessionDetail))
async def get_session(
    service: CurrentService,
    id: str,
    after: Position = 0,
    limit: Annotated[int, Query(ge=0, le=1000)] = 200,
) -> Response:
    live = service.sessions.hosted_state(id) if is_local(id) else None  # not newer than the events
    await service.index(id)
    detail = await service.archive.session(id)
    live = live or service.sessions.live(detail)
    timeline = await _page(service, id, "", after, limit)
    return json(SessionDetail(**vars(detail), live=live, timeline=timeline))


@router.delete("/sessions/{id}", status_code=204)
async def delete_session(service: CurrentService, id: str) -> None:
    """Deletes an idle session from the database, this machine's disk and the team's server."""
    await service.index(id)
    if local := is_local(id):
        await service.sessions.dispatch(id, CloseSession())
    await service.archive.delete(id)
    service.changed([id])
    if local:
        deliver(service.settings)


@router.get("/sessions/{id}/events", **returns(EventPage))
async def list_events(
    service: CurrentService, id: str, agent: Text = "", after: Position = 0, limit: Limit = 200
) -> Response:
    """Lists a session's or a sub-agent's events. A page of large events may be shorter."""
    await service.index(id)
    return json(await _page(service, id, agent, after, limit))


@router.get(
    "/sessions/{id}/stream",
    response_class=Response,
    responses={200: {"content": {EVENTS: {"schema": {"type": "string"}}}}},
)
async def stream_events(
    service: CurrentService,
    id: str,
    agent: Text = "",
    after: Position = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=MAX_POSITION)] = None,
) -> Response:
    """Stored events have an `id`. `live` messages hold a Live; `deleted` ends the stream."""
    await service.index(id)
    await service.archive.lines(id, agent=agent, after=MAX_POSITION)
    return Stream(service, id, agent, after if last_event_id is None else last_event_id)


@router.post("/sessions/{id}/messages", **returns(Accepted, 202))
async def send_message(service: CurrentService, id: str, body: NewMessage) -> Response:
    """Steers the turn that is running, or starts one."""
    return json(Accepted(id, await _dispatch(service, id, SendPrompt(body.text, body.mode))), 202)


@router.post("/sessions/{id}/approvals/{question}", status_code=204)
async def answer_question(
    service: CurrentService, id: str, question: str, body: NewApproval
) -> None:
    await _dispatch(service, id, AnswerApproval(Approval(question, **body.model_dump())))


@router.get("/sessions/{id}/permissions", **returns(Permissions))
async def list_permissions(service: CurrentService, id: str) -> Response:
    """Lists what is always allowed in the session's project."""
    return json(Permissions(load_decisions(await _project(service, id)).allow))


@router.delete("/sessions/{id}/permissions", status_code=204)
async def withdraw_permission(service: CurrentService, id: str, rule: str) -> None:
    """Withdraws a rule from the session's project, in running sessions too."""
    project = await _project(service, id)
    kept = tuple(each for each in load_decisions(project).allow if each != rule)
    save_decisions(project, allow=kept)


@router.post("/sessions/{id}/cancel", status_code=204)
async def cancel_turn(service: CurrentService, id: str) -> None:
    await _dispatch(service, id, CancelTurn())


@router.post("/sessions/{id}/feedback", **returns(records.Rating))
async def rate_session(service: CurrentService, id: str, body: NewRating) -> Response:
    """Replaces any earlier rating of the session."""
    await service.index(id)
    rating = await service.archive.rate(id, records.Rating(**body.model_dump()))
    service.changed([id])
    if is_local(id):
        deliver(service.settings)
    return json(rating)


@router.post(
    "/push",
    **returns(wire.Receipt),
    openapi_extra={"requestBody": {"required": True} | content(wire.Push)},
)
async def push(service: CurrentService, request: Request) -> Response:
    """Stores lines of a log from another machine. Sending them again changes nothing."""
    pushed = await asyncio.to_thread(wire.decode, await request.body())
    receipt = await service.archive.ingest(pushed)
    service.changed([pushed.session] if receipt.changed else [])
    return json(receipt)


async def _dispatch(service: ApiService, id: str, action: Action) -> bool:
    """Needs no database for a local session, so a turn can be stopped during an outage."""
    if not is_local(id):
        await service.index(id)
        raise HttpError(409, remote_message(await service.archive.session(id)))
    return await service.sessions.dispatch(id, action)


async def _project(service: ApiService, id: str) -> Path:
    await service.index(id)
    session = await service.archive.session(id)
    if not session.local:
        raise HttpError(409, remote_message(session))
    return service.options.folder(session.folder)


async def _page(service: ApiService, id: str, agent: str, after: int, limit: int) -> EventPage:
    read = service.archive.lines
    lines = await read(id, agent=agent, after=after, limit=limit) if limit else []
    last = lines[-1].seq if lines else after
    more = bool(await read(id, agent=agent, after=last, limit=1))
    return EventPage([msgspec.Raw(wire.as_json(each)) for each in lines], last, more)
