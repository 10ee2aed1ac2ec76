"""What Write and Edit share: changes that are checked and shown first, then made all or none."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.tool import Action, Output
from kthulu.tools.files.placeholders import refuse_elision
from kthulu.workspace.diff import unified_diff
from kthulu.workspace.files import digest, is_read_only, read_bytes, write_bytes
from kthulu.workspace.guard import Guard
from kthulu.workspace.listing import files_under
from kthulu.workspace.secrets.values import MASK
from kthulu.workspace.text import Text, is_binary
from kthulu.workspace.workspace import Workspace

PATH_ALIASES = dict.fromkeys(
    ("path", "file", "filename", "absolute_path", "target_file", "dir_path", "notebook_path"),
    "file_path",
)
_LIKE_A_MASK = (
    r"(?i)[\[<(]\s*(?:secret|hidden|masked|unchanged|existing|keep)|secret:\w|redacted|\*{3}|x{5}"
    r"|[=:] ?[\"']?(?:<[\w -]+>|\.\.\.|…|your[_-])"
)


class EditTarget:
    """A file that a call wants to change. Set `content`, and pass it to `changing`."""

    def __init__(self, written: str, guard: Guard, seen: Mapping[str, str]) -> None:
        self.path = guard.writable(written)
        self.name, self.is_scratch = guard.show(self.path), guard.is_temporary(self.path)
        data = read_bytes(self.path)
        self.existed, self.removed, self.shows_cells = data is not None, False, False
        self._digest = None if data is None else digest(data)
        self._was_read = str(self.path) in seen
        if data is not None:
            if is_binary(data):
                raise ToolError(f"{self.name} is a binary file. Only text can be edited.")
            if is_read_only(self.path):
                raise ToolError(f"{self.name} is read-only. Ask the user before you change that.")
            if self._was_read and seen[str(self.path)] != self._digest:
                raise self._changed()
        self._is_link = os.path.islink(guard.root / written)
        self._mode = None if data is None else self.path.stat().st_mode
        self._text, self._masker = Text(data or b""), guard.masker
        self._masked, self._values = guard.masker.file(self.path, self._text.content)
        self.content = self._masked
        """The text as the model sees it, with masks in place of secrets."""
        self._data = b""

    @classmethod
    async def open(cls, written: str, workspace: Workspace, context: Context) -> "EditTarget":
        if workspace.shell.confined and workspace.guard.names_temporary(written):
            await workspace.shell.sandbox()  # which makes the session's temporary folder
        return cls(written, workspace.guard, context.state.seen)

    def show_cells(self, sought: str = "") -> None:
        """Make `content` a notebook's cells, unless `sought` is only in the JSON around them."""
        if self.path.suffix.lower() == ".ipynb" and not self.shows_cells:
            from kthulu.tools.files.notebook import notebook_text

            cells = notebook_text(self.content, outputs=False)
            if cells and (sought in cells or sought not in self.content or '"' not in sought):
                self.content, self.shows_cells = cells, True

    def refuse_blind_rewrite(self, content: str) -> None:
        refuse_elision(self.content, content)
        if self.content and not self._was_read:
            raise ToolError(f"{self.name} exists. Read it before you replace it.")

    def remove(self) -> None:
        if self._is_link:
            raise ToolError(f"Nothing was changed: that is a link to {self.name}. Use rm or mv.")
        self.removed = True

    def take_over(self, source: "EditTarget") -> None:
        """Become the new place of a file, with its encoding, its mode and its secret values."""
        if self.existed or self.content:
            raise ToolError(f"Nothing was changed: {self.name} exists already.")
        source.remove()
        self.content, self._masked, self._values = source.content, source._masked, source._values
        self._text, self._mode = source._text, source._mode

    def finish(self) -> str:
        """Check and encode the new content, and return the diff."""
        content = "" if self.removed else self.content
        if not self.removed:
            if self.path.suffix.lower() == ".ipynb" and content != self._masked:
                from kthulu.tools.files.notebook import as_notebook

                content = as_notebook(self._masked, content)
            content = self._unmasked(content)
        diff = unified_diff(self.name, self._text.content if self.existed else "", content)
        self._data = self._text.encode(content)
        del self.content, self._masked, self._text  # each may be as large as the file
        return diff

    def save(self, rollback: ExitStack) -> dict[str, str]:
        """Write or remove the file, tell `rollback` how to undo that, and return what is seen."""
        before = read_bytes(self.path)
        if self._digest != (None if before is None else digest(before)):
            raise self._changed()  # while the user was being asked
        for folder in reversed([each for each in self.path.parents if not each.exists()]):
            rollback.callback(_remove_if_empty, folder)
        self._put(None if self.removed else self._data, before)
        rollback.callback(self._put, before, None if self.removed else self._data)
        return {} if self.removed else {str(self.path): digest(self._data)}

    def _put(self, data: bytes | None, present: bytes | None) -> None:
        if data is None:
            self.path.unlink(missing_ok=True)
        elif data != present:
            write_bytes(self.path, data)
            if present is None and self._mode is not None:
                self.path.chmod(self._mode)

    def _unmasked(self, content: str) -> str:
        """Put this file's own secret values back. No other is ever written: it may be hidden."""
        real = self._text.content
        if clash := next((mask for mask in self._values if mask in real), ""):
            raise ToolError(
                f"{self.name} holds both the text {clash} and the value that it masks, so they "
                "cannot be told apart. Ask the user to make this change."
            )
        new = (m for m in re.findall(MASK, content) if m not in self._values and m not in real)
        wrong = next((mask for mask in new if self._values or self._masker.is_mask(mask)), "")
        if wrong:
            raise ToolError(
                f"Nothing was changed: {wrong} is a mask, and {self.name} does not hold its value. "
                "Keep the file's own masks exactly. Elsewhere load the value from its variable, "
                "or leave it empty."
            )
        if lost := next((mask for mask in self._values if mask not in content), ""):
            before, after = (re.sub(MASK, "", text) for text in (self._masked, content))
            signs = rf"{_LIKE_A_MASK}|{re.escape(lost[7:])}"
            if len(re.findall(signs, after)) > len(re.findall(signs, before)):
                raise ToolError(
                    f"Nothing was changed: a placeholder would replace the real value of {lost}. "
                    "Write that mask exactly as it is, to keep the value."
                )
        return re.sub(MASK, lambda found: self._values.get(found[0], found[0]), content)

    def _changed(self) -> ToolError:
        return ToolError(f"{self.name} has changed since you read it. Read it again first.")


def changing(targets: Sequence[EditTarget], report: str) -> Action:
    """Return the action that saves these files. If one cannot be saved, none is."""
    scratch = any(each.is_scratch for each in targets)
    if scratch and not all(each.is_scratch for each in targets):
        raise ToolError("Nothing was changed: patch temporary files and the project separately.")
    report += (
        "\n[Commands see this folder too. The user does not, and it ends with the session.]"
        * scratch
    )
    diff = "".join(each.finish() for each in targets)

    async def run() -> Output:
        with ExitStack() as rollback:
            seen = {path: known for each in targets for path, known in each.save(rollback).items()}
            rollback.pop_all()
        is_new = not any(each.existed for each in targets)
        return Output(report, diff=diff, seen=seen, status="created" if is_new else "")

    names, paths = ", ".join(each.name for each in targets), tuple(each.path for each in targets)
    return Action("write", names, run, paths, diff=diff, granted=scratch, outside_project=scratch)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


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
