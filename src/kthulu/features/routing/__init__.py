"""Gives each request to the model for its tier, and to a stronger one after a failure."""

from kthulu.config.settings import Settings, Tier
from kthulu.core.choice import choose
from kthulu.core.prompts import read_prompt
from kthulu.features import FAILURE_TOPICS
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, ModelError
from kthulu.protocol.extension import Context, Extension
from kthulu.services import Services
from kthulu.services.models import for_tier

LEVELS = ("simple", "moderate", "complex")
_LEVEL_OF_SCORE = {"1": 0, "2": 0, "3": 1, "4": 2, "5": 2}
MAX_RATED = 2000
"""The model rates a prompt by this many of its first characters."""


def create(services: Services) -> list[Extension]:
    """There is no routing for a sub-agent, or where the user named a model for this run."""
    return [] if services.parent or "model" in services.models.named else [Router(services)]


class Router(Extension):
    def __init__(self, services: Services) -> None:
        self._models = services.models
        self._first: Settings | None = None
        """An empty tier means the model of these settings, which the session began with."""
        self._level = 0
        self._floor = 0
        """The lowest level for the next prompt, raised after a failed turn."""
        self._tier = Tier()
        self._model: tuple[str, str] | None = None
        """The session's model and server after the last prompt or switch."""
        self._in_turn = self._failed = self._overruled = False

    async def on_prompt(self, context: Context, prompt: str) -> str:
        # Whoever picks a model with /model means it.
        self._overruled |= self._model not in (None, _present(context))
        if not (self._in_turn or self._overruled) and set(self._tiers()) != {Tier()}:
            await self._route(context, prompt)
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

    async def _route(self, context: Context, prompt: str) -> None:
        """The present model rates the prompt. Without a usable answer, it keeps the work."""
        question = read_prompt(__file__, "complexity", prompt=prompt[:MAX_RATED])
        level = None
        if score := await choose(context, question, "score", list(_LEVEL_OF_SCORE)):
            level = _LEVEL_OF_SCORE[score]
            context.emit(ev.Complexity(int(score), LEVELS[level]))
        if self._floor > (level or 0):
            await self._use(context, self._floor, "After a failure")
        elif level is not None:
            await self._use(context, level, f"A {LEVELS[level]} request ({score} of 5)")
        self._model = _present(context)

    async def _escalate(self, context: Context) -> bool:
        level = self._stronger()
        return level is not None and await self._use(context, level, "After a failure")

    def _stronger(self) -> int | None:
        above = enumerate(self._tiers())
        return next((at for at, tier in above if at > self._level and tier != self._tier), None)

    async def _use(self, context: Context, level: int, why: str) -> bool:
        """Switches to the model for a level, and returns whether that is another model."""
        if self._overruled:
            return False
        tier, before, self._level = self._tiers()[level], _present(context), level
        if tier != self._tier:
            try:
                self._first = self._first or self._models.settings
                await self._models.switch(context, **for_tier(self._first, tier))
                self._tier = tier
            except KthuluError as error:
                text = f"Staying with {before[0]}: the model for solve.{LEVELS[level]} failed."
                context.emit(ev.Notice(f"{text} {error}", "warning"))
        self._model = _present(context)
        if self._model != before:
            context.emit(ev.Notice(f"{why}: using {self._model[0]}."))
        return self._model != before

    def _tiers(self) -> tuple[Tier, ...]:
        settings = self._models.settings.solve
        return settings.simple, settings.moderate, settings.complex


def _present(context: Context) -> tuple[str, str]:
    return context.state.profile.name, context.state.profile.base_url
