"""Implements the protocol's methods, and tracks the sessions that one editor has open."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

from acp import RequestError, schema
from acp.connection import Connection
from pydantic import ValidationError

from kthulu.acp.conversation import Conversation
from kthulu.acp.transport import StdioTransport
from kthulu.config import extras
from kthulu.protocol import events as ev
from kthulu.protocol.display import describe_error
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line, printable
from kthulu.protocol.version import VERSION
from kthulu.store import sessions

PROTOCOL_VERSION = 1
PAGE_SIZE = 100
INVALID_PARAMS, INTERNAL_ERROR, NOT_FOUND = -32602, -32603, -32002
ReopenRequest = schema.LoadSessionRequest | schema.ResumeSessionRequest
OpenRequest = schema.NewSessionRequest | schema.ForkSessionRequest | ReopenRequest


class AcpAgent:
    def __init__(self, transport: StdioTransport, options: Mapping[str, Any]) -> None:
        self._transport, self._options = transport, dict(options)
        self._connection = Connection(self._handle, transport, listening=False)
        self._conversations: dict[str, Conversation] = {}
        self._lock = asyncio.Lock()
        # The SDK's router takes resume and close for unstable, and lets `_meta` replace arguments.
        self._methods: dict[str, tuple[type[schema.BaseModel], Callable[[Any], Awaitable[Any]]]] = {
            "initialize": (schema.InitializeRequest, self._initialize),
            "session/new": (schema.NewSessionRequest, self._new),
            "session/load": (schema.LoadSessionRequest, self._reopen),
            "session/resume": (schema.ResumeSessionRequest, self._reopen),
            "session/fork": (schema.ForkSessionRequest, self._fork),
            "session/list": (schema.ListSessionsRequest, self._list),
            "session/close": (schema.CloseSessionRequest, self._close),
            "session/set_mode": (schema.SetSessionModeRequest, self._set_mode),
            "session/prompt": (schema.PromptRequest, self._prompt),
            "session/cancel": (schema.CancelNotification, self._cancel),
        }

    async def serve(self) -> None:
        """Serve until the editor disconnects or a signal arrives, then close every session."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._transport.disconnect)
        try:
            await self._connection.main_loop()
            await asyncio.sleep(0)  # the requests that came with the last read get their turn
        finally:
            async with self._lock:
                closing = [each.close() for each in self._conversations.values()]
                await asyncio.gather(*closing, return_exceptions=True)
            await self._connection.close()

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Any:
        if is_notification and method != "session/cancel":
            return None
        try:
            if method not in self._methods:
                raise RequestError.method_not_found(method)
            kind, run = self._methods[method]
            return await run(kind.model_validate(_with_defaults(params)))
        except Exception as error:
            if is_notification:  # it gets no answer, so not a refusal either
                return None
            raise _request_error(error) from None

    async def _initialize(self, _: schema.InitializeRequest) -> schema.InitializeResponse:
        """Answer with the one protocol version that Kthulu speaks, whichever was requested."""
        mcp = extras.has("mcp")
        capabilities = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
            mcp_capabilities=schema.McpCapabilities(http=mcp, sse=mcp),
            session_capabilities=schema.SessionCapabilities(
                list=schema.SessionListCapabilities(),
                resume=schema.SessionResumeCapabilities(),
                fork=schema.SessionForkCapabilities(),
                close=schema.SessionCloseCapabilities(),
                additional_directories=schema.SessionAdditionalDirectoriesCapabilities(),
            ),
        )
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_capabilities=capabilities,
            auth_methods=[],
            agent_info=schema.Implementation(name="kthulu", title="Kthulu", version=VERSION),
        )

    async def _new(self, request: schema.NewSessionRequest) -> schema.NewSessionResponse:
        async with self._lock:
            opened = await self._open_conversation(request, self._options)
        asyncio.get_running_loop().call_soon(opened.begin)
        return schema.NewSessionResponse(session_id=opened.session.id, modes=opened.modes())

    async def _fork(self, request: schema.ForkSessionRequest) -> schema.ForkSessionResponse:
        id = sessions.fork(sessions.find(request.session_id))
        try:
            async with self._lock:
                options = self._options | {"resume": id, "mode": None}
                opened = await self._open_conversation(request, options)
        except KthuluError:
            sessions.log_path(id).unlink()
            raise
        asyncio.get_running_loop().call_soon(opened.begin)
        return schema.ForkSessionResponse(session_id=id, modes=opened.modes())

    async def _reopen(self, request: ReopenRequest) -> schema.LoadSessionResponse:
        id = request.session_id
        async with self._lock:
            if not (id.replace("-", "").isalnum() and os.path.exists(sessions.log_path(id))):
                # One that has had no prompt has no log, and nothing to restore.
                return schema.LoadSessionResponse(modes=self._find(id).modes())
            if (
                id in self._conversations
                and self._conversations[id].folder == _absolute(request.cwd).resolve()
            ):
                await self._conversations.pop(
                    id
                ).close()  # its servers and folders may be others now
            opened = await self._open_conversation(
                request, self._options | {"resume": id, "mode": None}
            )
        if isinstance(request, schema.LoadSessionRequest):
            opened.updates.replay(opened.session.state.standing())
        asyncio.get_running_loop().call_soon(opened.begin)
        return schema.LoadSessionResponse(modes=opened.modes())

    async def _open_conversation(
        self, request: OpenRequest, options: Mapping[str, Any]
    ) -> Conversation:
        named = [_absolute(each) for each in (request.cwd, *(request.additional_directories or ()))]
        conversation = Conversation(named, self._transport, self._connection)
        await conversation.open(options)
        session = conversation.session
        self._conversations[session.id] = conversation
        if (servers := _mcp_server_entries(request.mcp_servers or ())) and extras.has("mcp"):
            session.emit(ev.McpOffer(servers))
        elif servers:
            command = extras.command("mcp")
            session.emit(ev.Notice(f"The editor's MCP servers need: `{command}`", "warning"))
        return conversation

    async def _list(self, request: schema.ListSessionsRequest) -> schema.ListSessionsResponse:
        cursor = request.cursor or "0"
        if not (cursor.isdecimal() and len(cursor) < 10):
            raise UsageError("That cursor is not one that session/list gave. Leave it out.")
        listings = sessions.listings(_absolute(request.cwd).resolve() if request.cwd else None)
        end = int(cursor) + PAGE_SIZE
        found = list(islice(listings, int(cursor), end + 1))
        page = [
            schema.SessionInfo(
                session_id=each.id,
                cwd=request.cwd or each.cwd,
                title=one_line(printable(each.prompt)),
                updated_at=datetime.fromtimestamp(each.updated, UTC).isoformat(timespec="seconds"),
            )
            for each in found[:PAGE_SIZE]
        ]
        next_cursor = str(end) if len(found) > PAGE_SIZE else None
        return schema.ListSessionsResponse(sessions=page, next_cursor=next_cursor)

    async def _close(self, request: schema.CloseSessionRequest) -> Json:
        async with self._lock:
            await self._conversations.pop(self._find(request.session_id).session.id).close()
        return {}

    async def _set_mode(self, request: schema.SetSessionModeRequest) -> Json:
        self._find(request.session_id).set_mode(request.mode_id)
        return {}

    async def _prompt(self, request: schema.PromptRequest) -> schema.PromptResponse:
        return await self._find(request.session_id).prompt(request.prompt)

    async def _cancel(self, request: schema.CancelNotification) -> None:
        self._find(request.session_id).cancel()

    def _find(self, id: str) -> Conversation:
        if id not in self._conversations:
            problem = f"There is no session {one_line(id, 60)} here. Start a new one, or load one."
            raise RequestError(NOT_FOUND, problem)
        return self._conversations[id]


