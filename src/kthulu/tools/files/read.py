"""Read: a page of a file, with line numbers and an outline; also images, PDFs and notebooks."""

import asyncio
import os
import re
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.model import Profile
from kthulu.protocol.text import size, well_formed
from kthulu.protocol.tool import Action, Output, Tool, define
from kthulu.tools.files.change import PATH_ALIASES, missing_file_error
from kthulu.tools.files.image import is_image, read_image
from kthulu.tools.files.pdf import is_pdf, read_pdf
from kthulu.workspace.files import digest, read_bytes
from kthulu.workspace.text import Text, is_binary
from kthulu.workspace.workspace import Workspace

MAX_LINE_WIDTH = 2000


class Listed(Struct):
    file_path: str
    offset: int = 0
    limit: int = 0


class Arguments(Listed):
    end_line: int = 0


class Read(Tool):
    definition = define(
        "Read",
        "Read a file, image or PDF, or list a folder. offset (from 1) and limit count lines. "
        "The line numbers are not in the file.",
        Listed,
    )
    arguments = Arguments
    core = concurrent = True
    aliases = ("read_file", "view", "view_file", "open_file", "cat", "ls", "list_directory")
    argument_aliases = (
        PATH_ALIASES
        | dict.fromkeys(("start_line", "line_start", "start_line_one_indexed", "start"), "offset")
        | dict.fromkeys(("line_end", "end_line_one_indexed_inclusive", "end"), "end_line")
        | dict.fromkeys(("max_lines", "num_lines", "line_count", "head"), "limit")
    )

    def __init__(self, workspace: Workspace) -> None:
        self._guard = workspace.guard

    def translated(self, call: ToolCall) -> ToolCall:
        given = dict(call.arguments)
        for key in given.keys() & {"view_range", "line_range", "range", "pages"}:
            if span := re.fullmatch(r"\[?(\d{1,9})(?:\s*[-,:]\s*(-?\d{1,9}))?\]?", str(given[key])):
                del given[key]
                given |= {"offset": int(span[1]), "end_line": int(span[2] or span[1])}
        return replace(call, arguments=given)

    async def prepare(self, arguments: Arguments, context: Context) -> Action:
        if arguments.end_line > 0:
            arguments.limit = max(arguments.end_line - max(arguments.offset, 1) + 1, 1)
        path = self._guard.readable(arguments.file_path)
        budget = context.state.output_limit - 200
        summary = self._guard.show(path)
        if arguments.offset not in (0, 1):
            summary += f" from line {arguments.offset}"
        read = partial(self._read, path, arguments, budget, context.state.profile)
        return Action("read", summary, lambda: asyncio.to_thread(read), (path,))

    def _read(self, path: Path, arguments: Arguments, budget: int, profile: Profile) -> Output:
        name = self._guard.show(path)
        if path.is_dir():
            entries = sorted(e.name + "/" * os.path.isdir(e) for e in os.scandir(path))
            return Output("\n".join(entries) or f"The folder {name} is empty.")
        data = read_bytes(path)
        if data is None:
            raise missing_file_error(path, self._guard)
        if is_pdf(data):
            return Output(read_pdf(name, data, arguments.offset or 1, arguments.limit, budget))
        if is_binary(data):
            if is_image(data):
                return read_image(name, data, vision=profile.vision)
            return Output(f"{name} is a binary file of {size(len(data))}; it has no text to show.")
        text = self._guard.masker.file(path, Text(data).content)[0]  # before any line is cut
        if path.suffix.lower() == ".ipynb":
            from kthulu.tools.files.notebook import notebook_text

            text = notebook_text(text) or text
        page = _page(text, arguments.offset, arguments.limit, budget)
        whole = not arguments.offset and not arguments.limit
        is_cut = page.rpartition("\n")[2].startswith("[Lines ")
        if whole and is_cut and profile.supports("conversation"):
            page = _outlined(name, text, budget) or page
        return Output(well_formed(page) or f"{name} is empty.", seen={str(path): digest(data)})


def _outlined(name: str, text: str, budget: int) -> str:
    """Return an outline and half a page, from which the model can pick the lines to read."""
    from kthulu.codeintel.outline import outline

    if not (entries := outline(name, text, budget // 2)):
        return ""
    head = f"[Too long to show whole. Its outline, by line numbers:]\n{entries}\n[Its start:]\n"
    return head + _page(text, 1, 0, min(budget - len(head), budget // 2))


def _page(text: str, offset: int, limit: int, budget: int) -> str:
    if not text:
        return ""
    lines = text.removesuffix("\n").split("\n")
    first = max(len(lines) + offset + 1, 1) if offset < 0 else max(offset, 1)
    if first > len(lines):
        raise ToolError(f"The file has only {len(lines)} lines. Use a lower offset.")
    last = min(len(lines), first + limit - 1) if limit > 0 else len(lines)
    # A line asked for alone gets the whole page.
    widest = budget - 100 if first == last else min(MAX_LINE_WIDTH, budget - 100)
    shown: list[str] = []
    for number in range(first, last + 1):
        line = lines[number - 1]
        if len(line) > widest:
            line = f"{line[:widest]}… [{len(line) - widest} more characters]"
        shown.append(f"{number}\t{line}")
        budget -= len(shown[-1]) + 1
        if budget < 0:
            shown.pop()
            last = number - 1
            break
    if last < len(lines):
        shown.append(f"[Lines {first}-{last} of {len(lines)}. Go on with offset={last + 1}.]")
    return "\n".join(shown)
