"""Splits a log into turns and steps, and rebuilds the request of each step."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kthulu.core.history import History
from kthulu.protocol import events as ev
from kthulu.protocol.messages import Message
from kthulu.protocol.model import Profile
from kthulu.store.score import checks_of


class SentRequest(NamedTuple):
    """Holds a native model's request; steps share one list, as copies would be quadratic."""

    setup: ev.Setup
    window: list[Message]
    """This is the history's own list, which only grows from here on."""
    length: int
    """The request held this many of those messages after the system message."""
    has_image: bool

    def messages(self, start: int = 0) -> list[Message]:
        """Returns the request's messages from `start` on, the system message being 0."""
        system = [] if start else [Message("system", self.setup.system)]
        return system + self.window[max(start - 1, 0) : self.length]


@dataclass
class Step:
    log: Sequence[ev.Event]
    profile: Profile
    attempt: int
    stands: bool
    """No rewind has taken the step back."""
    reply: ev.AssistantMessage | None = None
    """The reply is None where a guided model wrote nothing usable."""
    exchanges: list[ev.Exchange] = field(default_factory=list)
    """These are a small model's short requests, with their requests in full."""
    results: list[ev.ToolResult] = field(default_factory=list)
    chosen: ev.Candidate | None = None
    """The step applies this fix, which the solver chose."""
    stopped_early: bool = False
    """The model said that it was done, and Kthulu made it continue."""

    @property
    def is_native(self) -> bool:
        """Says whether the model wrote the reply as it stands, and not by short requests."""
        return self.profile.driver == "native" and not (self.reply is None or self.reply.relayed)

    @cached_property
    def sent(self) -> SentRequest:
        """Rebuilds a rewound step's request, which is slow; `turns` sets all the others."""
        assert self.reply is not None
        return _sent(History(self.log[: self.log.index(self.reply) + 1]), None)

    @property
    def shows_image(self) -> bool:
        return self.profile.vision and self.sent.has_image

    @property
    def message(self) -> Message:
        assert self.reply is not None
        return Message("assistant", self.reply.text, self.reply.reasoning, self.reply.calls)

    @property
    def flaw(self) -> str:
        """Says why the step is not to be imitated, even in a turn that went well."""
        reply = self.reply
        if reply is None or not (reply.calls or reply.text.strip()):
            return "steps with no usable reply"
        if reply.cut_off:
            return "steps that were cut off"
        if any(result.refused for result in self.results):
            return "steps whose call was refused"
        worked = {result.call_id for result in self.results if not result.is_error}
        if any(call.fault or call.id not in worked for call in reply.calls):
            return "steps whose call failed"
        return "steps that stopped too early" if self.stopped_early else ""


@dataclass
class Turn:
    events: list[ev.Event] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outcome: ev.Outcome | None = None
    """The outcome is None while the turn runs, and after a crash."""
    checks: bool | None = None
    """This says whether the turn's work passed its checks; None means not checked."""
    stands: bool = True
    has_status: bool = False
    """A verification gave the turn a status, which the check of a plan's step cannot change."""
    winner: str = ""
    """This is the id of the further attempt whose files replaced those of the turn's own steps."""
    own_checks: bool | None = None
    """This is what `checks` was when the winner's files were applied."""
    parent_prompt: ev.UserMessage | None = None
    """In a winner's own log, this is the prompt that the attempt was made for."""
    retry: Sequence[ev.Event] = ()
    """These are the events of the /retry that gave the winner."""

    def extend_with(self, retry: list[ev.Event], verification: ev.Verification) -> None:
        """Makes a /retry that won a part of the turn, like an attempt before the turn's end."""
        *own, complete = self.events
        assert isinstance(complete, ev.TurnComplete)
        ending = replace(complete, outcome="done", seq=verification.seq, time=verification.time)
        self.events, self.retry, self.outcome = [*own, *retry, ending], retry, "done"
        self.verify(verification)

    def verify(self, event: ev.Verification) -> None:
        checks = checks_of(event)
        if checks and (event.status or checks == "failed" or not self.has_status):
            self.checks = None if checks == "none" else checks == "passed"
        self.has_status |= bool(event.status) and not event.before

    @property
    def ended_well(self) -> bool:
        return self.outcome == "done" and self.checks is not False and bool(self.prompts)

    @property
    def changed_files(self) -> bool:
        """A command's changes have no diff, but every turn that made some gets a status."""
        return self.has_status or any(each.diff for step in self.steps for each in step.results)

    @property
    def prompts(self) -> list[ev.UserMessage]:
        return [event for event in self.events if isinstance(event, ev.UserMessage)]


