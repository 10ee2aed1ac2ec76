"""What a model's name means to the boss. A name never leads to a path or a download of its own."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from kthulu.boss.engines import locate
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
        named = [each for key, each in boss.models.items() if key.lower() == wanted]
        if named:
            name, path = _configured(named[0].model)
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
    others = (
        _file(each.adapter) for each in boss.models.values() if _is_same_file(each.model, path)
    )
    adapters = tuple(filter(None, {adapter, *filter(os.path.isfile, others)}))
    engine = join.engine or settings.engine
    engine = replace(engine, program=locate.find(engine))
    window = join.window or settings.for_model(join.model).context_window
    return ModelSpec(name, path, engine, window, adapters, adapter, join.memory_mib, warning)


def unknown(settings: Settings, name: str) -> HttpError:
    available = ", ".join(model_names(settings)[:12]) or "none; `kthulu models pull` gets one"
    text = f"The boss has no model {one_line(name)!r}. It has: {available}."
    return HttpError(404, text, "model_not_found")


def loaded_as(settings: Settings, name: str) -> str:
    """Return the file of an engine's model, which has many names, or an upstream's one name."""
    with suppress(UsageError):
        named = settings.boss.models.get(name)
        if not any(each.model == name for each in settings.boss.upstreams):
            return str(_configured(named.model if named else name)[1])
    return name


def _downloaded(wanted: str) -> tuple[str, Path] | None:
    for each in local_models.list_all():
        if wanted.lower() in (str(each.name).lower(), each.source.lower()):
            return str(each.name), each.path
    return None


def _configured(model: str) -> tuple[str, Path]:
    if stored := _downloaded(model) or _downloaded(_file(model)):
        return stored
    if os.path.isfile(path := _file(model)):
        return path, names.parts_of(Path(path))[0]
    raise UsageError(
        f"{model}, named under [boss.models], is neither a GGUF file nor downloaded. "
        "Correct it, or get it with `kthulu models pull`."
    )


def _is_same_file(model: str, path: Path) -> bool:
    try:
        return _configured(model)[1] == path
    except UsageError:
        return False


def _adapter(written: str) -> str:
    return deployed.NONE if written.lower() == deployed.NONE else _file(written)


def _file(written: str) -> str:
    return written and str(home() / os.path.expanduser(written))
