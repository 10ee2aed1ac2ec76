"""Where hooks are written."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kthulu.config import project
from kthulu.config.home import home
from kthulu.config.load import read_file
from kthulu.config.settings import HookSettings
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.messages import Json


class Source(Struct, frozen=True):
    name: str
    folder: Path
    """Where its commands run."""
    path: Path | None = None
    events: Any = None
    env: Any = None
    scripts: dict[str, str] = {}
    """The fingerprints that the user trusted, by name in the folder."""
    of_project: bool = False
    disables: bool = False
    problem: str = ""


def sources(settings: HookSettings, root: Path, honoured: Callable[[str], Json]) -> list[Source]:
    """The user's before the project's. `honoured` gives what counts of a repository's file."""
    if not settings.enabled:
        return []
    theirs = list(_theirs(root, honoured)) if settings.claude else []
    if any(source.disables for source in theirs):
        theirs = []
    found = sorted([*theirs, *_ours(settings, root, honoured)], key=lambda s: s.of_project)
    return [source for source in found if source.events or source.env or source.problem]


def _theirs(root: Path, honoured: Callable[[str], Json]) -> Iterator[Source]:
    folder = os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude"
    path = Path(os.path.expanduser(folder), "settings.json")
    if os.path.exists(path):
        try:
            values = {key.strip().lower(): value for key, value in project.read_json(path).items()}
            off = values.get("disableallhooks") is True
            yield Source(
                _shown(path), root, path, values.get("hooks"), values.get("env"), disables=off
            )
        except KthuluError as error:
            yield Source(_shown(path), root, problem=str(error))
    for name in project.CLAUDE:
        if claims := honoured(name):
            yield _of_project(name, root, claims, claims.get("hooks"))


def _ours(settings: HookSettings, root: Path, honoured: Callable[[str], Json]) -> Iterator[Source]:
    """Merged settings keep one list for an event, and the lists of all the files are wanted."""
    path, own = home() / "config.toml", {}
    if settings.events and path.exists():
        try:
            own = read_file(path).get("hooks", {}).get("events", {})
            yield Source(_shown(path), root, path, own)
        except KthuluError as error:
            yield Source(_shown(path), root, problem=str(error))
    claims = honoured(project.OWN)
    if shared := claims.get("hooks", {}).get("events", {}):
        yield _of_project(project.OWN, root, claims, shared)
    given = {k: v for k, v in settings.events.items() if v not in (own.get(k), shared.get(k))}
    yield Source("the settings", root, events=given)


def _of_project(name: str, root: Path, claims: Json, events: Any) -> Source:
    path = project.nearest(root, name)
    folder, env = path.parents[1] if path else root, claims.get("env")
    off = claims.get("disableallhooks") is True
    return Source(name, folder, path, events, env, claims.get("scripts", {}), True, off)


def at_hand(source: Source, origin: Path) -> Source:
    """A worktree lacks what is not committed. Hooks that need that run in the user's folder."""
    from kthulu.config.hook_scripts import fingerprint

    marks = {name: fingerprint(source.folder / name) for name in source.scripts}
    path = project.nearest(origin, source.name) if marks != source.scripts else None
    return replace(source, folder=path.parents[1], path=path) if path else source


def _shown(path: Path) -> str:
    own = os.path.expanduser("~")
    return f"~/{path.relative_to(own)}" if path.is_relative_to(own) else str(path)
