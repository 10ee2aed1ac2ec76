"""Finds a project's `.env` files, and others that hold secrets, by their names."""

import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from kthulu.workspace.generated import SKIPPED_FOLDERS

FileKind = Literal["env", "data", "settings"]
"""The first two exist to hold secrets. Settings hold a few, among much else."""
MAX_FOLDERS = 200_000
MAX_FOLDERS_ELSEWHERE = 2000
MAX_FILE_BYTES = 8 << 20
MAX_NAMED_SETTINGS = 100
NAME_FRAGMENTS = (
    *(".env", "env.", "flaskenv", ".vars", ".tf", ".key", ".pem", "secret", "cred", "account"),
    *(".npmrc", ".pypirc", ".netrc", "token", "id_rsa", "id_e", "settings", ".mcp"),
    *(".pgpass", "passw", "_pass", "-pass", ".pass"),
)
"""Every secret file's path holds one of these, which is quicker to test than the patterns."""
_STAGE = r"(?:local|dev|development|test|stag(?:e|ing)|prod|production|bak|backup|old|orig)"
_DATA = r"(?:toml|ya?ml|json|ini|properties|txt|cfg|conf)"
_SECRETS = r"(?:.*[._-])?(?:secrets?|credentials|creds)"
_KINDS: dict[FileKind, str] = {
    "data": (
        rf"(?:{_SECRETS}(?:\.\w+|[_-]{_STAGE})?|\.env|.*\.env)\.{_DATA}|{_SECRETS}|.*\.tfvars"
        r"|(?:.*\.tfvars|local\.settings|service[_-]?account.*|client_secret.*)\.json"
        r"|(?:.*[._-])(?:(?:ht)?passw(?:or)?d|pass|token)(?:\.txt)?|(?:password|token)\.txt"
    ),
    "env": (
        rf"\.env(?:rc)?(?:[._~-].*)?|.*\.env(?:\.{_STAGE})*~?|env(?:\.{_STAGE})+|\.flaskenv"
        rf"|\.dev\.vars.*|{_SECRETS}\.sh"
    ),
    "settings": (
        r"\.(?:npmrc|pypirc|netrc|pgpass|git-credentials)|.*\.(?:key|pem|tfstate(?:\.backup)?)"
        r"|id_(?:rsa|ed25519|ecdsa)|(?:settings\.local|\.mcp|token)\.json|env\.sh"
    ),
}
SETTINGS_SUFFIXES = (".yml", ".yaml", ".toml", ".ini", ".json", ".properties", ".cfg", ".conf")
"""A file with one of these may hold a password, whatever its name."""
_TRANSLATIONS = r"(?i)/(?:_?locales?|i18n|l10n|langs?|translations)/|/messages\w*\.\w+$"
_FOLDERS = ("secrets", ".secrets")
_TEMPLATE = r"(?<![a-z])(?:example|sample|template|tpl|dist|schema)(?![a-z])|\.(?:py|[jt]s|md)$"
_SKIPPED = {*SKIPPED_FOLDERS, "site-packages", ".cache", "Library"}


@lru_cache(4096)
def file_kind(name: str, folder: str = "") -> FileKind | None:
    """Returns what kind of secret file has this name, in a folder of that name, if any."""
    name = name.lower()
    if not (folder in _FOLDERS or any(each in name for each in NAME_FRAGMENTS)):
        return None
    if re.search(_TEMPLATE, name):
        return None
    kinds: tuple[FileKind, ...] = ("settings", "data", "env")
    kind = next((each for each in kinds if re.fullmatch(_KINDS[each], name)), None)
    is_data = re.fullmatch(rf"(?!readme|makefile|license)\w[\w-]*(?:\.{_DATA})?", name)
    return kind or ("data" if folder in _FOLDERS and is_data else None)


def is_loosely_named(name: str) -> bool:
    """Returns True for `scan-secrets.yml` or `secrets/a.json`, which may be ordinary source."""
    return not re.match(r"\.|secrets?\b|credentials\b|.*\.(?:tfvars|env)|local\.", name.lower())


