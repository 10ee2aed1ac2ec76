"""Glob and Grep: finding files by name and by content."""

import asyncio
import os
import re
from collections import Counter
from contextlib import aclosing
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line, well_formed
from kthulu.protocol.tool import Action, Output, Tool, define
from kthulu.services import Services
from kthulu.workspace.grep import PatternError, grep
from kthulu.workspace.guard import Guard
from kthulu.workspace.listing import files_under, left_out, matching
from kthulu.workspace.workspace import Workspace

MAX_NAMES = 300
MAX_HITS = 200
SEARCH_SECONDS = 30
_FOLDER_ALIASES = dict.fromkeys(
    ("directory", "dir", "dir_path", "folder", "file_path", "target_directory"), "path"
)
_FOLDER_ALIASES |= dict.fromkeys(("head_limit", "max_results"), "limit")
MAX_CONTEXT = 100
_NO_MATCHES, _OR_HINT = "No matches.", " For 'or', write | without a backslash."
_TYPES = {
    **dict.fromkeys(("py", "python"), "py,pyi"),
    **dict.fromkeys(("js", "javascript"), "js,jsx,mjs,cjs"),
    **dict.fromkeys(("ts", "typescript"), "ts,tsx,mts,cts"),
    "c": "c,h",
    "cpp": "cc,cpp,cxx,h,hh,hpp",
    "csharp": "cs",
    "rust": "rs",
    "ruby": "rb",
    "kotlin": "kt,kts",
    "markdown": "md",
    "yaml": "yaml,yml",
    "sh": "sh,bash",
}
"""These are the extensions of ripgrep's file types. Any other type is its own extension."""


def create(services: Services) -> list[Tool]:
    return [Glob(services.workspace), Grep(services.workspace)]


class GlobListed(Struct):
    pattern: str
    path: str = "."


class GlobArguments(GlobListed):
    limit: int = 0


class Glob(Tool):
    definition = define(
        "Glob", "Find files by a pattern such as src/**/*.py. Skips ignored files.", GlobListed
    )
    arguments = GlobArguments
    core = concurrent = True
    aliases = ("find_files", "file_search", "glob_file_search", "find")
    argument_aliases = _FOLDER_ALIASES | {"glob": "pattern", "glob_pattern": "pattern"}

    def __init__(self, workspace: Workspace) -> None:
        self._guard = workspace.guard

    def translated(self, call: ToolCall) -> ToolCall:
        if not isinstance(patterns := call.arguments.get("pattern"), list):
            return call
        each = (str(p) if "/" in str(p) else f"**/{p}" for p in patterns)
        return replace(call, arguments=call.arguments | {"pattern": f"{{{','.join(each)},}}"})

    async def prepare(self, arguments: GlobArguments, context: Context) -> Action:
        # A pattern's fixed start is a path, which may be absolute or lead into an ignored folder.
        fixed = re.match(r"(?:[^*?\[{!/]*/)*", arguments.pattern.strip())
        start = fixed[0] if fixed else ""
        pattern = ("./" if start else "") + (arguments.pattern.strip()[len(start) :] or "**")
        folder = self._guard.readable(os.path.join(arguments.path, start))

        async def run() -> Output:
            if not folder.is_dir():
                raise ToolError(f"There is no folder {self._guard.show(folder)}.")
            every = await asyncio.to_thread(files_under, folder, self._guard)
            if not (names := matching(every, [pattern], _prefix(folder, self._guard))):
                return Output(
                    await _nothing("No files match.", folder, every, [pattern], self._guard)
                )
            nearest = sorted(names, key=lambda name: name.count("/"))
            nearest = nearest[: _at_most(arguments.limit, MAX_NAMES)]
            lines = [self._guard.show(folder / name) for name in sorted(nearest)]
            if len(names) > len(lines):
                lines.append(f"[{len(lines)} of {len(names)} files. Narrow the pattern or path.]")
            return Output(well_formed("\n".join(lines)))

        return Action("read", one_line(arguments.pattern), run, (folder,))


class GrepListed(Struct):
    pattern: str
    path: str = "."
    glob: Annotated[str, Meta(description="Only files like these, e.g. *.py, !test_*")] = ""
    ignore_case: bool = False
    context: Annotated[int, Meta(description="Lines around each match")] = 0
    files_only: bool = False


class GrepArguments(GrepListed):
    before: int = 0
    after: int = 0
    limit: int = 0
    type: str = ""
    literal: bool = False
    case_sensitive: bool = True
    output_mode: Literal["content", "files_with_matches", "count"] = "content"


