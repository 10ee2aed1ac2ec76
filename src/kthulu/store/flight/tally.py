"""The one fold from a log to its figures. It can be stored, and taken up with the next lines.

Everything counts for the day and the model that it happened with. A sub-agent's requests count
in its own log's cells, under its own model; its parent's `child_spend` only adds to the summary.
"""

import re
import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from msgspec import Struct, field

from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.messages import Usage
from kthulu.protocol.text import one_line, well_formed
from kthulu.store.flight import score
from kthulu.store.flight.records import Agent, Marks, Status, Summary, ToolUse
from kthulu.store.log import parse

COUNTS = (
    *("done", "failed", "stopped", "interrupted", "requests"),
    *("prompt_tokens", "completion_tokens", "cached_tokens", "timed_tokens", "write_seconds"),
    *("calls", "failed_calls", "repaired_calls"),
)
"""A cell's `counts` are these, as little-endian doubles. Its times are little-endian floats."""
TOOL_COUNTS = ("calls", "failures", "refused", "repaired", "seconds")
LONGEST_MESSAGE, MOST_TEXT, MOST_WORDS = 20_000, 500_000, 50
"""What search sees of a message, of a session's different words, and of a query."""
_DAY, _LAST_TIME = 86_400, 1e11
_VARYING = re.compile(
    r"\bhttps?://\S*[\w/]|"
    r"""(?<!\w)(?:"[^"]*"|'[^']*'|`[^`]*`)|[\w.~-]*(?:/[\w.@~-]+)+/?|\b[\w-]+\.[a-z]\w{0,4}\b"""
    r"|\b\d(?:[\w.,]*\w)?"
)


class Slice(Struct, array_like=True):
    """One day with one model."""

    day: str
    model: str
    counts: dict[str, float] = field(default_factory=lambda: dict.fromkeys(COUNTS, 0.0))
    first_token: list[float] = []
    reply: list[float] = []
    turn: list[float] = []
    tools: dict[str, dict[str, float]] = {}
    failures: dict[str, dict[str, int]] = {}
    """By source, then by message."""

    def packed(self) -> tuple[bytes, bytes, bytes, bytes]:
        counts = struct.pack(f"<{len(COUNTS)}d", *(self.counts[name] for name in COUNTS))
        return counts, _floats(self.first_token), _floats(self.reply), _floats(self.turn)

    def tool(self, name: str) -> dict[str, float]:
        return self.tools.setdefault(plain(name, 80), dict.fromkeys(TOOL_COUNTS, 0.0))

    def fail(self, source: str, message: str) -> None:
        messages = self.failures.setdefault(plain(source, 80), {})
        kind = one_line(_VARYING.sub("…", plain(message, 400)), 120)
        messages[kind] = messages.get(kind, 0) + 1


