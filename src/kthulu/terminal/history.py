"""Stores the prompts typed in each folder, for Up and Ctrl-R."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from prompt_toolkit.history import History

from kthulu.config.home import home, private_folder
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import well_formed

READ_BYTES = 4 << 20
MAX_ENTRY_LENGTH = 100_000


class _Entry(msgspec.Struct):
    v: int
    cwd: str
    text: str
    session: str = ""


class PromptHistory(History):
    """Appends one JSON line per prompt, so that several terminals can share the file."""

    def __init__(self, folder: Path, session: Callable[[], str] = str) -> None:
        super().__init__()
        self._session = session
        self._cwd, self._path = well_formed(str(folder)), home() / "history.jsonl"

    def load_history_strings(self) -> Iterator[str]:
        try:
            with self._path.open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - READ_BYTES, 0))
                lines = file.read().splitlines()
        except OSError:
            return
        decoder, seen = msgspec.json.Decoder(_Entry), set[str]()
        for line in reversed(lines):
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                entry = decoder.decode(line)
                if entry.cwd == self._cwd and entry.text not in seen:
                    seen.add(entry.text)
                    yield entry.text

    def store_string(self, string: str) -> None:
        if string.startswith(" ") or len(string) > MAX_ENTRY_LENGTH:  # a space hides it, as in bash
            return
        entry = _Entry(1, self._cwd, well_formed(string), self._session())
        line = msgspec.json.encode(entry) + b"\n"
        with suppress(OSError, KthuluError):  # no reason to hold up the prompt
            private_folder(self._path.parent)
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            with open(descriptor, "wb") as file:
                file.write(line)
