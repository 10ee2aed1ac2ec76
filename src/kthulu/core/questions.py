"""Questions to the user, and who answers when the user is not there."""

import asyncio
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Approval, ApprovalRequest, Event
from kthulu.protocol.extension import Context

RECENT_SECONDS = 10
READING_SECONDS = 1.0
"""A question that follows a recent answer takes none for this long, so that it is seen first."""


class Questions:
    def __init__(self, *, yes: bool, interactive: bool) -> None:
        self._yes, self._interactive = yes, interactive
        self._waiting: dict[str, asyncio.Future[Approval]] = {}
        self._turn = asyncio.Lock()  # agents that run side by side ask one after another
        self._answered_at = -math.inf

    async def ask(self, request: ApprovalRequest, emit: Callable[[Event], object]) -> Approval:
        """Front ends see an `approval_request` only when an answer is expected from them."""
        id = os.urandom(4).hex()
        if self._yes and not request.needs_person:
            approval = Approval(id, allowed=True, by="flag")
        elif not self._interactive:
            reason = "Only a person can allow this." if request.needs_person else ""
            approval = Approval(id, allowed=False, reason=reason, by="nobody")
        else:
            async with self._turn:
                wait = READING_SECONDS * (time.monotonic() - self._answered_at < RECENT_SECONDS)
                approval = await self._answered(replace(request, id=id, wait_seconds=wait), emit)
                self._answered_at = time.monotonic()
        emit(approval)
        return approval

    def answer(self, approval: Approval) -> None:
        waiting = self._waiting.get(approval.id)
        if waiting is None or waiting.done():
            raise UsageError(f"No question {approval.id!r} is waiting for an answer.")
        waiting.set_result(approval)

    async def _answered(
        self, request: ApprovalRequest, emit: Callable[[Event], object]
    ) -> Approval:
        self._waiting[request.id] = asyncio.get_running_loop().create_future()
        try:
            emit(request)
            return await self._waiting[request.id]
        except asyncio.CancelledError:
            if request.agent:  # the end of no turn tells the front end that this one is void
                with suppress(KthuluError):
                    emit(Approval(request.id, False, reason="No answer.", by="nobody"))
            raise
        finally:
            del self._waiting[request.id]


class ForwardedQuestions(Questions):
    """A sub-agent's questions go to its parent, under its name. Without one they are refused."""

    def __init__(self, name: str, parent: Context | None) -> None:
        super().__init__(yes=False, interactive=False)
        self._name, self._parent = name, parent

    async def ask(self, request: ApprovalRequest, emit: Callable[[Event], object]) -> Approval:
        if self._parent is None:
            return await super().ask(request, emit)
        id = os.urandom(4).hex()
        emit(replace(request, id=id))
        named = replace(request, question=f"{self._name}: {request.question}", agent=self._name)
        approval = replace(await self._parent.ask(named), id=id)
        emit(approval)
        return approval
