"""Translates a session's events to `session/update` notifications, ignoring unknown kinds."""

import os
import re
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from acp import helpers, schema

from kthulu.acp import diffs
from kthulu.acp.markdown import code_content, quote, title
from kthulu.core.history import INTERRUPTED, UNFINISHED
from kthulu.protocol import events as ev
from kthulu.protocol.display import progress_amount, retry_cause, without_attachments
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line

MAX_STEPS_SHOWN = 8
KINDS: dict[str, schema.ToolKind] = {
    "Read": "read",
    "Attach": "read",
    "Write": "edit",
    "Edit": "edit",
    "Glob": "search",
    "Grep": "search",
    "Search": "search",
    "Lsp": "search",
    "Bash": "execute",
    "Job": "execute",
    "Git": "execute",
    "Fetch": "fetch",
    "Browser": "fetch",
    "WebSearch": "fetch",
    "Plan": "think",
    "Todo": "think",
}
_STEP_STATUS: dict[str, schema.PlanEntryStatus] = {
    "in_progress": "in_progress",
    "done": "completed",
}
_TRANSIENT = ev.Notice | ev.Retry | ev.BudgetWarning | ev.ModeChange
"""These events are not replayed when a session is loaded."""


class UpdateSender:
    def __init__(
        self, folder: Path, send: Callable[[schema.BaseModel], None], named: Sequence[Path] = ()
    ) -> None:
        """Take in `named` the session's folders as the editor spelled them, even via symlinks."""
        self._named = {each.resolve(): each for each in named}
        self.calls: dict[str, ev.ToolStarted] = {}
        """These calls have started and have no result yet."""
        self.plan = ev.Plan(())
        self.folder, self._send = folder, send
        self.window = 0
        self._agents: dict[str, tuple[str, deque[str]]] = {}
        """This maps each running sub-agent's id to its card's id and its latest steps."""
        self._message = ""
        """This is the id of the reply being streamed."""
        self._text, self._thought = list[str](), False
        self._follows_text = False
        self._retry_reason = ""
        self._activity: tuple[str, str, str] | None = None
        """The progress being shown is kept as (activity, card id, title)."""

    def __call__(self, event: ev.Event) -> None:
        if isinstance(event, ev.Progress):
            self._progress(event)
            return
        self.end_activity(failed=_is_failure(event))
        match event:
            case ev.Token():
                self._stream(event.text)
            case ev.Thinking():
                self._think(event.text)
            case ev.AssistantMessage():
                self._reply(event)
            case ev.Retry():
                self._retry(event)
            case ev.ToolStarted():
                self._started(event)
            case ev.ToolResult():
                self._result(event)
            case ev.Plan():
                self.plan = event
                self.send(helpers.update_plan(map(_entry, event.steps)))
            case ev.ModeChange():
                self.send(helpers.update_current_mode(event.mode))
            case ev.Setup():
                self.window = event.profile.window
            case ev.Notice():
                self.say(quote(event.text))
            case ev.BudgetWarning():
                share = event.used / event.limit
                self.say(quote(f"{share:.0%} of the {event.budget} budget is used."))
            case ev.Summary():
                self.say(quote("The conversation was compressed to fit the window."))
                self._usage(event.tokens_after)
            case ev.Verification():
                for check in event.checks:
                    self.card(f"Check: {check.name}", "execute", ended(check.passed), check.detail)
                if event.needs_review:
                    self.say(quote(event.summary))
            case ev.Attempt():
                self.say(quote(f"Attempt {event.number}: {event.summary}"))
            case ev.Reflection():
                lines = [event.assessment, *event.issues, *(f"→ {c}" for c in event.corrections)]
                self.card("Reflection", "think", "completed", "\n".join(lines))
            case ev.TurnComplete():
                self._end_turn()
            case ev.InWorktree():
                self.folder = Path(event.path)
            case ev.ChildStarted():
                name = f"{event.name}{' (background)' * event.background}: {event.task}"
                card = self.card(name, "think", "in_progress")
                self._agents[event.id] = card, deque(maxlen=MAX_STEPS_SHOWN)
            case ev.ChildActivity() if event.id in self._agents:
                card, steps = self._agents[event.id]
                steps.append(one_line(event.refusal or event.activity))
                self.send(helpers.update_tool_call(card, content=code_content("\n".join(steps))))
            case ev.ChildEnded() if event.id in self._agents:
                self._end_agent(event.id, event.result, done=event.outcome == "done")

    def replay(self, events: Sequence[ev.Event]) -> None:
        for event in without_attachments(events):
            if isinstance(event, ev.UserMessage):
                chunk = helpers.update_user_message_text(event.text)
                self.send(chunk.model_copy(update={"message_id": _new_id()}))
            elif isinstance(event, ev.Error):
                self.say(quote(event.message))
            elif not isinstance(event, _TRANSIENT):
                self(event)
        self._end_turn()  # its process may have been killed
        for id in list(self._agents):
            self._end_agent(id, "Interrupted.", done=False)

    def send(self, update: schema.BaseModel) -> None:
        if isinstance(update, schema.ContentChunk | schema.ToolCallStart):
            self._follows_text = isinstance(update, schema.AgentMessageChunk)
        if isinstance(update, schema.ToolCall | schema.ToolCallUpdate):
            self.rename_paths(update)
        self._send(update)

    def rename_paths(self, call: schema.ToolCall | schema.ToolCallUpdate) -> None:
        """Spell paths as the editor does, or it would take them to be outside the project."""
        for each in (*(call.locations or ()), *(call.content or ())):
            if isinstance(each, schema.ToolCallLocation | schema.FileEditToolCallContent):
                path = Path(each.path)
                if real := next(filter(self._named.__contains__, path.parents), None):
                    each.path = str(self._named[real] / path.relative_to(real))

    def say(self, markdown: str) -> None:
        """Send a complete message from Kthulu rather than from the model."""
        if markdown:
            self._chunk(_new_id(), markdown, opens=True)
            self._message = ""

    def card(
        self, name: str, kind: schema.ToolKind, status: schema.ToolCallStatus, detail: str = ""
    ) -> str:
        """Show Kthulu's own work as a tool call, and return that call's id."""
        id, content = _new_id(), code_content(detail)
        self.send(
            helpers.start_tool_call(id, title(name), kind=kind, status=status, content=content)
        )
        return id

    def new_turn(self) -> None:
        """Note that the editor has shown a prompt, so the next text needs no gap before it."""
        self._follows_text = False

    def end_activity(self, *, failed: bool) -> None:
        if self._activity is not None:
            (activity, id, _), self._activity = self._activity, None
            self.send(helpers.update_tool_call(id, title=title(activity), status=ended(not failed)))

    def _stream(self, text: str) -> None:
        opens = not (self._message and self._text)
        self._message = self._message or _new_id()
        self._text.append(text)
        self._chunk(self._message, text, opens=opens)

    def _chunk(self, id: str, text: str, *, opens: bool) -> None:
        """Send a chunk, with a gap before a new message for editors that ignore message ids."""
        block = helpers.text_block("\n\n" * (opens and self._follows_text) + text)
        kind = schema.AgentMessageChunk
        self.send(kind(session_update="agent_message_chunk", content=block, message_id=id))

    def _think(self, text: str) -> None:
        self._message, self._thought = self._message or _new_id(), True
        chunk = helpers.update_agent_thought_text(text)
        self.send(chunk.model_copy(update={"message_id": self._message}))

    def _reply(self, reply: ev.AssistantMessage) -> None:
        """Send whatever was not streamed, as with a reply from a log or from a guided model."""
        if reply.reasoning and not (self._thought or self._text):
            self._think(reply.reasoning)
        if reply.text.strip() and not self._text:
            self._stream(reply.text)
        self._end_reply()
        self._retry_reason = ""
        self._usage(reply.usage.prompt_tokens + reply.usage.completion_tokens)

    def _end_reply(self) -> None:
        """Close any code block left open, which would otherwise swallow the next message."""
        if len(fences := re.findall(r"^```+", "".join(self._text), re.MULTILINE)) % 2:
            self._stream(f"\n{fences[-1]}")
        self._message, self._text, self._thought = "", [], False

    def _retry(self, event: ev.Retry) -> None:
        """Report a retry, and call any partial reply discarded since it cannot be removed."""
        discarded = " The unfinished reply above is discarded." * bool(self._text)
        self._end_reply()
        if discarded or event.reason != self._retry_reason:
            self._retry_reason = event.reason
            self.say(quote(f"{retry_cause(event)}. Trying again.{discarded}"))

    def _usage(self, tokens: int) -> None:
        if tokens and self.window:
            kind = schema.UsageUpdate
            self.send(kind(session_update="usage_update", used=tokens, size=self.window))

    def _started(self, call: ev.ToolStarted) -> None:
        self.calls[call.call_id] = call
        fields = call_fields(call, self.folder)
        self.send(helpers.start_tool_call(call.call_id, status="in_progress", **fields))

    def _result(self, result: ev.ToolResult) -> None:
        if result.call_id not in self.calls:  # the turn ended before it began
            return
        del self.calls[result.call_id]
        text = "Interrupted." if result.content.startswith(INTERRUPTED) else result.content
        images = (helpers.image_block(each.base64, each.media_type) for each in result.images)
        changed = [
            schema.ToolCallLocation(path=str(change.path), line=diffs.first_line(change))
            for change in diffs.parse_diff(result.diff, self.folder)
        ]
        content = diffs.applied(result.diff, self.folder, result.seen)
        self.send(
            helpers.update_tool_call(
                result.call_id,
                status=ended(not result.is_error),
                content=[*content, *code_content(text), *map(helpers.tool_content, images)],
                locations=changed or None,
            )
        )

    def _progress(self, event: ev.Progress) -> None:
        if self._activity is not None and (event.finished or self._activity[0] != event.activity):
            self.end_activity(failed=False)
        if event.finished or event.unit == "tokens":  # the editor has a spinner for those
            return
        line = event.activity + f": {progress_amount(event)}" * bool(event.total)
        if self._activity is None:
            self._activity = event.activity, self.card(line, "other", "in_progress"), line
        elif line != self._activity[2]:
            self._activity = event.activity, self._activity[1], line
            self.send(helpers.update_tool_call(self._activity[1], title=title(line)))

    def _end_agent(self, id: str, result: str, *, done: bool) -> None:
        card, content = self._agents.pop(id)[0], code_content(result)
        self.send(helpers.update_tool_call(card, status=ended(done), content=content))

    def _end_turn(self) -> None:
        self._end_reply()
        self._retry_reason = ""
        for id in list(self.calls):
            self._result(ev.ToolResult(id, "", UNFINISHED, is_error=True))


