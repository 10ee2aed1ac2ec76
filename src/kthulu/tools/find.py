"""Glob and Grep: finding files by name and by content."""

import asyncio
import os
import re
from contextlib import aclosing
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.text import one_line, well_formed
from kthulu.protocol.tool import Action, Output, Tool, define
from kthulu.services import Services
from kthulu.workspace.grep import PatternError, grep
from kthulu.workspace.guard import Guard
from kthulu.workspace.listing import files_under, matching
from kthulu.workspace.workspace import Workspace

MAX_NAMES = 300
MAX_HITS = 200
SEARCH_SECONDS = 30
_FOLDER_ALIASES = dict.fromkeys(("directory", "dir", "dir_path", "folder", "file_path"), "path")


def create(services: Services) -> list[Tool]:
    return [Glob(services.workspace), Grep(services.workspace)]


class GlobArguments(Struct):
    pattern: str
    path: str = "."


class Glob(Tool):
    definition = define(
        "Glob", "Find files by a pattern such as src/**/*.py. Skips ignored files.", GlobArguments
    )
    arguments = GlobArguments
    core = concurrent = True
    aliases = ("find_files", "file_search", "glob_file_search", "find")
    argument_aliases = _FOLDER_ALIASES | {"glob": "pattern", "glob_pattern": "pattern"}

    def __init__(self, workspace: Workspace) -> None:
        self._guard = workspace.guard

    async def prepare(self, arguments: GlobArguments, context: Context) -> Action:
        # A pattern's fixed start is a path, which may be absolute or lead into an ignored folder.
        fixed = re.match(r"(?:[^*?\[{!/]*/)*", arguments.pattern.strip())
        start = fixed[0] if fixed else ""
        pattern = ("./" if start else "") + (arguments.pattern.strip()[len(start) :] or "**")
        folder = self._guard.readable(os.path.join(arguments.path, start))

        async def run() -> Output:
            if not folder.is_dir():
                raise ToolError(f"There is no folder {self._guard.show(folder)}.")
            names = matching(await asyncio.to_thread(files_under, folder, self._guard), pattern)
            nearest = sorted(names, key=lambda name: name.count("/"))[:MAX_NAMES]
            lines = [self._guard.show(folder / name) for name in sorted(nearest)]
            if len(names) > len(lines):
                lines.append(f"[{len(lines)} of {len(names)} files. Narrow the pattern or path.]")
            return Output(well_formed("\n".join(lines)) or "No files match.")

        return Action("read", one_line(arguments.pattern), run, (folder,))


class GrepArguments(Struct):
    pattern: str
    path: str = "."
    glob: Annotated[str, Meta(description="Only files like this, e.g. *.py")] = ""
    ignore_case: bool = False


class Grep(Tool):
    definition = define(
        "Grep", "Search file contents by regular expression. Skips ignored files.", GrepArguments
    )
    arguments = GrepArguments
    core = concurrent = True
    aliases = ("grep_search", "search_file_content", "search_files", "ripgrep", "rg")
    argument_aliases = (
        _FOLDER_ALIASES
        | dict.fromkeys(("query", "regex"), "pattern")
        | dict.fromkeys(("include", "file_pattern"), "glob")
        | dict.fromkeys(("-i", "case_insensitive"), "ignore_case")
    )

    def __init__(self, workspace: Workspace) -> None:
        self._guard = workspace.guard

    async def prepare(self, arguments: GrepArguments, context: Context) -> Action:
        if not arguments.pattern or "\0" in arguments.pattern or len(arguments.pattern) > 10_000:
            raise ToolError("The pattern must be 1 to 10,000 characters of text.")
        path = self._guard.readable(arguments.path)
        budget = context.state.output_limit - 300

        async def run() -> Output:
            folder, names = await asyncio.to_thread(
                _files_to_search, path, arguments.glob, self._guard
            )
            if not names:
                return Output("No files to search: check the path and the glob.")
            flags = "(?i)" if arguments.ignore_case else ""
            try:
                return Output(await self._hits(flags + arguments.pattern, folder, names, budget))
            except PatternError:
                literal = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", arguments.pattern)
                hits = await self._hits(flags + literal, folder, names, budget)
                return Output(f"[Not a valid regular expression; searched as plain text.]\n{hits}")

        where = "" if path == self._guard.root else f" in {self._guard.show(path)}"
        return Action("read", one_line(arguments.pattern) + where, run, (path,))

    async def _hits(self, pattern: str, folder: Path, names: list[str], budget: int) -> str:
        lines: list[str] = []
        try:
            async with asyncio.timeout(SEARCH_SECONDS), aclosing(grep(pattern, folder, names)) as h:
                async for hit in h:
                    line = f"{self._guard.show(folder / hit.file)}:{hit.line}:{hit.text}"
                    budget -= len(line) + 1
                    if len(lines) == MAX_HITS or (budget < 0 and lines):
                        lines.append("[There are more matches. Narrow the pattern, path or glob.]")
                        break
                    lines.append(line)
        except TimeoutError:
            lines.append(f"[Stopped after {SEARCH_SECONDS} s. Simplify the pattern or the path.]")
        hint = " For 'or', write | without a backslash." if "\\|" in pattern else ""
        return well_formed("\n".join(lines)) or f"No matches.{hint}"


def _files_to_search(path: Path, glob: str, guard: Guard) -> tuple[Path, list[str]]:
    if path.is_file():
        return path.parent, [path.name]
    if not path.is_dir():
        raise ToolError(f"There is no file or folder {guard.show(path)}.")
    names = files_under(path, guard)
    return path, matching(names, glob) if glob.strip() else names
