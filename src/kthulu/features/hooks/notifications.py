"""Fires the Notification hooks once the user has left Kthulu waiting."""

import asyncio

from kthulu.features.hooks.runner import HookRunner
from kthulu.protocol import events as ev

QUESTION_SECONDS, IDLE_SECONDS = 6.0, 60.0


class Notifications:
    def __init__(self, runner: HookRunner) -> None:
        self._runner = runner
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def on_event(self, event: ev.Event) -> None:
        match event:
            case ev.ApprovalRequest():
                self._start("permission_prompt", QUESTION_SECONDS, event.question)
            case ev.Approval():
                self.cancel("permission_prompt")
            case ev.UserMessage():
                self.cancel("idle_prompt")
            case ev.TurnComplete():
                self.cancel("permission_prompt")
                self._start("idle_prompt", IDLE_SECONDS, "Kthulu is waiting for your input")

    def cancel(self, *kinds: str) -> None:
        """Stops the timers of these kinds, or all of them."""
        for kind in kinds or list(self._timers):
            if timer := self._timers.pop(kind, None):
                timer.cancel()

    def _start(self, kind: str, seconds: float, message: str) -> None:
        self.cancel(kind)
        fields = {"notification_type": kind, "title": "Kthulu", "message": message}
        self._timers[kind] = asyncio.get_running_loop().call_later(
            seconds, self._runner.detach, "Notification", kind, fields
        )
