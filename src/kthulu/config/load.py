"""Loads settings, where flags override the environment, then the project, then the user."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from kthulu.config import claude_plugins, project, skill_files
from kthulu.config.home import home
from kthulu.config.rules import parse_rule
from kthulu.config.settings import SAFE_WHEN_UNTRUSTED, Settings
from kthulu.config.spelling import unknown_tools
from kthulu.config.trust import Claims, Trust
from kthulu.config.validation import validate
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json

ENVIRONMENT = {
    "KTHULU_MODEL": "model",
    "KTHULU_BASE_URL": "base_url",
    "KTHULU_API_KEY": "api_key",
    "KTHULU_PUSH_URL": "service.push_url",
    "KTHULU_PUSH_TOKEN": "service.push_token",
}
_MERGED_LISTS = ("permissions.", "sandbox.", "add_dirs", "hooks.protect", "plugins.")
_ONLY_TIGHTEN = {"permissions": ("deny", "ask"), "sandbox": ("hidden",)}


class LoadedSettings(Struct, frozen=True):
    settings: Settings
    origins: dict[str, str]
    """This maps the dotted key of each non-default setting to where it was set."""
    warnings: tuple[str, ...]


class SettingsSources:
    """Reads each source once, so that what the user trusts is what takes effect."""

    def __init__(
        self,
        folder: Path,
        flags: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        *,
        trust: bool = False,
    ) -> None:
        self.warnings: list[str] = []
        self._layers: list[tuple[str, Json]] = []
        self._project_origins: set[str] = set()
        user = home() / "config.toml"
        if user.exists():
            self._layers.append((str(user), read_file(user)))
        self.trust = Trust(folder, self._read_project(folder), flag=trust)
        for variable, key in ENVIRONMENT.items():
            if value := os.environ.get(variable, "").strip():
                table, _, name = key.rpartition(".")
                values = {table: {name: value}} if table else {name: value}
                self._layers.append((variable, validate(values, variable)))
        for origin, each in (("settings", settings or {}), ("flag", flags or {})):
            given = {key: value for key, value in each.items() if value not in (None, (), {})}
            self._layers.append((origin, validate(given, "the arguments")))

    def loaded(self) -> LoadedSettings:
        """Merge the sources, leaving out project settings that still need trust."""
        merged: Json = {}
        origins: dict[str, str] = {}
        for origin, values in self._layers:
            if origin in self._project_origins and not self.trust.granted:
                values = _split(values)[0]
            _merge(merged, values, origin, origins)
        warnings = (*self.warnings, *self.withheld())
        return LoadedSettings(msgspec.convert(merged, Settings), origins, warnings)

    def misspelled_tools(self, tools: Sequence[str]) -> list[str]:
        """Return a warning for each permission rule that names none of the session's tools."""
        return [
            f"In {origin}: {warning}"
            for origin, values in self._layers
            for warning in unknown_tools(values.get("permissions", {}), tools)
        ]

    def withheld(self) -> list[str]:
        files = {} if self.trust.granted else self.trust.claims.files
        what = "; ".join(f"{', '.join(values)} in {name}" for name, values in files.items())
        return [f"Ignoring {what}. --trust honours them."] if files else []

    def _read_project(self, folder: Path) -> Claims:
        claims: dict[str, Json] = {}
        for name in (*project.CLAUDE, project.OWN):
            if path := project.nearest(folder, name):
                if name == project.OWN:
                    values = read_file(path)
                    claims[name] = project.with_scripts(_split(values)[1], path)
                else:
                    values, claims[name] = project.claude_settings(path, self.warnings)
                    _check_rules(values, path)
                self._layers.append((str(path), values))
                self._project_origins.add(str(path))
        if path := project.nearest(folder, project.MCP):
            try:
                claims[project.MCP] = {k: v for k, v in project.read_json(path).items() if v}
            except UsageError as error:  # it holds no deny rule, so work can go on without it
                self.warnings.append(str(error))
        claims |= skill_files.claims(folder) | claude_plugins.claims(folder)
        return Claims({name: values for name, values in claims.items() if values})


def load(
    folder: Path, flags: Mapping[str, Any] | None = None, *, trust: bool = False
) -> LoadedSettings:
    return SettingsSources(folder, flags, trust=trust).loaded()


def read_file(path: Path) -> Json:
    import tomllib

    try:
        values = validate(tomllib.loads(project.read_text(path)), str(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    _check_rules(values, path)
    return values


def _check_rules(values: Json, path: Path) -> None:
    for kind, rules in values.get("permissions", {}).items():
        for rule in rules:
            try:
                parse_rule(rule)
            except ValueError as error:
                raise UsageError(f"In {path}, permissions.{kind}: {error}") from None


def _split(values: Json) -> tuple[Json, Json]:
    """Split a project's settings into those that are safe and those that need trust."""
    safe: Json = {}
    rest: Json = {}
    for key, value in values.items():
        if key in _ONLY_TIGHTEN:
            safe[key] = {k: v for k, v in value.items() if k in _ONLY_TIGHTEN[key]}
            rest |= {f"{key}.{k}": v for k, v in value.items() if v and k not in safe[key]}
        elif key in SAFE_WHEN_UNTRUSTED and (key, value) != ("mode", "act"):
            safe[key] = value
        elif value not in ({}, []):
            rest[key] = value
    return safe, rest


def _merge(into: Json, values: Json, origin: str, origins: dict[str, str], path: str = "") -> None:
    for key, value in values.items():
        if isinstance(value, dict):
            _merge(into.setdefault(key, {}), value, origin, origins, f"{path}{key}.")
            continue
        if isinstance(value, list) and (path + key).startswith(_MERGED_LISTS):
            if not value:
                continue
            value = list(dict.fromkeys([*into.get(key, ()), *value]))
        into[key] = value
        origins[path + key] = origin
