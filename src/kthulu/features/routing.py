"""Gives each request to the model for its tier, and to a stronger one after a failure."""

import re
from collections.abc import Awaitable, Callable

from kthulu.config.settings import Settings, SolveSettings, Tier
from kthulu.features import FAILURE_TOPICS
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, ModelError
from kthulu.protocol.extension import Context, Extension
from kthulu.services import Services
from kthulu.services.complexity import complexity
from kthulu.services.models import for_tier

LEVELS = ("simple", "moderate", "complex")
_GOES_ON = r"(?i)\s*(?:y|yes|ok|okay|sure|go on|go ahead|continue|proceed|do it|try again|retry)\b"


def create(services: Services) -> list[Extension]:
    """There is no routing for a sub-agent, or where the user named a model for this run."""
    models, began = services.models, list[Settings]()

    async def switch(context: Context, tier: Tier) -> None:
        began.append(models.settings)
        await models.switch(context, **for_tier(began[0], tier))

    if services.parent or "model" in models.named:
        return []
    return [Router(lambda: services.current_settings().solve, complexity, switch)]


class Router(Extension):
    def __init__(
        self,
        settings: Callable[[], SolveSettings],
        rate: Callable[[str], tuple[float, str]],
        switch: Callable[[Context, Tier], Awaitable[None]],
    ) -> None:
        """`switch` takes an empty tier to mean the model that the session began with."""
        self._settings, self._rate, self._switch = settings, rate, switch
        self._level = self._floor = 0
        self._tier = Tier()
        self._model: tuple[str, str] | None = None
        """What the session was left on at the last prompt or switch."""
        self._in_turn = self._failed = self._overruled = False

    async def on_prompt(self, context: Context, prompt: str) -> str:
        # Whoever picks a model with /model means it.
        self._overruled |= self._model not in (None, _present(context))
        if not self._in_turn and set(self._tiers()) != {Tier()}:
            score, name = self._rate(prompt)
            least = max(self._floor, self._level if re.match(_GOES_ON, prompt) else 0)
            level = max(LEVELS.index(name), least)
            why = f"A {name} request ({score:.2f})" if LEVELS[level] == name else "As before"
            await self._use(context, level, "After a failure" if level == self._floor > 0 else why)
        self._in_turn = True
        return prompt

    async def before_model(self, context: Context) -> None:
        if self._failed:
            self._failed = False
            await self._escalate(context)

    async def on_model_error(self, context: Context, error: ModelError) -> bool:
        return await self._escalate(context)

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.Note) and event.topic in FAILURE_TOPICS:
            self._failed = True
        elif isinstance(event, ev.TurnComplete):
            self._in_turn = self._failed = False
            self._floor = (self._stronger() or self._level) if event.outcome == "failed" else 0

    async def _escalate(self, context: Context) -> bool:
        level = self._stronger()
        return level is not None and await self._use(context, level, "After a failure")

    def _stronger(self) -> int | None:
        above = enumerate(self._tiers())
        return next((at for at, tier in above if at > self._level and tier != self._tier), None)

    async def _use(self, context: Context, level: int, why: str) -> bool:
        """Whether the model is now another."""
        if self._overruled:
            return False
        tier, before, self._level = self._tiers()[level], _present(context), level
        if tier != self._tier:
            try:
                await self._switch(context, tier)
                self._tier = tier
            except KthuluError as error:
                text = f"Staying with {before[0]}: the model for solve.{LEVELS[level]} failed."
                context.emit(ev.Notice(f"{text} {error}", "warning"))
        self._model = _present(context)
        if self._model != before:
            context.emit(ev.Notice(f"{why}: using {self._model[0]}."))
        return self._model != before

    def _tiers(self) -> tuple[Tier, ...]:
        settings = self._settings()
        return settings.simple, settings.moderate, settings.complex


def _present(context: Context) -> tuple[str, str]:
    return context.state.profile.name, context.state.profile.base_url
