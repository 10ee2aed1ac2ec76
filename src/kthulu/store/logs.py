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
from kthulu.store import annotations, interface, metrics, session_files, sidecar, wire
from kthulu.store.interface import EVERYTHING, MetricColumns, UnknownSessionError
from kthulu.store.metrics import Bucket, LogMetrics
from kthulu.store.records import (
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
from kthulu.store.wire import Position, Push, Receipt

T = TypeVar("T")


@dataclass
class _Read:
    """What is known of one log."""

    head: str
    tally: LogMetrics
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

    async def cells(self, where: Filter) -> MetricColumns:
        slices = await self._run(lambda: list(self._slices(where)))
        rows = [(id, s.day, s.model, project, *s.packed()) for id, project, s in slices]
        return MetricColumns(*zip(*rows, strict=True))

    async def tools(self, where: Filter) -> list[ToolUse]:
        return await self._run(lambda: self._tools(where))

    async def failures(self, where: Filter) -> list[Failure]:
        return await self._run(lambda: self._failures(where))

    async def ingest(self, push: Push) -> Receipt:
        return await self._run(lambda: self._ingest(push))

    async def rate(self, id: str, rating: Rating) -> Rating:
        return await self._run(lambda: annotations.rate(self._log(id), rating))

    async def delete(self, id: str) -> None:
        await self._run(lambda: self._delete(id, session_files.head_digest(self._log(id))))

    async def _run(self, work: Callable[[], T]) -> T:
        def alone() -> T:
            with self._lock:
                return work()

        return await asyncio.to_thread(alone)

    def _path(self, id: str) -> Path:
        return self._folder / f"{id}.jsonl"

    def _log(self, id: str) -> Path:
        if not (wire.is_valid_id(id) and session_files.head_digest(self._path(id))):
            raise UnknownSessionError(id)
        return self._path(id)

    def _read(self, id: str) -> _Session:
        """Only what was added since the last time is read."""
        before, found = self._known.pop(id, {}), _Session()
        for agent, path in session_files.log_paths(self._path(id)).items():
            head, read = session_files.head_digest(path), before.get(agent)
            if not head:
                continue
            if read is None or read.head != head or read.at.size > path.stat().st_size:
                read = _Read(head, LogMetrics(is_agent=bool(agent)), id.casefold())
            while lines := [line[:-1] for line in session_files.read_batch(path, read.at.size)]:
                said, read.at = read.tally.add(lines), read.at.advanced(lines)
                read.words = "" if agent else metrics.add_words(read.words, said)
            found[agent] = read
        return self._known.setdefault(id, found) if "" in found else {}

    def _all(self, where: Filter) -> Iterator[tuple[str, _Session]]:
        project = metrics.sanitize(where.project, 4096)
        for path in self._folder.glob("*.jsonl"):
            with suppress(OSError):  # deleted meanwhile, or not a file
                session = self._read(path.stem) if wire.is_valid_id(path.stem) else {}
                if session and project in ("", session[""].tally.project):
                    yield path.stem, session

    def _slices(self, where: Filter) -> Iterator[tuple[str, str, Bucket]]:
        for id, session in self._all(where):
            yield from ((id, session[""].tally.project, s) for s in _within(session, where))

    def _summary(self, id: str, read: _Read) -> Summary:
        log = self._path(id)
        origin = sidecar.read(sidecar.path_for(log, "origin"), str)
        host = os.uname().nodename if origin is None else origin
        return read.tally.summary(
            id, read.at.lines, host, annotations.read(log), local=origin is None
        )

    def _sessions(self, query: Query) -> Page:
        words, timed = metrics.query_words(query.words), query.since or query.until or query.model
        found = [
            self._summary(id, session[""])
            for id, session in self._all(query)
            if all(word in session[""].words for word in words)
            and query.status in (None, session[""].tally.status)
            and (not timed or _within(session, query))
        ]
        found = [each for each in found if query.rated in (None, each.rating is not None)]
        found.sort(key=lambda each: (each.updated, each.id), reverse=True)
        limit = min(max(query.limit, 0), interface.MAX_SESSIONS)
        return Page(found[max(query.offset, 0) :][:limit], len(found))

    def _detail(self, id: str) -> Detail:
        log, session = self._log(id), self._read(id)
        order = sorted(filter(None, session), key=lambda name: (session[name].tally.started, name))
        agents = [session[name].tally.agent(name, session[name].at.lines) for name in order]
        summary = self._summary(id, session[""])
        return Detail(**vars(summary), agents=agents, undone=annotations.read(log).undone)

    def _lines(self, id: str, agent: str, after: int, limit: int) -> list[Line]:
        path = session_files.log_paths(self._log(id)).get(agent)
        if path is None:
            raise UnknownSessionError(agent)
        found, size = list[Line](), 0
        limit = min(max(limit, 0), interface.MAX_LINES)
        for seq, data in enumerate(islice(_whole_lines(path, after), limit), after + 1):
            size += len(data)
            if found and size > interface.MAX_BYTES:
                break
            found.append(Line(seq, data))
        return found

    def _tools(self, where: Filter) -> list[ToolUse]:
        sums = defaultdict[str, Counter[str]](Counter)
        for _, _, each in self._slices(where):
            for name, counts in each.tools.items():
                sums[name].update(counts)
        found = [metrics.tool_use(n, [s[k] for k in metrics.TOOL_COUNTS]) for n, s in sums.items()]
        return sorted(found, key=lambda use: (-use.calls, use.name))[: interface.MAX_TOOLS]

    def _failures(self, where: Filter) -> list[Failure]:
        kinds = defaultdict[tuple[str, str], Counter[str]](Counter)
        for id, _, each in self._slices(where):
            for source, messages in each.failures.items():
                for message, count in messages.items():
                    kinds[source, message][id] += count
        found = [Failure(*kind, ids.total(), len(ids), max(ids)) for kind, ids in kinds.items()]
        found.sort(key=lambda each: (-each.count, each.source, each.message))
        return found[: interface.MAX_FAILURES]

    def _ingest(self, push: Push) -> Receipt:
        id, log = push.session, self._path(push.session)
        if self._tombstone(id, push.head).exists():
            return Receipt(deleted=True)
        origin = sidecar.path_for(log, "origin")
        head = session_files.head_digest(log)
        if head and (head != push.head or not origin.exists()):  # one from here has its writer
            raise wire.conflict()
        if push.delete:
            self._delete(id, push.head)
            return Receipt(deleted=True, changed=bool(head))
        if not head and not push.has_first_line:
            return Receipt()
        added = self._unseen(push)
        if not head:
            sidecar.write(origin, push.host)
        for path, lines in added.items():
            private_folder(path.parent)
            with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
                file.writelines(line + b"\n" for line in lines)
        before = annotations.read(log)
        if (now := annotations.merge(before, push.marks)) != before:
            sidecar.write(sidecar.path_for(log, "rating"), now.rating)
            sidecar.write(sidecar.path_for(log, "undone"), now.undone)
        positions = {agent: read.at for agent, read in self._read(id).items()}
        return Receipt(positions, changed=bool(added) or now != before)

    def _unseen(self, push: Push) -> dict[Path, list[bytes]]:
        """Every chunk is checked before any is written."""
        log, session, added = self._path(push.session), self._read(push.session), {}
        for chunk in push.chunks:
            path = log.with_suffix("") / "agents" / f"{chunk.agent}.jsonl" if chunk.agent else log
            at = session[chunk.agent].at if chunk.agent in session else Position()
            if lines := wire.new_lines(chunk, at.lines, partial(_some_lines, path)):
                if path.exists():
                    os.truncate(path, at.size)  # a write that a crash tore
                added[path] = lines
        return added

    def _delete(self, id: str, head: str) -> None:
        if self._path(id).exists():
            session_files.erase(self._path(id))
        self._known.pop(id, None)
        sidecar.write(self._tombstone(id, head), None)

    def _tombstone(self, id: str, head: str) -> Path:
        return self._folder / ".deleted" / wire.digest(f"{id} {head}".encode())


def _within(session: _Session, where: Filter) -> list[Bucket]:
    since, until = str(where.since or ""), str(where.until or "~")
    model = metrics.sanitize(where.model, 200)
    slices = (each for read in session.values() for each in read.tally.slices.values())
    return [each for each in slices if since <= each.day <= until and model in ("", each.model)]


def _whole_lines(path: Path, after: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        rest = islice(file, min(after, 1 << 31), None)
        yield from (line[:-1] for line in rest if line.endswith(b"\n"))


def _some_lines(path: Path, after: int, count: int) -> list[bytes]:
    return list(islice(_whole_lines(path, after), count))
