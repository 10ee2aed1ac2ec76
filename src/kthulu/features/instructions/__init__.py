"""Sends AGENTS.md and similar files in the opening, and again when they apply anew or change."""

import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kthulu.core.listings import INSTRUCTIONS, append_changes, entries_in_view, fit_descriptions
from kthulu.core.tokens import fair_limit, text_tokens
from kthulu.features.instructions.files import InstructionFile, InstructionFiles
from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context, Extension, State
from kthulu.protocol.text import one_line, well_formed
from kthulu.services import Finding, Services
from kthulu.workspace.files import digest as file_digest
from kthulu.workspace.prompt_files import PromptFilePolicy

TAG = "instructions-file"
RECENT = 8
"""After a summary, the instructions for this many of the latest files come back."""
_FRAME = 40
"""The tags around a file's text take about this many tokens."""
_OPENING = "Follow these instructions from the user. Where they differ, the later one counts."
_LATER = (
    "More instructions from the user. Those in a subfolder are for the files under it. "
    "They replace any earlier ones from the same file."
)
_ON_REQUEST = "The user has more rules. When one of these fits the task, first read it."
_GONE = "(These no longer apply.)"
DOCTOR_TOPIC = "Context"


def create(services: Services) -> list[Extension]:
    return [Instructions(services)] if services.settings.instructions.enabled else []


def findings(services: Services) -> Iterator[Finding]:
    if not services.settings.instructions.enabled:
        return
    files = services.find(Instructions).files
    read = [*files.always_applying(), *files.waiting]
    names = (f"{f.path} (for {' '.join(f.patterns)})" if f.patterns else str(f.path) for f in read)
    yield True, f"Instructions: {', '.join(names) or 'none; /init writes an AGENTS.md'}"
    if files.on_request:
        yield True, f"Rules on request: {', '.join(str(f.path) for f in files.on_request.values())}"
    yield from ((False, problem) for problem in files.problems)
    for file in read:
        if file.unsupported:
            yield False, f"In {file.path}, not supported: {'; '.join(file.unsupported)}"


