"""Replaces secret values in text by masks such as `[secret:api_key]`.

The values come from `.env` files and their kin, from the environment and from Kthulu's settings.
A value stays known for the session, even once its file is gone. Every event of a session passes
through here before it is logged, shown or sent, and so does what is saved for the model to read.
"""

import asyncio
import os
import re
import stat
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kthulu.config import secret
from kthulu.config.project import folders_to_repo_root, repo_root
from kthulu.config.settings import Settings
from kthulu.protocol import events as ev
from kthulu.protocol.messages import Image, Message, ToolDefinition, Usage
from kthulu.protocol.tool import Output
from kthulu.workspace.secrets import dotenv, variables
from kthulu.workspace.secrets.values import SecretValues
from kthulu.workspace.text import Text, is_binary

if TYPE_CHECKING:
    from kthulu.workspace.secrets.settings_files import Password

T = TypeVar("T")
_STREAMED = (ev.Token, ev.Thinking)
_NEVER_MASKED = (*_STREAMED, ev.Setup, ev.SessionStart, ev.InWorktree, Image, Usage, ToolDefinition)
_UNMASKED_FIELDS = {
    *("id", "call_id", "name", "topic", "kind", "role", "outcome", "level", "by", "seen"),
    *("v", "seq", "time", "seconds"),
}
_ASSIGNED = r"=(?<=[A-Z][A-Z0-9_]=)[\"']?([^\s\"'`\\]{4,4000})"
_LINE_START = r"(?:^|\n)(?:[+-]|\S+:)?(?:export )?$"
_MAY_QUOTE_PASSWORD = r"(?i)(?:pass|pw|secret|token|key|cred)\w{0,9}\W{0,2}[:=]|://\S{1,300}@"
MAX_SCANNED = 100_000
"""The names of secret files are looked for in this many characters of a text."""
MAX_ASSIGNMENTS = 500
MAX_ENCODED_BYTES = 1 << 20
MAX_SEARCHED_SETTINGS, MAX_SEARCHED_BYTES, MAX_NAMED_BYTES = 1000, 32 << 10, 1 << 20
"""A search reads this many ordinary settings files, up to this size. A named one may be larger."""
MAX_PUBLISHED_PASSWORDS = 20
"""Each costs a search of the project, and a tracked file with more is sample data."""


