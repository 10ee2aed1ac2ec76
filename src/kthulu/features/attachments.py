"""Sends the files that a prompt names as `@path` along with it, which saves the model a call."""

import os
import re
from collections.abc import Iterator

from kthulu.protocol import events as ev
from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.tool import Action, Output
from kthulu.services import Services
from kthulu.workspace.look_alike import existing_spelling

MAX_FILES = 20
MAX_MENTIONS = 200
IMAGE_CHARACTERS = 3500
"""An image takes about as much of the window as this many characters."""
_MENTION = re.compile(r'(?<![^\s(\[])@(?:"([^"\n]{1,1024})"|((?:\\ |\S){1,1024}))')
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_LINES = re.compile(r"(.+?)(?::|#L)(\d{1,9})(?:-L?(\d{1,9}))?")
_NUMBERED = re.compile(r"^\d+\t", re.MULTILINE)
_PUNCTUATION = ".,;:!?)]}'\""


def create(services: Services) -> list[Extension]:
    """A sub-agent's prompt is a model's text, so its `@` attaches nothing."""
    return [] if services.parent else [Attachments(services)]


class Attachments(Extension):
    def __init__(self, services: Services) -> None:
        self._services, self._guard = services, services.workspace.guard

    async def on_prompt(self, context: Context, prompt: str) -> str:
        if "@" not in prompt:
            return prompt
        # About a third of the window; the model can Read whatever does not fit.
        most = context.state.output_limit
        room, left_out = 2 * most, list[str]()
        for number, (name, offset, limit) in enumerate(dict.fromkeys(self._mentions(prompt))):
            if number >= MAX_FILES:
                left_out.append(name)
                continue
            asked = {"file_path": name, "offset": offset, "limit": limit}
            try:
                action = await self._services.prepare(context, "Read", asked)
                output = await action.run()
            except (ToolError, OSError) as error:
                context.warn(f"@{name} is not attached: {error}")
                continue
            cost = min(len(output.content), most) + IMAGE_CHARACTERS * len(output.images)
            if cost > room:
                left_out.append(name)
            else:
                room -= cost
                _attach(context, action, output, asked)
        if left_out:
            context.warn(f"No room to attach {', '.join(left_out)}.")
        return prompt

    def _mentions(self, prompt: str) -> Iterator[tuple[str, int, int]]:
        """Yields each existing path with its offset and limit, so `@property` stays a word."""
        for quoted, bare in _MENTION.findall(_CODE.sub(" ", prompt))[:MAX_MENTIONS]:
            written = quoted or bare.replace("\\ ", " ")
            trimmed = written.rstrip(_PUNCTUATION)
            readings = [(each, 1, 0) for each in (written, trimmed, trimmed.removesuffix("'s"))]
            if lines := _LINES.fullmatch(trimmed):
                first, last = int(lines[2]), int(lines[3] or 0)
                readings.append((lines[1], first, max(last - first + 1, 0)))
            if found := next((each for each in readings if self._exists(each[0])), None):
                yield found

    def _exists(self, name: str) -> bool:
        plausible = name.strip("./") and "\0" not in name
        return bool(plausible) and os.path.exists(
            existing_spelling(self._guard.root / os.path.expanduser(name))
        )


def _attach(context: Context, action: Action, output: Output, asked: dict[str, object]) -> None:
    """Sends the file as a note, with a tool result to record that the model has seen it."""
    content, limit = output.content, context.state.output_limit
    content = content if len(content) <= limit else content[:limit] + "\n[Cut short.]"
    id, count = f"attach-{os.urandom(4).hex()}", len(_NUMBERED.findall(content))
    count = count or content.count("\n") + 1  # a folder's listing has no numbers
    said = content if count == 1 and not output.seen else f"{count:,} line{'s' * (count != 1)}"
    context.emit(ev.ToolStarted(id, "Attach", asked, action.summary))
    context.emit(ev.ToolResult(id, "Attach", said, seen=output.seen))
    text = f"The user attached {action.summary}:\n{content}"
    context.emit(ev.Note(text, "attachment", output.images))
