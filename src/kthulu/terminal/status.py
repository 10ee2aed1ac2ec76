"""Renders the agent's current activity and the status line under the input."""

import time
from collections.abc import Iterable

from rich.text import Text

from kthulu.protocol import events as ev
from kthulu.protocol.display import progress_amount
from kthulu.protocol.messages import Mode, Usage
from kthulu.protocol.model import Profile
from kthulu.protocol.text import abbreviated, one_line
from kthulu.terminal import blocks
from kthulu.terminal.rows import clip, literal

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_BAR_WIDTH = 12
MAX_AGENT_ROWS = 6
_WAITING = "Waiting for the model"


class Status:
    def __init__(self) -> None:
        self.mode: Mode = "act"
        self.jobs = 0
        self._agents: dict[str, tuple[str, str]] = {}
        self._profile: Profile | None = None
        self._usage = Usage()
        self._context = 0
        self._cache_known = False
        self._activity, self._since, self._step_since = "", 0.0, 0.0
        self._progress: ev.Progress | None = None
        self._progress_start = (0.0, 0)
        """This holds the time and the amount done when the current progress was first reported."""

    def restore(self, mode: Mode, events: Iterable[ev.Event]) -> None:
        """Recompute the usage from a session's events, after a resume or a rewind."""
        self._usage, self._context = Usage(), 0
        for event in events:
            self._track_usage(event)
        self.mode = mode

    def begin(self, activity: str) -> None:
        self._activity = activity
        self._since = self._step_since = time.monotonic()

    def __call__(self, event: ev.Event) -> None:
        if isinstance(event, ev.Progress) and not event.finished:
            if self._progress is None or self._progress.activity != event.activity:
                self._progress_start = (time.monotonic(), event.done)
            self._progress = event
            return
        if isinstance(event, ev.RunningJobs):
            self.jobs = len(event.jobs)
            return
        self._progress = None
        self._track_usage(event)
        before = self._activity
        match event:
            case ev.Token():
                self._activity = "Writing"
            case ev.Thinking():
                self._activity = "Thinking"
            case ev.ToolStarted():
                self._activity = f"Running {event.name}"
            case ev.Retry():
                self._activity = f"Trying again (attempt {event.attempt + 1})"
            case ev.UserMessage() | ev.ToolResult():
                self._activity = _WAITING
            case ev.AssistantMessage():
                self._activity = "Working"
            case ev.ChildStarted():
                self._agents[event.id] = event.name, event.task
            case ev.ChildActivity() if event.id in self._agents:
                self._agents[event.id] = event.name, event.activity
            case ev.ChildEnded():
                self._agents.pop(event.id, None)
        # An approval restarts the clock, so that the user's time is not counted.
        if self._activity != before or isinstance(event, ev.Approval):
            self._step_since = time.monotonic()

    def end(self) -> None:
        self._progress = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._since

    def activity(self, width: int) -> Text:
        progress, seconds = self._progress, self.seconds
        meter = self._progress_bar(progress, width) if progress else Text()
        step = time.monotonic() - (self._progress_start[0] if progress else self._step_since)
        clock = f" {_clock(step)}"
        activity = literal(one_line(progress.activity if progress else self._activity, 200))
        activity = clip(activity, max(width - 2 - meter.cell_len - len(clock), 12))
        spinner = _SPINNER[int(seconds * 10) % len(_SPINNER)]
        row = Text.assemble((f"{spinner} ", "cyan"), activity, meter, (clock, "dim"))
        escape = " · Esc skips it" if progress and progress.skippable else " · Esc stops it"
        for more in (f" · {_clock(seconds)} in all" * (seconds - step >= 2), escape):
            row.append(more * (row.cell_len + len(more) <= width), "dim")
        return clip(row, width)

    def agent_rows(self, width: int) -> list[Text]:
        rows = [
            Text.assemble(literal(f"  ◦ {name} ", "cyan"), literal(one_line(step, width), "dim"))
            for name, step in list(self._agents.values())[:MAX_AGENT_ROWS]
        ]
        more = len(self._agents) - MAX_AGENT_ROWS
        return [*rows, Text(f"  … {more} more", "dim")] if more > 0 else rows

    def line(self, width: int) -> Text:
        """Render the status line, shortening the model's name first on a narrow screen."""
        row, profile = blocks.badge(self.mode), self._profile
        if profile is None:
            return Text.assemble(row, (" no model yet", "dim"))
        share = self._context / profile.window
        used = f"{share:.0%} ctx"
        if width >= 80:
            used = f"{share:.0%} of {abbreviated(profile.window)} context"
        stats = Text.assemble((" · ", "dim"), (used, "yellow" if share >= 0.8 else "dim"))
        stats.append(f" · {self.jobs} job{'s' * (self.jobs > 1)}" * bool(self.jobs), "cyan")
        for stat in (blocks.speed(self._usage), blocks.cached(self._usage) * self._cache_known):
            stats.append(f" · {stat}" if stat else "", "dim")
        name = literal(one_line(profile.name.rstrip("/").rpartition("/")[2]), "dim")
        name = clip(name, max(width - row.cell_len - 1 - stats.cell_len, 8))
        return clip(Text.assemble(row, " ", name, stats), width)

    def _track_usage(self, event: ev.Event) -> None:
        match event:
            case ev.Setup():
                self._profile = event.profile
                self._cache_known = event.profile.server == "llama.cpp"
            case ev.ModeChange():
                self.mode = event.mode
            case ev.AssistantMessage(usage=usage) if usage.prompt_tokens:
                self._usage, self._context = usage, usage.prompt_tokens + usage.completion_tokens
                self._cache_known |= usage.cached_tokens > 0
            case ev.Summary():
                self._context = event.tokens_after

    def _progress_bar(self, progress: ev.Progress, width: int) -> Text:
        words = progress_amount(progress, brief=width < 80)
        if not progress.total:
            return Text(f" {words} ·" if words else "", "dim")
        share = min(progress.done / progress.total, 1)
        filled = round(share * _BAR_WIDTH)
        started, start = self._progress_start
        if share < 1 and progress.done > start and (spent := time.monotonic() - started) > 2:
            left = (progress.total - progress.done) * spent / (progress.done - start)
            words += f", {_clock(left)} left"
        bar = Text.assemble(("━" * filled, "cyan"), ("─" * (_BAR_WIDTH - filled), "dim"))
        return Text.assemble(" ", bar, (f" {words} ·", "dim"))


def _clock(seconds: float) -> str:
    return blocks.duration(seconds) if seconds >= 10 else f"{int(seconds)}s"
