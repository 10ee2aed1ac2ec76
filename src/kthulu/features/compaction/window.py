"""Learns the real window from a server that refuses a request, and remembers it in the log."""

from msgspec.structs import replace

from kthulu.protocol.events import WindowLearned
from kthulu.protocol.extension import Context
from kthulu.protocol.model import Profile
from kthulu.services.models import Models

MIN_GUESS = 2048


class WindowLearner:
    def __init__(self, models: Models) -> None:
        self._models = models
        self._checked: Profile | None = None
        self._claim = ("", "", 0)

    async def recall(self, context: Context) -> None:
        """Applies a window learned earlier, if the claimed size is still the same."""
        if (profile := context.state.profile) is self._checked:
            return
        self._claim = profile.name, profile.base_url, profile.window if profile.window_known else 0
        lessons = (e for e in context.state.events if isinstance(e, WindowLearned))
        learned = {(e.model, e.base_url, e.claimed): e.window for e in lessons}
        if self._claim in learned:
            await self._resize(context, learned[self._claim])
        self._checked = context.state.profile

    async def learn(self, context: Context, named: int | None, used: int) -> bool:
        """Shrinks the window after an overflow. Returns False if the token count was at fault."""
        profile = context.state.profile
        if not named and (profile.server == "ollama" or not profile.base_url):
            return False  # these load the window that they are asked for
        # Without a figure, go below the refused request, but never by more than half at once:
        # the server may have counted the longest reply against the window too.
        guess = max(min(used, profile.window) * 9 // 10, profile.window // 2, MIN_GUESS)
        window = named or guess
        if window >= profile.window:
            return False
        await self._resize(context, window)
        self._checked = context.state.profile
        context.emit(WindowLearned(*self._claim, window))
        found = f"is {window:,} tokens, not" if named else "is smaller than"
        cure = "" if named else f" Trying {window:,}; --context-window sets it."
        context.warn(f"The server's window {found} {profile.window:,}.{cure}")
        return True

    async def _resize(self, context: Context, window: int) -> None:
        models = self._models
        chosen = models.settings.context_window
        await models.switch(context, context_window=window)
        # What was learned of this model must not pass to the next one that /model picks.
        models.settings = replace(models.settings, context_window=chosen)
