"""Reads every log, and keeps the examples and preference pairs that are worth learning."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, groupby
from pathlib import Path

from kthulu.config.home import home
from kthulu.config.settings import Settings
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.model import MCP_CLIENT, Profile
from kthulu.store import annotations, log, session_files
from kthulu.training.collect import guided, native, redaction, subagents
from kthulu.training.collect.example import Example, Pair, as_json, has_secret
from kthulu.training.collect.pairs import Pairs, Trajectory, content_digest
from kthulu.training.collect.quality import Decision, decide, decide_practice
from kthulu.training.collect.turns import Step, Turn, first_missing_seq, turns
from kthulu.training.practice import store
from kthulu.training.split import digest

_REPLACED = "turns whose files came from another attempt"
_SECRET = "steps that wrote a secret"
"""Trained on such steps, a model would learn to write the redaction mark."""


@dataclass
class Collected:
    examples: list[Example] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    logs: int = 0
    dropped: Counter[str] = field(default_factory=Counter)

    def report(self) -> list[str]:
        tasks = len({each.task for each in self.examples})
        kept = f"{counted(len(self.examples), 'example')} of {counted(tasks, 'task')}"
        rows = [f"  {why}: {count:,}" for why, count in self.dropped.most_common()]
        return [
            f"Kept {kept}, from {counted(self.logs, 'log')}.",
            *["Dropped, or there only as context:"][: len(rows)],
            *rows,
        ]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def collect(settings: Settings) -> Collected:
    damaged: list[KthuluError] = []
    practices = list(store.stored(damaged.append))
    collector = _Collector(settings, {each.repository: each.held_out_lines for each in practices})
    collector.drop("practice records that cannot be read", len(damaged))
    for path in sorted((home() / "sessions").glob("*.jsonl")):
        collector.read(path)
    for practice in practices:
        for tried in practice.attempts:
            collector.read(practice.log_of(tried), (practice, tried))
    collector.found.pairs = list(collector.pairs)
    return collector.found


class _Collector:
    def __init__(self, settings: Settings, held_out_lines: dict[str, frozenset[str]]) -> None:
        self.found, self.pairs = Collected(), Pairs()
        self._held_out_lines = held_out_lines
        self._fixes: set[str] = set()
        """These are the lines of the held-out commits of the current log's repository."""
        self._settings, keys = settings.training, redaction.user_secrets(settings)
        self._keys_of = cache(lambda folder: keys | redaction.project_secrets(folder))
        self._seen: set[str] = set()
        self._task = self._session = self._place = ""
        """These describe the current log. Only attempts in one place can be paired."""
        self._dated = True

    def drop(self, why: str, count: int = 1) -> None:
        if count:
            self.found.dropped[why] += count

    def read(
        self, path: Path, practised: tuple[store.Practice, store.PracticeAttempt] | None = None
    ) -> None:
        self.found.logs += 1
        try:
            events = log.read(path) if path.is_file() else []
            lost = first_missing_seq(events, path)
            marks = None if practised else annotations.read(path)
        except (OSError, KthuluError):
            return self.drop("logs that cannot be read")
        if any(isinstance(e, ev.Setup) and e.profile.name == MCP_CLIENT for e in events):
            return self.drop("logs of MCP clients, whose model is not ours")
        start = events[0] if events else None
        if not isinstance(start, ev.SessionStart):
            return self.drop("logs that cannot be read")
        self.drop("damaged logs, from the damage on", lost < events[-1].seq)
        found = turns(events)
        first = next((prompt.text for turn in found for prompt in turn.prompts), "")
        self._session, self._dated = start.session_id, practised is None
        self._task, self._place = f"session:{digest(first.lower().split())}", start.cwd
        solved, folder = False, Path(start.cwd)
        if practised:
            practice, tried = practised
            self._task, self._place = practice.task_of(tried), tried.exercise
            solved, folder = not tried.failure, Path(practice.repository)
        self._fixes = {
            line
            for repository, lines in self._held_out_lines.items()
            if folder.is_relative_to(repository) or Path(repository).is_relative_to(folder)
            for line in lines
        }
        decisions = {
            number: decide(turn, marks, self._settings) if marks else decide_practice(turn, solved)
            for number, turn in enumerate(found)
            if turn.steps and turn.prompts and start.inherited < turn.events[-1].seq < lost
        }
        # The search for secrets is the slow part, and most logs give nothing.
        rewound = any(isinstance(event, ev.Rewind) for event in events)
        if rewound or any(each.wrong or not each.dropped for each in decisions.values()):
            logs = self._subagent_logs(path)
            everything = chain(events, *logs.values())
            if secrets := redaction.find_secrets(everything, self._keys_of(start.cwd)):
                found = turns(redaction.replace_all(events, secrets))
                logs = {id: redaction.replace_all(own, secrets) for id, own in logs.items()}
            kept = [found[number] for number, decision in decisions.items() if not decision.dropped]
            place = next((e.path for e in events if isinstance(e, ev.InWorktree)), start.cwd)
            winners = (subagents.winning_turns(turn, logs, place) for turn in kept)
            for own in chain(subagents.verified_turns(kept, logs, place), winners):
                self._add_turns([(turn, Decision()) for turn in own])
        self._add_turns([(found[number], decision) for number, decision in decisions.items()])
        return None

    def _subagent_logs(self, path: Path) -> dict[str, list[ev.Event]]:
        """Reads the logs of a session's sub-agents, each up to its first damaged line."""
        found = {}
        for id, own in list(session_files.log_paths(path).items())[1:]:
            try:
                events = log.read(own)
                lost = first_missing_seq(events, own)
                found[id] = [event for event in events if event.seq < lost]
            except (OSError, KthuluError):
                self.drop("logs that cannot be read")
        return found

    def _add_turns(self, decided: Sequence[tuple[Turn, Decision]]) -> None:
        """Adds the examples and trajectories of turns that all come from one log."""
        good = [step for turn, found in decided for step in self._good_steps(turn, found)]
        for profile, window in native.windows(good):
            own = content_digest([each for each in window.messages if each.get("weight")])
            self._keep(digest(self._task, own), profile, window)

    def _good_steps(self, turn: Turn, decision: Decision) -> Iterator[Step]:
        """Yields a native model's good steps, and keeps a guided model's samples directly."""
        if turn.winner and not decision.dropped:
            decision = Decision(_REPLACED, wrong=turn.own_checks is False)
        self.drop(decision.dropped, bool(decision.dropped))
        for _, group in groupby(turn.steps, lambda step: step.attempt):
            steps = list(group)
            taken_back = turn.stands and not any(step.stands for step in steps)
            if decision.dropped or taken_back:
                self.drop("attempts that failed and were taken back", not decision.dropped)
                if decision.wrong or taken_back:
                    self._failed(turn, steps)
                continue
            self._add_trajectory(turn, steps, passed=True)
            for step in steps:
                if not step.is_native:
                    self._samples(step)
                elif why := step.flaw or _drop_reason(step):
                    self.drop(why)
                else:
                    yield step

    def _samples(self, step: Step) -> None:
        if not step.exchanges:
            return
        if step.flaw:
            self.drop(step.flaw)
            return
        taken, rejected = guided.accepted(step)
        self.drop("samples that were not used as they were written", len(rejected))
        for sample in rejected:
            self._sample(sample, passed=False)
        for sample in taken:
            if has_secret(sample.answer):
                self.drop(_SECRET)
                continue
            self._sample(sample, passed=True)
            messages = sample.messages
            self._keep(digest(messages), step.profile, native.Transcript(messages, []))

    def _failed(self, turn: Turn, steps: Sequence[Step]) -> None:
        self._add_trajectory(turn, steps, passed=False)
        for step in steps:
            for sample in guided.written(step):
                self._sample(sample, passed=False)

    def _add_trajectory(self, turn: Turn, steps: Sequence[Step], *, passed: bool) -> None:
        if any(not step.is_native or has_secret(step.message) for step in steps):
            return
        asked = turn.parent_prompt or turn.prompts[0]
        written = content_digest([as_json(step.message) for step in steps])
        build = cache(partial(native.trajectory, steps))
        attempt = Trajectory(self._task, written, build, asked.time * self._dated)
        key = digest(self._task, self._place, asked.text.lower().split())
        self.pairs.add(key, attempt, passed=passed)

    def _sample(self, sample: guided.Sample, *, passed: bool) -> None:
        *prompt, answer = sample.messages
        built = native.Transcript(prompt, []), [answer]
        attempt = Trajectory(self._task, content_digest([answer]), lambda: built)
        self.pairs.add(digest(prompt, sample.prefill), attempt, passed=passed)

    def _keep(self, key: str, profile: Profile, conversation: native.Transcript) -> None:
        if key in self._seen:
            self.drop("duplicate examples")
            return
        if self._fixes and not self._fixes.isdisjoint(_written_lines(conversation)):
            self.drop("examples that write a line of a held-out commit")
            return
        self._seen.add(key)
        self.found.examples.append(
            Example(
                task=self._task,
                session=self._session,
                model=profile.name,
                driver=profile.driver,
                messages=conversation.messages,
                tools=conversation.tools,
            )
        )


def _written_lines(conversation: native.Transcript) -> Iterator[str]:
    for message in (each for each in conversation.messages if each.get("weight")):
        calls = (call["function"]["arguments"] for call in message.get("tool_calls", ()))
        for text in (message["content"], *(value for each in calls for value in each.values())):
            yield from map(str.strip, str(text).split("\n"))


def _drop_reason(step: Step) -> str:
    if step.shows_image:
        return "steps that were shown an image"
    return _SECRET if has_secret(step.message) else ""
