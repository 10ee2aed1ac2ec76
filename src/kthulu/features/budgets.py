"""Warns of a turn that nears what it was allowed, and ends one that has used it up."""

import asyncio
import time
from dataclasses import dataclass, field

from kthulu.config.settings import BudgetSettings
from kthulu.core.tokens import TokenCounter, message_tokens
from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context, Extension, Halt
from kthulu.protocol.messages import Message
from kthulu.services import Services

_SETTINGS = {"turns": "--max-turns", "tokens": "budget.tokens", "time": "budget.seconds"}


def create(services: Services) -> list[Extension]:
    return [Budgets(services.settings.max_turns, services.settings.budget)]


@dataclass
class Spending:
    """What one turn has spent, together with the sub-agents that it started."""

    tokens: int = 0
    started: float = field(default_factory=lambda: time.monotonic())
    asked_at: float | None = None


class Budgets(Extension):
    def __init__(self, max_turns: int | None, settings: BudgetSettings) -> None:
        limits = {"turns": max_turns, "tokens": settings.tokens, "time": settings.seconds}
        self._limits = {name: limit for name, limit in limits.items() if limit}
        self._warn_at = settings.warn_at
        self._warned: set[str] = set()
        self._pending_warnings: list[str] = []
        """These warnings wait for the next request, since one in flight cannot take a note."""
        self._counter = TokenCounter()
        self._sending = 0
        self.shared: Spending | None = None
        """A sub-agent adds to this, the spending of the turn that started it."""
        self.spending: Spending | None = None
        self._timer: asyncio.Task[None] | None = None

    async def on_prompt(self, context: Context, prompt: str) -> str:
        self.spending = self.spending or self.shared or Spending()
        if "time" in self._limits and self._timer is None:
            self._timer = asyncio.create_task(self._watch(context, self.spending))
        return prompt

    async def before_model(self, context: Context) -> Halt | None:
        state = context.state
        spent = {"turns": state.turn_steps, "tokens": self.spending.tokens if self.spending else 0}
        for budget, used in spent.items():
            if budget in self._limits and (halt := self._check(context, budget, used)):
                return halt
        while self._pending_warnings:
            context.emit(ev.Note(self._pending_warnings.pop(), "budget"))
        self._sending = self._counter.to_send(state) if "tokens" in self._limits else 0
        return None

    def on_event(self, event: ev.Event) -> None:
        if (spending := self.spending) is None:
            return
        if isinstance(event, ev.AssistantMessage | ev.Exchange):
            spending.tokens += event.usage.prompt_tokens + event.usage.completion_tokens
        match event:
            case ev.AssistantMessage(relayed=False) if self._sending:
                if not event.usage.prompt_tokens:
                    reply = Message("assistant", event.text, event.reasoning, event.calls)
                    spending.tokens += self._sending + message_tokens(reply)
            case ev.Summary():
                self._sending = self._sending and event.tokens_after
            case ev.ApprovalRequest() if spending.asked_at is None:
                spending.asked_at = time.monotonic()
            case ev.Approval() if spending.asked_at is not None:  # the user's time is their own
                spending.started += time.monotonic() - spending.asked_at
                spending.asked_at = None
            case ev.TurnComplete():
                self._warned, self._pending_warnings, self.spending = set(), [], None
                self._stop_timer()

    async def close(self) -> None:
        self._stop_timer()

    def _check(self, context: Context, budget: str, used: float) -> Halt | None:
        limit = self._limits[budget]
        if used >= limit:
            context.notify(ev.BudgetExceeded(budget, used, limit))  # a full disk lifts no limit
            amount = f"{limit:g} s" if budget == "time" else f"{used:,} {budget}"
            amount = amount.removesuffix("s") if budget != "time" and used == 1 else amount
            cure = f"Raise {_SETTINGS[budget]}, or go on with --continue."
            return Halt(f"Stopped after {amount}. {cure}")
        last_turn = budget == "turns" and 0 < used == limit - 1
        if budget not in self._warned and (used >= limit * self._warn_at or last_turn):
            self._warned.add(budget)
            if not context.state.profile.is_small:  # which takes the warning for its task
                self._pending_warnings.append(
                    f"{used / limit:.0%} of the {budget} budget is used. "
                    "Finish what matters most, then say what is left."
                )
            context.notify(ev.BudgetWarning(budget, used, limit))
        return None

    async def _watch(self, context: Context, spending: Spending) -> None:
        """Enforces the time limit, also during a request or a command when no hook is called."""
        limit = self._limits["time"]
        while True:
            used = (spending.asked_at or time.monotonic()) - spending.started
            if halt := self._check(context, "time", round(used, 3)):
                return context.halt(halt)
            mark = limit if "time" in self._warned else limit * self._warn_at
            await asyncio.sleep(max(mark - used, 0.05))

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
