import json
import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

import click
import msgspec

from kthulu.app.session import idle_services, project_folder
from kthulu.config.home import home
from kthulu.config.load import SettingsSources
from kthulu.config.settings import Settings
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import one_line, printable

_SECRET = re.compile(r"(?:^|[._])(?:key|token|secret|password)$")
_IN_URL = re.compile(r"(?<=://)[^/\s]*(?=@)|^[^/\s:]+:[^/\s]*(?=@)|(?<=\?)\S+")


def _complete_key(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name, _ in _flatten(msgspec.to_builtins(Settings())) if name.startswith(typed)]


@click.command(
    epilog="\b\nExamples:\n  kthulu config\n  kthulu config terminal\n  kthulu config base_url"
)
@click.argument("key", required=False, shell_complete=_complete_key)
@click.option("--trust", is_flag=True, help="Honour this repository's settings.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
def command(key: str | None, trust: bool, as_json: bool) -> None:
    """Show each setting, its value and where that came from. KEY picks a setting or a table."""
    sources = SettingsSources(folder := project_folder(), trust=trust)
    loaded, typos = sources.loaded(), []
    with suppress(KthuluError):  # settings that no session could start with are shown too
        typos = sources.misspelled_tools(idle_services(folder, sources).tool_names())
    for warning in (*loaded.warnings, *typos):
        click.echo(f"kthulu: {printable(warning)}", err=True)
    values = dict(_flatten(msgspec.to_builtins(loaded.settings)))
    names = _matching_keys(key, list(values)) if key else list(values)
    shown = {name: _redact(name, values[name]) for name in names}
    lines = {name: f"{name} = {_format_value(value)}" for name, value in shown.items()}
    column = max((len(line) for line in lines.values() if len(line) <= 44), default=0)
    for name, line in lines.items():
        origin = loaded.origins.get(name, "default")
        if as_json:
            click.echo(json.dumps({"key": name, "value": shown[name], "origin": origin}))
        else:
            line = click.style(printable(f"{line:<{column}}"), bold=origin != "default" or None)
            click.echo(line + click.style(printable(f"  # {origin}"), dim=True))
    if not key and not as_json:
        files = f"{home() / 'config.toml'}, or a project's .kthulu/config.toml"
        click.echo(printable(f"\nTo change one, edit {files}."))


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None or not prefix.startswith("models."):
            yield prefix + key, value


def _matching_keys(key: str, names: list[str]) -> list[str]:
    wanted = key.strip().lower().replace("-", "_")
    spelled = {name: name.lower().replace("-", "_") for name in names}
    if found := [name for name in names if f".{wanted}." in f".{spelled[name]}."]:
        return found
    known = {name.rpartition(".")[2]: name for name in names}
    known |= {each: each for name in names for each in (name, name.partition(".")[0])}
    near = get_close_matches(wanted[:200], known, n=1)
    hint = f"Did you mean {known[near[0]]}?" if near else "`kthulu config` lists them."
    raise UsageError(f"There is no setting {one_line(key, 60)}. {hint}")


def _redact(name: str, value: Any) -> Any:
    """Redact keys and URL credentials, since this output gets pasted into bug reports."""
    if isinstance(value, list | tuple):
        return [_redact(name, each) for each in value]
    if isinstance(value, dict):
        return {key: _redact(f"{name}.{key}", each) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    if _SECRET.search(name):
        return "(hidden)"
    return _IN_URL.sub("(hidden)", value) if "://" in value or name.endswith("url") else value


def _format_value(value: Any) -> str:
    return "(unset)" if value is None else json.dumps(value, ensure_ascii=False)