def _absolute(written: str) -> Path:
    if not os.path.isabs(written) or "\0" in written:
        raise UsageError(f"{one_line(written)!r} is not an absolute path. Give the whole path.")
    return Path(written)


def _with_defaults(params: Any) -> Any:
    """Fill in a stdio server's optional `env`, without which the SDK silently drops the server."""
    servers = params.get("mcpServers") if isinstance(params, dict) else None
    for each in servers if isinstance(servers, list) else ():
        if isinstance(each, dict) and "command" in each:
            each["env"] = each.get("env") or []
    return {} if params is None else params


def _mcp_server_entries(servers: Sequence[object]) -> dict[str, Json]:
    """Convert the editor's MCP servers to `.mcp.json` entries."""
    found: dict[str, Json] = {}
    for each in servers:
        if isinstance(each, schema.McpServerStdio):
            variables = {pair.name: pair.value for pair in each.env}
            found[each.name] = {"command": each.command, "args": each.args, "env": variables}
        elif isinstance(each, schema.HttpMcpServer | schema.SseMcpServer):
            headers = {pair.name: pair.value for pair in each.headers}
            found[each.name] = {"type": each.type, "url": each.url, "headers": headers}
    return found


def _request_error(error: Exception) -> RequestError:
    """Convert an exception to a JSON-RPC error whose message an editor can show as it is."""
    match error:
        case RequestError():
            return error
        case ValidationError():
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "params"
            return RequestError(INVALID_PARAMS, one_line(f"Invalid {place}: {first['msg']}.", 300))
    code = INVALID_PARAMS if isinstance(error, UsageError) else INTERNAL_ERROR
    return RequestError(code, printable(describe_error(error)))
