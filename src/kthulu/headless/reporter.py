"""Reports progress on stderr, and asks questions there, for commands without a REPL."""

import asyncio
import os
import sys
import time
from typing import Self

from kthulu.protocol import answers
from kthulu.protocol import events as ev
from kthulu.protocol.children import ENDINGS
from kthulu.protocol.display import progress_amount, retry_cause
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line, printable


class Reporter:
    """Shows each call on a terminal or with `verbose`, and elsewhere only warnings and progress."""

    def __init__(self, *, verbose: bool = False, yes: bool = False) -> None:
        self._verbose, self._yes = verbose, yes
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._activity, self._drawn_at = "", 0.0
        self._last_retry_reason = ""
        self.refused: list[str] = []
        """These steps were refused by something other than the user."""
        self._calls: dict[str, str] = {}
        """This maps the id of each running call to its description."""
        self._children: set[str] = set()
        """These sub-agents are running. Each reports its own refused steps."""
        self._prompted = False
        self._checked: ev.Verification | None = None
        """This is the turn's latest result from its checks, until the user has been told it."""
        self._reply = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def __call__(self, event: ev.Event) -> None:
        if isinstance(event, ev.Progress) and not event.finished:
            self._progress(event)
            return
        self.clear()
        detailed = self._verbose or self._live
        match event:
            case ev.Notice():
                print_status(f"kthulu: {event.text}")
            case ev.Attempt():
                print_status(f"kthulu: attempt {event.number}: {event.summary}")
            case ev.TurnComplete() if self._checked and (detailed or self._checked.needs_review):
                print_status(f"kthulu: {self._checked.summary}")
            case ev.Retry() if event.reason != self._last_retry_reason:
                self._last_retry_reason = event.reason
                print_status(f"kthulu: trying again. {retry_cause(event)}.")
            case ev.BudgetWarning():
                print_status(
                    f"kthulu: {event.used / event.limit:.0%} of the {event.budget} budget is used."
                )
            case ev.Approval(by="nobody", reason="") if not self._children:
                # Not before the prompt: a download that is refused ends in an error that says so.
                step = ", ".join(self._calls.values()) or "a step" * self._prompted
                self._refused(step, ev.UNAPPROVED)
            case ev.ToolResult(refused="nobody") if self._children:
                self._refused(self._calls.get(event.call_id, event.name), ev.UNAPPROVED)
            case ev.ToolResult(refused="feature" | "rule" | "hook"):
                step = self._calls.get(event.call_id, event.name)
                self._refused(step, event.cause or event.content)
            case ev.ChildActivity() if event.refusal:
                self._refused(one_line(f"{event.name}: {event.activity}", 200), event.refusal)
            case ev.Plan() if detailed or can_ask():
                print_status("\n".join(f"  [{step.status}] {step.text}" for step in event.steps))
            case ev.ToolStarted() if detailed:
                print_status(f"{event.name} {event.summary}")
            case ev.ChildActivity() if detailed:
                print_status(f"  {event.name}: {event.activity}")
            case ev.ChildEnded(background=False) if detailed or event.outcome == "failed":
                why = f": {one_line(event.result, 200)}" * (event.outcome == "failed")
                print_status(
                    f"{'  ' if detailed else 'kthulu: '}{event.name} {ENDINGS[event.outcome]}{why}"
                )
            case ev.BackgroundAgent() if event.outcome:
                print_status(f"kthulu: the background agent {event.name} {ENDINGS[event.outcome]}.")
            case ev.ToolResult() if self._verbose:
                print_status(event.diff or event.content)
            case ev.ToolResult(is_error=True) if detailed:
                print_status(f"  {one_line(event.content)}")
        self._track(event)

    async def agree(self, request: ev.ApprovalRequest) -> ev.Approval:
        """Answer a request made outside a session, from `--yes` or by asking the user."""
        if self._yes or not can_ask():
            return ev.Approval("", self._yes, by="flag" if self._yes else "nobody")
        self.clear()
        return ev.Approval("", (await ask(request)).allowed)

    async def insist(self, request: ev.ApprovalRequest) -> ev.Approval:
        """Like `agree`, but a refusal ends the command."""
        if not (answer := await self.agree(request)).allowed:
            cure = "Add --yes to agree, or name files that are here."
            raise KthuluError(f"{request.question} Nothing was downloaded. {cure}")
        return answer

    def clear(self) -> None:
        if self._activity and self._live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        self._activity = ""

    def _track(self, event: ev.Event) -> None:
        match event:
            case ev.UserMessage():
                self._prompted = True
            case ev.ChildStarted():
                self._children.add(event.id)
            case ev.ChildEnded():
                self._children.discard(event.id)
            case ev.ToolStarted():
                self._calls[event.call_id] = one_line(f"{event.name} {event.summary}".strip(), 200)
            case ev.ToolResult():
                step = self._calls.pop(event.call_id, None)
                if step in self.refused and not event.is_error:
                    self.refused.remove(step)
            case ev.AssistantMessage():
                self._reply = event.text
            case ev.Verification() if event.status:
                self._checked = event
            case ev.Error() if self._checked and self._checked.summary in event.message:
                self._checked = None
                if self._reply:  # a failed run prints no answer, and this one may say why
                    print_status(self._reply)

    def _refused(self, step: str, why: str) -> None:
        if step and step not in self.refused:
            self.refused.append(step)
            print_status(f"kthulu: refused {step}: {one_line(why, 200)}")

    def _progress(self, event: ev.Progress) -> None:
        fresh, self._activity = event.activity != self._activity, event.activity
        if not self._live:
            if fresh and event.unit != "tokens":
                print_status(f"kthulu: {event.activity}")
        elif fresh or time.monotonic() - self._drawn_at > 0.1:
            self._drawn_at = time.monotonic()
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            filled = round(16 * min(event.done / event.total, 1)) if event.total else 0
            meter = f" [{'#' * filled:-<16}]" * bool(event.total) + f" {progress_amount(event)}"
            activity = one_line(printable(event.activity), max(width - len(meter) - 1, 8))
            print(f"\r{activity}{meter}\x1b[K", end="", file=sys.stderr, flush=True)


def print_status(text: str) -> None:
    print(printable(text).rstrip(), file=sys.stderr, flush=True)


def can_ask() -> bool:
    """Tell whether this process is in the foreground of an interactive terminal."""
    try:
        return os.isatty(0) and os.isatty(2) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


async def ask(request: ev.ApprovalRequest) -> ev.Approval:
    """Ask on the terminal, and return the answer."""
    import termios

    if request.diff:
        print_status(request.diff)
    if request.detail not in request.question:
        print_status(request.detail)
    keyed = answers.keyed_choices(request)
    lines = [request.question, *(f"  {key}. {choice}" for key, choice in keyed.items())]
    print(printable("\n".join(lines)), end="\n" if keyed else " ", file=sys.stderr, flush=True)
    await asyncio.sleep(request.wait_seconds)
    termios.tcflush(0, termios.TCIFLUSH)  # what was typed earlier is not an answer to this
    print(printable(f"[{answers.hint(request)}] "), end="", file=sys.stderr, flush=True)
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(0)
    return answers.read(request, os.read(0, 4096).decode("utf-8", "replace"))
