"""The path guard of a copy: whatever is off limits in the original is off limits here too."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from kthulu.config.rules import PathRules, parse_rule
from kthulu.config.settings import Settings
from kthulu.workspace.copies.relocation import Relocation
from kthulu.workspace.guard import Guard
from kthulu.workspace.sandbox.layout import covered

_RULE_LISTS = ("deny", "ask", "allow")


class CopyGuard(Guard):
    """Hides the original from commands, so that a path that still leads there fails visibly."""

    def __init__(
        self,
        original: Guard,
        mirror: Path,
        tops: Sequence[Path],
        relocation: Relocation,
        borrowed: Sequence[Path],
        support: Sequence[Path],
    ) -> None:
        """Links lead into `borrowed`. Commands may read `support` too, and file tools may not."""
        self._original, self._mirror = original, mirror
        sandbox, rules = original.sandbox, original.permissions
        hidden_tops = [top for top in tops if not Path.home().resolve().is_relative_to(top)]

        def moved(paths: Iterable[Path]) -> list[Path]:
            return list(map(relocation.path, paths))

        def in_view(path: Path) -> bool:
            is_borrowed = any(map(path.is_relative_to, borrowed))
            return is_borrowed or not any(map(path.is_relative_to, hidden_tops))

        secrets, writable = original.secrets(), original.paths(sandbox.writable)
        closed = [*secrets, *covered(original.no_read, original.roots, whole=False)]
        hidden = (*hidden_tops, *filter(in_view, closed), *moved(secrets))
        readable = (*moved(original.paths(sandbox.readable)), *borrowed, *support)
        # A writable folder above the original would open it, since Landlock cannot take back.
        writable = [p for p in moved(writable) if not any(t.is_relative_to(p) for t in tops)]
        writable = [path for path in writable if path.resolve() == path]  # not a borrowed one
        self._overrides = {
            "add_dirs": _texts(moved(original.roots[1:])),
            "sandbox": replace(
                sandbox, hidden=_texts(hidden), readable=_texts(readable), writable=_texts(writable)
            ),
            "permissions": replace(
                rules, **{k: tuple(self._mirrored(getattr(rules, k))) for k in _RULE_LISTS}
            ),
        }
        super().__init__(relocation.path(original.root), (), original.output)
        self.extra_readable = [*moved(original.extra_readable), *borrowed]
        self.masker = original.masker  # so that a mask means the same in both
        self.configure(original.settings)

    def configure(self, settings: Settings) -> None:
        super().configure(replace(settings, **self._overrides))

    def readable(self, written: str) -> Path:
        path = super().readable(written)
        return self._original.readable(str(path)) if self._is_original(path) else path

    def withholds(self, name: str) -> bool:
        is_outside = not name.startswith(f"{self._mirror}{os.sep}")
        return super().withholds(name) or (is_outside and self._original.withholds(name))

    def _is_original(self, path: Path) -> bool:
        is_extra = any(map(path.is_relative_to, self.extra_readable))
        return is_extra and not path.is_relative_to(self._mirror)

    def _mirrored(self, rules: Iterable[str]) -> Iterator[str]:
        """Yield each rule, and for one with an absolute path also its twin for the copy."""
        for rule in map(parse_rule, rules):
            yield rule.text
            if rule.tool in ("read", "edit"):
                globs = PathRules([rule.text], rule.tool).globs()
                yield from (f"{rule.tool.title()}(/{self._mirror}{each})" for each in globs)


def _texts(paths: Iterable[Path]) -> tuple[str, ...]:
    return tuple(map(str, dict.fromkeys(paths)))