def ended(success: bool) -> schema.ToolCallStatus:
    return "completed" if success else "failed"


def call_fields(call: ev.ToolStarted, folder: Path) -> Json:
    """Return what an editor shows of a call: its title, kind, file and arguments."""
    written, line, locations = call.arguments.get("file_path"), call.arguments.get("offset"), []
    if isinstance(written, str) and written and "\0" not in written:
        path = os.path.normpath(folder / os.path.expanduser(written))
        line = line if isinstance(line, int) and 0 < line < 1 << 31 else None
        locations = [schema.ToolCallLocation(path=path, line=line)]
    name, kind = title(f"{call.name} {call.summary}"), KINDS.get(call.name, "other")
    return {"title": name, "kind": kind, "locations": locations, "raw_input": call.arguments}


def _entry(step: ev.PlanStep) -> schema.PlanEntry:
    """Convert a plan step, marking failure in its text since the protocol has no such status."""
    text = f"Failed: {step.text}" if step.status == "failed" else step.text
    return helpers.plan_entry(text, status=_STEP_STATUS.get(step.status, "pending"))


def _is_failure(event: ev.Event) -> bool:
    if isinstance(event, ev.TurnComplete):
        return event.outcome != "done"
    return isinstance(event, ev.Error) or (isinstance(event, ev.ToolResult) and event.is_error)


def _new_id() -> str:
    return os.urandom(8).hex()
