"""Computes a log's metrics incrementally, so that they can be stored and updated later.

Everything counts for the day and the model that it happened with. A sub-agent's requests count
in its own log's buckets, under its own model; its parent's `child_spend` only adds to the summary.
"""

import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field

from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.messages import Usage
from kthulu.protocol.text import one_line, well_formed
from kthulu.store import failures, score
from kthulu.store.log import parse
from kthulu.store.records import Agent, FailureKind, Marks, Status, Summary, ToolUse
from kthulu.store.sessions import project_of

COUNTS = (
    *("done", "failed", "stopped", "interrupted", "unfinished", "requests"),
    *("prompt_tokens", "completion_tokens", "cached_tokens", "timed_tokens", "write_seconds"),
    *("calls", "failed_calls", "repaired_calls"),
)
TOOL_COUNTS = ("calls", "failures", "refused", "repaired", "interrupted", "seconds")
MAX_MESSAGE_CHARS, MAX_SEARCH_CHARS, MAX_QUERY_WORDS = 20_000, 500_000, 50
"""These limit what search sees of a message, of a session's distinct words, and of a query."""
_DAY, _MAX_TIME = 86_400, 1e11
_CLOCK_SLACK = 0.1
"""A turn's start, counted back from its end, may be off by this many seconds."""


class Cell(NamedTuple):
    """Holds a bucket as the database stores it and a report sums it."""

    session: int | str
    day: str
    model: str
    project: str
    counts: bytes
    """These are the `COUNTS` as little-endian doubles. The times are little-endian floats."""
    first_token: bytes
    reply: bytes
    turn: bytes


class FailureCount(Struct, array_like=True):
    """Counts the failures of one kind, and locates the last."""

    times: int
    seq: int
    time: float
    text: str


class Bucket(Struct, array_like=True):
    """Holds what one log counted on one day with one model."""

    day: str
    model: str
    counts: dict[str, float] = field(default_factory=lambda: dict.fromkeys(COUNTS, 0.0))
    first_token: list[float] = []
    reply: list[float] = []
    turn: list[float] = []
    tools: dict[str, dict[str, float]] = {}
    failures: dict[str, FailureCount] = {}
    """A key is the fields of a `FailureKind`, joined by NULs."""

    def cell(self, session: int | str, project: str) -> Cell:
        counts = struct.pack(f"<{len(COUNTS)}d", *(self.counts[name] for name in COUNTS))
        times = (struct.pack(f"<{len(t)}f", *t) for t in (self.first_token, self.reply, self.turn))
        return Cell(session, self.day, self.model, project, counts, *times)

    def tool(self, name: str) -> dict[str, float]:
        known = self.tools.get(name)
        return known or self.tools.setdefault(sanitize(name, 80), dict.fromkeys(TOOL_COUNTS, 0.0))

    def all_failures(self) -> Iterator[tuple[FailureKind, FailureCount]]:
        for key, counted in self.failures.items():
            yield FailureKind(*key.split("\0")), counted


