"""What Write and Edit share: a change that is checked and shown before it is made."""

import re
from collections.abc import Mapping
from pathlib import Path

from kthulu.protocol.errors import ToolError
from kthulu.protocol.tool import Action, Output
from kthulu.workspace.diff import unified_diff
from kthulu.workspace.files import digest, is_read_only, read_bytes, write_bytes
from kthulu.workspace.guard import Guard
from kthulu.workspace.listing import files_under
from kthulu.workspace.secrets.values import MASK
from kthulu.workspace.text import Text, is_binary

PATH_ALIASES = dict.fromkeys(
    ("path", "file", "filename", "absolute_path", "target_file", "dir_path"), "file_path"
)
_LIKE_A_MASK = (
    r"(?i)[\[<(]\s*(?:secret|hidden|masked|unchanged|existing|keep)|secret:\w|redacted|\*{3}|x{5}"
    r"|[=:] ?[\"']?(?:<[\w -]+>|\.\.\.|…|your[_-])"
)
_COMMENT_START = r"^\s*(?:#|//|/\*|\{/\*|<!--|--|;|%|\.\.\.|…|\(|\[)"
_ELISION = (
    _COMMENT_START + r".{0,60}?(?:"
    r"\b(?:rest|remainder) of (?:the |your )?(?:\w+ )?"
    r"(?:file|code|class|function|method|module|implementation|content|test|config)s?\b"
    r"|\b(?:rest|existing|previous|remaining|original|other|unchanged|same as)\b.{0,40}"
    r"(?:\.\.\.|…|\b(?:unchanged|the same|as before|as is|omitted|here)\b)"
    r"|(?:\.\.\.|…).{0,20}\b(?:existing|unchanged|omitted|rest|remaining|same as)\b"
    r"|\b(?:omitted|truncated) for brevity)"
)


class EditTarget:
    """A file that a call wants to change, as it is now."""

    def __init__(self, written: str, guard: Guard, seen: Mapping[str, str]) -> None:
        self.path = guard.writable(written)
        self.name = guard.show(self.path)
        self.data = read_bytes(self.path)
        self.was_read = str(self.path) in seen
        if self.data is not None:
            if is_binary(self.data):
                raise ToolError(f"{self.name} is a binary file. Only text can be edited.")
            if is_read_only(self.path):
                raise ToolError(f"{self.name} is read-only. Ask the user before you change that.")
            if self.was_read and seen[str(self.path)] != digest(self.data):
                raise self._changed()
        self.text = Text(self.data or b"")
        """The text as the model sees it, with masks in place of secrets."""
        self._real, self._masker = self.text.content, guard.masker
        self.text.content, self._values = guard.masker.file(self.path, self._real)

    def change(self, content: str, report: str) -> Action:
        content = self._unmasked(content)
        data = self.text.encode(content)
        diff, is_new = unified_diff(self.name, self._real, content), self.data is None

        async def run() -> Output:
            if read_bytes(self.path) != self.data:  # while the user was being asked
                raise self._changed()
            if data != self.data:
                write_bytes(self.path, data)
            seen = {str(self.path): digest(data)}
            return Output(report, diff=diff, seen=seen, status="created" if is_new else "")

        return Action("write", self.name, run, (self.path,), diff=diff)

    def _unmasked(self, content: str) -> str:
        """Put this file's own secret values back. No other is ever written: it may be hidden."""
        if clash := next((mask for mask in self._values if mask in self._real), ""):
            raise ToolError(
                f"{self.name} holds both the text {clash} and the value that it masks, so they "
                "cannot be told apart. Ask the user to make this change."
            )
        new = (
            m for m in re.findall(MASK, content) if m not in self._values and m not in self._real
        )
        wrong = next((mask for mask in new if self._values or self._masker.is_mask(mask)), "")
        if wrong:
            raise ToolError(
                f"Nothing was changed: {wrong} is a mask, and {self.name} does not hold its value. "
                "Keep the file's own masks exactly. Elsewhere load the value from its variable, "
                "or leave it empty."
            )
        if lost := next((mask for mask in self._values if mask not in content), ""):
            before, after = (re.sub(MASK, "", text) for text in (self.text.content, content))
            signs = rf"{_LIKE_A_MASK}|{re.escape(lost[7:])}"
            if len(re.findall(signs, after)) > len(re.findall(signs, before)):
                raise ToolError(
                    f"Nothing was changed: a placeholder would replace the real value of {lost}. "
                    "Write that mask exactly as it is, to keep the value."
                )
        return re.sub(MASK, lambda found: self._values.get(found[0], found[0]), content)

    def _changed(self) -> ToolError:
        return ToolError(f"{self.name} has changed since you read it. Read it again first.")


def refuse_elision(old: str, new: str) -> None:
    """Raise ToolError if a new placeholder, like `# rest unchanged`, stands in for lost lines."""
    before, after = ({line.strip() for line in text.split("\n")} for text in (old, new))
    placeholders = sorted(line for line in after - before if re.match(_ELISION, line, re.I))
    if placeholders and len(before - after) >= max(2, len(after - before) // 2):
        raise ToolError(
            f"Nothing was changed: {placeholders[0][:100]!r} is a placeholder, and the code that "
            "it stands for would be lost. Write it out in full, or Edit only what changes."
        )


def missing_file_error(path: Path, guard: Guard) -> ToolError:
    from difflib import get_close_matches

    try:
        names = files_under(guard.root, guard)
    except ToolError:
        names = []
    near = [name for name in names if name.rpartition("/")[2].lower() == path.name.lower()]
    near = near[:3] or get_close_matches(guard.show(path), names[:5000], n=3, cutoff=0.75)
    hint = f"Did you mean {' or '.join(near)}?" if near else "Glob lists the files."
    return ToolError(f"{guard.show(path)} does not exist. {hint}")
