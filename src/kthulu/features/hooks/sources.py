"""Finds the settings files in which hooks are written."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kthulu.config import project
from kthulu.config.claude_plugins import ClaudePlugin
from kthulu.config.home import claude_home, home
from kthulu.config.load import read_file
from kthulu.config.settings import HookSettings
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.messages import Json


class HookSource(Struct, frozen=True):
    name: str
    folder: Path
    """Its commands run in this folder."""
    path: Path | None = None
    events: Any = None
    env: Any = None
    scripts: dict[str, str] = {}
    """These are the fingerprints that the user trusted, by file name in the folder."""
    of_project: bool = False
    disables: bool = False
    problem: str = ""
    plugin: ClaudePlugin | None = None


def sources(
    settings: HookSettings,
    root: Path,
    honoured: Callable[[str], Json],
    plugins: Sequence[ClaudePlugin],
) -> list[HookSource]:
    """Returns the user's, then the project's. `honoured` gives the trusted part of a file."""
    if not settings.enabled:
        return []
    theirs = []
    if settings.claude:
        theirs = [*_claude_sources(root, honoured), *_plugin_sources(root, plugins)]
    if any(source.disables for source in theirs):
        theirs = []
    found = [*theirs, *_kthulu_sources(settings, root, honoured)]
    found.sort(key=lambda source: source.of_project)
    return [source for source in found if source.events or source.env or source.problem]


def built_in(settings: HookSettings) -> list[str]:
    chosen = {
        "format": settings.format,
        f"protect {', '.join(settings.protect)}": settings.protect,
        "block_secrets": settings.block_secrets,
    }
    return [name for name, on in chosen.items() if on and settings.enabled]


def _claude_sources(root: Path, honoured: Callable[[str], Json]) -> Iterator[HookSource]:
    path = claude_home() / "settings.json"
    if os.path.exists(path):
        try:
            values = {key.strip().lower(): value for key, value in project.read_json(path).items()}
            events, env, off = map(values.get, ("hooks", "env", "disableallhooks"))
            yield HookSource(_shown(path), root, path, events, env, disables=off is True)
        except KthuluError as error:
            yield HookSource(_shown(path), root, problem=str(error))
    for name in project.CLAUDE:
        if claims := honoured(name):
            yield _of_project(name, root, claims, claims.get("hooks"))


def _plugin_sources(root: Path, plugins: Sequence[ClaudePlugin]) -> Iterator[HookSource]:
    for plugin in plugins:
        name = f"the plugin {plugin.name}"
        try:
            for path, events in plugin.tables("hooks"):
                yield HookSource(name, root, path, events, plugin=plugin)
        except KthuluError as error:
            yield HookSource(name, root, problem=str(error))


def _kthulu_sources(
    settings: HookSettings, root: Path, honoured: Callable[[str], Json]
) -> Iterator[HookSource]:
    """Reads each file anew, since merged settings keep only one list of hooks for an event."""
    path, own = home() / "config.toml", {}
    if settings.events and path.exists():
        try:
            own = read_file(path).get("hooks", {}).get("events", {})
            yield HookSource(_shown(path), root, path, own)
        except KthuluError as error:
            yield HookSource(_shown(path), root, problem=str(error))
    claims = honoured(project.OWN)
    if shared := claims.get("hooks", {}).get("events", {}):
        yield _of_project(project.OWN, root, claims, shared)
    given = {k: v for k, v in settings.events.items() if v not in (own.get(k), shared.get(k))}
    yield HookSource("the settings", root, events=given)


def _of_project(name: str, root: Path, claims: Json, events: Any) -> HookSource:
    path = project.nearest(root, name)
    folder, env = path.parents[1] if path else root, claims.get("env")
    off = claims.get("disableallhooks") is True
    return HookSource(name, folder, path, events, env, claims.get("scripts", {}), True, off)


def with_scripts_present(source: HookSource, origin: Path) -> HookSource:
    """Moves a hook to the user's folder if its script is uncommitted, and so not in a worktree."""
    from kthulu.config.hook_scripts import fingerprint

    marks = {name: fingerprint(source.folder / name) for name in source.scripts}
    path = project.nearest(origin, source.name) if marks != source.scripts else None
    return replace(source, folder=path.parents[1], path=path) if path else source


def _shown(path: Path) -> str:
    own = os.path.expanduser("~")
    return f"~/{path.relative_to(own)}" if path.is_relative_to(own) else str(path)
