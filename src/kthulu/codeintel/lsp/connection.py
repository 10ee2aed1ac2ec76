"""Speaks JSON-RPC with a language server's process."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

from kthulu.protocol.errors import ToolError
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line

MAX_MESSAGE_BYTES = 64 << 20
SHUTDOWN_SECONDS = 0.25
_RETRYABLE = (-32801, -32802)  # the content changed, or the server cancelled the request
_NO_SUCH_METHOD = {"code": -32601, "message": "Kthulu does not know that method."}


class ServerExitedError(ToolError):
    """The process ended, or stopped speaking the protocol."""


class Connection:
    def __init__(
        self, name: str, process: asyncio.subprocess.Process, on_message: Callable[[str, Any], Any]
    ) -> None:
        """Start reading; `on_message` receives notifications and answers the server's requests."""
        self.process = process
        self._name, self._on_message = name, on_message
        self._ids = count(1)
        self._waiting: dict[int, asyncio.Future[Json]] = {}
        self._stderr_tail = b""
        self._logging = asyncio.create_task(self._log())
        self._reading = asyncio.create_task(self._read())

    @property
    def alive(self) -> bool:
        return not self._reading.done()

    def notify(self, method: str, params: Json | None = None) -> None:
        self._send(_message(method, params))

    async def request(self, method: str, params: Json | None = None) -> Any:
        while True:
            id = next(self._ids)
            answer = self._waiting[id] = asyncio.get_running_loop().create_future()
            self._send({"id": id} | _message(method, params))
            try:
                await self.until(answer)
            except asyncio.CancelledError:
                self.notify("$/cancelRequest", {"id": id})
                raise
            finally:
                del self._waiting[id]
            if not (error := answer.result().get("error")):
                return answer.result().get("result")
            data = error.get("data")
            no_retry = isinstance(data, dict) and data.get("retriggerRequest") is False
            if no_retry or error.get("code") not in _RETRYABLE:
                raise ToolError(f"The {self._name} server says: {one_line(error['message'], 300)}")
            await asyncio.sleep(0.05)

    async def until(self, event: "asyncio.Future[Any]") -> None:
        await asyncio.wait([event, self._reading], return_when=asyncio.FIRST_COMPLETED)
        if not event.done():
            await asyncio.wait([self._logging], timeout=0.2)
            stderr = one_line(self._stderr_tail.decode(errors="replace"), 300) or "no message"
            raise ServerExitedError(f"The {self._name} server stopped ({stderr}).")

    async def shut_down(self) -> None:
        """Ask the server to exit, so that it removes its temporary files, without waiting long."""
        with suppress(ToolError, TimeoutError):
            async with asyncio.timeout(SHUTDOWN_SECONDS):
                await self.request("shutdown")
                self.notify("exit")
                self.close()
                await asyncio.wait([self._reading])
        self.close()

    def close(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def _send(self, message: Json) -> None:
        assert self.process.stdin
        if self.alive and not self.process.stdin.is_closing():
            body = json.dumps({"jsonrpc": "2.0", **message}).encode()
            self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    async def _read(self) -> None:
        output = self.process.stdout
        assert output
        broken = (EOFError, asyncio.LimitOverrunError, ValueError, LookupError, TypeError)
        with suppress(*broken, AttributeError, RecursionError):
            while True:
                header = await output.readuntil(b"\r\n\r\n")
                length = int(re.findall(rb"(?i)content-length: *(\d+)", header)[-1])
                if length > MAX_MESSAGE_BYTES:
                    return
                self._receive(json.loads(await output.readexactly(length)))

    def _receive(self, message: Json) -> None:
        if "method" in message:
            result = self._on_message(message["method"], message.get("params"))
            if "id" in message:
                unknown = message["method"].startswith("$/")  # the protocol demands an error
                reply = {"error": _NO_SUCH_METHOD} if unknown else {"result": result}
                self._send({"id": message["id"]} | reply)
        elif (answer := self._waiting.get(message.get("id", 0))) and not answer.done():
            answer.set_result(message)

    async def _log(self) -> None:
        assert self.process.stderr
        while data := await self.process.stderr.read(1 << 16):
            self._stderr_tail = (self._stderr_tail + data)[-300:]


def _message(method: str, params: Json | None) -> Json:
    return {"method": method} if params is None else {"method": method, "params": params}
