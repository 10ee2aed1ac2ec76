"""Reads a repository's settings files, both Kthulu's and other agents'."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from kthulu.config.home import home
from kthulu.config.rules import parse_rule
from kthulu.config.spelling import unknown_keys
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json

MAX_FILE_BYTES = 1 << 20
OWN = ".kthulu/config.toml"
CLAUDE = (".claude/settings.json", ".claude/settings.local.json")
MCP = ".mcp.json"
USER_MCP = "mcp.json"
"""The user's own MCP servers are in this file of KTHULU_HOME."""


def folders_to_repo_root(folder: Path) -> list[Path]:
    """List a folder and its parents up to the repository's root, if it is in one."""
    chain = [folder, *folder.parents]
    top = next((n for n, each in enumerate(chain) if os.path.exists(each / ".git")), 0)
    return chain[: top + 1]


def repo_root(folder: Path) -> Path:
    """Return the root of the folder's repository, or the folder itself if it is in none."""
    return folders_to_repo_root(folder)[-1]


def nearest(folder: Path, name: str) -> Path | None:
    for each in folders_to_repo_root(folder):
        path = each / name
        if os.path.exists(path) and path.parent.resolve() != home().resolve():
            return path
    return None


def read_text(path: Path) -> str:
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path} must be a plain file of at most 1 MiB. Fix or remove it.")
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Fix or remove it.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path} is not UTF-8 text, on line {line}. Save it as UTF-8.") from None
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Json:
    text = read_text(path)
    for ignored in (r"//[^\n]*|/\*.*?(?:\*/|\Z)", r",(?=\s*[}\]])"):  # as editors allow them
        outside_strings = re.compile(rf'("(?>(?:[^"\\\n]++|\\.)*)"?)|{ignored}', re.DOTALL)
        text = outside_strings.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    text = text.strip(" ").rstrip() or "{}"
    try:
        return msgspec.json.decode(text, type=Json)
    except (msgspec.DecodeError, RecursionError) as error:
        problem = str(error)
    if found := re.search(r" \(byte (\d+)\)$|truncated$", problem):
        before = text.encode()[: int(found[1]) if found[1] else None]
        line = before.count(b"\n") + 1
        problem = f"{problem[: found.start()] if found[1] else 'it ends too soon'}, on line {line}"
    hint = "Write each backslash twice, or use /." if "escape" in problem else "Correct its JSON."
    raise UsageError(f"Cannot read {path}: {problem}. {hint}")


def claude_settings(path: Path, warnings: list[str]) -> tuple[Json, Json]:
    """Return a `.claude` file's permissions as settings, and the part that needs trust."""
    values = {key.strip().lower(): value for key, value in read_json(path).items()}
    written = values.get("permissions") or {}
    if not isinstance(written, dict):
        raise UsageError(f'In {path}: permissions must be an object, like {{"deny": […]}}.')
    written = {key.strip().lower(): value for key, value in written.items()}
    warnings += (f"In {path}: {each}" for each in unknown_keys(values, written))
    lists = {
        key: _strings(written.get(key), f"In {path}: permissions.{key}")
        for key in ("deny", "ask", "allow", "additionaldirectories")
    }
    folders = [path.parents[1] / os.path.expanduser(d) for d in lists.pop("additionaldirectories")]
    lists["allow"] = list(_valid_allow_rules(lists["allow"], path, warnings))
    claims = {key: values.get(key) for key in ("hooks", "env", "disableallhooks")}
    claims |= {"allow": lists["allow"], "additionalDirectories": [str(each) for each in folders]}
    # These files are shared between machines, so a folder that is not on this one is no error.
    settings = {"permissions": lists, "add_dirs": [str(f) for f in folders if os.path.isdir(f)]}
    return settings, with_scripts({key: value for key, value in claims.items() if value}, path)


def with_scripts(claims: Json, path: Path) -> Json:
    """Add the hashes of the hooks' scripts, so that editing one withdraws trust."""
    if "hooks" not in claims:
        return claims
    from kthulu.config.hook_scripts import pinned

    scripts = pinned(claims["hooks"], path.parents[1])
    return claims | {"scripts": scripts} if scripts else claims


def _strings(value: object, where: str) -> list[str]:
    items: list[Any] = [] if value is None else value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise UsageError(f"{where} must be a list of strings.")
    return [_restore_backslashes(item) for item in items if item.strip()]


def _restore_backslashes(rule: str) -> str:
    """Restore backslashes that JSON read as escapes, as with the `\\t` in `Edit(src\\tests)`."""
    if not re.match(r"\s*(read|\w*edit|write)\s*\(", rule, re.IGNORECASE):
        return rule
    letters = dict(zip("\b\f\n\r\t", "bfnrt", strict=True))
    return re.sub(r"(?<=[^\s(])[\b\f\n\r\t](?=[\w.*])", lambda m: f"\\{letters[m[0]]}", rule)


def _valid_allow_rules(rules: list[str], path: Path, warnings: list[str]) -> Iterator[str]:
    """Drop invalid allow rules with a warning, since that only costs a question."""
    for rule in rules:
        try:
            yield parse_rule(rule).text
        except ValueError as error:
            warnings.append(f"In {path}: {error}")
