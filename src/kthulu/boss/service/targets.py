"""What a model's name means to the boss. A name never leads to a path or a download of its own."""

import os
from pathlib import Path

from msgspec.structs import replace

from kthulu.boss.engines import locate, tuned
from kthulu.boss.engines.launch import ModelSpec
from kthulu.boss.library import deployed, local_models, names
from kthulu.boss.wire import Join
from kthulu.config.home import home
from kthulu.config.settings import Settings, Upstream
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import one_line
from kthulu.runtime.http_errors import HttpError

Target = ModelSpec | tuple[Upstream, ...]


def model_names(settings: Settings) -> list[str]:
    upstreams = (each.model for each in settings.boss.upstreams)
    stored = (str(each.name) for each in local_models.list_all())
    return list(dict.fromkeys([*settings.boss.models, *upstreams, *stored]))


def resolve(settings: Settings, join: Join) -> Target:
    """Return what `join` names. Its owner-only fields are used, so check its key first."""
    wanted, boss = join.model.lower(), settings.boss
    name, path, adapter = join.model, Path(join.path), join.adapter
    if not join.path:
        if replicas := tuple(each for each in boss.upstreams if each.model.lower() == wanted):
            return replicas
        if named := [each for key, each in boss.models.items() if key.lower() == wanted]:
            name, path = _configured(named[0].model)
            if not os.path.isfile(path):
                raise UsageError(
                    f"{named[0].model}, named under [boss.models], is neither a GGUF file nor "
                    "downloaded. Correct it, or get it with `kthulu models pull`."
                )
            adapter = adapter or _adapter(named[0].adapter)
        elif stored := _downloaded(wanted):
            name, path = stored
        else:
            raise unknown(settings, join.model)
    warning = ""
    if not adapter:
        adapter, warning = deployed.adapter_for(path)
    elif adapter == deployed.NONE:
        adapter = ""
    # All that may be asked for are loaded, so that switching takes no restart.
    others = (_file(m.adapter) for m in boss.models.values() if _configured(m.model)[1] == path)
    adapters = tuple(filter(None, {adapter, *filter(os.path.isfile, others)}))
    engine = join.engine or settings.engine
    engine = tuned.apply(replace(engine, program=locate.find(engine)), path)
    window = join.window or settings.for_model(join.model).context_window
    return ModelSpec(name, path, engine, window, adapters, adapter, join.memory_mib, warning)


def unknown(settings: Settings, name: str) -> HttpError:
    available = ", ".join(model_names(settings)[:12]) or "none; `kthulu models pull` gets one"
    text = f"The boss has no model {one_line(name)!r}. It has: {available}."
    return HttpError(404, text, "model_not_found")


def loaded_as(settings: Settings, name: str) -> str:
    """Return the file of an engine's model, which has many names, or an upstream's one name."""
    if any(each.model == name for each in settings.boss.upstreams):
        return name
    named = settings.boss.models.get(name)
    return str(_configured(named.model if named else name)[1])


def _downloaded(wanted: str) -> tuple[str, Path] | None:
    for each in local_models.list_all():
        if wanted.lower() in (str(each.name).lower(), each.source.lower()):
            return str(each.name), each.path
    return None


def _configured(model: str) -> tuple[str, Path]:
    """Return the name and the file, which may be missing, of a model in the settings."""
    file = _file(model)
    return _downloaded(model) or _downloaded(file) or (file, names.parts_of(Path(file))[0])


def _adapter(written: str) -> str:
    return deployed.NONE if written.lower() == deployed.NONE else _file(written)


def _file(written: str) -> str:
    return written and str(home() / os.path.expanduser(written))
