"""Gets a slot the best cache for a request: its own, one in the server's memory, or one on disk.

What lies where is only believed. The server compares tokens itself, so a wrong belief costs time
and never changes an answer. The exception is the adapter, which a cache does not record: a slot's
adapter is therefore changed by a request of our own, and known.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

from kthulu.boss.engines import estimate
from kthulu.boss.engines.disk_cache import CacheEntry, DiskCache
from kthulu.boss.engines.launch import MIB, Launch
from kthulu.boss.engines.prefix_hashes import TEMPLATE_FIELDS, PrefixHashes, system_messages
from kthulu.boss.engines.process import ProgressCallback, ServerProcess
from kthulu.boss.engines.shape import Shape
from kthulu.boss.library import stamps
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.messages import Json
from kthulu.protocol.model import UNWRITTEN

MIN_GAIN_BYTES = 1000
"""A cache is fetched only if it saves reading this many bytes of a request."""
BYTES_PER_TOKEN = 3
REPLAY_SECONDS = 5
_MAX_REMEMBERED = 64
_UNRELATED = 42
"""No template starts with this token."""
_FAILURES = (KthuluError, OSError, KeyError, TypeError)


@dataclass(frozen=True, eq=False)
class Prompt:
    hashes: PrefixHashes
    body: Json = field(repr=False)
    conversation: str = ""
    adapter: str = ""
    on_progress: ProgressCallback | None = field(default=None, repr=False)
    """This is called as the fixed prefix is read."""
    unfinished: bool = False
    """It is read ahead, up to UNWRITTEN in its last message."""

    def is_read_for(self, later: "Prompt") -> bool:
        return self.unfinished and self.leads_to(later)

    def leads_to(self, later: "Prompt") -> bool:
        """Return whether `later` is a further request of its session, and starts with all of it."""
        whole = self.hashes.shared(later.hashes) >= len(self.hashes.marks) - self.unfinished
        if not (whole and later.conversation.startswith(self.conversation)):
            return False
        *before, last = self.body["messages"]
        known = str(last.get("content")).rpartition(UNWRITTEN)[0] if self.unfinished else ""
        rest = later.body["messages"][len(before) :]
        return bool(rest) and str(rest[0].get("content")).startswith(known)

    @property
    def name(self) -> str:
        """The name of its cache file, which later states of the conversation share."""
        return stamps.digest(self.hashes.marks[: 1 if self.conversation else 2], self.conversation)


@dataclass(eq=False)
class Slot:
    number: int
    holds: Prompt | None = None
    adapter: str | None = None
    """The adapter is None while it is unknown."""


class PromptCaches:
    def __init__(
        self, launch: Launch, shape: Shape, process: ServerProcess, disk: DiskCache
    ) -> None:
        self._launch, self._shape, self._process, self._disk = launch, shape, process, disk
        self.in_memory: list[Prompt] = []
        """These prompts are in the server's own prompt cache, the oldest first."""
        self._seen: dict[str, bool] = {}
        """This says for each fixed prefix whether saving it is worth a try."""

    def request_fields(self, slot: Slot, adapter: str) -> Json:
        """Return the fields that choose a slot and adapter. With no `lora`, all would be on."""
        adapters = enumerate(self._launch.adapters)
        lora = [{"id": number, "scale": float(each == adapter)} for number, each in adapters]
        # Older servers pass over their prompt cache when a slot is named.
        named = {"id_slot": slot.number} if self._launch.slots > 1 else {}
        return {**named, "lora": lora} if lora else named

    def affinity(self, slot: Slot, prompt: Prompt) -> int:
        """Score a slot: the prompt's own conversation is best, then an empty slot."""
        if slot.holds is None:
            return 1
        shared = slot.holds.hashes.shared(prompt.hashes)
        if slot.holds.is_read_for(prompt):
            return shared + 1
        return shared if shared > 1 else 0

    async def prepare(self, slot: Slot, prompt: Prompt) -> None:
        if slot.holds and slot.holds.is_read_for(prompt):
            slot.holds = prompt
            return
        if self._launch.adapters and slot.adapter != prompt.adapter:
            await self._evict(slot, prompt)
        with suppress(*_FAILURES):
            await self._fetch(slot, prompt)
        if self._launch.adapters and slot.adapter != prompt.adapter:
            await self._evict(slot, prompt)
        old = slot.holds
        if old and old.hashes.reusable(prompt.hashes, rewinds=True) < old.hashes.size / 2:
            if old.conversation != prompt.conversation and not self._fits_memory(old):
                await self.save(slot)
            self._record_in_memory(old)  # the server does that by itself
        self.in_memory = [each for each in self.in_memory if each.name != prompt.name]
        slot.holds = prompt

    async def read_ahead(self, slot: Slot, prompt: Prompt) -> None:
        """Read exactly the known tokens, so that even a model that cannot rewind goes on there."""
        known = (await self.render(prompt.body)).rpartition(UNWRITTEN)[0].rstrip()
        tokens = (await self.tokenize(known))[:-1]  # the last one may merge with what follows
        if 0 < len(tokens) < self._launch.window:
            await self.prepare(slot, prompt)
            await self._read(slot, prompt.adapter, tokens, prompt.on_progress)

    async def render(self, body: Json) -> str:
        asked = {key: body[key] for key in ("messages", *TEMPLATE_FIELDS) if key in body}
        return str((await self._process.post("/apply-template", asked))["prompt"])

    async def tokenize(self, text: str) -> list[int]:
        answer = await self._process.post("/tokenize", {"content": text, "add_special": True})
        return list(answer["tokens"])

    def is_unsaved(self, prompt: Prompt, grown_by: float = 0) -> bool:
        known = max((self._gain(e.hashes, prompt) for e in self._usable(prompt)), default=0)
        return prompt.hashes.size - known >= max(MIN_GAIN_BYTES, known * grown_by)

    async def save(self, slot: Slot) -> None:
        if slot.holds and self.is_unsaved(slot.holds):
            with suppress(*_FAILURES):
                await self._write(slot, slot.holds.name, slot.holds.hashes)

    async def save_from_memory(self, slot: Slot, prompt: Prompt) -> None:
        """Save a prompt from the server's memory, by replaying it into a slot first."""
        with suppress(*_FAILURES):
            await self._evict(slot, prompt)
            again = prompt.body | {"stream": False, "stream_options": None, "n_predict": 1}
            again |= {"max_tokens": 1, "max_completion_tokens": 1}
            again |= self.request_fields(slot, prompt.adapter)
            with suppress(KthuluError):  # a reply of one token may not parse
                async with asyncio.timeout(REPLAY_SECONDS):
                    await self._process.post("/v1/chat/completions", again)
            self.in_memory = [each for each in self.in_memory if each is not prompt]
            slot.holds = prompt
            await self.save(slot)

    async def _fetch(self, slot: Slot, prompt: Prompt) -> None:
        hashes = prompt.hashes
        in_slot = self._gain(slot.holds.hashes, prompt) if slot.holds else 0
        in_memory = max((self._own_gain(each.hashes, prompt) for each in self.in_memory), default=0)
        # A side request may have moved what was read ahead to the server's memory.
        read_ahead = (each.hashes.size for each in self.in_memory if each.is_read_for(prompt))
        in_memory = max([in_memory, *read_ahead])
        entry = max(self._usable(prompt), key=lambda e: self._gain(e.hashes, prompt), default=None)
        on_disk = self._own_gain(entry.hashes, prompt) if entry else 0
        disk_is_best = on_disk >= max(in_slot, in_memory) + MIN_GAIN_BYTES
        if entry and disk_is_best and await self._restore(slot, prompt, entry):
            return
        if in_memory >= in_slot + MIN_GAIN_BYTES:
            await self._evict(slot, prompt)  # the server looks only if the slot is of no use
        elif hashes.sizes[0] >= MIN_GAIN_BYTES and max(in_slot, in_memory) <= hashes.sizes[0]:
            await self._fetch_prefix(slot, prompt, is_in_slot=bool(in_slot))

    async def _fetch_prefix(self, slot: Slot, prompt: Prompt, *, is_in_slot: bool) -> None:
        """Restore the fixed prefix, or read and save it alone: a hybrid model cannot rewind.

        The request then goes on from there, so nothing is read twice.
        """
        hashes = prompt.hashes.prefix
        name = hashes.marks[0]
        entry = self._disk.entries.get(name)
        # Another program's system message may differ every time.
        worth_a_try = self._seen.get(name, bool(prompt.conversation))
        if len(self._seen) > _MAX_REMEMBERED:
            self._seen.clear()
        self._seen.setdefault(name, True)
        if is_in_slot if entry else not (worth_a_try and self._disk.has_room(self._bytes(hashes))):
            return
        tokens = await self._prefix_tokens(prompt.body)
        rendered = stamps.digest(tokens)
        if entry and entry.rendered == rendered and await self._restore(slot, prompt, entry):
            return
        if worth_a_try and 0 < len(tokens) < self._launch.window:
            if slot.holds and not is_in_slot:
                await self._evict(slot, prompt)
            slot.holds = None
            await self._read(slot, prompt.adapter, tokens, prompt.on_progress)
            self._seen[name] = False
            await self._write(slot, name, hashes, rendered)
            self._seen[name] = name in self._disk.entries

    async def _prefix_tokens(self, body: Json) -> list[int]:
        """Return the fixed prefix's tokens, by comparing two prompts that differ after it."""
        both = []
        for text in ("A", "1"):
            messages = [*system_messages(body), {"role": "user", "content": text}]
            both.append(await self.tokenize(await self.render(body | {"messages": messages})))
        same = takewhile(lambda pair: pair[0] == pair[1], zip(*both, strict=False))
        return [token for token, _ in same][:-1]  # the last one may merge with what follows

    async def _restore(self, slot: Slot, prompt: Prompt, entry: CacheEntry) -> bool:
        if not self._disk.take(entry):
            return False
        if slot.holds:
            await self._evict(slot, prompt)
        try:
            await self._slot_action(slot, "restore", entry.file)
        except KthuluError:
            self._disk.drop(entry)  # also if it made the server crash
            return False
        return True

    async def _write(self, slot: Slot, name: str, hashes: PrefixHashes, rendered: str = "") -> None:
        if self._disk.has_room(self._bytes(hashes)):
            with self._disk.draft() as draft:
                done = await self._slot_action(slot, "save", draft.name)
                if done["n_saved"] > 1 and 0 < done["n_written"] <= draft.stat().st_size:
                    self._disk.keep(draft, CacheEntry(name, hashes, done["n_saved"], rendered))

    async def _evict(self, slot: Slot, prompt: Prompt) -> None:
        """Move the slot's prompt to the server's cache, and set the slot's adapter."""
        if slot.holds and not self._fits_memory(slot.holds):
            await self.save(slot)
        old, slot.holds, slot.adapter = slot.holds, None, None
        await self._read(slot, prompt.adapter, [_UNRELATED])
        slot.adapter = prompt.adapter
        if old:
            self._record_in_memory(old)

    async def _read(
        self, slot: Slot, adapter: str, tokens: list[int], progress: ProgressCallback | None = None
    ) -> None:
        # The grammar, because some servers fail a reply that ends inside a character.
        body: Json = {"prompt": tokens, "n_predict": 1, "grammar": 'root ::= "a"'}
        await self._process.complete(body | self.request_fields(slot, adapter), progress)

    async def _slot_action(self, slot: Slot, action: str, file: str) -> Json:
        return await self._process.post(f"/slots/{slot.number}?action={action}", {"filename": file})

    def _record_in_memory(self, prompt: Prompt) -> None:
        if self._fits_memory(prompt):
            self.in_memory = [*self.in_memory[-_MAX_REMEMBERED:], prompt]
            while sum(self._bytes(e.hashes) for e in self.in_memory) > self._launch.cache_mib * MIB:
                del self.in_memory[0]

    def _fits_memory(self, prompt: Prompt) -> bool:
        return self._bytes(prompt.hashes) <= self._launch.cache_mib * MIB

    def _usable(self, prompt: Prompt) -> list[CacheEntry]:
        prefix, window = prompt.hashes.marks[0], self._launch.window
        entries = self._disk.entries.values()
        return [e for e in entries if e.hashes.marks[0] == prefix and e.tokens <= window]

    def _gain(self, hashes: PrefixHashes, prompt: Prompt) -> int:
        return hashes.reusable(prompt.hashes, rewinds=self._shape.rewinds)

    def _own_gain(self, hashes: PrefixHashes, prompt: Prompt) -> int:
        """Return the bytes that a cache saves, or 0 for only the prefix or a small part."""
        reusable = self._gain(hashes, prompt)
        return reusable if reusable > hashes.sizes[0] and reusable >= hashes.size / 4 else 0

    def _bytes(self, hashes: PrefixHashes) -> int:
        tokens = min(hashes.size // BYTES_PER_TOKEN, self._launch.window)
        return estimate.prompt(self._shape, self._launch, tokens)
