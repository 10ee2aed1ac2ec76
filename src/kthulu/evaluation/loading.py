"""Loads the model before any task, since a task's session would approve its download."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from kthulu.app.session import open_session
from kthulu.evaluation.agents import NO_EXTRAS
from kthulu.evaluation.task_copy import NOTHING, copy_of
from kthulu.protocol.events import Approval, ApprovalRequest, Event
from kthulu.protocol.model import Profile

Emit = Callable[[Event], object]
Agree = Callable[[ApprovalRequest], Awaitable[Approval]]


async def refuse(request: ApprovalRequest) -> Approval:
    return Approval("", False)


async def load_model(
    settings: Mapping[str, Any], emit: Emit, agree: Agree, *, warm: bool
) -> Profile:
    """Loads the model; with `warm` it also reads the fixed prefix, as it does in the REPL."""
    questions: list[asyncio.Task[None]] = []

    async def answer(request: ApprovalRequest) -> None:
        allowed = False
        try:
            allowed = (await agree(request)).allowed
        finally:
            session.answer(request.id, allowed)

    def on_event(event: Event) -> None:
        emit(event)
        if isinstance(event, ApprovalRequest):
            questions.append(asyncio.create_task(answer(event)))

    settings = {**NO_EXTRAS, **settings}
    with copy_of(NOTHING) as empty:
        opened = open_session(empty.root, settings=settings, interactive=True, on_event=on_event)
        async with opened as session:
            model = await session.connect()
            if warm:
                await session.warm()
            return model.profile
