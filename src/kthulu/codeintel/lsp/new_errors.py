"""Finds the errors that edits caused, which the server does not report for the old text."""

import os
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from kthulu.codeintel.lsp.server import Diagnostic, LanguageServer, read_source
from kthulu.codeintel.symbols import FUNCTIONS, symbols
from kthulu.protocol.text import one_line

MAX_DEPENDENTS = 8
# TypeScript: a module, or the types of Node, a test runner or JSX, cannot be found.
_NEEDS_PACKAGES = {"2307", "2580", "2582", "2591", "2593", "2688", "2875", "7016", "7026"}
_C_FLAGS = ("compile_commands.json", "build/compile_commands.json", "compile_flags.txt", ".clangd")


async def errors_caused(edited: Mapping[Path, str | None], server: LanguageServer) -> list[str]:
    """List the errors that edits caused, given each file's earlier text, or None if it is new."""
    now = {path: new for path, old in edited.items() if (new := read_source(path)) != old}
    texts = {path: new for path, new in now.items() if new is not None}
    olds = {path: old for path in texts if (old := edited[path]) is not None}
    for path in now:
        server.saved(path)
    for path, old in olds.items() if server.pulls_diagnostics else ():
        if names := _changed_signatures(path, old, texts[path]):
            texts |= await server.mentions(names, path, MAX_DEPENDENTS)
    after: dict[Path, list[Diagnostic]] = {}
    for each, text in texts.items():
        server.set_text(each, text)
        if problems := _without_noise(await server.errors(each), each, server):
            after[each] = problems
    # Most edits leave no error, and so need no second look.
    if after and olds:
        try:
            for each, problems in after.items():
                if each in olds or each not in now:
                    earlier = {each: texts[each]} | olds
                    for path, old in earlier.items():
                        server.set_text(path, old)
                    after[each] = _new(
                        problems, texts[each], await server.errors(each), earlier[each]
                    )
        finally:
            for path in olds:
                server.set_text(path, texts[path])
    lines = [
        f"{server.guard.show(each)}:{problem.line + 1}: {one_line(problem.message, 200)}"
        for each, problems in after.items()
        for problem in sorted(problems)
    ]
    return list(dict.fromkeys(lines))


def _new(
    after: Sequence[Diagnostic], new: str, before: Sequence[Diagnostic], old: str
) -> list[Diagnostic]:
    """Match errors by their line's text, or else their message, since line numbers shift."""

    def keys(problems: Sequence[Diagnostic], text: str) -> list[tuple[str, str]]:
        lines = text.split("\n")
        return [(p.message, "".join(lines[p.line : p.line + 1]).strip()) for p in problems]

    known, moved = Counter(keys(before, old)), []
    for problem, key in zip(after, keys(after, new), strict=True):
        known[key] -= 1
        moved += [problem] if known[key] < 0 else []
    left, found = Counter(message for message, _ in known.elements()), []
    for problem in moved:
        left[problem.message] -= 1
        found += [problem] if left[problem.message] < 0 else []
    return found


def _changed_signatures(path: Path, old: str, new: str) -> set[str]:
    """Return the names that other files may now use wrongly, ignoring changes to bodies."""
    before, after, names = _shapes(path.name, old), _shapes(path.name, new), set()
    for name, kind, parent, shape in before ^ after:
        # Whoever makes an instance names the class, not its constructor or its fields.
        if parent and (kind not in FUNCTIONS or name in ("__init__", "constructor")):
            names.add(parent.rpartition(".")[2])
        if (name, kind, parent, shape) in before and not name.startswith("__"):
            names.add(name)
    return names


@lru_cache(4)  # one edit's new text is the next one's old text
def _shapes(file_name: str, text: str) -> frozenset[tuple[str, str, str, str]]:
    lines, found = text.split("\n"), set()
    for each in symbols(file_name, text).definitions:
        brief = each.kind in (*FUNCTIONS, "class") and not each.signature.endswith("…")
        shape = each.signature if brief else "\n".join(lines[each.start - 1 : each.end])
        found |= set() if each.local else {(each.name, each.kind, each.parent, shape)}
    return frozenset(found)


def _without_noise(
    problems: list[Diagnostic], path: Path, server: LanguageServer
) -> list[Diagnostic]:
    """Drop missing-import errors if the server cannot see the project's packages or flags."""

    def has(*names: str) -> bool:
        return any(os.path.exists(folder / name) for folder in folders for name in names)

    folders = [folder for folder in path.parents if server.guard.within(folder)]
    if any(p.code == "pp_file_not_found" for p in problems) and not has(*_C_FLAGS):
        return []  # all that the header declares is unknown too
    kept = []
    for problem in problems:
        if found := re.match(r"Cannot resolve imported module `(\w+)", problem.message):
            top, seen = found[1], os.path.exists(server.guard.root / ".venv/pyvenv.cfg")
            own = has(top, f"{top}.py", f"src/{top}") or top in sys.stdlib_module_names
            if not (own or seen):
                continue
        foreign = problem.code in _NEEDS_PACKAGES and "module '." not in problem.message
        if not foreign or has("node_modules"):
            kept.append(problem)
    return kept
