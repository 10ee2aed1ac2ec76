"""Keeps the conversation inside the window. It rewrites rarely and in one go, for the cache."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from kthulu.core.tokens import TokenCounter, message_tokens, prefix_tokens, text_tokens
from kthulu.features.compaction.window import WindowLearner
from kthulu.protocol import events as ev
from kthulu.protocol.errors import ContextOverflowError, KthuluError, ModelError, UsageError
from kthulu.protocol.extension import Command, Context, Extension, Halt, State
from kthulu.protocol.text import well_formed
from kthulu.services import Services

MAX_OVERFLOWS = 8
"""This many overflows in a row can halve the largest window down to the smallest."""
MIN_ROOM = 300
"""A summary needs at least this many tokens beside the fixed prefix."""


def create(services: Services) -> list[Extension]:
    return [Compaction(services)]


class Compaction(Extension):
    def __init__(self, services: Services) -> None:
        self._services, self._settings = services, services.settings.context
        self._counter, self._window = TokenCounter(), WindowLearner(services.models)
        self._saved: dict[str, Path] = {}
        self._overflows = 0
        self._in_turn = False
        self._commanded = asyncio.Lock()

    def commands(self) -> Sequence[Command]:
        return (
            Command("compact", "Shorten the conversation now; say what to keep", self._command),
            Command("context", "Show what fills the window", self._report),
        )

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.AssistantMessage | ev.TurnComplete):
            self._overflows = 0
        if isinstance(event, ev.TurnComplete):
            self._in_turn = False

    async def on_prompt(self, context: Context, prompt: str) -> str:
        async with self._commanded:  # a /compact that is under way finishes first
            self._in_turn = True
        return prompt

    async def before_model(self, context: Context) -> Halt | None:
        await self._window.recall(context)
        state = context.state
        used = self._counter.used(state)
        if used <= self._limit(state) or await self._compact(context):
            return None
        if used >= state.profile.window and self._room(state) < MIN_ROOM:
            return Halt(
                f"A window of {state.profile.window:,} tokens is too small to work in. "
                "Load the model with a larger one, 8,192 or more.",
                "failed",
            )
        return None

    async def on_model_error(self, context: Context, error: ModelError) -> bool:
        if not isinstance(error, ContextOverflowError) or self._overflows >= MAX_OVERFLOWS:
            return False
        self._overflows += 1
        if await self._window.learn(context, error.window, self._counter.used(context.state)):
            return True
        self._counter.refused(context.state)
        return await self._compact(context)

    async def _compact(self, context: Context, focus: str = "", manual: bool = False) -> bool:
        """Emits a summary, and returns False if there is nothing to gain from one."""
        state, saved = context.state, len(self._saved)
        earlier = [e.account for e in state.standing() if isinstance(e, ev.Summary)]
        changed = await asyncio.to_thread(self._changed, state.standing())
        notes = earlier[-1] if earlier else ""
        summary = self._summary(state, changed, notes)
        if summary is None:
            return False
        for extension in self._services.extensions:
            focus = await extension.before_compaction(context, manual, focus)
        if self._settings.summarize and state.profile.supports("conversation"):
            from kthulu.features.compaction.model_notes import ask_for_notes

            used, scale = summary.tokens_before, self._counter.scale
            if account := await ask_for_notes(context, focus, used, scale, notes):
                summary = self._summary(state, changed, account) or summary
        context.emit(summary)
        if len(self._saved) > saved:
            text = "A message is too long for the window: the model has its start and end"
            context.warn(f"{text}, and a file with all of it.")
        if not state.profile.window_known and not earlier:
            text = f"The server does not report its window, so {state.profile.window:,} tokens"
            context.emit(ev.Notice(f"{text} is assumed. --context-window sets it."))
        return True

    def _summary(self, state: State, changed: list[str], account: str) -> ev.Summary | None:
        from kthulu.features.compaction.summary import SummaryBuilder

        before, messages = self._counter.used(state), state.request().messages[1:]
        if (room := self._room(state)) < MIN_ROOM:
            return None
        summary = SummaryBuilder(state, changed, self._save).summary(account, room)
        sizes = [message_tokens(message) for message in messages]
        size = text_tokens(summary.text) + sum(sizes[len(sizes) - summary.kept :])
        if size >= sum(sizes) * 0.95:
            return None
        after = round((prefix_tokens(state.request()) + size) * self._counter.scale)
        return replace(summary, tokens_before=before, tokens_after=after)

    def _changed(self, events: Sequence[ev.Event]) -> list[str]:
        show = self._services.workspace.guard.show
        names = (show(Path(path)) for path in self._services.changed_files(events))
        return [well_formed(name).replace("\n", "\\n") for name in names]

    def _limit(self, state: State) -> int:
        return int(state.profile.window * self._settings.compact_at)

    def _room(self, state: State) -> float:
        """Returns the estimated tokens that the conversation may take."""
        return self._limit(state) / self._counter.scale - prefix_tokens(state.request())

    def _save(self, text: str) -> str:
        if text not in self._saved:
            try:
                self._saved[text] = self._services.workspace.spill(text)
            except (OSError, KthuluError):
                return "it could not be saved"
        return f"Read {self._saved[text]} for all of it"

    async def _command(self, context: Context, focus: str) -> str:
        async with self._commanded:
            if self._in_turn:
                raise UsageError("A turn is running. Wait for it or stop it, then /compact.")
            if any(isinstance(event, ev.AssistantMessage) for event in context.state.standing()):
                await context.connect()
                await self._window.recall(context)
                if await self._compact(context, focus, manual=True):
                    return ""
        return "The conversation is too short to compact."

    async def _report(self, context: Context, arguments: str) -> str:
        from kthulu.features.compaction.context_report import report

        await context.connect()
        if not self._in_turn:
            await self._window.recall(context)
        return report(context.state, self._counter.used(context.state), self._limit(context.state))