class Instructions(Extension):
    def __init__(self, services: Services) -> None:
        settings = services.settings.instructions
        self._services, self._share = services, settings.share
        self._file_policy = PromptFilePolicy(services.workspace, settings.outside)
        self.files = InstructionFiles(self._file_policy, editors=settings.editors)
        self._touched: dict[Path, None] = {}
        self._review = self._summarized = False
        self._no_room: set[str] = set()

    async def opening(self, context: Context) -> str | ev.Note:
        self._no_room.clear()  # an opening that was only read ahead may have had less room
        files = self._not_in_view(context.state, self.files.always_applying(), {})
        entries = self._fitted(context, files, self._share)
        self._services.warn_briefly(self.files.problems, "instructions")
        return _note(_OPENING, entries) if entries else ""

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.ToolResult):
            self._touched |= dict.fromkeys(map(Path, event.seen))
        elif isinstance(event, ev.UserMessage | ev.Rewind | ev.Summary):
            self._review = True
            self._summarized |= isinstance(event, ev.Summary)
            if isinstance(event, ev.Rewind):
                self._touched.clear()

    async def before_model(self, context: Context) -> None:
        review, self._review = self._review, False
        touched, self._touched = list(self._touched), {}
        if self._summarized:
            self._summarized, touched = False, [*_recent(context.state), *touched]
        files = self.files.always_applying() if review else []
        files += self.files.applying_to(touched) if touched else ()
        if review or files:
            in_view = entries_in_view(context.state, INSTRUCTIONS).values()
            told = {entry.name: entry.digest or _digest(entry.text or "") for entry in in_view}
            files = self._not_in_view(context.state, files, told)
            entries = self._fitted(context, files, self._share / 2)
            gone = (name for name in told if review and self._gone(name))
            entries += (ev.ListEntry(INSTRUCTIONS, name, None) for name in gone)
            if entries:
                context.emit(_note(_LATER, entries))
            if files:
                names = one_line(", ".join(self._name(file) for file in files), 300)
                context.emit(ev.Notice(f"Instructions added: {names}"))
        if review or touched:
            self._list_rules_on_request(context)
        self._services.warn_briefly(self.files.problems, "instructions")

    def _list_rules_on_request(self, context: Context) -> None:
        files = (each for each in self.files.on_request.values() if each.description)
        rules = {self._name(file): one_line(file.description, 400) for file in files}
        fitted = fit_descriptions([rules], context.state.profile.window * self._share / 4)
        existing = [
            name for name in entries_in_view(context.state, "rules") if not self._gone(name)
        ]
        append_changes(context, "rules", _ON_REQUEST, fitted, existing)

    def _not_in_view(
        self, state: State, files: Sequence[InstructionFile], told: dict[str, str]
    ) -> list[InstructionFile]:
        """Returns the files that the model lacks, and adds their digests to `told`."""
        new = []
        for file in files:
            name, digest = self._name(file), _digest(_escaped(file.text))
            known = told[name] == digest if name in told else digest in told.values()
            if not known and digest not in self._no_room and not _was_read(state, file):
                told[name] = digest
                new.append(file)
        return new

    def _fitted(
        self, context: Context, files: Sequence[InstructionFile], share: float
    ) -> list[ev.ListEntry]:
        """Fits the files in a share of the window. An editor's get what the others leave."""
        budget = int(context.state.profile.window * share)
        own, losses = self._cut([file for file in files if not file.for_editor], budget)
        left = budget - sum(text_tokens(entry.text or "") + _FRAME for entry in own)
        theirs, more = self._cut([file for file in files if file.for_editor], left)
        if (losses := [*more, *losses]) and not self._services.parent:
            lost = ", ".join(losses[-6:]) + f" and {len(losses) - 6} more" * (len(losses) > 6)
            text = f"Instructions are over their {budget:,} tokens, so the model lacks {lost}."
            cure = "Shorten them, or raise instructions.share or the window."
            self._services.warn_once([f"{text} {cure}"])
        return [*theirs, *own]

    def _cut(
        self, files: Sequence[InstructionFile], budget: int
    ) -> tuple[list[ev.ListEntry], list[str]]:
        """Cuts only the longest files, all to one size. Also returns words for what is lost."""
        sizes = [text_tokens(file.text) for file in files]
        count = len(files)
        while count > 1 and sum(min(size, 2 * _FRAME) + _FRAME for size in sizes[:count]) > budget:
            count -= 1
        losses = [f"all of {self._name(file)}" for file in files[count:]]
        self._no_room |= {_digest(_escaped(file.text)) for file in files[count:]}
        most = int(fair_limit(sizes[:count], max(budget - _FRAME * count, 0)))
        entries = []
        for file, size in zip(files[:count], sizes, strict=False):
            name, text = self._name(file), _escaped(file.text)
            digest = _digest(text)
            if size > most:
                head = _head(text, most)
                losses.append(f"the last {max(1 - len(head) / len(text), 0.01):.0%} of {name}")
                text = f"{head}\n[Cut short. Read {name} for the rest.]"
                self._file_policy.allow_reading(file.real)
            entries.append(ev.ListEntry(INSTRUCTIONS, name, text, digest))
        return entries, losses

    def _name(self, file: InstructionFile) -> str:
        return re.sub(r'["\n]', "?", well_formed(self._file_policy.guard.show(file.real)))

    def _gone(self, name: str) -> bool:
        path = self._file_policy.guard.root / name
        return "?" not in name and not (os.path.isfile(path) and os.path.getsize(path))


def _recent(state: State) -> list[Path]:
    results = (event for event in reversed(state.standing()) if isinstance(event, ev.ToolResult))
    return list(map(Path, islice(dict.fromkeys(n for each in results for n in each.seen), RECENT)))


def _was_read(state: State, file: InstructionFile) -> bool:
    """Returns whether the model has itself read or written the file as it is now."""
    seen = state.seen.get(str(file.real))
    with suppress(OSError):
        return seen is not None and seen == file_digest(file.real.read_bytes())
    return False


def _note(heading: str, entries: Sequence[ev.ListEntry]) -> ev.Note:
    blocks = (f'<{TAG} path="{e.name}">\n{e.text or _GONE}\n</{TAG}>' for e in entries)
    return ev.Note("\n".join([heading, *blocks]), INSTRUCTIONS, entries=tuple(entries))


def _escaped(text: str) -> str:
    return text.replace(f"</{TAG}>", f"<\\/{TAG}>")


def _digest(text: str) -> str:
    return f"{zlib.crc32(' '.join(text.split()).encode()):08x}"


def _head(text: str, tokens: int) -> str:
    """Returns the start of a text, in whole lines where that loses little."""
    while (size := text_tokens(text)) > tokens:
        text = text[: int(len(text) * tokens / size * 0.98)]
    lines = text.rpartition("\n")[0]
    return lines if len(lines) > len(text) * 0.7 else text
