"""A request to the boss: who sent it, and the frames that tell the client what it waits for."""

import time
from collections.abc import Mapping
from typing import ClassVar

from starlette.types import Scope, Send

from kthulu.boss.service.boss import Boss, SessionLease
from kthulu.config.settings import PRIORITIES
from kthulu.models.apis.messages import error_body
from kthulu.models.client import WAITING
from kthulu.protocol.encoding import encoded
from kthulu.protocol.messages import Json
from kthulu.runtime.exchange import EVENTS, Exchange

MESSAGES = "/v1/messages"
REPEAT_SECONDS = 10
SESSION_KEY_PREFIX = "kthulu-session-"


class BossRequest(Exchange):
    CURES: ClassVar[Mapping[str, str]] = {"$.priority": f"Use one of: {', '.join(PRIORITIES)}"}

    def __init__(self, boss: Boss, scope: Scope, send: Send) -> None:
        super().__init__(scope, send)
        self.boss, self.is_owner = boss, False
        self.id = ""
        """This is the part of the path that names a model, a session or a lease."""
        self.session: SessionLease | None = None
        self._last_text, self._last_sent = "", 0.0

    async def respond(self, value: object, status: int = 200) -> None:
        if isinstance(value, dict) and status >= 400 and self.scope["path"].startswith(MESSAGES):
            value = error_body(value["error"], status)
        await super().respond(value, status)

    async def send_waiting(self, text: str) -> None:
        """Say what the request waits for. An unchanged text is repeated only as a keep-alive."""
        if text != self._last_text or time.monotonic() > self._last_sent + REPEAT_SECONDS:
            self._last_text, self._last_sent = text, time.monotonic()
            await self._send_frame({WAITING: text})

    async def send_prompt_progress(self, progress: Json) -> None:
        """Say how much of the prompt has been read, in llama.cpp's own frame."""
        await self._send_frame({"choices": [], "prompt_progress": progress})

    async def _send_frame(self, frame: Json) -> None:
        await self.begin(200, EVENTS)
        await self.write(b"data: %b\n\n" % encoded(frame))


async def ignore_waiting(text: str) -> None:
    """Stand in for `send_waiting` where the client would not understand its frames."""
