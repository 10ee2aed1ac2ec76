"""A streamed answer as JSON objects, whether it comes as server-sent events, lines or one body."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from kthulu.models.failures import error_from_response, failure
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import ModelError
from kthulu.protocol.messages import Json
from kthulu.runtime import http

_NOT_DATA = (b":", b"event:", b"id:", b"retry:")


class Framer:
    """Splits bytes into JSON frames. Any chunking of the same bytes gives the same frames."""

    def __init__(self) -> None:
        self.done = False
        self.unread = b""
        """These lines are not yet valid JSON, since a frame may span several."""
        self._line = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        """Return the frames that `data` completes. Empty `data` ends the stream."""
        self._line += data
        if data and b"\n" not in data:
            return []
        *lines, rest = bytes(self._line).split(b"\n")
        self._line = bytearray(rest)
        frames = (self._frame(line) for line in (lines if data else [*lines, rest]))
        return [frame for frame in frames if frame is not None]

    @property
    def buffered(self) -> int:
        return len(self._line) + len(self.unread)

    def _frame(self, line: bytes) -> Any:
        line = line.removeprefix(b"\xef\xbb\xbf").strip()
        if self.done or not line or line.startswith(_NOT_DATA):
            return None
        if line.startswith(b"error:"):
            return {"error": _decoded(line[6:]) or line[6:].decode("utf-8", "replace")}
        line = line.removeprefix(b"data:").strip()
        if line == b"[DONE]":
            self.done = True
        elif self.unread or line.startswith((b"{", b"<")):
            self.unread += line
            if line.endswith(b"}") and (frame := _decoded(self.unread)) is not None:
                self.unread = b""
                return frame
        return None


async def read_frames(chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[Json, None]:
    framer = Framer()
    async with aclosing(chunks):
        async for chunk in chunks:
            for frame in framer.feed(chunk):
                yield frame
    for frame in framer.feed(b""):
        yield frame


def _decoded(data: bytes) -> Any:
    try:
        return json.loads(data.decode("utf-8", "replace"), strict=False)
    except (ValueError, RecursionError):
        return None


class FrameStream:
    """One request's frames, under a timeout that frames reset and pings do not."""

    def __init__(self, to: http.Endpoint, url: str, body: Json) -> None:
        self.started = False
        """Set this at the first token; the wait for later ones is shorter."""
        self._to, self._url, self._body = to, url, body

    async def frames(self) -> AsyncGenerator[Json, None]:
        framer, deadline = Framer(), self._deadline()
        try:
            body, timeout = encoded(self._body), self._to.limits.first_token_seconds
            async with http.send(self._to, self._url, body, timeout=timeout) as response:
                if response.status != 200:
                    async with asyncio.timeout_at(deadline):
                        raise await error_from_response(response)
                async with aclosing(response.chunks()) as chunks:
                    data = b"."
                    while data and not framer.done and framer.buffered < http.MAX_BODY_BYTES:
                        async with asyncio.timeout_at(deadline):
                            data = await anext(chunks, b"")
                        for frame in framer.feed(data):
                            if frame.get("error") or frame.get("object") == "error":
                                raise failure(self._to.url, frame)
                            yield frame
                            deadline = self._deadline()
        except TimeoutError:
            setting = "stall_seconds" if self.started else "first_token_seconds"
            raise ModelError(
                f"{self._to.url} sent nothing for {getattr(self._to.limits, setting):g} s. "
                f"Check the server, or raise {setting} under [server]."
            ) from None
        if framer.unread.startswith(b"<"):
            raise ModelError(f"{self._to.url} answered with a web page. Check --base-url.")
        if framer.unread:
            raise self.unfinished()

    def unfinished(self) -> ModelError:
        return ModelError(
            f"The reply from {self._to.url} ended before it was finished. Check the server's log.",
            transient=True,
        )

    def _deadline(self) -> float:
        limits = self._to.limits
        timeout = limits.stall_seconds if self.started else limits.first_token_seconds
        return asyncio.get_running_loop().time() + timeout
