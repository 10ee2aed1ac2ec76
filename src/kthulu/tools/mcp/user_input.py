"""What the user takes from a server: its prompts by `/mcp`, and its resources by `@SERVER:URI`."""

import re
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Note, Notice
from kthulu.protocol.extension import Context
from kthulu.protocol.text import one_line, split_word
from kthulu.protocol.tool import Output
from kthulu.tools.mcp.servers import McpServers
from kthulu.tools.mcp.tool import MAX_LISTING_LENGTH, resource_lines

if TYPE_CHECKING:
    from mcp.types import Prompt, PromptArgument

    from kthulu.tools.mcp.connection import McpConnection

MAX_RESOURCES = 20
_MENTION = re.compile(r"(?<![^\s(])@([\w.-]+):([a-zA-Z][\w+.-]*:\S*[^\s.,;:!?)])")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)


async def overview(connection: "McpConnection") -> str:
    name = connection.entry.name
    lines = [f"Tools: {', '.join(connection.tools) or 'none'}"]
    resources = {f"@{name}:{uri}": about for uri, about in (await connection.resources()).items()}
    lines += resource_lines(resources, MAX_LISTING_LENGTH)
    if prompts := await connection.prompts():
        lines += ["Prompts:", *(f"- {_usage(name, each)}" for each in prompts)]
    return "\n".join(lines)


async def prompt_note(connection: "McpConnection", written: str, context: Context) -> Note:
    """Fetch `PROMPT [ARGUMENTS]`. As a note, none of the server's words is read as a command."""
    server, (name, rest) = connection.entry.name, split_word(written)
    prompt = next((p for p in await connection.prompts() if p.name.lower() == name.lower()), None)
    if prompt is None:
        raise UsageError(f"There is no prompt {one_line(name, 60)}. /mcp {server} lists them.")
    declared = prompt.arguments or ()
    given = _arguments(rest, declared)
    if any(each.required and each.name not in given for each in declared):
        raise UsageError(f"Write {_usage(server, prompt)}")
    vision = (await context.connect()).profile.vision
    output = await connection.get_prompt(prompt.name, given, vision=vision)
    head = f"The user chose the prompt {prompt.name} of {server}. Do as it says"
    return _note(head, output, 2 * context.state.output_limit, context)


async def attach_resources(servers: McpServers, prompt: str, context: Context) -> None:
    mentions = dict.fromkeys(_MENTION.findall(_CODE.sub(" ", prompt)))
    wanted = [(entry, uri) for name, uri in mentions if (entry := servers.named(name))]
    if wanted[MAX_RESOURCES:]:
        context.warn(f"Only the first {MAX_RESOURCES} resources are attached.")
    for entry, uri in (wanted := wanted[:MAX_RESOURCES]):
        name = f"{entry.name}:{uri}"
        try:
            connection = await servers.started(entry)
            output = await connection.read_resource(uri, vision=context.state.profile.vision)
        except KthuluError as error:
            context.warn(f"@{name} is not attached: {error}")
            continue
        room = 2 * context.state.output_limit // len(wanted)
        context.emit(Notice(f"Attached {name}."))
        context.emit(_note(f"The user attached {name}", output, room, context))


def _note(head: str, output: Output, room: int, context: Context) -> Note:
    text = output.content
    if len(text) > room:
        text = f"{text[:room]}\n[Cut short.]"
        context.warn(f"Only the first {room:,} characters of it fit the window.")
    return Note(f"{head}:\n{text}", "attachment", output.images)


def _arguments(written: str, declared: "Sequence[PromptArgument]") -> dict[str, str]:
    """Read `NAME=VALUE` words by name and the others in order. The last takes all that is left."""
    reader = shlex.shlex(written, posix=True)
    reader.whitespace_split, reader.quotes, reader.commenters, reader.escape = True, '"', "", ""
    try:
        words = list(reader)
    except ValueError:  # a quote that is never closed is part of its word
        words = written.split()
    names, given, others = [each.name for each in declared], {}, []
    for word in words:
        name, equals, value = word.partition("=")
        if equals and name in names:
            given[name] = value
        else:
            others.append(word)
    free = [name for name in names if name not in given]
    if free and others[len(free) :]:
        others[len(free) - 1 :] = [" ".join(others[len(free) - 1 :])]
    return given | dict(zip(free, others, strict=False))


def _usage(server: str, prompt: "Prompt") -> str:
    names = (
        a.name.upper() if a.required else f"[{a.name.upper()}]" for a in prompt.arguments or ()
    )
    line = " ".join(["/mcp", server, prompt.name, *names])
    return f"{line}: {one_line(prompt.description)}" if prompt.description else line
