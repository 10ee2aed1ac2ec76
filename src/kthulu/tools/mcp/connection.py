"""One running server, through the official SDK."""

import asyncio
import base64
import json
import os
import re
import shlex
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, TypeVar

import httpx2
from mcp import Client, types
from mcp.client.oauth import AuthorizationRequiredError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from msgspec.structs import replace

from kthulu.config.project import MCP
from kthulu.config.settings import McpSettings
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ToolError
from kthulu.protocol.messages import Image, Json, ToolDefinition
from kthulu.protocol.text import one_line, size, well_formed
from kthulu.protocol.tool import Output
from kthulu.protocol.version import VERSION
from kthulu.tools.mcp import access
from kthulu.tools.mcp.oauth import signed_in, uses_proxy
from kthulu.tools.mcp.schema import safe_name, simplified
from kthulu.tools.mcp.server_config import ServerConfig
from kthulu.tools.mcp.stdio import MAX_MESSAGE_BYTES, StdioTransport
from kthulu.workspace.shell import Shell
from kthulu.workspace.workspace import Workspace

T = TypeVar("T")
MAX_PAGES = 100
READ_RESOURCE = ToolDefinition(
    "",
    "Read one of the resources by its URI.",
    {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
)
"""A server that has resources gets this as one more tool, so that the same rules judge it."""
MAX_IMAGES = 4
MAX_IMAGE_BYTES = 2 << 20


class ExpiredError(ToolError):
    """The server has forgotten the session, and so did nothing. A new connection may ask again."""


class RefusedError(ToolError):
    """The server is well, and answered this request with an error."""


class McpConnection:
    def __init__(
        self, entry: ServerConfig, settings: McpSettings, shell: Shell, workspace: Workspace
    ) -> None:
        self.entry = entry
        self.tools: dict[str, ToolDefinition] = {}
        """The keys are the names that the model uses. Each definition has the server's own."""
        self.read_only = {READ_RESOURCE.name}
        """The server says that the tools with these names, its own, change nothing."""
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
            if (changes := self._changes) != self._listed_at or self._is_modern:
                self.tools, self._listed_at = await self._list_tools(), changes

    async def call(self, name: str, arguments: Json, *, vision: bool) -> Output:
        if name == READ_RESOURCE.name:
            return await self.read_resource(arguments["uri"], vision=vision)
        # Without lone surrogates, which the SDK cannot send.
        result = await self._request(self._session.call_tool(name, json.loads(encoded(arguments))))
        output = _output(result.content, self._workspace, vision=vision)
        if result.structured_content is not None and not output.content.strip():
            output = Output(well_formed(json.dumps(result.structured_content, ensure_ascii=False)))
        return replace(output, is_error=bool(result.is_error))

    async def read_resource(self, uri: str, *, vision: bool) -> Output:
        result = await self._request(self._session.read_resource(well_formed(uri)))
        return _output(result.contents, self._workspace, vision=vision)

    async def get_prompt(self, name: str, arguments: dict[str, str], *, vision: bool) -> Output:
        result = await self._request(self._session.get_prompt(name, arguments))
        return _output((each.content for each in result.messages), self._workspace, vision=vision)

    async def prompts(self) -> list[types.Prompt]:
        pages = []
        if self._session.server_capabilities.prompts:
            with suppress(RefusedError):  # some announce what they do not implement
                pages = await self._request(self._pages(self._session.list_prompts))
        return [prompt for page in pages for prompt in page.prompts]

    async def resources(self) -> dict[str, str]:
        """Return the description of each resource and template, by its URI."""
        client, found = self._session, dict[str, str]()
        if client.server_capabilities.resources:
            with suppress(RefusedError):  # many implement only one of the two lists
                for page in await self._request(self._pages(client.list_resources)):
                    found |= {each.uri: each.description or each.name for each in page.resources}
            with suppress(RefusedError):
                for page in await self._request(self._pages(client.list_resource_templates)):
                    templates = page.resource_templates
                    found |= {t.uri_template: t.description or t.name for t in templates}
        return found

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

    @property
    def _session(self) -> Client:
        assert self._client is not None
        return self._client

    @property
    def _is_modern(self) -> bool:
        return self._session.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def _request(self, request: Awaitable[T]) -> T:
        async with self._reporting("failed", "call_seconds"):
            try:
                return await request
            except MCPError as error:
                lost = isinstance(error, ConnectionClosedError | SessionNotFoundError)
                if lost or not self.alive or (self._status and error.code != types.INVALID_PARAMS):
                    raise
                refusal = well_formed(error.message)
        raise RefusedError(refusal)

    async def _pages(self, listing: Callable[..., Awaitable[Any]]) -> list[Any]:
        pages, cursor = [], None
        for _ in range(MAX_PAGES):
            pages.append(await listing(cursor=cursor))
            cursor = pages[-1].next_cursor
            if cursor is None or not (cursor or self._is_modern):  # older ones may end with ""
                break
        return pages

    async def _list_tools(self) -> dict[str, ToolDefinition]:
        offers = self._session.server_capabilities
        tools = {"read_resource": READ_RESOURCE} if offers.resources else {}
        for page in await self._pages(self._session.list_tools) if offers.tools else ():
            for tool in page.tools:
                about, schema = tool.description or "", simplified(tool.input_schema)
                tools[safe_name(tool.name)] = ToolDefinition(tool.name, about, schema)
                if tool.annotations and tool.annotations.read_only_hint:
                    self.read_only.add(tool.name)
        return tools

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
        has_token = "authorization" in map(str.lower, headers)
        auth = None if has_token else await signed_in(entry, url)

        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST" or entry.type == "sse":
                self._status = response.status_code if response.is_error else 0

        def http(*_: object, **__: object) -> httpx2.AsyncClient:
            hooks = {"response": [note]}
            return httpx2.AsyncClient(
                headers=headers,
                auth=auth,
                timeout=None,
                trust_env=uses_proxy(url),
                event_hooks=hooks,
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
        if isinstance(error, AuthorizationRequiredError):
            self._status = self._status or 401
            return "its sign-in has expired, or does not allow this"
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
            login = shlex.join(["kthulu", "mcp", "login", self.entry.name])
            return f" The user can sign in with `{login}`, or put a token in its headers."
        if self._stdio and self._shell.confined and b"execvp" not in self._stdio.errors:
            wider = "network" if self.entry.access == "sandbox" else "all"
            folder = self._workspace.origin if self.entry.origin == MCP else None
            setting = access.setting(self.entry.name, wider, folder)
            return f"{cure} If the sandbox is in its way, the user can set {setting}."
        return cure


def _output(parts: Iterable[Any], workspace: Workspace, *, vision: bool) -> Output:
    texts, images = [], list[Image]()
    for part in parts:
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
    return Output(well_formed("\n".join(texts)), images=tuple(images))
