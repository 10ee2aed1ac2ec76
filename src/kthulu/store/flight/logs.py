"""The store that is nothing but a folder of logs. It needs no database, and reads them all once."""

import asyncio
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from kthulu.config.home import home, private_folder
from kthulu.store.flight import beside, disk, interface, marks, tally, wire
from kthulu.store.flight.interface import EVERYTHING, Cells, UnknownSessionError
from kthulu.store.flight.records import (
    Detail,
    Failure,
    Filter,
    Line,
    Page,
    Query,
    Rating,
    Summary,
    ToolUse,
)
from kthulu.store.flight.tally import Slice, Tally
from kthulu.store.flight.wire import Position, Push, Receipt

T = TypeVar("T")


@dataclass
class _Read:
    """What is known of one log."""

    head: str
    tally: Tally
    words: str = ""
    at: Position = field(default_factory=Position)


_Session = dict[str, _Read]
"""By sub-agent."""


class LogStore:
    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder or home() / "sessions"
        self._known: dict[str, _Session] = {}
        self._lock = threading.Lock()

    async def sessions(self, query: Query = EVERYTHING) -> Page:
        return await self._run(lambda: self._sessions(query))

    async def session(self, id: str) -> Detail:
        return await self._run(lambda: self._detail(id))

    async def lines(
        self, id: str, *, agent: str = "", after: int = 0, limit: int = 1000
    ) -> list[Line]:
        return await self._run(lambda: self._lines(id, agent, max(after, 0), limit))

    async def cells(self, where: Filter) -> Cells:
        slices = await self._run(lambda: list(self._slices(where)))
        rows = [(id, s.day, s.model, project, *s.packed()) for id, project, s in slices]
        return Cells(*zip(*rows, strict=True))

    async def tools(self, where: Filter) -> list[ToolUse]:
        return await self._run(lambda: self._tools(where))

    async def failures(self, where: Filter) -> list[Failure]:
        return await self._run(lambda: self._failures(where))

    async def ingest(self, push: Push) -> Receipt:
        return await self._run(lambda: self._ingest(push))

    async def rate(self, id: str, rating: Rating) -> Rating:
        return await self._run(lambda: marks.rate(self._log(id), rating))

    async def delete(self, id: str) -> None:
        await self._run(lambda: self._delete(id, disk.head(self._log(id))))

    async def _run(self, work: Callable[[], T]) -> T:
        def alone() -> T:
            with self._lock:
                return work()

        return await asyncio.to_thread(alone)

    def _path(self, id: str) -> Path:
        return self._folder / f"{id}.jsonl"

    def _log(self, id: str) -> Path:
        if not (wire.is_name(id) and disk.head(self._path(id))):
            raise UnknownSessionError(id)
        return self._path(id)

    def _read(self, id: str) -> _Session:
        """Only what was added since the last time is read."""
        before, found = self._known.pop(id, {}), _Session()
        for agent, path in disk.logs(self._path(id)).items():
            head, read = disk.head(path), before.get(agent)
            if not head:
                continue
            if read is None or read.head != head or read.at.size > path.stat().st_size:
                read = _Read(head, Tally(is_agent=bool(agent)), id.casefold())
            while lines := [line[:-1] for line in disk.batch(path, read.at.size)]:
                said, read.at = read.tally.add(lines), read.at.beyond(lines)
                read.words = "" if agent else tally.with_words(read.words, said)
            found[agent] = read
        return self._known.setdefault(id, found) if "" in found else {}

    def _all(self, where: Filter) -> Iterator[tuple[str, _Session]]:
        project = tally.plain(where.project, 4096)
        for path in self._folder.glob("*.jsonl"):
            with suppress(OSError):  # deleted meanwhile, or not a file
                session = self._read(path.stem) if wire.is_name(path.stem) else {}
                if session and project in ("", session[""].tally.project):
                    yield path.stem, session

    def _slices(self, where: Filter) -> Iterator[tuple[str, str, Slice]]:
        for id, session in self._all(where):
            yield from ((id, session[""].tally.project, s) for s in _within(session, where))

    def _summary(self, id: str, read: _Read) -> Summary:
        log = self._path(id)
        origin = beside.read(beside.of(log, "origin"), str)
        host = os.uname().nodename if origin is None else origin
        return read.tally.summary(id, read.at.lines, host, marks.read(log), local=origin is None)

    def _sessions(self, query: Query) -> Page:
        words, timed = tally.words_of(query.words), query.since or query.until or query.model
        found = [
            self._summary(id, session[""])
            for id, session in self._all(query)
            if all(word in session[""].words for word in words)
            and query.status in (None, session[""].tally.status)
            and (not timed or _within(session, query))
        ]
        found = [each for each in found if query.rated in (None, each.rating is not None)]
        found.sort(key=lambda each: (each.updated, each.id), reverse=True)
        limit = min(max(query.limit, 0), interface.MOST_SESSIONS)
        return Page(found[max(query.offset, 0) :][:limit], len(found))

    def _detail(self, id: str) -> Detail:
        log, session = self._log(id), self._read(id)
        order = sorted(filter(None, session), key=lambda name: (session[name].tally.started, name))
        agents = [session[name].tally.agent(name, session[name].at.lines) for name in order]
        summary = self._summary(id, session[""])
        return Detail(**vars(summary), agents=agents, undone=marks.read(log).undone)

    def _lines(self, id: str, agent: str, after: int, limit: int) -> list[Line]:
        path = disk.logs(self._log(id)).get(agent)
        if path is None:
            raise UnknownSessionError(agent)
        found, size = list[Line](), 0
        limit = min(max(limit, 0), interface.MOST_LINES)
        for seq, data in enumerate(islice(_whole_lines(path, after), limit), after + 1):
            size += len(data)
            if found and size > interface.MOST_BYTES:
                break
            found.append(Line(seq, data))
        return found

    def _tools(self, where: Filter) -> list[ToolUse]:
        sums = defaultdict[str, Counter[str]](Counter)
        for _, _, each in self._slices(where):
            for name, counts in each.tools.items():
                sums[name].update(counts)
        found = [tally.tool_use(n, [s[k] for k in tally.TOOL_COUNTS]) for n, s in sums.items()]
        return sorted(found, key=lambda use: (-use.calls, use.name))[: interface.MOST_TOOLS]

    def _failures(self, where: Filter) -> list[Failure]:
        kinds = defaultdict[tuple[str, str], Counter[str]](Counter)
        for id, _, each in self._slices(where):
            for source, messages in each.failures.items():
                for message, count in messages.items():
                    kinds[source, message][id] += count
        found = [Failure(*kind, ids.total(), len(ids), max(ids)) for kind, ids in kinds.items()]
        found.sort(key=lambda each: (-each.count, each.source, each.message))
        return found[: interface.MOST_FAILURES]

    def _ingest(self, push: Push) -> Receipt:
        id, log = push.session, self._path(push.session)
        if self._tombstone(id, push.head).exists():
            return Receipt(deleted=True)
        origin = beside.of(log, "origin")
        head = disk.head(log)
        if head and (head != push.head or not origin.exists()):  # one from here has its writer
            raise wire.taken()
        if push.delete:
            self._delete(id, push.head)
            return Receipt(deleted=True, changed=bool(head))
        if not head and not push.begins:
            return Receipt()
        added = self._unseen(push)
        if not head:
            beside.write(origin, push.host)
        for path, lines in added.items():
            private_folder(path.parent)
            with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
                file.writelines(line + b"\n" for line in lines)
        before = marks.read(log)
        if (now := marks.merged(before, push.marks)) != before:
            beside.write(beside.of(log, "rating"), now.rating)
            beside.write(beside.of(log, "undone"), now.undone)
        positions = {agent: read.at for agent, read in self._read(id).items()}
        return Receipt(positions, changed=bool(added) or now != before)

    def _unseen(self, push: Push) -> dict[Path, list[bytes]]:
        """Every chunk is checked before any is written."""
        log, session, added = self._path(push.session), self._read(push.session), {}
        for chunk in push.chunks:
            path = log.with_suffix("") / "agents" / f"{chunk.agent}.jsonl" if chunk.agent else log
            at = session[chunk.agent].at if chunk.agent in session else Position()
            if lines := wire.unseen(chunk, at.lines, partial(_some_lines, path)):
                if path.exists():
                    os.truncate(path, at.size)  # a write that a crash tore
                added[path] = lines
        return added

    def _delete(self, id: str, head: str) -> None:
        if self._path(id).exists():
            disk.erase(self._path(id))
        self._known.pop(id, None)
        beside.write(self._tombstone(id, head), None)

    def _tombstone(self, id: str, head: str) -> Path:
        return self._folder / ".deleted" / wire.digest(f"{id} {head}".encode())


def _within(session: _Session, where: Filter) -> list[Slice]:
    since, until = str(where.since or ""), str(where.until or "~")
    model = tally.plain(where.model, 200)
    slices = (each for read in session.values() for each in read.tally.slices.values())
    return [each for each in slices if since <= each.day <= until and model in ("", each.model)]


def _whole_lines(path: Path, after: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        rest = islice(file, min(after, 1 << 31), None)
        yield from (line[:-1] for line in rest if line.endswith(b"\n"))


def _some_lines(path: Path, after: int, count: int) -> list[bytes]:
    return list(islice(_whole_lines(path, after), count))
