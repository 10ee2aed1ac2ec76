"""Reports what works on this machine. It downloads, loads and changes nothing."""

import asyncio
import os
import platform
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from kthulu.app.connect import address, discovered, probe
from kthulu.app.embedded import downloaded_choice
from kthulu.app.features import MODULES
from kthulu.app.session import idle_services
from kthulu.boss import capacity, local
from kthulu.boss.engines import advice, locate
from kthulu.boss.hardware import GIB, Machine, machine
from kthulu.boss.library import local_models, names
from kthulu.config import extras
from kthulu.config.home import home
from kthulu.config.load import LoadedSettings, SettingsSources
from kthulu.config.settings import Settings
from kthulu.models import discovery
from kthulu.models.profiles import profile_for
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.messages import Json
from kthulu.protocol.text import size
from kthulu.protocol.version import VERSION
from kthulu.services import Services

SMALL_WINDOW = 16_384
Level = Literal["ok", "off", "warning", "error"]
_LEVELS: dict[bool | None, Level] = {True: "ok", None: "off", False: "warning"}


class Finding(Struct, frozen=True):
    topic: str
    text: str
    level: Level = "ok"


async def examine(folder: Path, flags: Json, *, trust: bool) -> list[Finding]:
    found = [Finding("Kthulu", f"{VERSION}, Python {platform.python_version()}"), _state_folder()]
    try:
        sources = SettingsSources(folder, flags, trust=trust)
        loaded = sources.loaded()
        services = idle_services(folder, sources)
    except KthuluError as error:
        return [*found, Finding("Settings", str(error), "error")]
    here = machine()
    found += [
        *_settings(loaded, sources.misspelled_tools(services.tool_names())),
        *_programs(),
        *_extras(),
        *_engine(loaded.settings, here),
    ]
    found += await asyncio.to_thread(list, _features(services))
    try:
        found += await _model(loaded.settings)
    except KthuluError as error:
        found.append(Finding("Model", str(error), "error"))
    return found


def _features(services: Services) -> Iterator[Finding]:
    for module in (each for each in MODULES.values() if hasattr(each, "findings")):
        try:
            for ok, text in module.findings(services):
                yield Finding(module.DOCTOR_TOPIC, services.shortened(text), _LEVELS[ok])
        except KthuluError as error:
            yield Finding(module.DOCTOR_TOPIC, str(error), "error")


def _state_folder() -> Finding:
    folder = home()
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        return Finding("State", f"{folder} cannot be written. Set KTHULU_HOME elsewhere.", "error")
    if nearest == folder and folder.stat().st_mode & 0o077:
        return Finding("State", f"Others can look into {folder}. Run chmod 700 on it.", "warning")
    free = shutil.disk_usage(nearest).free
    return Finding("State", f"{folder}, {size(free)} free", "ok" if free > GIB else "warning")


def _settings(loaded: LoadedSettings, typos: list[str]) -> Iterator[Finding]:
    sources = ", ".join(dict.fromkeys(loaded.origins.values()))
    yield Finding("Settings", f"from {sources}" if sources else "the defaults")
    yield from (Finding("Settings", text, "warning") for text in (*loaded.warnings, *typos))


def _programs() -> Iterator[Finding]:
    cures = {"git": "Install it.", "rg": "Grep is slower without it; install ripgrep."}
    for name, cure in cures.items():
        path = shutil.which(name)
        yield Finding(name, path) if path else Finding(name, f"Not on PATH. {cure}", "warning")


def _extras() -> Iterator[Finding]:
    if present := [name for name in extras.MODULES if extras.has(name)]:
        yield Finding("Extras", ", ".join(present))
    if absent := [name for name in extras.MODULES if name not in present]:
        text = f"Not installed: {', '.join(absent)}. What needs one says how to add it."
        yield Finding("Extras", text, "off")


def _engine(settings: Settings, here: Machine) -> Iterator[Finding]:
    gpus = ", ".join(g.name + f" ({size(g.memory)})" * bool(g.memory) for g in here.gpus)
    yield Finding("Machine", f"{here.cores} cores, {size(here.memory)}, {gpus or 'no GPU found'}")
    try:
        runs = locate.find(settings.engine)
    except KthuluError as error:
        yield Finding("Engine", str(error), "error")
        return
    boss = local.running()
    state = f"at {boss.url}" if boss else "not running"
    yield Finding("Engine", f"{advice.describe(runs)}; the boss is {state}")
    if unused := advice.report(runs, settings.engine.program, here):
        yield Finding("Engine", " ".join(unused), "warning")


async def _model(settings: Settings) -> list[Finding]:
    server = None
    if settings.base_url:
        server = await probe(address(settings, settings.base_url))
    elif settings.model and settings.boss.has(settings.model):
        return [Finding("Model", f"{settings.model}, as set under [boss]")]
    else:
        server = await discovered(settings)
    if server is None:
        best = str(downloaded_choice() or (await capacity.measure(settings)).choices()[0].name)
        name = names.parse(settings.model or best)
        if name.is_local or local_models.find(name):
            return [Finding("Model", f"{name}, on the embedded engine")]
        return [Finding("Model", f"{name} is not downloaded yet; kthulu will ask.", "warning")]
    if server.is_boss:  # its window is settled when it is loaded
        chosen = server.choose(settings.model).name
        return [Finding("Model", f"{chosen}, on the boss at {server.endpoint.url}")]
    served = await discovery.describe(server, server.choose(settings.model), load=False)
    profile = profile_for(served, server.kind, server.endpoint.url, settings.for_model(served.name))
    window = Finding("Window", f"{profile.window:,} tokens")
    if not profile.window_known:
        text = f"The server does not say; {window.text} are assumed. Give --context-window."
        window = Finding("Window", text, "warning")
    elif profile.window < SMALL_WINDOW:
        text = f"{window.text} is small for an agent. Load the model with 32,768 or more."
        window = Finding("Window", text, "warning")
    where = f"{profile.name} at {profile.base_url} ({profile.server}), {profile.driver} tool calls"
    return [Finding("Model", where), window]
