"""One running server, through the official SDK."""

import asyncio
import base64
import json
import logging
import os
import re
import shlex
import subprocess
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import httpx2
from mcp import Client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from kthulu.config.settings import McpSettings
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ToolError
from kthulu.protocol.messages import Image, Json, ToolDefinition
from kthulu.protocol.text import one_line, size, well_formed
from kthulu.protocol.tool import Output
from kthulu.protocol.version import VERSION
from kthulu.tools.mcp.schema import safe_name, simplified
from kthulu.tools.mcp.server_config import ServerConfig
from kthulu.tools.mcp.stdio import MAX_MESSAGE_BYTES, StdioTransport
from kthulu.workspace.shell import Shell
from kthulu.workspace.workspace import Workspace

MAX_PAGES = 100
MAX_IMAGES = 4
MAX_IMAGE_BYTES = 2 << 20
for _name in ("mcp", "client"):  # or the SDK prints tracebacks over the user's screen
    logging.getLogger(_name).addHandler(logging.NullHandler())


class ExpiredError(ToolError):
    """The server has forgotten the session, and so did nothing. A new connection may ask again."""


class McpConnection:
    def __init__(
        self, entry: ServerConfig, settings: McpSettings, shell: Shell, workspace: Workspace
    ) -> None:
        self.entry = entry
        self.tools: dict[str, ToolDefinition] = {}
        """The keys are the names that the model uses. Each definition has the server's own."""
        self.instructions = ""
        self._settings, self._shell, self._workspace = settings, shell, workspace
        self._stdio: StdioTransport | None = None
        self._client: Client | None = None
        self._failure: BaseException | None = None
        self._status = 0
        self._changes, self._listed_at = 0, -1
        """These count the server's announced tool changes: so far, and at the last listing."""
        self._settled, self._closed = asyncio.Event(), asyncio.Event()
        self._holder = asyncio.create_task(self._hold())

    @property
    def alive(self) -> bool:
        return not self._closed.is_set() and (self._stdio is None or self._stdio.open)

    async def ready(self) -> None:
        async with self._reporting("could not start", "start_seconds"):
            await self._settled.wait()
            if self._client is None:
                raise self._failure or ConnectionError("it has ended")
            # A modern server announces changes only to subscribers, so it is asked each time.
            modern = self._client.protocol_version in MODERN_PROTOCOL_VERSIONS
            if (changes := self._changes) != self._listed_at or modern:
                self.tools, self._listed_at = await _list_tools(self._client, modern), changes

    async def call(self, name: str, arguments: Json, *, vision: bool) -> Output:
        assert self._client is not None
        async with self._reporting("failed", "call_seconds"):
            try:
                # Without lone surrogates, which the SDK cannot send.
                result = await self._client.call_tool(name, json.loads(encoded(arguments)))
            except MCPError as error:
                lost = isinstance(error, ConnectionClosedError | SessionNotFoundError)
                if lost or not self.alive or (self._status and error.code != types.INVALID_PARAMS):
                    raise
                return Output(well_formed(error.message), is_error=True)
        return _output(result, self._workspace, vision=vision)

    async def close(self) -> None:
        self._closed.set()
        if self._client is not None:
            await asyncio.wait([self._holder], timeout=3)
        self._holder.cancel()
        await asyncio.wait([self._holder])
        if self._stdio:
            with suppress(TimeoutError):  # its input is closed, so it may save and go by itself
                await asyncio.wait_for(self._stdio.process.wait(), 0.5)
            await self._shell.end(self._stdio.process)

    async def _hold(self) -> None:
        """Keep the client open, since the SDK must be entered and left by the same task."""
        try:
            async with AsyncExitStack() as stack:
                client = Client(
                    await self._transport(stack),
                    client_info=types.Implementation(name="kthulu", version=VERSION),
                    message_handler=self._on_message,
                    validate_tool_results=False,
                    cache=None,
                )
                self._client = await stack.enter_async_context(client)
                self.instructions = client.instructions or ""
                self._settled.set()
                await self._closed.wait()
        except Exception as error:
            self._failure = error
        finally:
            self._settled.set()
            self._closed.set()

    async def _transport(self, stack: AsyncExitStack) -> Any:
        entry, root, expanded = self.entry, self._workspace.root, self.entry.expanded
        if entry.type == "stdio":
            program = os.path.expanduser(expanded(entry.command, root))
            whole_line = " " in program and not entry.args and not os.path.exists(root / program)
            command = shlex.split(program) if whole_line else [program]
            command += [expanded(each, root) for each in entry.args]
            variables = {name: expanded(value, root) for name, value in entry.env.items()}
            process = await self._shell.spawn(command, variables=variables, stderr=subprocess.PIPE)
            self._stdio = StdioTransport(process)
            return self._stdio.streams()
        url = expanded(entry.url, root)
        headers = {name: expanded(value, root).strip() for name, value in entry.headers.items()}
        if not all(each.isascii() and each.isprintable() for each in headers.values()):
            raise ToolError("a header holds a line break or a non-ASCII character")

        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST" or entry.type == "sse":
                self._status = response.status_code if response.is_error else 0

        def http(*_: object, **__: object) -> httpx2.AsyncClient:
            local = httpx2.URL(url).host in ("localhost", "127.0.0.1", "::1")  # never by a proxy
            hooks = {"response": [note]}
            return httpx2.AsyncClient(
                headers=headers, timeout=None, trust_env=not local, event_hooks=hooks
            )

        if entry.type == "sse":
            return sse_client(url, httpx_client_factory=http, max_sse_event_size=MAX_MESSAGE_BYTES)
        client = await stack.enter_async_context(http())
        return streamable_http_client(url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES)

    async def _on_message(self, message: object) -> None:
        self._changes += isinstance(message, types.ToolListChangedNotification)

    @asynccontextmanager
    async def _reporting(self, what: str, limit: str) -> AsyncIterator[None]:
        """Report a failure as ToolError and end the server, so that the next call restarts it."""
        seconds = getattr(self._settings, limit)
        try:
            async with asyncio.timeout(seconds):
                yield
        except Exception as error:
            await self.close()
            late = f"no answer in {seconds:g} s (the setting mcp.{limit})"
            why = late if isinstance(error, TimeoutError) else self._reason(self._failure or error)
            text = f"MCP server {self.entry.name} {what}: {why.rstrip('.')}.{self._cure()}"
            kind = ExpiredError if isinstance(error, SessionNotFoundError) else ToolError
            raise kind(text) from None

    def _reason(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if self._status:
            return f"it answered HTTP {self._status}"
        last_words = self._stdio.errors if self._stdio and not self._stdio.open else b""
        if said := " ".join(last_words.decode(errors="replace").split()):
            if absent := re.fullmatch(r"bwrap: execvp (.+): No such file or directory", said):
                return f"there is no program {absent[1]}, or the sandbox hides it"
            return f"it ended, saying: {said[-400:]}"
        return one_line(str(error) or type(error).__name__, 300)

    def _cure(self) -> str:
        cure = f" Check its entry in {self.entry.origin}."
        if self._status in (401, 403):
            return f"{cure} It may need a token in its headers."
        if self._stdio and self._shell.confined and b"execvp" not in self._stdio.errors:
            wider = "network" if self.entry.access == "sandbox" else "all"
            setting = f'mcp.access."{self.entry.name}" = "{wider}"'
            return f"{cure} If the sandbox is in its way, the user can set {setting}."
        return cure


async def _list_tools(client: Client, modern: bool) -> dict[str, ToolDefinition]:
    tools, cursor = {}, None
    for _ in range(MAX_PAGES if client.server_capabilities.tools else 0):
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            schema = simplified(tool.input_schema)
            tools[safe_name(tool.name)] = ToolDefinition(tool.name, tool.description or "", schema)
        cursor = page.next_cursor
        if cursor is None or not (cursor or modern):  # older servers may end with an empty one
            break
    return tools


def _output(result: types.CallToolResult, workspace: Workspace, *, vision: bool) -> Output:
    texts, images = [], list[Image]()
    for part in result.content:
        inner = part.resource if isinstance(part, types.EmbeddedResource) else part
        if isinstance(inner, types.TextContent | types.TextResourceContents):
            texts.append(inner.text)
        elif isinstance(inner, types.ResourceLink):
            texts.append(f"[{inner.name}]({inner.uri}) {inner.description or ''}".rstrip())
        else:
            encoded = inner.blob if isinstance(inner, types.BlobResourceContents) else inner.data
            kind, data = inner.mime_type or "application/bin", base64.b64decode(encoded)
            suffix = re.sub(r"\W", "", kind.rpartition("/")[2])[:10]
            path = workspace.new_output_file(suffix)
            path.write_bytes(data)
            texts.append(f"[{kind}, {size(len(data))}, saved as {path}]")
            # Anything else would make the model's server refuse every later request.
            usable = data.startswith((b"\x89PNG", b"\xff\xd8")) and len(data) <= MAX_IMAGE_BYTES
            if vision and usable and len(images) < MAX_IMAGES:
                kind = "image/png" if data[1:4] == b"PNG" else "image/jpeg"
                images.append(Image(kind, base64.b64encode(data).decode()))
    if result.structured_content is not None and not any(texts):
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return Output(well_formed("\n".join(texts)), bool(result.is_error), images=tuple(images))
