"""Implements `/export`, which writes the conversation to a Markdown file."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from kthulu.protocol import events as ev
from kthulu.protocol.display import fence_code
from kthulu.protocol.errors import UsageError
from kthulu.protocol.extension import Command, Context
from kthulu.protocol.text import one_line, printable
from kthulu.services import Services


def create(services: Services) -> list[Command]:
    run = partial(_export, services.workspace.root)
    return [Command("export", "Write the conversation to a Markdown file", run)]


async def _export(root: Path, context: Context, written: str) -> str:
    events = context.state.standing()
    if not any(isinstance(event, ev.UserMessage) for event in events):
        raise UsageError("There is nothing to export yet. Send a prompt first.")
    # The user names this path, not the model, so it may lie anywhere.
    path = root / os.path.expanduser(written.strip("\"'"))
    if os.path.isdir(path):
        path /= f"kthulu-{context.id}.md"
    title = f"# Kthulu session {context.id}"
    text = "\n\n".join([title, *_sections(events)])
    try:
        # Only an earlier export of this very session is ever replaced.
        with path.open("w" if _begins(path, title) else "x", encoding="utf-8") as file:
            file.write(printable(text) + "\n")
    except FileExistsError:
        raise UsageError(f"{path} exists. Name another file.") from None
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Name another file.") from None
    return f"Wrote {path}."


def _begins(path: Path, title: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(200).rstrip() == title.encode()


def _sections(events: Iterable[ev.Event]) -> Iterator[str]:
    summaries: dict[str, str] = {}  # of the model's own calls; a prompt names its attachments
    speaker = ""
    for event in events:
        match event:
            case ev.UserMessage():
                speaker = "user"
                yield f"## You\n\n{event.text}"
            case ev.AssistantMessage():
                if speaker != "model":
                    speaker = "model"
                    yield "## Kthulu"
                if event.text.strip():
                    yield event.text.strip()
                summaries |= {call.id: "" for call in event.calls}
            case ev.ToolStarted() if event.call_id in summaries:
                summaries[event.call_id] = event.summary
            case ev.ToolResult() if event.call_id in summaries:
                summary = one_line(summaries[event.call_id], 200)
                yield f"**{event.name}** {summary}{' (failed)' * event.is_error}"
                yield fence_code(event.diff or event.content, "diff" if event.diff else "")
            case ev.Note(topic="user_command"):
                yield fence_code(event.text)
            case ev.Summary():
                yield "*The context was compressed here.*"
            case ev.Error():
                yield f"**Error:** {event.message}"
