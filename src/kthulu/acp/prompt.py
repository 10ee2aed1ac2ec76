"""Splits a prompt's content blocks into the user's text and its attachments."""

import asyncio
import base64
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from acp import helpers, schema
from msgspec import Struct

from kthulu.features.attachments import IMAGE_CHARACTERS
from kthulu.protocol import events as ev
from kthulu.protocol.errors import ToolError, UsageError
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.text import one_line
from kthulu.tools.files.image import is_image, read_image
from kthulu.workspace.files import MAX_FILE_BYTES, read_text
from kthulu.workspace.text import Text, is_binary

UNSAVED_NOTE = ", as the editor has it. The file on disk differs, and your tools see only that"
_LINES = re.compile(r"L?(\d{1,9})(?:[-:]L?(\d{1,9}))?")


class Attachment(Struct, frozen=True):
    name: str
    content: str | bytes
    note: str = ""


class Prompt:
    def __init__(self, blocks: Sequence[helpers.ContentBlock], folder: Path) -> None:
        self.attachments: list[Attachment] = []
        self._folder, text = folder, ""
        for words in filter(None, map(self._block_text, blocks)):
            joined = not text or text[-1].isspace() or words[0].isspace()
            text += words if joined else f" {words}"
        self.text = text.strip()
        if not self.text:
            raise UsageError("The prompt is empty. Say what you want done.")

    def _block_text(self, block: helpers.ContentBlock) -> str:
        match block:
            case schema.TextContentBlock():
                return block.text
            case schema.ImageContentBlock():
                name = f"[image {len(self.attachments) + 1}]"
                return self._add_attachment(name, _decode_base64(block.data, name))
            case schema.ResourceContentBlock():
                path, name = self._locate(block.uri)
                return _mention(name) if path and os.path.exists(path) else name
            case schema.EmbeddedResourceContentBlock():
                return self._embedded(block.resource)
        raise UsageError("Kthulu takes no audio here. Send text, files or images.")

    def _embedded(self, resource: schema.TextResourceContents | schema.BlobResourceContents) -> str:
        path, name = self._locate(resource.uri)
        if isinstance(resource, schema.BlobResourceContents):
            data = _decode_base64(resource.blob, name)
            plain = not (is_image(data) or is_binary(data))
            return self._add_attachment(name, Text(data).content if plain else data)
        text = resource.text.replace("\r\n", "\n")
        if path is None or (saved := read_text(path, MAX_FILE_BYTES)) is None:
            return self._add_attachment(name, text)
        if text.rstrip("\n") == saved.rstrip("\n") and path.is_relative_to(self._folder):
            return _mention(name)  # read as the model would read it, so it may be edited at once
        part = urlsplit(resource.uri).fragment and text in saved
        return self._add_attachment(name, text, "" if part or text == saved else UNSAVED_NOTE)

    def _add_attachment(self, name: str, content: str | bytes, note: str = "") -> str:
        self.attachments.append(Attachment(name, content, note))
        return name

    def _locate(self, uri: str) -> tuple[Path | None, str]:
        """Return the local path that a URI names, if any, and a display name for it."""
        try:
            parts = urlsplit(uri)
            written = unquote(parts.path, errors="surrogateescape") if parts.scheme else uri
            if parts.scheme not in ("file", "") or parts.netloc not in ("", "localhost"):
                return None, uri
            path = Path(os.path.realpath(self._folder / written))
        except ValueError:
            return None, uri
        name = str(path.relative_to(self._folder) if path.is_relative_to(self._folder) else path)
        if lines := _LINES.fullmatch(parts.fragment):
            name += f":{lines[1]}-{lines[2] or lines[1]}"
        return path, name


class AttachmentSender(Extension):
    """Emits attachments after their prompt is logged, so that a refused prompt leaves none."""

    def __init__(self) -> None:
        self.owner = ""
        """Only this session gets the attachments, although its sub-agents run the extension too."""
        self.waiting: list[Attachment] = []

    async def before_model(self, context: Context) -> None:
        if context.id != self.owner or not self.waiting:
            return
        attachments, self.waiting = self.waiting, []
        room = 2 * context.state.output_limit  # about a third of the window, as for `@path`
        for each in attachments:
            try:
                room -= await _attach(each, room, context)
            except ToolError as error:
                context.emit(ev.Notice(f"Not attached: {error}", "warning"))


async def _attach(attachment: Attachment, room: int, context: Context) -> int:
    """Emit one attachment, and return how many characters of `room` it used."""
    name, content = one_line(attachment.name, 300), attachment.content
    if room < (1 if isinstance(content, str) else IMAGE_CHARACTERS):
        raise ToolError(f"the window has no room for {name}.")
    if isinstance(content, str):
        if len(content) > room:
            content = content[:room] + "\n[Cut short.]"
            context.emit(ev.Notice(f"Only the start of {name} fits the window.", "warning"))
        text = f"The user attached {name}{attachment.note}:\n{content}"
        context.emit(ev.Note(text, "attachment"))
        return len(content)
    if not is_image(content):
        raise ToolError(f"{name} is neither text nor an image that Kthulu can read.")
    vision = context.state.profile.vision
    output = await asyncio.to_thread(read_image, name, content, vision=vision)
    if not vision:
        context.emit(ev.Notice(output.content, "warning"))
    context.emit(ev.Note(output.content, "attachment", output.images))
    return IMAGE_CHARACTERS * len(output.images)


def _mention(name: str) -> str:
    return f'@"{name}"' if re.search(r"\s", name) else f"@{name}"


def _decode_base64(data: str, name: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise UsageError(f"The data of {one_line(name)} is not base64. Attach it again.") from None
