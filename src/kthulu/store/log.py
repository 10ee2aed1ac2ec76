"""Writes and reads a session's log, an append-only JSONL file with one writer."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Union

import msgspec

from kthulu.config.home import private_folder
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import BackgroundAgent, ChildStarted, Event, SessionStart, UserMessage
from kthulu.runtime import locks
from kthulu.store.migrations import migrated

FORMAT = 1


class Log:
    """Creates its file at the first prompt or agent, so an unused session leaves none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.past: list[Event] = []
        """The file held these events when it was opened."""
        self._descriptor: int | None = None
        self._unwritten = b""
        self._lines = 0
        self._wanted = False
        if path.exists():
            self._open()
            try:
                self._load()
            except BaseException:
                self.close()
                raise

    def append(self, event: Event) -> Event:
        """Writes an event, and returns it exactly as a reader will find it."""
        event = self.queue(event)
        self.flush()
        return event

    def queue(self, event: Event) -> Event:
        """Numbers an event, and keeps it in memory until a `flush` succeeds."""
        event = msgspec.structs.replace(event, seq=self._lines + 1)
        try:
            line = msgspec.json.encode(event)
        except UnicodeEncodeError:
            line = encoded(event)
            event = msgspec.json.decode(line, type=type(event))
        self._lines += 1
        self._unwritten += line + b"\n"
        self._wanted |= isinstance(event, UserMessage | ChildStarted | BackgroundAgent)
        return event

    def flush(self) -> None:
        if self._descriptor is None and self._wanted:
            self._open()
        try:
            while self._unwritten and self._descriptor is not None:
                self._unwritten = self._unwritten[os.write(self._descriptor, self._unwritten) :]
        except OSError as error:
            raise self._unwritable(error) from None

    def close(self) -> None:
        with suppress(KthuluError):  # the disk may have room again
            self.flush()
        self._wanted = False
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _load(self) -> None:
        data = self.path.read_bytes()
        lines = io.BytesIO(data).readlines()  # as readers do: a lone CR ends no line
        self.past = list(parse(lines, self.path))
        # Where lines were lost, a number that a rewind may name is still not given out twice.
        self._lines = max([len(lines), *(event.seq for event in self.past)])
        if data and not data.endswith(b"\n"):
            self._unwritten = b"\n"  # keeps a torn last line apart from the next event

    def _open(self) -> None:
        private_folder(self.path.parent)
        try:
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        except OSError as error:
            raise self._unwritable(error) from None
        try:
            is_ours = locks.lock(descriptor)
        except OSError as error:
            os.close(descriptor)
            raise KthuluError(
                f"Cannot lock the session log {self.path}: {error.strerror}. "
                "Set KTHULU_HOME to a folder on a local disk."
            ) from None
        if not is_ours:
            os.close(descriptor)
            raise KthuluError(
                f"Session {self.path.stem} is open in another kthulu. Quit that one first."
            )
        self._descriptor = descriptor

    def _unwritable(self, error: OSError) -> KthuluError:
        return KthuluError(
            f"Cannot write the session log {self.path}: {error.strerror}. "
            "Free some space or fix the folder's permissions, then go on with --continue."
        )


def read(path: Path) -> list[Event]:
    with path.open("rb") as lines:
        return list(parse(lines, path))


def parse(lines: Iterable[bytes], path: Path) -> Iterator[Event]:
    """Yields the events, skipping torn lines and kinds that this version does not know."""
    decoder = _decoder(tuple(Event.__subclasses__()))
    for line in lines:
        try:
            event = decoder.decode(line if line.isascii() else line.decode("utf-8-sig", "replace"))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            continue
        if isinstance(event, SessionStart) and event.format > FORMAT:
            raise KthuluError(f"{path} was written by a newer Kthulu. Upgrade to open it.")
        yield migrated(event)


@cache
def _decoder(kinds: tuple[type[Event], ...]) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(Union[kinds])  # noqa: UP007
