"""`/model`: shows the session's model, or goes on with another."""

from functools import partial

from kthulu.app.connect import address, probe, runs_embedded
from kthulu.protocol.extension import Command, Context
from kthulu.services import Services
from kthulu.services.models import Models


def create(services: Services) -> list[Command]:
    run = partial(_run, services.models)
    return [Command("model", "Show the model, or switch to a name or a URL", run)]


async def _run(models: Models, context: Context, wanted: str) -> str:
    if "://" in wanted:  # the key was meant for the other server
        await models.switch(context, base_url=wanted, model=None, api_key=None)
    elif wanted and runs_embedded(wanted) and wanted not in await _offered(models):
        await models.switch(context, base_url=None, model=wanted)
    elif wanted:
        await models.switch(context, model=wanted)
    profile = (await context.connect()).profile
    where = profile.base_url or "the embedded engine"
    text = f"{profile.name} on {where}: {profile.driver}, {profile.window:,} tokens."
    others = [] if wanted else [name for name in await _offered(models) if name != profile.name]
    return f"{text}\nAlso there: {', '.join(others)}" if others else text


async def _offered(models: Models) -> list[str]:
    settings = models.settings
    if not settings.base_url:
        return []
    return [each.name for each in (await probe(address(settings, settings.base_url))).models]
