"""Decides whether a file may go into the prompt unasked, as instructions and skills do."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from kthulu.config.home import home
from kthulu.workspace.workspace import Workspace


class PromptFilePolicy:
    def __init__(self, workspace: Workspace, outside: Sequence[str] = ()) -> None:
        self.guard, self.trust, self.origin = workspace.guard, workspace.trust, workspace.origin
        self._outside = self.guard.paths(outside)
        self._home = Path(os.path.realpath(home()))

    def refusal(self, path: Path, repository: Path | None) -> str:
        """Return why the file may not be used, if so. `repository` is the one that names it."""
        guard, real = self.guard, Path(os.path.realpath(path))
        if rule := guard.no_read.covering(real) or guard.no_read.covering(os.path.normpath(path)):
            return f"the deny rule {rule.text} covers it"
        holding = [each for each in self._secrets if f"{real}/".startswith(f"{each}/")]
        if repository is None and real.suffix.lower() == ".md":
            holding = [each for each in holding if each != self._home]
        # A repository may itself lie in one of them, as a worktree in KTHULU_HOME does.
        within = repository if repository and real.is_relative_to(repository) else None
        if any(not (within and within.is_relative_to(each)) for each in holding):
            return "it may hold credentials"
        opened = self.trust.granted or any(map(real.is_relative_to, (*guard.roots, *self._outside)))
        if repository and not within and not opened:
            cure = "Give --trust, or list it in instructions.outside"
            return f"it is outside this repository, which is not trusted. {cure}"
        return ""

    def allow_reading(self, path: Path) -> None:
        """Let the file tools and commands read it, wherever it is."""
        real = Path(os.path.realpath(path))
        if not self.guard.within(real) and not any(s.is_relative_to(real) for s in self._secrets):
            self.guard.extra_readable.append(real)

    @cached_property
    def _secrets(self) -> list[Path]:
        return [*self.guard.secrets(), self._home]
