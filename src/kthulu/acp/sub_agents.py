"""Shows each sub-agent as a tool call that lists its latest steps."""

import os
from collections import deque
from collections.abc import Callable

from acp import helpers, schema

from kthulu.acp.markdown import code_content, title
from kthulu.protocol import events as ev
from kthulu.protocol.text import one_line

MAX_STEPS_SHOWN = 8


class SubAgentCards:
    def __init__(self, send: Callable[[schema.BaseModel], None]) -> None:
        self._send = send
        self._running: dict[str, tuple[str, deque[str]]] = {}
        """This maps each sub-agent's id to its card's id and its latest steps."""

    def __call__(self, event: ev.Event) -> None:
        match event:
            case ev.ChildStarted():
                card = os.urandom(8).hex()  # a team's member starts once for each round
                self._running[event.id] = card, deque(maxlen=MAX_STEPS_SHOWN)
                name = title(f"{event.name}{' (background)' * event.background}: {event.task}")
                self._send(helpers.start_tool_call(card, name, kind="think", status="in_progress"))
            case ev.ChildActivity() if event.id in self._running:
                card, steps = self._running[event.id]
                steps.append(one_line(event.refusal or event.activity))
                self._send(helpers.update_tool_call(card, content=code_content("\n".join(steps))))
            case ev.ChildEnded() if event.id in self._running:
                self._end(event.id, event.result, done=event.outcome == "done")

    def abandon(self) -> None:
        for id in list(self._running):
            self._end(id, "Interrupted.", done=False)

    def _end(self, id: str, result: str, *, done: bool) -> None:
        card, _ = self._running.pop(id)
        status: schema.ToolCallStatus = "completed" if done else "failed"
        self._send(helpers.update_tool_call(card, status=status, content=code_content(result)))
