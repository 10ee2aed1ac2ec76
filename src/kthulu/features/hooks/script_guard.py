"""Keeps a model from leaving the sandbox by changing a script that a hook runs."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kthulu.config.hook_scripts import fingerprint, scripts
from kthulu.features.hooks.hook import Hook
from kthulu.features.hooks.table import HookTable
from kthulu.protocol.events import ApprovalRequest
from kthulu.protocol.extension import Context
from kthulu.workspace.workspace import Workspace


class ScriptGuard:
    def __init__(self, table: HookTable, workspace: Workspace, known: dict[Path, str]) -> None:
        """`known` holds the accepted fingerprints, and gains those of scripts that are new."""
        self._workspace, self._known = workspace, known
        commands = (hook for hook in table.hooks if hook.kind == "command")
        self._of = {hook: scripts(hook.text, hook.folder) for hook in commands}
        for source in table.sources:
            for name, mark in source.scripts.items():
                self._known.setdefault(source.folder / name, mark)
        for path in self._all():
            if path not in self._known:
                self._known[path] = fingerprint(path)
        self._declined: set[tuple[Path, str]] = set()
        self._asking = asyncio.Lock()
        self.watched = workspace.user.present and not workspace.user.yes
        """This is set when someone is there to review a changed script."""

    def among(self, paths: Iterable[Path]) -> list[Path]:
        real = {Path(os.path.realpath(path)) for path in self._all()}
        return [path for path in paths if path in real]

    async def objection(self, context: Context, hook: Hook) -> str:
        """Returns why the hook may not run, or "" if it may."""
        async with self._asking:
            now = await asyncio.to_thread(self._changed, self._of.get(hook, ()))
            if not now:
                return ""
            names = ", ".join(map(self._workspace.guard.show, now))
            asks = self.watched and hook.event != "Notification"  # the user is away then
            if asks and not self._declined.issuperset(now.items()):
                question = f"{names} has changed. Run it as a hook, with all your access?"
                request = ApprovalRequest(question, "hook", hook.text, needs_person=True)
                if (await context.ask(request)).allowed:
                    self._known.update(now)
                    return ""
                self._declined.update(now.items())
            return f"{names} has changed in this session. Review it; /hooks accept lets it run"

    def fault(self, hook: Hook, status: int, errors: str) -> str:
        """Returns why a script could not start, which the shell's own message hides."""
        for path in self._of.get(hook, ()) if status in (126, 127) else ():
            if path.name not in errors:  # all of `.claude/hooks/` is watched, whichever one ran
                continue
            with suppress(OSError), path.open("rb") as file:
                first, name = file.readline(300), self._workspace.guard.show(path)
                has_crlf = first.startswith(b"#!") and first.endswith(b"\r\n")
                if has_crlf or first.startswith(b"\xef\xbb\xbf#!"):
                    return f"{name} was saved on Windows. Save it with LF line ends and no BOM"
                if status == 126 and not os.access(path, os.X_OK):
                    return f"{name} is not executable. Run chmod +x on it"
        return ""

    def accept(self) -> list[Path]:
        self._known.update(now := self._changed(self._all()))
        return list(now)

    def _all(self) -> set[Path]:
        return {path for paths in self._of.values() for path in paths}

    def _changed(self, paths: Iterable[Path]) -> dict[Path, str]:
        now = {path: fingerprint(path) for path in paths}
        return {path: mark for path, mark in now.items() if mark != self._known[path]}
