"""Carries JSON-RPC messages, one per line, on stdin and stdout.

The SDK's own transport answers no malformed line, stops at one that is no object, and sends only
from a coroutine. Here sending is a plain call, so messages leave in the order of their events.
"""

import asyncio
import json
import os
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue

import msgspec

from kthulu.protocol.encoding import encoded
from kthulu.protocol.messages import Json
from kthulu.protocol.text import size

MAX_MESSAGE_BYTES = 64 << 20
FLUSH_SECONDS = 3


class StdioTransport:
    def __init__(self) -> None:
        """Take over stdin and stdout, so that no library or child process can use them."""
        self._loop = asyncio.get_running_loop()
        self._in, self._out = os.dup(0), os.dup(1)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        self._received = asyncio.Queue[bytes]()
        self._unsent = SimpleQueue[bytes]()
        # Threads, since asyncio's pipes take no plain file and make a shared terminal non-blocking.
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, daemon=True).start()

    def post(self, message: Json) -> None:
        self._unsent.put(encoded({"jsonrpc": "2.0"} | message) + b"\n")

    async def send(self, message: Json) -> None:
        self.post(message)

    async def receive(self) -> Json | None:
        """Return the next valid message, or None once the editor has disconnected."""
        while line := await self._received.get():
            if line.strip() and (message := self._parse(line)):
                return message
        return None

    def disconnect(self) -> None:
        self._deliver(b"")

    async def close(self) -> None:
        self._unsent.put(b"")
        await asyncio.to_thread(self._writer.join, FLUSH_SECONDS)

    def _parse(self, line: bytes) -> Json | None:
        if len(line) > MAX_MESSAGE_BYTES:
            self._reject(None, -32600, f"A message is over {size(MAX_MESSAGE_BYTES)}. Attach less.")
            return None
        try:
            message = _decode(line)
        except (ValueError, RecursionError, msgspec.DecodeError):
            self._reject(None, -32700, "That line is not JSON. Send one message a line.")
            return None
        id = message.get("id") if isinstance(message, dict) else None
        if not isinstance(id, int | str | None):
            self._reject(None, -32600, "An id is a whole number or a string.")
        elif isinstance(message, dict) and _is_message(message):
            return message
        else:
            self._reject(id, -32600, "A message is an object with a method, a result or an error.")
        return None

    def _reject(self, id: int | str | None, code: int, problem: str) -> None:
        self.post({"id": id, "error": {"code": code, "message": problem}})

    def _read(self) -> None:
        with suppress(OSError), open(self._in, "rb") as file:
            while line := file.readline(MAX_MESSAGE_BYTES + 1):
                self._deliver(line)
                while len(line) > MAX_MESSAGE_BYTES and not line.endswith(b"\n"):
                    line = file.readline(MAX_MESSAGE_BYTES + 1)
        self.disconnect()

    def _write(self) -> None:
        with suppress(OSError), open(self._out, "wb") as file:
            while line := self._unsent.get():
                file.write(line)
                file.flush()
        self.disconnect()

    def _deliver(self, line: bytes) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._received.put_nowait, line)


def _decode(line: bytes) -> object:
    try:
        return msgspec.json.decode(line)
    except (ValueError, msgspec.DecodeError):  # an editor's text may hold half a surrogate pair
        return msgspec.json.decode(encoded(json.loads(line.decode("utf-8-sig", "replace"))))


def _is_message(message: Json) -> bool:
    if "method" in message:
        return isinstance(message["method"], str)
    return "id" in message and ("result" in message or isinstance(message.get("error"), dict))
