"""`/model`: shows the session's model, or goes on with another."""

from collections.abc import Sequence

from kthulu.app.connect import address, probe, runs_embedded
from kthulu.protocol.extension import Command, Context, Extension
from kthulu.services import Services
from kthulu.services.models import Models


def create(services: Services) -> list[Extension]:
    return [ModelCommand(services.models)]


class ModelCommand(Extension):
    def __init__(self, models: Models) -> None:
        self._models = models

    def commands(self) -> Sequence[Command]:
        return (Command("model", "Show the model, or switch to a name or a URL", self._run),)

    async def _run(self, context: Context, wanted: str) -> str:
        if "://" in wanted:  # the key was meant for the other server
            await self._models.switch(context, base_url=wanted, model=None, api_key=None)
        elif wanted and runs_embedded(wanted) and wanted not in await self._offered():
            await self._models.switch(context, base_url=None, model=wanted)
        elif wanted:
            await self._models.switch(context, model=wanted)
        profile = (await context.connect()).profile
        where = profile.base_url or "the embedded engine"
        text = f"{profile.name} on {where}: {profile.driver}, {profile.window:,} tokens."
        others = [] if wanted else [name for name in await self._offered() if name != profile.name]
        return f"{text}\nAlso there: {', '.join(others)}" if others else text

    async def _offered(self) -> list[str]:
        settings = self._models.settings
        if not settings.base_url:
            return []
        return [each.name for each in (await probe(address(settings, settings.base_url))).models]
