"""Runs one session in a worker, and closes it when it has been idle for too long."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from kthulu.api.bus import Bus, Update
from kthulu.api.claims import SessionClaims
from kthulu.api.middleware import FAULT
from kthulu.api.options import ServeOptions
from kthulu.api.schemas import Live
from kthulu.app.session import open_session
from kthulu.config.project import repo_root
from kthulu.core.session import Session
from kthulu.protocol import events as ev
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.messages import Mode
from kthulu.runtime.http_errors import HttpError

TERMINAL_ONLY = ("trust", "sandbox", "network", "hook")
"""Approving a question of these kinds would let something run outside the sandbox."""
NO_QUESTION = "That question is not waiting for an answer. It may have had one already."
log = logging.getLogger("kthulu.api")


class HostedSession:
    _session: Session

    def __init__(
        self,
        id: str,
        bus: Bus,
        claims: SessionClaims,
        idle_seconds: float,
        on_closed: Callable[[], object],
    ) -> None:
        self.id = id
        self.closing: asyncio.Task[None] | None = None
        self._bus, self._claims = bus, claims
        self._idle_seconds, self._on_closed = idle_seconds, on_closed
        self._stack = AsyncExitStack()
        self._prompts: deque[str] = deque()
        self._task: asyncio.Task[None] | None = None
        self._question: ev.ApprovalRequest | None = None
        self._agents: set[str] = set()
        """These background agents are still running."""
        self._draft: dict[type[ev.Thinking | ev.Token], list[str]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._seq = 0

    @property
    def live(self) -> Live:
        if self._question:
            return Live("waiting", self._question, "")
        return Live("running" if self._task else "idle", None, "")

    @property
    def draft(self) -> list[Update]:
        events = (kind("".join(pieces)) for kind, pieces in self._draft.items())
        return [Update(self.id, encoded(each), self._seq) for each in events]

    @property
    def is_idle(self) -> bool:
        return not (self._task or self._question or self._agents)

    async def open(self, folder: Path, options: ServeOptions) -> None:
        opening = open_session(
            folder,
            resume=self.id,
            model=options.model,
            base_url=options.base_url,
            interactive=True,
            settings={} if options.allows(repo_root(folder)) else {"sandbox": {"siblings": False}},
        )
        self._session = await self._stack.enter_async_context(opening)
        self._seq = self._session.state.events[-1].seq
        self._session.subscribe(self._on_event)
        self._changed()

    def send(self, text: str, mode: Mode | None) -> bool:
        """Queues a prompt, or steers the running turn with it and returns True."""
        name = text.split(maxsplit=1)[0].lower()
        if name.startswith("/") and name[1:] in self._session.commands:
            # Commands trust repositories, name servers and write outside the project.
            is_kept = any(isinstance(e, ev.UserMessage) for e in self._session.state.events)
            resume = f"Use `kthulu -r {self.id}` once the session has closed here."
            cure = resume if is_kept else "Run `kthulu` in the project's folder."
            raise UsageError(
                f"{name} is a command, and those run only in a terminal or an editor. {cure}"
            )
        if mode and mode != self._session.state.mode:
            self._session.emit(ev.ModeChange(mode))
        if self._session.is_queued(text):
            return True
        with suppress(UsageError):
            self._session.steer(text)
            return True
        # It is stored first, since connecting to the model may take minutes, or fail.
        self._session.notify(ev.Queued(text))
        self._prompts.append(text)
        self._task = self._task or asyncio.create_task(self._run_prompts())
        self._changed()
        return False

    def answer(self, approval: ev.Approval) -> None:
        if self._question is None or self._question.id != approval.id:
            raise HttpError(409, NO_QUESTION)
        always = approval.always and bool(self._question.always)
        try:
            self._session.answer(
                approval.id, approval.allowed, always=always, reason=approval.reason
            )
        except UsageError:
            raise HttpError(409, NO_QUESTION) from None
        finally:
            self._question = None
            self._changed()

    def cancel(self) -> None:
        self._prompts.clear()
        self._session.cancel()

    def close(self) -> "asyncio.Task[None]":
        self.closing = self.closing or asyncio.create_task(self._close())
        return self.closing

    async def _close(self) -> None:
        try:
            self.cancel()
            if self._task:
                await asyncio.wait([self._task])
            await self._stack.aclose()
        except Exception:
            log.exception("A fault in closing session %s", self.id)
        finally:
            if self._timer:
                self._timer.cancel()
            self._on_closed()
            self._claims.drop(self.id)
            self._bus.publish(Update(self.id))

    async def _run_prompts(self) -> None:
        try:
            while self._prompts:
                await self._session.submit(self._prompts.popleft())
        except Exception:
            log.exception("A fault in session %s", self.id)
            self._session.notify(ev.Error(FAULT))
            self.close()
        finally:
            self._task = None
            self._changed()

    def _on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.Thinking | ev.Token):
            self._draft.setdefault(type(event), []).append(event.text)
        elif isinstance(event, ev.AssistantMessage | ev.Retry | ev.TurnComplete):
            self._draft.clear()
        if not event.stored:
            return self._bus.publish(Update(self.id, encoded(event), self._seq))
        self._seq = event.seq
        match event:
            case ev.ApprovalRequest() if event.kind in TERMINAL_ONLY:
                asyncio.get_running_loop().call_soon(self._decline, event)
            case ev.ApprovalRequest():
                self._question = event
            case ev.Approval() if self._question and self._question.id == event.id:
                self._question = None
            case ev.TurnComplete() if self._question and not self._question.agent:
                self._question = None
            case ev.BackgroundAgent(outcome=None):
                self._agents.add(event.id)
            case ev.BackgroundAgent():
                self._agents.discard(event.id)
            case _:
                return self._bus.publish(Update(self.id))
        return self._changed()

    def _decline(self, question: ev.ApprovalRequest) -> None:
        """Declines without remembering the answer, so that a terminal will still ask."""
        self._session.warn(f"Declined, since only a terminal may allow it: {question.question}")
        with suppress(UsageError):
            self._session.answer(question.id, False, by="nobody")

    def _changed(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self.is_idle:
            self._timer = asyncio.get_running_loop().call_later(self._idle_seconds, self.close)
        with suppress(OSError, KthuluError):  # the log's own lock still keeps other workers out
            self._claims.make(self.id, self.live)
        self._bus.publish(Update(self.id))
