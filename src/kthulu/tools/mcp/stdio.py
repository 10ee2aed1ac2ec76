"""The stdio transport over a sandboxed process. The SDK's own would start it unconfined."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp import types
from mcp.shared.message import SessionMessage

from kthulu.protocol.encoding import encoded

MAX_MESSAGE_BYTES = 64 << 20
KEPT_ERRORS = 2000


class StdioTransport:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self.open = True
        self.errors = b""
        """The end of what the server wrote to stderr."""

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[tuple[Any, Any]]:
        received, reading = anyio.create_memory_object_stream[SessionMessage](0)
        writing, sent = anyio.create_memory_object_stream[SessionMessage](0)
        stdin, stdout, stderr = self.process.stdin, self.process.stdout, self.process.stderr
        assert stdin and stdout and stderr

        async def read() -> None:
            line = bytearray()
            with received, suppress(anyio.BrokenResourceError):
                while len(line) <= MAX_MESSAGE_BYTES and (chunk := await stdout.read(1 << 16)):
                    *ends, rest = chunk.split(b"\n")
                    for end in ends:
                        if message := _message(line + end):
                            await received.send(message)
                        line.clear()
                    line += rest
                self.open = False
                await asyncio.wait([tasks[-1]], timeout=1)  # its last words say why
                if len(line) > MAX_MESSAGE_BYTES:
                    self.errors = b"Its message was over the limit of 64 MiB."

        async def write() -> None:
            async for each in sent:
                text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                with suppress(OSError):  # `read` reports that it has ended
                    stdin.write(f"{text}\n".encode())
                    await stdin.drain()

        async def read_errors() -> None:
            while chunk := await stderr.read(1 << 16):
                self.errors = (self.errors + chunk)[-KEPT_ERRORS:]

        tasks = [asyncio.create_task(work()) for work in (read, write, read_errors)]
        with reading, writing, sent:
            try:
                yield reading, writing
            finally:
                stdin.close()
                for task in tasks:
                    task.cancel()


def _message(line: bytearray) -> SessionMessage | None:
    """Parse a message, or return None, since many servers log to stdout by mistake."""
    with suppress(ValueError, RecursionError):
        # JavaScript that cuts a text may leave half a surrogate pair, which the SDK refuses.
        valid = encoded(json.loads(line.decode("utf-8-sig", "replace")))
        return SessionMessage(types.jsonrpc_message_adapter.validate_json(valid))
    return None