class Grep(Tool):
    definition = define(
        "Grep", "Search file contents by regular expression. Skips ignored files.", GrepListed
    )
    arguments = GrepArguments
    core = concurrent = True
    aliases = ("grep_search", "search_file_content", "search_files", "ripgrep", "rg")
    argument_aliases = (
        _FOLDER_ALIASES
        | dict.fromkeys(("query", "regex"), "pattern")
        | dict.fromkeys(("include", "file_pattern", "include_pattern", "globs"), "glob")
        | dict.fromkeys(("exclude_pattern", "ignore"), "exclude")
        | dict.fromkeys(("-C", "context_lines"), "context")
        | dict.fromkeys(("-B", "before_context"), "before")
        | dict.fromkeys(("-A", "after_context"), "after")
        | dict.fromkeys(("-l", "files_with_matches", "names_only"), "files_only")
        | dict.fromkeys(("-F", "fixed_strings"), "literal")
        | dict.fromkeys(("-i", "case_insensitive"), "ignore_case")
    )

    def __init__(self, workspace: Workspace) -> None:
        self._guard = workspace.guard

    def translated(self, call: ToolCall) -> ToolCall:
        given = dict(call.arguments)
        globs = _globs(given.get("glob"))
        globs += (f"!{each}" for each in _globs(given.pop("exclude", None)))
        if globs != _globs(given.get("glob")) or isinstance(given.get("glob"), list):
            given["glob"] = ", ".join(globs)
        return replace(call, arguments=given)

    async def prepare(self, arguments: GrepArguments, context: Context) -> Action:
        if not arguments.pattern or "\0" in arguments.pattern or len(arguments.pattern) > 10_000:
            raise ToolError("The pattern must be 1 to 10,000 characters of text.")
        path, guard = self._guard.readable(arguments.path), self._guard
        budget, globs = context.state.output_limit - 300, _globs(arguments.glob)

        async def run() -> Output:
            if path.is_file():
                return Output(await self._search(arguments, path.parent, [path.name], budget))
            if not path.is_dir():
                raise ToolError(f"There is no file or folder {guard.show(path)}.")
            every = await asyncio.to_thread(files_under, path, guard)
            names = matching(every, globs, _prefix(path, guard)) if globs else every
            if kind := arguments.type.strip(".* ").lower():
                names = matching(names, [f"*.{each}" for each in _TYPES.get(kind, kind).split(",")])
            text = "No files to search: check the path and the glob."
            if names:
                text = await self._search(arguments, path, names, budget)
            if not names or text.endswith((_NO_MATCHES, _OR_HINT)):
                text = await _nothing(text, path, every, globs, guard)
            return Output(text)

        where = "" if path == guard.root else f" in {guard.show(path)}"
        return Action("read", one_line(arguments.pattern) + where, run, (path,))

    async def _search(
        self, asked: GrepArguments, folder: Path, names: list[str], budget: int
    ) -> str:
        flags = "(?i)" if asked.ignore_case or not asked.case_sensitive else ""
        literal = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", asked.pattern)
        note, pattern = "", literal if asked.literal else asked.pattern
        try:
            lines = await self._lines(flags + pattern, asked, folder, names, budget)
        except PatternError:
            note = "[Not a valid regular expression; searched as plain text.]\n"
            lines = await self._lines(flags + literal, asked, folder, names, budget)
        nothing = _NO_MATCHES + _OR_HINT * ("\\|" in asked.pattern)
        return note + (well_formed("\n".join(lines)) or nothing)

    async def _lines(
        self, pattern: str, asked: GrepArguments, folder: Path, names: list[str], budget: int
    ) -> list[str]:
        files_only = asked.files_only or asked.output_mode == "files_with_matches"
        by_file = files_only or asked.output_mode == "count"
        before, after = (
            0 if by_file else min(max(each or asked.context, 0), MAX_CONTEXT)
            for each in (asked.before, asked.after)
        )
        lines: list[str] = []
        counts, room = Counter[str](), _at_most(asked.limit, MAX_HITS)
        hits = grep(pattern, folder, names, (before, after), int(files_only))
        try:
            async with asyncio.timeout(SEARCH_SECONDS), aclosing(hits):
                async for hit in hits:
                    name, mark = self._guard.show(folder / hit.file), ":" if hit.matches else "-"
                    counts[name] += 1
                    if by_file and counts[name] > 1:
                        lines[-1] = f"{name}:{counts[name]}"
                        continue
                    line = name if files_only else f"{name}:1"
                    line = line if by_file else f"{name}{mark}{hit.line}{mark}{hit.text}"
                    budget, room = budget - len(line) - 1, room - hit.matches
                    if room < 0 or (budget < 0 and lines):
                        lines.append("[There are more matches. Narrow the pattern, path or glob.]")
                        break
                    lines.append(line)
        except TimeoutError:
            lines.append(f"[Stopped after {SEARCH_SECONDS} s. Simplify the pattern or the path.]")
        return lines


def _at_most(limit: int, most: int) -> int:
    return limit if 0 < limit < most else most


def _globs(written: object) -> list[str]:
    """Split a list of globs, written with commas or spaces, or as JSON."""
    if isinstance(written, list):
        return [each for part in written for each in _globs(part)]
    text = re.sub(r'^\["|"\]$|"', "", str(written or "").strip())
    return list(filter(None, re.split(r"\s*,(?![^{]*\})\s*|\s+(?=\*\.|\*\*|!)", text)))


def _prefix(folder: Path, guard: Guard) -> str:
    """Return a folder's path from the project's root, which models often repeat in a glob."""
    return "" if folder == guard.root else f"{guard.show(folder)}/"


async def _nothing(
    text: str, folder: Path, names: list[str], globs: list[str], guard: Guard
) -> str:
    """Add to an empty result what was not searched, so that it does not pass for proof."""
    kinds: dict[str, list[str]] = {"ignored": [], "links": []}
    for entry in await asyncio.to_thread(left_out, folder, names, guard):
        is_folder, name = os.path.isdir(entry), os.path.relpath(entry, folder)
        if is_folder or not globs or matching([name], globs, _prefix(folder, guard)):
            shown = guard.show(Path(entry)) + "/" * is_folder
            kind = kinds["links" if entry.is_symlink() else "ignored"]
            kind.insert(0 if globs and not is_folder else len(kind), shown)
    said = [f"{kind} ({one_line(', '.join(found), 150)})" for kind, found in kinds.items() if found]
    if not said:
        return text
    return well_formed(
        f"{text}\n[Left out: {' and '.join(said)}. To look in one, give it as path.]"
    )
