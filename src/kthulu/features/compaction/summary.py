"""Builds the summary that replaces the messages that a compaction drops.

All but the model's own notes comes from the log, afresh each time, so nothing fades with repeats.
"""

import re
from collections.abc import Iterator, Sequence

from kthulu.core.prompts import read_prompt
from kthulu.core.tokens import message_tokens, text_tokens
from kthulu.features.compaction.fitting import Save, clipped, drop_middle, fit_all, latest
from kthulu.protocol import events as ev
from kthulu.protocol.extension import State
from kthulu.protocol.messages import Message
from kthulu.protocol.text import one_line

LASTING_SHARE = 0.65
"""This share is of all the room. The other shares are of what this one leaves."""
LAST_STEP_SHARE, RECENT_SHARE, NOTES_SHARE, STEP_LOG_SHARE = 0.75, 0.2, 0.2, 0.1
MAX_RECENT_TOKENS, MAX_STEP_LOG_TOKENS = 12_000, 1500
"""These token limits are low because all that is kept must be read again, which is slow."""
_MAX_STEPS, _MAX_NAMED = 100, 50
_LASTING_TOPICS = ("opening", "project", "role", "moved", "undone", "standing")
"""Notes with these topics survive a summary. The last two report an undo and a redo."""
_PLAN_MODE = "Plan mode is on: you may read and search, but change nothing."
_DIFF_HEADER = re.compile(r"^--- .*\n\+\+\+ b/(.+)\n@@", re.MULTILINE)


class SummaryBuilder:
    def __init__(self, state: State, changed: Sequence[str], save: Save) -> None:
        """`changed` adds to the files that the log shows edited: commands change files too."""
        self._state, self._events, self._save = state, state.standing(), save
        self._answered = any(isinstance(event, ev.AssistantMessage) for event in self._events)
        self._changed = _changed(self._events, changed)

    def summary(self, account: str, room: float) -> ev.Summary:
        """Returns a summary that, with the messages that it keeps, fits in `room` tokens."""
        messages = self._state.request().messages[1:]
        starts = [n for n, message in enumerate(messages) if n and message.role != "tool"]
        for cut in (*starts[-1:], len(messages)):
            left = room - text_tokens(self._text(messages[cut:], room)[0])
            recent = sum(map(message_tokens, messages[cut:]))
            if recent <= left * LAST_STEP_SHARE:
                break
        starts = [n for n in starts if n < cut]
        most = min(min(left, sum(map(message_tokens, messages))) * RECENT_SHARE, MAX_RECENT_TOKENS)
        while recent and starts:
            more = sum(map(message_tokens, messages[starts[-1] : cut]))
            if recent + more > most:
                break
            cut, recent = starts.pop(), recent + more
        kept, spare = messages[cut:], left - recent
        account = account and clipped(account, min(left * NOTES_SHARE, spare * 0.6))
        log_tokens = min(left * STEP_LOG_SHARE, spare * 0.25, MAX_STEP_LOG_TOKENS)
        record = latest(list(self._steps(kept)), log_tokens)
        text, prompt = self._text(kept, room, account, "\n".join(record))
        return ev.Summary(text, len(kept), prompt=prompt, account=account)

    def _text(
        self, kept: Sequence[Message], room: float, account: str = "", record: str = ""
    ) -> tuple[str, str]:
        """Returns the summary's text, and the user's latest words, with which it ends."""
        said = [e.text for e in self._events if isinstance(e, ev.UserMessage) and e.text]
        said = said[: len(said) - sum(1 for message in kept if message.prompt)]
        said = drop_middle(said, room * LASTING_SHARE * 0.7, self._save)
        notes = self._notes(with_unsent=not kept)
        texts = [self._changed, self._plan(), *notes, *said]
        changed, plan, *texts = fit_all(texts, room * LASTING_SHARE - 4 * len(texts), self._save)
        notes, said = texts[: len(notes)], texts[len(notes) :]
        if not self._answered:  # the first prompt alone was too large
            return "\n\n".join([*notes, *said]), "".join(said[-1:])
        sections = {
            "Your notes": account,
            "Your latest steps, with the start of each result": record,
            "Files that you changed": changed,
            "The plan": plan,
            "Mode": _PLAN_MODE if self._state.mode == "plan" else "",
            "The user's messages, oldest first": "\n\n---\n".join(said),
        }
        preface = read_prompt(__file__, "compacted")
        body = (f"## {title}\n{text}" for title, text in sections.items() if text)
        return "\n\n".join([*notes, preface, *body]), "".join(said[-1:])

    def _notes(self, *, with_unsent: bool) -> list[str]:
        lasting, unsent = list[str](), list[str]()
        for event in self._events:
            if isinstance(event, ev.Note):
                kind = event.topic.partition(":")[0]
                (lasting if kind in _LASTING_TOPICS else unsent).append(event.text)
            elif isinstance(event, ev.AssistantMessage):
                unsent.clear()
        return lasting + unsent if with_unsent else lasting

    def _plan(self) -> str:
        """Returns plan mode's last answer in prose, followed by the latest list of steps."""
        mode, prose, steps = "act", "", ""
        for event in self._events:
            match event:
                case ev.ModeChange():
                    mode = event.mode
                case ev.AssistantMessage(calls=(), cut_off=False) if mode == "plan":
                    prose = event.text
                case ev.Plan():
                    numbered = enumerate(event.steps, 1)  # Plan takes a step by its number
                    steps = "\n".join(f"{n}. [{step.status}] {step.text}" for n, step in numbered)
        return f"{prose}\n\n{steps}".strip()

    def _steps(self, kept: Sequence[Message]) -> Iterator[str]:
        """Yields one line for each call and each answer that is dropped."""
        replies = [e for e in self._events if isinstance(e, ev.AssistantMessage)]
        in_view = {message.call_id for message in kept}
        unread = {call.id for call in replies[-1].calls} if replies else set()
        summaries: dict[str, str] = {}
        for event in self._events[-(len(kept) + _MAX_STEPS) * 6 :]:
            match event:
                case ev.ToolStarted():
                    summaries[event.call_id] = one_line(event.summary)
                case ev.ToolResult() if event.call_id not in in_view:
                    call = f"{event.name} {summaries.get(event.call_id, '')}"
                    yield f"- {call}{' (failed)' * event.is_error}: {one_line(event.content, 80)}"
                case ev.AssistantMessage(calls=()) if event.text.strip():
                    if all(message.content != event.text for message in kept):
                        yield f"- You said: {one_line(event.text, 400)}"
        if unread and not kept:
            yield "The last step was too large for the window. Send and ask for less at once."


def _changed(events: Sequence[ev.Event], others: Sequence[str]) -> str:
    results = (e for e in events if isinstance(e, ev.ToolResult) and not e.is_error)
    edited = dict.fromkeys(name for each in results for name in _DIFF_HEADER.findall(each.diff))
    others = [name for name in dict.fromkeys(others) if name not in edited]
    if len(others) > _MAX_NAMED:  # an install or a build
        others = [*others[:_MAX_NAMED], f"and {len(others) - _MAX_NAMED:,} more"]
    return "\n".join([*edited, *others])
