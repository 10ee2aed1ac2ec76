"""Finds a project's `.env` files and others that hold secrets, and reads their values.

The parser is no loader. It reads every dialect at once, commented-out lines too, and gives each
value as the file spells it, which python-dotenv does not.
"""

import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from kthulu.workspace.generated import SKIPPED_FOLDERS
from kthulu.workspace.secrets import variables
from kthulu.workspace.secrets.variables import URL_PASSWORD, is_harmless, is_secret, random_words

MAX_FOLDERS = 20_000
MAX_FILE_BYTES = 1 << 20
NAME_FRAGMENTS = (
    *(".env", "flaskenv", ".vars", ".tfvars", ".key", ".pem", "secret", "credential", "account"),
    *(".npmrc", ".pypirc", ".netrc", ".pgpass", "id_rsa", "id_ed", "settings", ".mcp"),
)
"""Every secret file's name holds one of these, which is quicker to test than the patterns."""
_ENV_FILE = r"\.env(?:rc)?(?:[._~-].*)?|.*\.env(?:\.(?:local|bak))?|\.flaskenv|\.dev\.vars.*"
_OTHER_FILE = (
    r"\.secrets?|\.?(?:secrets?|credentials)\.(?:\w+\.)?(?:toml|ya?ml|json|ini|properties)"
    r"|\.(?:npmrc|pypirc|netrc|pgpass|git-credentials)|.*\.(?:tfvars|key|pem)|id_(?:rsa|ed25519)"
    r"|(?:local\.settings|settings\.local|\.mcp|service[_-]?account.*|client_secret.*)\.json"
)
_TEMPLATE = r"(?i)(?<![a-z])(?:example|sample|template|tpl|dist|schema)(?![a-z])|\.(?:py|[jt]s|md)$"
_SKIPPED = {*SKIPPED_FOLDERS, "site-packages", ".cache", "Library"}
_ASSIGNMENT = (
    r"(?m)(?:^[ \t#;-]*(?:(?:export|set|declare -x)[ \t]+)?|(?<=[{,])[ \t]*(?=\")|^//\S*/:)"
    r"[\"']?(?P<name>[A-Za-z_][\w.-]{0,200})[\"']?[ \t]*(?:[:?]?=|:(?=[ \t\"]))[ \t]*"
    r"(?:\"\"\"(?P<a>(?s:.*?))\"\"\"|'''(?P<b>(?s:.*?))'''"
    r"|(?:\"(?P<c>(?>(?:[^\"\\]|\\[\s\S])*))\"|'(?P<d>[^']*+)'|`(?P<e>[^`]*+)`)"
    r"(?=[ \t]*(?:$|[#,;}]))"
    r"|(?=[\[{][ \t]*(?:$|\"))|(?P<f>[^\n]*))"
)
_BY_POSITION = {
    "config": r"https?://([\w-]{20,})@",  # git's
    ".pgpass": r"(?m)^(?:[^:\n]*:){4}(.+)",
    ".netrc": r"\bpassword\s+(\S+)",
}
_REFERENCE = r"\$\{\{?[\w .]+\}\}?|\$[A-Z_][A-Z0-9_]*|\$\([^()]*\)"


@lru_cache(4096)
def is_secret_file(name: str) -> bool:
    if not any(each in name for each in NAME_FRAGMENTS):
        return False
    return bool(re.fullmatch(f"{_ENV_FILE}|{_OTHER_FILE}", name)) and not re.search(_TEMPLATE, name)


def secrets_in(file_name: str, text: str) -> Iterator[tuple[str, str]]:
    """Yields names and secret values. In a `.env` file, all that is not harmless counts."""
    is_env = bool(re.fullmatch(_ENV_FILE, file_name))
    if file_name.endswith(".pem") and "PRIVATE KEY" not in text:
        return
    for match in re.finditer(_ASSIGNMENT, text):
        name, value = match["name"], next(filter(None, match.group(*"abcdef")), "").strip()
        if match["f"]:
            value = re.split(r"(?:^|\s)#(?:\s|$)|\s#", value)[0].strip()
        if len(name) > 30 and name.isalnum() and not value.strip("="):
            continue  # the last line of a key
        is_prose = match[0].lstrip().startswith("#") and "=" not in match[0]
        literal = value if match["d"] else re.sub(_REFERENCE, "", value)
        if not re.search(r"\w", literal) and literal != value:
            continue
        literal = re.sub(r"://[^/\s]*:@", "://", literal)  # its password was a reference
        if is_env and not is_prose:
            counts = not is_harmless(name, literal) or variables.may_be_password(name, literal)
        else:
            counts = is_secret(name, literal)
        if counts:
            yield name, value
    yield from ((file_name.strip("."), value) for value in _unnamed(file_name, text))


def _unnamed(file_name: str, text: str) -> Iterator[str]:
    """Yields secrets outside assignments: a key's lines, a token in a comment or a URL."""
    urls = re.finditer(URL_PASSWORD, text)
    yield from (url[0] for url in urls if not re.search(_REFERENCE, url["it"]))
    if pattern := _BY_POSITION.get(file_name):
        yield from re.findall(pattern, text)
    elif not file_name.endswith((".json", ".tfvars")):
        # The last line of a key ends in `=`, and so reads as an assignment.
        rest = re.sub(_ASSIGNMENT, lambda found: found[0] if found[0].endswith("=") else "", text)
        words = re.findall(r"[\w+/=.-]{16,}", re.sub(r"\w+://\S*", "", rest))
        yield from (word for word in words if random_words(word) and "=" not in word.rstrip("="))


class SecretFileFinder:
    """Finds secret files, and lists a folder again only when it has changed."""

    def __init__(self) -> None:
        self._listed: dict[str, tuple[int, list[str], list[str]]] = {}

    def under(self, roots: Iterable[str]) -> list[str]:
        """Returns the secret files under the roots, the nearest first, ignored ones too."""
        found, waiting = list[str](), deque(roots)
        for _ in range(MAX_FOLDERS):
            if not waiting:
                break
            files, folders = self.within(waiting.popleft())
            found += files
            waiting += folders
        return found

    def within(self, folder: str) -> tuple[list[str], list[str]]:
        """Returns a folder's secret files and its subfolders."""
        try:
            changed = os.stat(folder).st_mtime_ns
            if (known := self._listed.get(folder)) and known[0] == changed:
                return known[1:]
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            return [], []
        files, folders = list[str](), list[str]()
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    files += [f"{entry.path}/config"] if entry.name == ".git" else []
                    folders += [entry.path] if entry.name not in _SKIPPED else []
                elif is_secret_file(entry.name):
                    files.append(entry.path)
        if any(entry.name in ("pyvenv.cfg", "CACHEDIR.TAG") for entry in entries):
            folders = []
        self._listed[folder] = (settled(changed), files, folders)
        return files, folders


def settled(changed_ns: int) -> int:
    """Returns a time that is safe to cache, or 0 while a second change could get the same."""
    return changed_ns if abs(time.time_ns() - changed_ns) > 50_000_000 else 0
