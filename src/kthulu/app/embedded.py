"""Connects to a model that a boss manages: the one named, or the best that this machine can run."""

import asyncio
import os
from pathlib import Path

from msgspec.structs import replace

from kthulu.app.engine_offer import offer
from kthulu.boss import catalogue
from kthulu.boss.engines import locate
from kthulu.boss.hardware import Machine, machine
from kthulu.boss.library import local_models, names
from kthulu.boss.library.obtain import Library
from kthulu.boss.model import BossModel
from kthulu.boss.wire import Join
from kthulu.config.settings import Settings
from kthulu.config.sizes import mebibytes
from kthulu.models.discovery import Server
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
    if not settings.model:  # the engine decides which model fits
        await offer(settings.engine, context, may_ask=may_ask)
    library, own = Library(context.emit, context.ask), settings.boss
    if settings.model and own.has(settings.model):
        name, path = settings.model, ""
    elif settings.model:
        parsed = names.parse(settings.model)
        name, path = str(parsed), str(await library.obtain(parsed))
    else:
        name, path = map(str, await _best(settings, library, context))
    if settings.model and not any(each.model == name for each in own.upstreams):
        await offer(settings.engine, context, may_ask=may_ask)
    memory = None if own.model_memory is None else mebibytes(own.model_memory, "boss.model_memory")
    join = replace(
        _join(name, settings, context, parent),
        path=path,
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


async def _best(settings: Settings, library: Library, context: Context) -> tuple[names.Name, Path]:
    name = downloaded_choice()
    if name is None:
        name, path = await library.best_for(await _usable_machine(settings, context))
    else:
        path = await library.obtain(name)
    if str(name) == catalogue.LAST_RESORT.name:
        text = f"Using {name}, which is {catalogue.LAST_RESORT.about}."
        context.warn(f"{text} `kthulu models` lists better ones.")
    return name, path


async def _usable_machine(settings: Settings, context: Context) -> Machine:
    """Describes the machine without the GPUs that the engine cannot use, and warns of those."""
    from kthulu.boss.engines import advice

    found = await asyncio.to_thread(machine)
    if warning := await asyncio.to_thread(advice.gpu_advice, locate.find(settings.engine), found):
        context.warn(warning)
    return replace(found, gpus=()) if warning else found


def downloaded_choice() -> names.Name | None:
    """Returns the best downloaded model: by the catalogue's order, and then by size."""
    order = [entry.name.lower() for entry in catalogue.ENTRIES[:-1]]

    def rank(model: local_models.LocalModel) -> tuple[int, int]:
        name = str(model.name).lower()
        return order.index(name) if name in order else len(order), -model.size

    models = [model for model in local_models.list_all() if not model.name.is_local]
    return min(models, key=rank).name if models else None