class Masker:
    def __init__(self) -> None:
        self._values = SecretValues(self._is_in_use)
        self._finder = dotenv.SecretFileFinder()
        self._roots: list[str] = []
        self._watched: list[str] = []
        """The roots and the folders above them are checked for new files at every masking."""
        self._files: dict[str, object] = {}
        self._settings_seen: dict[str, object] = {}
        """Of these ordinary settings files, those that hold a password are in `_files` too."""
        self._tracked: dict[Path, set[str]] = {}
        """These are each repository's tracked settings files."""
        self._variables: dict[str, str] = {}
        """These environment variables have yet to be judged."""
        self._unmasked: tuple[str, ...] = ()
        self._passed: tuple[str, ...] = ()
        self._model_text: list[str] = []
        """A value that the model itself has written is no secret from it."""
        self._next_search, self._search_seconds = 0.0, 1.0
        self._lock = threading.RLock()
        self._last_output: list[str] = []
        """This is the latest tool output as masked, whose event need not be searched again."""

    def configure(self, roots: Iterable[Path], settings: Settings) -> None:
        """Adds roots to the earlier ones, since sub-agents share their parent's masker."""
        roots = list(roots)
        self._roots = list(dict.fromkeys([*self._roots, *map(str, roots)]))
        above = (str(folder) for root in roots for folder in (root, *folders_to_repo_root(root)))
        self._watched = list(dict.fromkeys([*self._watched, *above]))
        self._unmasked, self._next_search = settings.sandbox.unmasked, 0
        self._passed = settings.sandbox.variables
        with self._lock:
            self._variables = {
                name: value
                for name, value in os.environ.items()
                if len(value) >= 8 and not variables.is_listed(name, self._passed)
            }
            self._variables |= secret.find_all(msgspec.to_builtins(settings))

    def __call__(self, value: T) -> T:
        """Masks a text, an event or a request. The model's own words are left as they are."""
        if isinstance(value, _NEVER_MASKED):
            return value
        if isinstance(value, ev.AssistantMessage):
            self._model_text += _strings([call.arguments for call in value.calls])
            return value
        if not (texts := _strings(value)):
            return value
        with self._lock:
            if isinstance(value, ev.ToolResult):
                searched, self._last_output = self._last_output, []
                if texts == searched:
                    return value
            for text in texts:
                self._note_paths(text, is_call=isinstance(value, ev.ToolStarted))
                self._judge_variables(seen_in=text)
            if not isinstance(value, ev.ToolStarted):  # that holds only what the model wrote
                self._refresh()
            # What the user types is meant for the model, unless a file holds it too.
            if not isinstance(value, ev.UserMessage | ev.Queued):
                for text in texts:
                    self._note_assignments(text)
            masked: T = self._masked(value) if self._values else value
            if isinstance(value, Output):
                self._last_output = texts if masked is value else _strings(masked)
            return masked

    def file(self, path: Path, text: str) -> tuple[str, dict[str, str]]:
        """Returns a file's text as the model sees it, and what each mask in it stands for."""
        with self._lock:
            self._judge_variables()
            if dotenv.is_secret_file(str(path)):
                self._files.setdefault(str(path), None)
            self._note_settings([str(path)], dotenv.MAX_FILE_BYTES)
            self._refresh()
            self._note_assignments(text)
            return self._values.masked(text)

    def is_mask(self, text: str) -> bool:
        return self._values.is_mask(text)

    def values(self) -> set[str]:
        """Returns the values that are masked wherever they stand."""
        with self._lock:
            self._refresh()
            self._judge_variables()
            return self._values.everywhere()

    @property
    def search_is_due(self) -> bool:
        return time.monotonic() >= self._next_search

    async def search_if_due(self) -> None:
        """Searches if it is time to, in a thread unless the project has proved small."""
        if not self.search_is_due:
            return
        if self._search_seconds < 0.002:
            self.search()
        else:
            await asyncio.to_thread(self.search)

    def search(self) -> None:
        """Searches the whole project for secret files, using about 1% of a session's time."""
        started, is_first = time.thread_time(), not self._next_search
        found = self._finder.under(self._roots)
        found += (path for each in self._watched for path in self._finder.within(each)[0])
        with self._lock:
            self._files |= {path: None for path in found if path not in self._files}
            settings = islice(self._finder.settings_files(), MAX_SEARCHED_SETTINGS)
            self._note_settings(settings, MAX_SEARCHED_BYTES)
            self._judge_variables()
        spent = self._search_seconds = time.thread_time() - started
        self._next_search = time.monotonic() + spent * (10 if is_first else 100)

    def _refresh(self) -> None:
        for folder in self._watched:
            for path in self._finder.within(folder)[0]:
                if not path.endswith("/.git/config"):  # only a command shows it: `search` will do
                    self._files.setdefault(path, None)
        for path, known in self._files.items():
            with suppress(OSError):
                status = os.stat(path)
                stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
                # A password manager may serve one as a pipe, which reading would empty.
                if stat.S_ISREG(status.st_mode) and stamp != known:
                    self._read(Path(path))
                    self._files[path] = stamp if dotenv.settled(status.st_mtime_ns) else None

    def _judge_variables(self, seen_in: str | None = None) -> None:
        """Learns the environment's secrets. To start faster, `seen_in` limits it to a text's."""
        for name, value in list(self._variables.items()):
            if seen_in is None or (value in seen_in and not os.path.exists(value)):
                del self._variables[name]
                if variables.is_secret(name, value):
                    self._add(name, value)

    def _read(self, path: Path) -> None:
        from kthulu.workspace.secrets.file_values import secrets_in

        data, text = _content(path)
        if dotenv.is_settings_file(str(path)):
            for name, value, lead in self._passwords(path, text):
                # What the project's code or tests spell out too is an example.
                if not (self._may_be_published(path) and self._values.is_in_use(value)):
                    # A word such as the product's name must stay readable in the code.
                    is_word = bool(re.fullmatch(r"[A-Za-z_-]+", value))
                    self._add(name, value, lead, is_public=is_word and self._is_in_use(value))
            return
        if text.startswith("#!") and "." not in path.name[1:]:
            return  # a program with a name such as `rotate-secrets`
        kind = dotenv.file_kind(path.name, path.parent.name) or "settings"
        if kind == "data" and dotenv.is_loosely_named(path.name) and _is_tracked(path):
            kind = "settings"
        shown = {value for _, value in re.findall(r"(?m)^(\w+_(?:NAME|USER|DB))=\W?([\w-]+)", text)}
        added = [
            self._add(name, value, lead, is_public=is_ordinary or value in shown)
            for name, value, lead, is_ordinary in secrets_in(path.name, kind, text)
        ]
        if any(added):
            self._values.add_encoded(path.name.strip("."), data[:MAX_ENCODED_BYTES])

    def _note_settings(self, paths: Iterable[str], max_bytes: int) -> None:
        """Follows those of these ordinary settings files that hold a password."""
        for path in paths:
            with suppress(OSError, ValueError):
                status = os.stat(path)
                stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
                is_due = path not in self._files and self._settings_seen.get(path) != stamp
                if not (is_due and stat.S_ISREG(status.st_mode) and status.st_size <= max_bytes):
                    continue
                self._settings_seen[path] = stamp if dotenv.settled(status.st_mtime_ns) else None
                file = Path(path)
                if dotenv.is_settings_file(path) and self._passwords(file, _content(file)[1]):
                    self._files[path] = None

    def _passwords(self, path: Path, text: str) -> "list[Password]":
        """Returns those of an ordinary settings file, without a published one's examples."""
        from kthulu.workspace.secrets.settings_files import is_fixture, passwords_in

        if not ((found := passwords_in(text)) and self._may_be_published(path)):
            return found
        inside = min((str(path).removeprefix(root) for root in self._watched), key=len, default="")
        real = [each for each in found if not (each.may_be_made_up or is_fixture(inside))]
        return real[:MAX_PUBLISHED_PASSWORDS]

    def _may_be_published(self, path: Path) -> bool:
        """Returns False only for a file in a repository that does not track it."""
        if (top := repo_root(path.parent)) not in self._tracked:
            from kthulu.workspace import git

            patterns = (f"*{suffix}" for suffix in dotenv.SETTINGS_SUFFIXES)
            self._tracked[top] = set(git.rows_if_any(top, "ls-files", "-z", "--", *patterns))
        return not (top / ".git").exists() or os.path.relpath(path, top) in self._tracked[top]

    def _add(self, name: str, value: str, lead: str = "", *, is_public: bool = False) -> bool:
        if variables.is_listed(name, self._unmasked) or (name + lead, value) in self._values:
            return False
        if any(value in text and (len(value) >= 12 or name in text) for text in self._model_text):
            return False
        is_public = is_public or any(value in root.split("/") for root in self._roots)
        self._values.add(name, value, lead, is_public=is_public)
        return True

    def _is_in_use(self, word: str) -> bool:
        """Returns whether the model has written the word, or a file that is no secret holds it."""
        from kthulu.workspace import git

        if any(word in text for text in self._model_text):
            return True
        for root in map(Path, self._roots):
            is_tracked = os.path.exists(repo_root(root) / ".git")
            where = () if is_tracked else ("--no-index", "--exclude-standard")
            inside = (path for path in map(Path, self._files) if path.is_relative_to(root))
            others = (".", *(f":(exclude,literal){path.relative_to(root)}" for path in inside))
            with suppress(git.GitError):  # which is also how git says that it found nothing
                git.run(root, "grep", *where, "-qwF", "-e", word, "--", *others, seconds=2)
                return True
        return False

    def _note_paths(self, text: str, *, is_call: bool) -> None:
        """Learns any secret file that a call or its output names, wherever it is."""
        for root in self._roots:
            found = self._finder.named_in(text[:MAX_SCANNED], root, is_call=is_call)
            self._files |= {path: None for path in found if path not in self._files}
            named = dotenv.settings_named_in(text[:MAX_SCANNED], root)
            if named and (is_call or re.search(_MAY_QUOTE_PASSWORD, text)):
                self._note_settings(named, MAX_NAMED_BYTES)

    def _note_assignments(self, text: str) -> None:
        """Learns values after names such as `API_KEY=`, as git shows a deleted `.env`.

        One that is not random counts only on a line of its own, if the project does not use it.
        """
        for found in islice(re.finditer(_ASSIGNED, text), MAX_ASSIGNMENTS):
            before = text[max(found.start() - 200, 0) : found.start()]
            lead = before.rstrip("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")
            name, value = before[len(lead) :], found[1].rstrip(",;)]}")
            if (name, value) in self._values or re.search(r"[$(\[{<]", value):
                continue
            is_random = len(value) >= 12 and bool(variables.random_words(value))
            if not (is_random or re.search(_LINE_START, lead)):
                continue
            if not is_random and (quote := found[0][1]) in "\"'":
                value = text[found.start(1) : found.start(1) + 200].partition(quote)[0]
            if "\n" not in value and variables.is_secret(name, value):
                from kthulu.workspace.secrets.patterns import is_made_up

                if is_made_up(value) or self._values.masked(f"{name}={value}")[1]:
                    continue
                is_passed = variables.is_listed(name, self._passed)
                if is_random or not (is_passed or self._values.is_in_use(value)):
                    self._add(name, value, is_public=not is_random)

    def _masked(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._values.masked(value)[0]
        if isinstance(value, dict):
            return {key: self._masked(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._masked, value))
        fields = {name: self._masked(getattr(value, name)) for name in _fields(value)}
        return replace(value, **fields) if fields else value


def _content(path: Path) -> tuple[bytes, str]:
    with path.open("rb") as file:
        data = file.read(dotenv.MAX_FILE_BYTES)
    return data, "" if is_binary(data) else Text(data).content


def _is_tracked(path: Path) -> bool:
    from kthulu.workspace import git

    return bool(git.rows_if_any(path.parent, "ls-files", "-z", "--", f":(literal){path.name}"))


def _fields(value: object) -> tuple[str, ...]:
    """Returns the names of an object's fields that may hold a secret."""
    is_own = type(value) is Message and value.role == "assistant"
    kind: type = type(value)
    return () if is_own else _fields_of(kind)


@cache
def _fields_of(kind: type) -> tuple[str, ...]:
    if not issubclass(kind, Struct) or issubclass(kind, _NEVER_MASKED):
        return ()
    return tuple(name for name in kind.__struct_fields__ if name not in _UNMASKED_FIELDS)


def _strings(value: object) -> list[str]:
    found, waiting = list[str](), [value]
    for each in waiting:
        if not each:
            continue
        if isinstance(each, str):
            found.append(each)
        elif isinstance(each, (dict, list, tuple)):
            waiting += each.values() if isinstance(each, dict) else each
        else:
            waiting += [getattr(each, name) for name in _fields(each)]
    return found
