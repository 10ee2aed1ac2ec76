"""What has happened in a turn so far, as far as it bears on checking the work."""

import re
from pathlib import Path

from kthulu.protocol import events as ev
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output

SKIPPED = "you skipped the checks"
_GIT = r"git(?: -\S+(?: [^\s-]\S*)??)* "
_EXTERNAL_EFFECT = (
    rf"\b{_GIT}(?:commit|push|pull|merge|rebase|checkout|switch|stash|reset|revert|cherry-pick|am)"
    r"\b|(?:^|[;&|(]\s*)(?:gh|glab|docker|kubectl|psql|mysql|sqlite3|alembic) |\bmigrate\b"
)
_GIT_MOVES = r"(?:checkout(?!.* -- )|switch|pull|fetch|stash|status|log|branch)"
_GIT_MOVE = rf"\s*(?:cd|head|tail|{_GIT}{_GIT_MOVES})\b[^>`$]*"


class Activity:
    def __init__(self) -> None:
        self.prompts: list[str] = []
        self.start = 0
        """The `seq` of the turn's first prompt."""
        self.checkpoint = ""
        self.attempts = 1
        self.edits: dict[Path, int] = {}
        """How often each file was edited. Without checkpoints, nothing else is known."""
        self.commands: list[str] = []
        """Those that may write."""
        self.successes = 0
        """How many of the commands, and of the other calls that are not edits, succeeded."""
        self.passed_command = ""
        """The latest call that may write, if it was a command and succeeded."""
        self.passed_output = ""
        self.has_external_effect = False
        """Whether it did something beyond the files, which a further attempt would repeat."""
        self.only_moved = True
        """Whether it only changed branch or pulled, so that what differs is other people's work."""
        self.intent: ev.Intent | None = None
        """What the model took the request to be, where it was asked before its first reply."""
        self.called = self.call_failed = self.refused = self.delegated = False
        self.is_finished = False
        """The model's latest reply was accepted as its last."""
        self._replied = False

    @property
    def may_have_changed(self) -> bool:
        return bool(self.checkpoint or self.edits)

    @property
    def is_fixing_checks(self) -> bool:
        return self.intent is not None and self.intent.answer == "fix_checks"

    @property
    def is_fixing_a_bug(self) -> bool:
        return self.intent is not None and self.intent.answer == "edit" and self.intent.reports_bug

    def on_event(self, event: ev.Event) -> None:
        match event:
            case ev.UserMessage():
                self.start = self.start or event.seq
                self.intent, self._replied, self.is_finished = None, False, False
            case ev.AssistantMessage():
                self._replied = True
                self.called |= bool(event.calls)
            case ev.Intent(question="") if not self._replied:
                self.intent = event
            case ev.CheckpointCreated():
                self.checkpoint = event.id
            case ev.ToolResult(is_error=True):
                self.call_failed = True
                self.refused |= bool(event.refused)

    def after_tool(self, call: ToolCall, action: Action, output: Output) -> None:
        if action.effect == "read":
            self.delegated |= call.name in ("Agent", "Team", "Memory")
            return
        self.passed_command = ""
        is_external = call.name.startswith("mcp__") or re.search(_EXTERNAL_EFFECT, action.command)
        self.has_external_effect |= bool(is_external)
        parts = re.split(r"[&|;\n]+", action.command.replace("2>&1", ""))
        self.only_moved &= all(re.fullmatch(_GIT_MOVE, part) for part in parts)
        if action.paths and action.effect == "write":
            for path in () if output.is_error else action.paths:
                self.edits[path] = self.edits.get(path, 0) + 1
            return
        self.commands.append(action.command)
        if not output.is_error:
            self.successes += 1
            self.passed_output = output.content
            self.passed_command = "" if call.arguments.get("background") else action.command
