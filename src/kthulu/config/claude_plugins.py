"""Finds the plugins that the user has installed for Claude Code, and the files that they hold."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import Any

from msgspec import Struct

from kthulu.config import project
from kthulu.config.home import claude_home, home
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json

CLAIMS = "plugins"
"""The plugins that a repository turns on or off are listed under this name among its claims."""
MANIFEST = ".claude-plugin/plugin.json"
_DEFAULT_FILES = {"hooks": "hooks/hooks.json", "mcpServers": project.MCP}


class ClaudePlugin(Struct, frozen=True):
    id: str
    """The id is `NAME@MARKETPLACE`."""
    root: Path
    manifest: Json = {}
    enabled: bool = True
    problem: str = ""

    @property
    def name(self) -> str:
        written = str(self.manifest.get("name") or self.id.partition("@")[0])
        return "-".join(re.findall(r"[\w.-]+", written))

    @property
    def data(self) -> Path:
        """Return the folder for the plugin's state, which is apart from Claude Code's."""
        return home() / "plugins" / re.sub(r"[^\w-]", "-", self.id)

    @property
    def variables(self) -> dict[str, str]:
        return {"CLAUDE_PLUGIN_ROOT": str(self.root), "CLAUDE_PLUGIN_DATA": str(self.data)}

    def expand(self, text: str) -> str:
        return re.sub(r"\$\{(\w+)\}", lambda found: self.variables.get(found[1], found[0]), text)

    def paths(self, kind: str) -> list[Path]:
        """List the files and folders that hold its `skills`, `commands`, `hooks` and so on."""
        named = [each for each in _listed(self.manifest.get(kind)) if isinstance(each, str)]
        default = _DEFAULT_FILES.get(kind, kind)
        if kind == "skills" and not (named or os.path.isdir(self.root / kind)):
            default = "SKILL.md"
        # A marketplace that holds several plugins in one folder gives each only some skills.
        adds = kind in _DEFAULT_FILES or (kind == "skills" and "source" not in self.manifest)
        named += [default] if adds or not named else []
        paths = dict.fromkeys(Path(os.path.normpath(self.root / each)) for each in named)
        return [each for each in paths if each.is_relative_to(self.root) and os.path.exists(each)]

    def tables(self, kind: str) -> Iterator[tuple[Path, Any]]:
        """Yield its `hooks` or `mcpServers` with the file of each. This may raise UsageError."""
        inline = (each for each in _listed(self.manifest.get(kind)) if isinstance(each, dict))
        yield from ((self.root / MANIFEST, each.get(kind, each)) for each in inline)
        for path in self.paths(kind):
            values = project.read_json(path)
            yield path, values.get(kind, values)


def installed(folder: Path) -> list[ClaudePlugin]:
    """List the plugins for this folder, each on or off as the user's own files have it."""
    registry = claude_home() / "plugins/installed_plugins.json"
    try:
        roots = dict(_registered(registry, folder))
        for skills in (home() / "skills", claude_home() / "skills"):
            for name in sorted(Path(p).parts[0] for p in glob(f"*/{MANIFEST}", root_dir=skills)):
                roots.setdefault(f"{name}@skills-dir", (skills / name, None))
        chosen = _switches(claude_home() / "settings.json") if roots else {}
        local = _project_switches(folder) if roots else {}
    except UsageError as error:
        return [ClaudePlugin("", registry, {}, False, f"{error} No plugin is read until then.")]
    found = []
    for id, (root, for_project) in roots.items():
        # A plugin that was installed for this project is the user's choice, trusted or not.
        enabled = local.get(id, chosen.get(id)) if for_project else chosen.get(id)
        try:
            manifest = _manifest(id, root)
        except UsageError as error:
            found.append(ClaudePlugin(id, root, {}, False, "" if enabled is False else str(error)))
            continue
        default = manifest.get("defaultEnabled") is not False
        found.append(ClaudePlugin(id, root, manifest, default if enabled is None else enabled))
    return found


def enabled(folder: Path, trusted: Json) -> list[ClaudePlugin]:
    """List the plugins that are on, given the repository's `claims` that the user trusts."""
    return [each for each in installed(folder) if trusted.get(each.id, each.enabled)]


def claims(folder: Path) -> dict[str, Json]:
    """Collect the repository's changes to which plugins are on, as each adds or removes hooks."""
    if not (wanted := _project_switches(folder)):
        return {}
    usable = (each for each in installed(folder) if each.manifest)
    changed = (each for each in usable if wanted.get(each.id, each.enabled) != each.enabled)
    return {CLAIMS: {each.id: not each.enabled for each in changed}}


def _registered(registry: Path, folder: Path) -> Iterator[tuple[str, tuple[Path, object]]]:
    """Yield each id with its folder and its project. A project's own install comes last."""
    plugins = project.read_json(registry).get("plugins") if os.path.exists(registry) else None
    for id, installs in plugins.items() if isinstance(plugins, dict) else ():
        records = [each for each in _listed(installs) if isinstance(each, dict)]
        for each in sorted(records, key=lambda each: bool(each.get("projectPath"))):
            path, scope = each.get("installPath"), each.get("projectPath")
            applies = not scope or folder.is_relative_to(os.path.realpath(str(scope)))
            if applies and isinstance(path, str):
                yield id, (registry.parent / os.path.expanduser(path), scope)


def _manifest(id: str, root: Path) -> Json:
    """Read a plugin's manifest or, if it has none, its entry in its marketplace."""
    if not os.path.isdir(root):
        raise UsageError(f"The plugin {id} is missing from {root}. Install it again.")
    name, _, marketplace = id.partition("@")
    if os.path.exists(root / MANIFEST):
        return {"name": name} | project.read_json(root / MANIFEST)
    for top in (root, claude_home() / "plugins/marketplaces" / marketplace):
        with suppress(UsageError):
            listing = project.read_json(top / ".claude-plugin/marketplace.json")
            for entry in _listed(listing.get("plugins")):
                if isinstance(entry, dict) and entry.get("name") == name:
                    return entry
    return {"name": name}


def _project_switches(folder: Path) -> dict[str, bool]:
    paths = filter(None, (project.nearest(folder, name) for name in project.CLAUDE))
    return {id: on for path in paths for id, on in _switches(path).items()}


def _switches(path: Path) -> dict[str, bool]:
    """Read `enabledPlugins`, in which a list of versions also means that a plugin is on."""
    written = project.read_json(path).get("enabledPlugins") if os.path.exists(path) else None
    pairs = written.items() if isinstance(written, dict) else ()
    return {id: str(on).strip().lower() not in ("false", "0", "no", "off") for id, on in pairs}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
