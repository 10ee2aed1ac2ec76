"""Reads and locks the stored records of evaluation and training."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import msgspec
from msgspec import Struct, field

from kthulu.config.home import home, private_folder, write_private
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.runtime import locks

FORMAT = 1
T = TypeVar("T")


class Run(Struct, kw_only=True):
    """Stores a named run as `run.json` in a folder of its own."""

    PARENT: ClassVar[str]
    """The runs' folders are at this path in `KTHULU_HOME`."""
    LISTED_BY: ClassVar[str]
    MAX_NAME_LENGTH: ClassVar[int]

    version: int = FORMAT
    name: str
    started: float = field(default_factory=time.time)

    @classmethod
    def folder_of(cls, name: str) -> Path:
        if len(name) > cls.MAX_NAME_LENGTH or not re.fullmatch(r"\w[\w.+=-]*", name):
            cure = f"Use up to {cls.MAX_NAME_LENGTH} letters, digits, . and -."
            raise UsageError(f"{name!r} cannot name a run. {cure}")
        return home() / cls.PARENT / name

    @classmethod
    def exists(cls, name: str) -> bool:
        return (cls.folder_of(name) / "run.json").exists()

    @classmethod
    def load(cls, name: str) -> Self:
        if not cls.exists(name):
            raise UsageError(f"There is no run {name!r}. `{cls.LISTED_BY}` names them.")
        run = read_versioned(cls.folder_of(name) / "run.json", cls, "Fix it, or remove its folder.")
        return msgspec.structs.replace(run, name=name)

    @classmethod
    def stored(cls, on_damage: Callable[[str], object] = lambda problem: None) -> list[Self]:
        """Returns the runs that can be read, the latest first."""
        found = []
        for path in (home() / cls.PARENT).glob("*/run.json"):
            try:
                found.append(cls.load(path.parent.name))
            except KthuluError as error:
                on_damage(str(error))
        return sorted(found, key=lambda run: run.started, reverse=True)

    @property
    def folder(self) -> Path:
        return self.folder_of(self.name)

    def save(self) -> None:
        write_private(self.folder / "run.json", msgspec.json.format(msgspec.json.encode(self)))


def read_versioned(path: Path, kind: type[T], cure: str) -> T:
    try:
        values = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if isinstance(version := values.get("version"), int) and version > FORMAT:
            raise KthuluError(f"{path} was written by a newer Kthulu. Upgrade to open it.")
        return msgspec.convert(values, kind)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise KthuluError(f"Cannot read {path}: {cause}. {cure}") from None


@contextmanager
def locked(path: Path, busy: KthuluError) -> Iterator[None]:
    """Holds a lock during the block, or raises `busy` if another process has it."""
    private_folder(path.parent)
    if (descriptor := locks.take(path)) is None:
        raise busy
    with os.fdopen(descriptor):
        yield
