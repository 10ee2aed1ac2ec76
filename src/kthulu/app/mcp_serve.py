"""Serves a session's tools to an MCP client, whose model takes the place of ours."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from typing import Any, cast

import anyio
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from kthulu.app.session import open_session
from kthulu.core.history import UNFINISHED
from kthulu.core.session import Session
from kthulu.core.toolbox import LARGE_WINDOW, USE
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import Json, ToolCall, Usage
from kthulu.protocol.model import MCP_CLIENT, Chunk, Profile, Request
from kthulu.protocol.text import one_line, printable
from kthulu.protocol.version import VERSION

_NOT_SERVED = (USE.name, "Agent", "Team", "Merge", "Plan", "Todo", "Ask")
"""These tools are not served, because they need a model of ours."""


class NoModel:
    profile = Profile(name=MCP_CLIENT, window=LARGE_WINDOW, vision=True)

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        raise ToolError("This needs a model, and `kthulu mcp serve` has none.")

    async def connect(self, context: Context) -> "NoModel":
        return self


class ToolServer:
    def __init__(self, session: Session) -> None:
        self._session, self._pipeline = session, session.pipeline
        listed = self._pipeline.toolbox.prefix(NoModel.profile)[1]
        self._tools = {tool.name: tool for tool in listed if tool.name not in _NOT_SERVED}
        self._one_at_a_time = asyncio.Lock()

    async def list_tools(self, *_: object) -> types.ListToolsResult:
        tools = [
            types.Tool(name=t.name, description=t.description, input_schema=t.input_schema)
            for t in self._tools.values()
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        self, _: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name not in self._tools:
            known = ", ".join(self._tools)
            raise MCPError(types.INVALID_PARAMS, f"No such tool. The tools are {known}.")
        async with self._one_at_a_time:
            turn = asyncio.create_task(self._turn(params.name, params.arguments or {}))
            try:
                result = await asyncio.shield(turn)
            except KthuluError as error:
                result = ev.ToolResult("", params.name, str(error), is_error=True)
            finally:
                # Once only. The SDK cancels again at every await, which would cut short clean-up.
                turn.cancel()
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([turn])
        content: list[types.ContentBlock] = [types.TextContent(text=result.content)]
        content += [
            types.ImageContent(data=i.base64, mime_type=i.media_type) for i in result.images
        ]
        return types.CallToolResult(content=content, is_error=result.is_error)

    async def _turn(self, name: str, arguments: Json) -> ev.ToolResult:
        """Each call is logged as a turn, which is what `kthulu undo` takes back."""
        session, started = self._session, time.monotonic()
        call = self._pipeline.toolbox.canonical(ToolCall(name, arguments))
        subject = next((each for each in arguments.values() if isinstance(each, str)), "")
        session.emit(ev.UserMessage(one_line(f"MCP client: {name} {subject}")))
        first = session.emit(ev.AssistantMessage(calls=(call,))).seq
        outcome: ev.Outcome = "interrupted"
        try:
            await self._pipeline.run([call])
            outcome = "done"
        finally:
            since = (e for e in reversed(session.state.events) if e.seq > first)
            result = next((e for e in since if isinstance(e, ev.ToolResult)), None)
            if result is None:
                session.emit(result := ev.ToolResult(call.id, name, UNFINISHED, is_error=True))
            session.emit(ev.TurnComplete(outcome, 1, Usage(), round(time.monotonic() - started, 3)))
        return result


async def serve(options: Mapping[str, Any]) -> None:
    """Serves on stdin and stdout until the client closes them. `options` go to `open_session`."""
    async with open_session(
        **options, settings={"tool_listing": "full"}, on_event=_print_notice
    ) as session:
        await session.connect(NoModel().connect)
        tools = ToolServer(session)
        server = Server(
            "kthulu", version=VERSION, on_list_tools=tools.list_tools, on_call_tool=tools.call_tool
        )
        async with stdio_server(cast(Any, _lines())) as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())


async def _lines() -> AsyncGenerator[str, None]:
    """Yields stdin's lines. The SDK's reader cannot be interrupted, so Ctrl-C would hang on it."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()
    wire = os.dup(0)
    with open(os.devnull) as nothing:  # no child may take the client's messages
        os.dup2(nothing.fileno(), 0)

    def read() -> None:
        with suppress(RuntimeError):  # the loop has closed
            with suppress(OSError), open(wire, "rb") as file:
                for line in file:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, b"")

    threading.Thread(target=read, daemon=True).start()
    while line := await lines.get():
        yield line.decode(errors="replace")


def _print_notice(event: ev.Event) -> None:
    if isinstance(event, ev.Notice):
        with suppress(OSError):
            print(f"kthulu: {printable(event.text)}", file=sys.stderr)