class _Line(msgspec.Struct):
    seq: int


def first_missing_seq(events: Sequence[ev.Event], path: Path) -> int:
    """Returns the `seq` of the first damaged line, after which no request can be rebuilt.

    The reader also skips whole lines of kinds that it does not know, and those are no damage.
    """
    whole = {event.seq for event in events}
    if events and len(whole) != events[-1].seq:
        with path.open("rb") as lines:
            for line in lines:
                with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    whole.add(msgspec.json.decode(line, type=_Line).seq)
    return next(seq for seq in count(1) if seq not in whole)


def turns(events: Sequence[ev.Event]) -> list[Turn]:
    standing = {event.seq for event in History(events).standing()}
    history, turn, attempt = History(), Turn(), 0
    ended: list[Turn] = []
    waiting: list[ev.Exchange] = []
    sent: SentRequest | None = None
    retried: Turn | None = None
    chosen: ev.Candidate | None = None
    for event in events:
        profile = history.setup and history.setup.profile
        last, stands = turn.steps[-1] if turn.steps else None, event.seq in standing
        turn.events.append(event)
        match event:
            case ev.Exchange() if profile and profile.is_small:
                messages = history.exchanged[: event.shared] + event.request.messages
                waiting.append(replace(event, request=replace(event.request, messages=messages)))
            case ev.Candidate(chosen=True):
                chosen = event
            case ev.AssistantMessage() if profile and (event.calls or not event.relayed):
                if last and last.reply and not last.reply.calls and last.attempt == attempt:
                    last.stopped_early = not any(p.seq > last.reply.seq for p in turn.prompts)
                turn.steps.append(Step(events, profile, attempt, stands, event, exchanges=waiting))
                turn.steps[-1].chosen, chosen = chosen, None
                # A status holds until the next, since a later change to the files brings one.
                if stands and not turn.has_status:
                    turn.checks = None
                waiting = []
            case ev.ToolResult() if last:
                last.results.append(event)
            case ev.Verification() if stands and last:
                turn.verify(event)
            case ev.Verification() if retried and stands:
                retried.extend_with(turn.events, event)
                turn, retried = Turn(), None
            case ev.Verification() if not turn.prompts and checks_of(event) == "failed":
                # /verify counts against the last turn, and the last one that changed something.
                changing = (e for e in reversed(ended) if e.has_status or e.checks is not None)
                for each in (*ended[-1:], *islice(changing, 1)):
                    each.checks = False
            case ev.Attempt(chosen=True) if last or (ended and stands):
                retried = None if last else ended[-1]  # /retry comes between turns
                won = retried or turn
                won.winner, won.own_checks, won.checks = event.id, won.checks, None
            case ev.UserMessage() if not last:
                waiting, retried = [], None  # they are from before the turn
            case ev.Rewind() | ev.TurnComplete():
                if waiting and profile:
                    turn.steps.append(
                        Step(events, profile, attempt, stands=False, exchanges=waiting)
                    )
                attempt, waiting, chosen = attempt + 1, [], None
        # Applying a rewind would fold the whole log again, so what it takes back is left out.
        if stands or isinstance(event, ev.Setup | ev.Exchange):
            history.apply(event)
        if stands and turn.steps and turn.steps[-1].reply is event:
            turn.steps[-1].sent = sent = _sent(history, sent)
        if isinstance(event, ev.TurnComplete):
            turn.outcome, turn.stands = event.outcome, stands
            ended.append(turn)
            turn = Turn()
    return [*ended, turn] if turn.prompts else ended


def _sent(history: History, before: SentRequest | None) -> SentRequest:
    """Returns the request for the reply that the history ends with."""
    assert history.setup is not None
    window, length = history.messages, len(history.messages) - 1
    seen, has_image = 0, False
    if before and before.window is window:
        seen, has_image = before.length, before.has_image
    has_image = has_image or any(message.images for message in window[seen:length])
    return SentRequest(history.setup, window, length, has_image)
