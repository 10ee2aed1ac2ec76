"""Has a boss's engine read what is known of the next request, while nothing else is asked of it."""

import asyncio

from kthulu.app.connect import SessionLease
from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.model import Request
from kthulu.runtime.tasks import cancel_and_wait

QUIET_SECONDS = 0.25
"""Most tools have ended by then, and the real request follows at once."""


class ReadAhead(Extension):
    requires = "conversation"

    def __init__(self, lease: SessionLease) -> None:
        self._lease = lease
        self._context: Context | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._reading: set[asyncio.Task[bool]] = set()

    async def read_ahead(self, context: Context, request: Request) -> bool:
        model = self._lease.model
        return model is not None and await model.read_ahead(request, context.emit)

    async def before_model(self, context: Context) -> None:
        self._context = context
        self._stop_timer()

    def on_event(self, event: ev.Event) -> None:
        match event:
            case ev.AssistantMessage(calls=(_, *_)) | ev.ToolResult() | ev.TurnComplete():
                self._stop_timer()
                if self._context and self._lease.model:
                    loop = asyncio.get_running_loop()
                    self._timer = loop.call_later(QUIET_SECONDS, self._start, self._context)
            case ev.Setup():  # the model that follows may not be sent the conversation
                self._context = None
                self._stop_timer()

    async def close(self) -> None:
        self._context = None
        self._stop_timer()
        await cancel_and_wait(self._reading)

    def _start(self, context: Context) -> None:
        if self._lease.model and (request := context.state.request_so_far()):
            self._reading.add(task := asyncio.create_task(self._lease.model.read_ahead(request)))
            task.add_done_callback(self._reading.discard)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
