"""Connects to a model that a boss manages: the one named, or the best that this machine can run."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from kthulu.app.engine_offer import offer
from kthulu.boss import catalogue
from kthulu.boss.engines import locate
from kthulu.boss.engines.launch import AMPLE_WINDOW
from kthulu.boss.library import local_models, names
from kthulu.boss.library.obtain import Library
from kthulu.boss.model import BossModel
from kthulu.boss.wire import Join
from kthulu.config.settings import Settings
from kthulu.config.sizes import mebibytes
from kthulu.models.discovery import Server
from kthulu.protocol.errors import DoesNotFitError
from kthulu.protocol.extension import Context
from kthulu.workspace.workspace import Workspace


async def load_on_boss(
    server: Server | None, settings: Settings, context: Context, workspace: Workspace
) -> BossModel:
    """Loads the model on that boss or, without one, on the user's own."""
    parent, may_ask = workspace.parent, workspace.user.takes_offers
    if server:
        join = _join(server.choose(settings.model).name, settings, context, parent)
        return await BossModel(join, settings, server.endpoint).load(context.emit)
    load = partial(_load, settings, context, parent)
    library, own = Library(context.emit, context.ask), settings.boss
    if not settings.model:  # the engine decides which model fits
        await offer(settings.engine, context, may_ask=may_ask)
        return await _load_best(settings, context, library, load)
    name, path = settings.model, None
    if not own.has(name):
        parsed = names.parse(name)
        name, path = str(parsed), await library.obtain(parsed)
    if not any(each.model == name for each in own.upstreams):
        await offer(settings.engine, context, may_ask=may_ask)
    try:
        return await load(name, path)
    except DoesNotFitError as error:
        if path is None or not (smaller := await _smaller(settings, path)):
            raise
        raise DoesNotFitError(f"{error} `--model {smaller[0].name}` fits now.") from None


async def _load(
    settings: Settings, context: Context, parent: str, name: str, path: Path | None
) -> BossModel:
    own = settings.boss
    memory = None if own.model_memory is None else mebibytes(own.model_memory, "boss.model_memory")
    join = replace(
        _join(name, settings, context, parent),
        path=str(path or ""),
        adapter=_adapter(own.adapter),
        memory_mib=memory,
        # Found here, where it is known which parts of PATH a model can write to.
        engine=replace(settings.engine, program=locate.find(settings.engine)),
    )
    return await BossModel(join, settings).load(context.emit)


def _join(name: str, settings: Settings, context: Context, parent: str) -> Join:
    window, priority = settings.for_model(name).context_window, settings.boss.priority
    return Join(model=name, session=context.id, parent=parent, priority=priority, window=window)


def _adapter(written: str) -> str:
    """Returns the adapter's path, "" for the deployed adapter, or "none" for no adapter."""
    if written.lower() in ("", "none"):
        return written.lower()
    return os.path.abspath(os.path.expanduser(written))


async def _load_best(
    settings: Settings,
    context: Context,
    library: Library,
    load: Callable[[str, Path], Awaitable[BossModel]],
) -> BossModel:
    """Loads the best downloaded model or else the catalogue's, or a smaller one that fits now."""
    if name := downloaded_choice():
        path = await library.obtain(name)
    else:
        from kthulu.boss import capacity

        if (found := await capacity.measure(settings)).warning:
            context.warn(found.warning)
        name, path = await library.first_of(found.choices())
    while True:
        try:
            model = await load(str(name), path)
            break
        except DoesNotFitError as error:
            if not (smaller := await _smaller(settings, path)):
                raise
            context.warn(f"{error} {smaller[0].name} fits now, so Kthulu tries that.")
            name, path = await library.first_of(smaller)
    window, asked = model.profile.window, settings.for_model(str(name)).context_window
    if str(name) == catalogue.LAST_RESORT.name:
        text = f"Using {name}, which is {catalogue.LAST_RESORT.about}."
        context.warn(f"{text} `kthulu models` lists better ones.")
    elif window < AMPLE_WINDOW and not asked and catalogue.entry_for(str(name)):
        better = [each for each in await _smaller(settings, path) if each in catalogue.AUTOMATIC]
        cure = f"`--model {better[0].name}` leaves more room" if better else "Free some memory"
        context.warn(f"{name} has a window of only {window:,} tokens now. {cure}.")
    return model


async def _smaller(settings: Settings, model: Path) -> list[catalogue.CatalogueEntry]:
    """Returns the smaller models that fit now, with a good one that is downloaded first."""
    from kthulu.boss import capacity

    if settings.boss.model_memory or _adapter(settings.boss.adapter) not in ("", "none"):
        return []  # these were meant for that model
    size = sum(part.stat().st_size for part in names.parts_of(model))
    entries = (await capacity.measure(settings)).smaller_than(size)
    good = (each for each in entries if each in catalogue.AUTOMATIC)
    ready = [each for each in good if local_models.find(names.parse(each.name))]
    return ready[:1] or entries


def downloaded_choice() -> names.Name | None:
    """Returns the best downloaded model: by the catalogue's order, and then by size."""
    order = [entry.name.lower() for entry in catalogue.ENTRIES[:-1]]

    def rank(model: local_models.LocalModel) -> tuple[int, int]:
        name = str(model.name).lower()
        return order.index(name) if name in order else len(order), -model.size

    models = [model for model in local_models.list_all() if not model.name.is_local]
    return min(models, key=rank).name if models else None
