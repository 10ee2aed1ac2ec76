"""What has happened in a turn so far, as far as it bears on checking the work."""

import re
import time
from pathlib import Path

from kthulu.protocol import events as ev
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output

_BEYOND_FILES = r"\b(?:git|gh|install|uninstall|add|docker|curl|kill|mkdir|\w*sql\w*)\b"
_GIT = r"git(?: -\S+(?: [^\s-]\S*)??)* "
_LASTING = (
    rf"\b{_GIT}(?:commit|push|pull|merge|rebase|checkout|switch|stash|reset|revert|cherry-pick|am)"
    r"\b|(?:^|[;&|(]\s*)(?:gh|glab|docker|kubectl|psql|mysql|sqlite3|alembic) |\bmigrate\b"
)
_MOVES = r"(?:checkout(?!.* -- )|switch|pull|fetch|stash|status|log|branch)"
_MOVE = rf"\s*(?:cd|head|tail|{_GIT}{_MOVES})\b[^>`$]*"


class Trail:
    def __init__(self, root: Path, *, follows_changes: bool) -> None:
        self.follows_changes = follows_changes
        """An earlier turn changed files, so the model may be speaking of those."""
        self.began = time.monotonic()
        self.prompts: list[str] = []
        self.start = 0
        """The `seq` that a fresh attempt rewinds to: the prompt's."""
        self.checkpoint = ""
        self.edited: list[str] = []
        """All that is known of the changes when checkpoints are off."""
        self.commands = 0
        self.passed = ""
        """The latest call that may write, if it was a command and succeeded."""
        self.acted = False
        """It did something that leaves no trace in the project's files."""
        self.lasting = False
        """It did something that a rollback would not take back, and a new attempt would repeat."""
        self.only_moved = True
        """It has only changed branch or pulled, so what differs is other people's work."""
        self.change_asked: bool | None = None
        """By the model's word before its first reply, where it was asked then."""
        self._replied = False
        self.refused = self.since_check = False
        self._root = root

    def note(self, event: ev.Event) -> None:
        match event:
            case ev.UserMessage():
                self.start = self.start or event.seq
                self.change_asked, self._replied = None, False
            case ev.AssistantMessage():
                self._replied = True
            case ev.Intent() if not self._replied:
                self.change_asked = event.change_owed
            case ev.CheckpointCreated():
                self.checkpoint = event.id
            case ev.ToolResult(is_error=True):
                self.refused |= event.refused in ("user", "nobody")

    def ran(self, call: ToolCall, action: Action, output: Output) -> None:
        if action.effect == "read":
            self.acted |= call.name in ("Agent", "Team", "Memory")
            return
        self.since_check, self.passed = True, ""
        self.lasting |= call.name.startswith("mcp__") or bool(re.search(_LASTING, action.command))
        parts = re.split(r"[&|;\n]+", action.command.replace("2>&1", ""))
        self.only_moved &= all(re.fullmatch(_MOVE, part) for part in parts)
        if action.paths and action.effect == "write":
            paths = () if output.is_error else action.paths
            self.edited += (str(path).removeprefix(f"{self._root}/") for path in paths)
            return
        self.commands += 1
        if output.is_error:
            return
        if not action.command or re.search(_BEYOND_FILES, action.command):
            self.acted = True
        elif not call.arguments.get("background"):
            self.passed = action.command