class LogMetrics(Struct):
    is_agent: bool = False
    project: str = ""
    folder: str = ""
    parent: str = ""
    call_id: str = ""
    inherited: int = 0
    model: str = ""
    prompt: str = ""
    started: float = 0.0
    updated: float = 0.0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    seconds: float = 0.0
    error: tuple[int, str] | None = None
    """The error with this `seq` and message is about to end the turn."""
    open_prompts: list[tuple[float, str]] = []
    """This holds the time and the bucket's key of each prompt since the last end of a turn."""
    asked: float = 0.0
    waited: float = 0.0
    """The current call has waited this many seconds for approval."""
    turns: list[score.TurnStats] = []
    slices: dict[str, Bucket] = {}

    def add(self, lines: Iterable[bytes]) -> list[str]:
        """Counts more lines, and returns the prompts and answers in them for search."""
        texts = []
        for event in _events(iter(lines)):
            if isinstance(event, ev.SessionStart):
                self.inherited = event.inherited
            elif 0 < event.seq <= self.inherited and not isinstance(event, ev.Setup):
                continue  # a fork's copy of what another session counted
            if 0 < event.time < _MAX_TIME:
                self.started, self.updated = self.started or event.time, event.time
            score.apply_event(self.turns, event)
            self._count(event)
            if isinstance(event, ev.Queued | ev.UserMessage | ev.AssistantMessage):
                texts.append(event.text)
        return texts

    @property
    def status(self) -> Status:
        return self.turns[-1].status if self.turns else "unfinished"

    def summary(self, id: str, events: int, host: str, marks: Marks, *, local: bool) -> Summary:
        evidence, automatic = score.score_turns(self.turns, marks.undone)
        return Summary(
            id=id,
            project=self.project,
            folder=self.folder,
            model=self.model,
            prompt=self.prompt,
            started=self.started,
            updated=self.updated,
            status=self.status,
            events=events,
            prompt_tokens=self.prompt_tokens,
            completion_tokens=self.completion_tokens,
            cached_tokens=self.cached_tokens,
            seconds=round(self.seconds, 3),
            host=sanitize(host, 255),
            local=local,
            evidence=evidence,
            score=automatic,
            rating=marks.rating,
        )

    def agent(self, id: str, events: int) -> Agent:
        return Agent(id, self.parent, self.call_id, self.model, self.prompt, self.status, events)

    def _count(self, event: ev.Event) -> None:
        match event:
            case ev.AssistantMessage(relayed=False):
                self._request(event.usage)
                for call in event.calls:
                    if call.repaired:
                        inner = call.arguments.get("tool") if call.name == "Use" else None
                        self._bucket.tool(str(inner or call.name))["repaired"] += 1
                        self._bucket.counts["repaired_calls"] += 1
            case ev.ToolResult():
                self._result(event)
            case ev.ToolStarted():
                self.waited = 0.0
            case ev.ApprovalRequest():
                self.asked = self.updated
            case ev.Approval():
                self.waited += _valid_seconds(self.updated - self.asked)
            case ev.Queued() | ev.UserMessage():
                self.prompt = self.prompt or sanitize(one_line(event.text.lstrip(), 300), 300)
                _ = self._bucket  # the day has seen the session, even if no reply comes
                if isinstance(event, ev.UserMessage) and not (event.steering or self.is_agent):
                    self._begin()
            case ev.Exchange() if event.usage != Usage():
                self._request(event.usage)
            case ev.ChildSpend():
                self._add_tokens(event.usage)
            case ev.TurnComplete():
                self._end(event)
            case ev.Error():
                self.error = event.seq, sanitize(failures.first_sentence(event.message), 400)
            case ev.Retry():
                self._add_failure(event.seq, "model", event.reason)
            case ev.Verification() if self.status == "unfinished" and self._has_stepped:
                for check in event.checks:
                    if not check.passed:
                        self._add_failure(event.seq, "check", check.name)
            case ev.Setup():
                self.model = sanitize(event.profile.name, 200)
            case ev.SessionStart() if not self.project:
                self.folder = sanitize(event.cwd, 4096)
                self.project = sanitize(event.project or project_of(self.folder), 4096)
                self.parent = sanitize(event.parent, 100)
                self.call_id = sanitize(event.call_id, 100)

    @property
    def _has_stepped(self) -> bool:
        return bool(self.turns and self.turns[-1].steps)

    @property
    def _bucket(self) -> Bucket:
        day = _day(int(self.updated // _DAY))
        key = day + self.model
        return self.slices.get(key) or self.slices.setdefault(key, Bucket(day, self.model))

    def _add_tokens(self, usage: Usage) -> tuple[int, int, int]:
        prompt, written = _valid_count(usage.prompt_tokens), _valid_count(usage.completion_tokens)
        cached = min(_valid_count(usage.cached_tokens), prompt)
        self.prompt_tokens += prompt
        self.completion_tokens += written
        self.cached_tokens += cached
        return prompt, written, cached

    def _request(self, usage: Usage) -> None:
        bucket, (prompt, written, cached) = self._bucket, self._add_tokens(usage)
        wait, write = _valid_seconds(usage.wait_seconds), _valid_seconds(usage.write_seconds)
        counts = bucket.counts
        counts["requests"] += 1
        counts["prompt_tokens"] += prompt
        counts["completion_tokens"] += written
        counts["cached_tokens"] += cached
        if write:
            counts["timed_tokens"] += written
            counts["write_seconds"] += write
        if wait or write:  # a reply that was broken off was not timed
            bucket.first_token.append(wait)
            bucket.reply.append(round(wait + write, 4))

    def _result(self, event: ev.ToolResult) -> None:
        bucket = self._bucket
        tool = bucket.tool(event.name)
        bucket.counts["calls"] += 1
        tool["calls"] += 1
        tool["seconds"] += _valid_seconds(event.seconds - self.waited)
        if event.refused:
            tool["refused"] += 1
            self._add_failure(event.seq, event.name, failures.refusal_message(event), event.refused)
        elif score.was_interrupted(event):
            tool["interrupted"] += 1
        elif event.is_error:
            bucket.counts["failed_calls"] += 1
            tool["failures"] += 1
            self._add_failure(event.seq, event.name, failures.failure_message(event))

    def _add_failure(self, seq: int, source: str, message: str, refused: str = "") -> None:
        text = one_line(sanitize(message, 400), 300)
        kind = text if refused else failures.masked(text)  # a mask would hide which rule it was
        key = "\0".join([sanitize(refused, 20), sanitize(source, 80), kind])
        known = self._bucket.failures
        times = known[key].times + 1 if key in known else 1
        known[key] = FailureCount(times, _valid_count(seq), self.updated, text)

    def _begin(self) -> None:
        """Counts a turn as unfinished, which it stays if its process is killed."""
        bucket = self._bucket
        bucket.counts["unfinished"] += 1
        self.open_prompts.append((self.updated, bucket.day + bucket.model))

    def _end(self, event: ev.TurnComplete) -> None:
        bucket, error, self.error = self._bucket, self.error, None
        seconds, prompts, self.open_prompts = _valid_seconds(event.seconds), self.open_prompts, []
        self.seconds += seconds
        if error:
            self._add_failure(error[0], "turn", error[1])
        if not self.is_agent:  # its turns are steps within its parent's
            bucket.counts[event.outcome] += 1
            bucket.turn.append(seconds)
        # A turn can have several prompts. Those from before it began belong to killed turns.
        began = self.updated - seconds - _CLOCK_SLACK
        for _, key in [each for each in prompts if each[0] >= began] or prompts[-1:]:
            self.slices[key].counts["unfinished"] -= 1


def tool_use(name: str, counts: Sequence[float]) -> ToolUse:
    """Builds a tool's row of a report from the sums of `TOOL_COUNTS`."""
    calls, failed, refused, repaired, interrupted = map(int, counts[:5])
    rates = (round(min(part / max(calls, 1), 1), 4) for part in (failed, repaired))
    return ToolUse(name, calls, failed, refused, repaired, interrupted, round(counts[5], 3), *rates)


def sanitize(text: str, max_chars: int) -> str:
    """Truncates text, and replaces the characters that some database would reject."""
    return well_formed(text[:max_chars]).replace("\0", "\ufffd")


def query_words(query: str) -> list[str]:
    return list(dict.fromkeys(sanitize(query, 4000).casefold().split()))[:MAX_QUERY_WORDS]


def add_words(known: str, texts: Iterable[str]) -> str:
    """Adds texts to a session's searchable words, keeping each word once."""
    text = " ".join([known, *(sanitize(each, MAX_MESSAGE_CHARS).casefold() for each in texts)])
    return " ".join(dict.fromkeys(text.split()))[:MAX_SEARCH_CHARS]


def _events(lines: Iterator[bytes]) -> Iterator[ev.Event]:
    while True:
        try:
            yield from parse(lines, Path())
            return
        except KthuluError:  # the log of a later release is counted as far as it can be read
            continue


@lru_cache(maxsize=64)
def _day(number: int) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(number * _DAY))


def _valid_count(count: int) -> int:
    return count if 0 <= count < 1 << 31 else 0


def _valid_seconds(seconds: float) -> float:
    return round(seconds, 4) if 0 < seconds < 1e9 else 0.0