class Tally(Struct):
    is_agent: bool = False
    project: str = ""
    parent: str = ""
    call_id: str = ""
    model: str = ""
    prompt: str = ""
    started: float = 0.0
    updated: float = 0.0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    seconds: float = 0.0
    error: str = ""
    """The one that is about to end the turn."""
    asked: float = 0.0
    waited: float = 0.0
    """For a person's answers, since the last call began."""
    turns: list[score.Turn] = []
    slices: dict[str, Slice] = {}

    def add(self, lines: Iterable[bytes]) -> list[str]:
        """Returns the prompts and answers among them, for search."""
        said = []
        for event in _events(iter(lines)):
            if 0 < event.time < _LAST_TIME:
                self.started, self.updated = self.started or event.time, event.time
            score.follow(self.turns, event)
            self._count(event)
            if isinstance(event, ev.UserMessage | ev.AssistantMessage):
                said.append(event.text)
        return said

    @property
    def status(self) -> Status:
        return self.turns[-1].status if self.turns else "unfinished"

    def summary(self, id: str, events: int, host: str, marks: Marks, *, local: bool) -> Summary:
        evidence, automatic = score.judge(self.turns, marks.undone)
        return Summary(
            id=id,
            project=self.project,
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
            host=plain(host, 255),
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
                        self._now.tool(str(inner or call.name))["repaired"] += 1
                        self._now.counts["repaired_calls"] += 1
            case ev.ToolResult():
                self._result(event)
            case ev.ToolStarted():
                self.waited = 0.0
            case ev.ApprovalRequest():
                self.asked = self.updated
            case ev.Approval():
                self.waited += _time(self.updated - self.asked)
            case ev.UserMessage():
                self.prompt = self.prompt or plain(one_line(event.text.lstrip(), 300), 300)
                _ = self._now  # the day has seen the session, even if no reply comes
            case ev.Exchange() if event.usage != Usage():
                self._request(event.usage)
            case ev.ChildSpend():
                self._spend(event.usage)
            case ev.TurnComplete():
                self._end(event)
            case ev.Error():
                self.error = event.message[:400]
            case ev.Retry():
                self._now.fail("model", event.reason)
            case ev.Verification() if self.status == "unfinished" and self._has_stepped:
                for check in event.checks:
                    if not check.passed:
                        self._now.fail("check", check.name)
            case ev.Setup():
                self.model = plain(event.profile.name, 200)
            case ev.SessionStart() if not self.project:
                self.project = plain(event.cwd, 4096)
                self.parent, self.call_id = plain(event.parent, 100), plain(event.call_id, 100)

    @property
    def _has_stepped(self) -> bool:
        return bool(self.turns and self.turns[-1].steps)

    @property
    def _now(self) -> Slice:
        day = _day(int(self.updated // _DAY))
        key = day + self.model
        return self.slices.get(key) or self.slices.setdefault(key, Slice(day, self.model))

    def _spend(self, usage: Usage) -> tuple[int, int, int]:
        prompt, written = _whole(usage.prompt_tokens), _whole(usage.completion_tokens)
        cached = min(_whole(usage.cached_tokens), prompt)
        self.prompt_tokens += prompt
        self.completion_tokens += written
        self.cached_tokens += cached
        return prompt, written, cached

    def _request(self, usage: Usage) -> None:
        now, (prompt, written, cached) = self._now, self._spend(usage)
        wait, write, counts = _time(usage.wait_seconds), _time(usage.write_seconds), now.counts
        counts["requests"] += 1
        counts["prompt_tokens"] += prompt
        counts["completion_tokens"] += written
        counts["cached_tokens"] += cached
        if write:
            counts["timed_tokens"] += written
            counts["write_seconds"] += write
        if wait or write:  # a reply that was broken off was not timed
            now.first_token.append(wait)
            now.reply.append(round(wait + write, 4))

    def _result(self, event: ev.ToolResult) -> None:
        now = self._now
        tool = now.tool(event.name)
        now.counts["calls"] += 1
        tool["calls"] += 1
        tool["seconds"] += _time(event.seconds - self.waited)
        if event.refused:
            tool["refused"] += 1
        elif score.has_failed(event):
            now.counts["failed_calls"] += 1
            tool["failures"] += 1
            now.fail(event.name, _gist(event))

    def _end(self, event: ev.TurnComplete) -> None:
        now, error, self.error = self._now, self.error, ""
        self.seconds += _time(event.seconds)
        if error:
            now.fail("turn", _first_sentence(error))
        if not self.is_agent:  # its turns are steps within its parent's
            now.counts[event.outcome] += 1
            now.turn.append(_time(event.seconds))


def tool_use(name: str, counts: Sequence[float]) -> ToolUse:
    """From the sums of `TOOL_COUNTS`."""
    calls, failures, refused, repaired = map(int, counts[:4])
    rates = (round(min(part / max(calls, 1), 1), 4) for part in (failures, repaired))
    return ToolUse(name, calls, failures, refused, repaired, round(counts[4], 3), *rates)


def plain(text: str, most: int) -> str:
    """As every database takes it."""
    return well_formed(text[:most]).replace("\0", "\ufffd")


def words_of(query: str) -> list[str]:
    return list(dict.fromkeys(plain(query, 4000).casefold().split()))[:MOST_WORDS]


def with_words(known: str, said: Iterable[str]) -> str:
    """What search looks through. A query has no spaces, so each word is needed only once."""
    text = " ".join([known, *(plain(each, LONGEST_MESSAGE).casefold() for each in said)])
    return " ".join(dict.fromkeys(text.split()))[:MOST_TEXT]


def _events(lines: Iterator[bytes]) -> Iterator[ev.Event]:
    while True:
        try:
            yield from parse(lines, Path())
            return
        except KthuluError:  # the log of a later release is counted as far as it can be read
            continue


def _gist(result: ev.ToolResult) -> str:
    if result.name not in ("Bash", "Job"):
        return _first_sentence(result.content)
    # A command's own last words say more than the exit status that follows them.
    lines = [line for line in result.content[-2000:].splitlines() if line.strip()]
    own = [line for line in lines if not line.startswith(("[", "Exit code "))]
    return (own or lines or [""])[-1]


def _first_sentence(text: str) -> str:
    return text[:1000].strip().partition("\n")[0].partition(". ")[0].removesuffix(".")


@lru_cache(maxsize=64)
def _day(number: int) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(number * _DAY))


def _whole(count: int) -> int:
    return count if 0 <= count < 1 << 31 else 0


def _time(seconds: float) -> float:
    return round(seconds, 4) if 0 < seconds < 1e9 else 0.0


def _floats(values: list[float]) -> bytes:
    return struct.pack(f"<{len(values)}f", *values)