def is_secret_file(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    return file_kind(name, folder.rpartition("/")[2]) is not None


def is_settings_file(path: str) -> bool:
    """Returns True for an ordinary settings file, but not for a template or translated labels."""
    if not path.endswith(SETTINGS_SUFFIXES) or is_secret_file(path):
        return False
    near = "/".join(["", *path.split("/")[-4:]])
    return not (re.search(_TEMPLATE, os.path.basename(path)) or re.search(_TRANSLATIONS, near))


def settings_named_in(text: str, root: str) -> list[str]:
    if not any(suffix in text for suffix in SETTINGS_SUFFIXES):
        return []
    words = dict.fromkeys(re.findall(r"[\w.~/@+-]+", text))
    named = [word for word in words if word.endswith(SETTINGS_SUFFIXES)][:MAX_NAMED_SETTINGS]
    return [os.path.normpath(os.path.join(root, os.path.expanduser(word))) for word in named]


class SecretFileFinder:
    """Finds secret files, and lists a folder again only when it has changed."""

    def __init__(self) -> None:
        self._listed: dict[str, tuple[int, list[str], list[str]]] = {}
        self._settings: dict[str, list[str]] = {}

    def settings_files(self) -> Iterator[str]:
        """Yields the possible settings files in the folders listed so far, the nearest first."""
        return (path for paths in list(self._settings.values()) for path in paths)

    def under(self, roots: Iterable[str], limit: int = MAX_FOLDERS) -> list[str]:
        """Returns the secret files under the roots, the nearest first, ignored ones too."""
        found, waiting = list[str](), deque(roots)
        for _ in range(limit):
            if not waiting:
                break
            files, folders = self.within(waiting.popleft())
            found += files
            waiting += folders
        return found

    def named_in(self, text: str, root: str, *, is_call: bool) -> Iterator[str]:
        """Yields the secret files that a text names.

        A call may give the folder apart from the name, as `cd`, `find` and a wildcard do.
        """
        if not (mentions := [each for each in NAME_FRAGMENTS if each in text]):
            return
        lines = [line for line in text.split("\n") if any(each in line for each in mentions)]

        def paths(words: Iterable[str]) -> set[str]:
            short = (word for word in words if len(word) < 1000 and "\0" not in word)
            return {os.path.normpath(os.path.join(root, os.path.expanduser(w))) for w in short}

        words = {*lines[:1], *re.findall(r"[\w.~/+-][\w.~/@+-]*", " ".join(lines))}
        yield from filter(os.path.isfile, paths(filter(is_secret_file, words)))
        if not is_call:
            return
        words = set(re.findall(r"[\w.~/@*+-]+", re.sub(r"\$\{?HOME\b\}?", "~", text)))
        names = {word.rpartition("/")[2] for word in words if is_secret_file(word.replace("*", ""))}
        folders = paths(word.partition("*")[0] for word in words if names) - {root}
        for path in self.under(sorted(filter(os.path.isdir, folders)), MAX_FOLDERS_ELSEWHERE):
            if any(fnmatchcase(os.path.basename(path), name) for name in names):
                yield path

    def within(self, folder: str) -> tuple[list[str], list[str]]:
        """Returns a folder's secret files and its subfolders."""
        try:
            changed = os.stat(folder).st_mtime_ns
            if (known := self._listed.get(folder)) and known[0] == changed:
                return known[1:]
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            return [], []
        files, folders, settings = list[str](), list[str](), list[str]()
        name = last if (last := os.path.basename(folder)) in _FOLDERS else ""
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    files += [f"{entry.path}/config"] if entry.name == ".git" else []
                    folders += [entry.path] if entry.name not in _SKIPPED else []
                elif file_kind(entry.name, name):
                    files.append(entry.path)
                elif entry.name.endswith(SETTINGS_SUFFIXES):
                    settings.append(entry.path)
        if any(entry.name in ("pyvenv.cfg", "CACHEDIR.TAG") for entry in entries):
            folders = []
        self._listed[folder] = (settled(changed), files, folders)
        self._settings[folder] = settings
        return files, folders


def settled(changed_ns: int) -> int:
    """Returns a time that is safe to cache, or 0 while a second change could get the same."""
    return changed_ns if abs(time.time_ns() - changed_ns) > 50_000_000 else 0
