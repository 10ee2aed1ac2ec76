"""Implements `/voice`: its keys, its status row and the handling of transcripts."""

import asyncio
import math
import re
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress

from prompt_toolkit.filters import Condition
from prompt_toolkit.key_binding import KeyBindings
from rich.text import Text

from kthulu.codeintel.project_index import ProjectIndex
from kthulu.config.load import load
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import one_line, printable
from kthulu.runtime.daemon import DaemonState
from kthulu.terminal import blocks, commands
from kthulu.terminal.draft import Draft
from kthulu.terminal.repl import Repl
from kthulu.terminal.rows import literal
from kthulu.voice import launcher, wire
from kthulu.voice.daemon import control
from kthulu.voice.link import SessionLink
from kthulu.voice.service import local

KEY_REPEAT_SECONDS = 0.7
"""Presses closer than this are key repeats, since a terminal does not report key releases."""


class VoiceController:
    def __init__(
        self,
        repl: Repl,
        draft: Draft,
        keys: KeyBindings,
        width: Callable[[], int],
        changed: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._repl, self._draft, self._width, self._clock = repl, draft, width, clock
        self.changed = changed
        self._settings = load(repl.folder, trust=repl.trust).settings
        self._link: SessionLink | None = None
        self._task: asyncio.Task[None] | None = None
        self._has_own_daemon = False
        self._remote, self._pressed = launcher.over_ssh(), -math.inf
        self._key = self._settings.voice.talk_key.strip().title()
        keys.add(*_key_sequence(self._key, keys), filter=Condition(lambda: self._link is not None))(
            lambda _: self.press()
        )
        keys.add("escape", filter=Condition(self._is_active))(lambda _: self.escape())
        draft.buffer.on_text_changed += lambda _: self._link.claim() if self._link else None

    async def start(self, words: str) -> None:
        """Turn voice on, or restart it in case the service or the user has moved."""
        if words not in ("", "on", "local", "remote"):
            raise UsageError("/voice takes on, off, status, local or remote.")
        self._remote = {"local": False, "remote": True}.get(words, self._remote)
        async with AsyncExitStack() as stack:
            joining = launcher.shared_service(self._repl.session.emit, self._repl.session.ask)
            service = await stack.enter_async_context(joining)
            await self.close()  # only now, so that a restart leaves the service running
            self._has_own_daemon = not (self._remote or control.is_running())
            title = one_line(printable(self._repl.folder.name or "/"))
            self._link = SessionLink(title, self, speak=self._settings.voice.speak)
            self._task = asyncio.create_task(self._run(self._link, service, stack.pop_all()))

    def command(self, words: str) -> None:
        if words == "off":
            self._turn_off()
        self._note(self._status_text())

    async def close(self) -> None:
        self._turn_off()
        if self._task is not None:
            await asyncio.wait([self._task])

    def follow(self, event: ev.Event) -> None:
        if self._link is not None:
            self._link.follow(event)

    def rows(self, width: int) -> list[Text]:
        link = self._link
        if link is None:
            return []
        if link.hearing:
            sign = ("● Listening ", "bold red") if link.listening else ("○ Transcribing ", "cyan")
            keys = f" · {self._key} ends it, Esc drops it" * (link.listening and width >= 70)
            room, words = max(width - len(sign[0]) - len(keys), 2), link.partial
            words = words if len(words) <= room else f"…{words[1 - room :]}"
            return [Text.assemble(sign, literal(words, "italic"), (keys, "dim"))]
        if link.speaking:
            return [Text("♪ Speaking · Esc stops it", "dim")]
        return [literal(f"♪ {self._state(link)}", "dim")]

    def press(self) -> None:
        now, before = self._clock(), self._pressed
        self._pressed = now
        if self._link is None or now < before + KEY_REPEAT_SECONDS:
            return
        if self._link.presence and self._link.presence.daemon:
            self._link.toggle()
        else:
            self.warn(f"Nothing can listen. {self._state(self._link)}.")

    def escape(self) -> None:
        if self._link is not None and self._link.hearing:
            self._link.cancel()
        elif self._link is not None:
            self._link.stop_speaking()
            self._repl.interrupt()
        self.changed()

    def on_transcript(self, text: str) -> None:
        """Insert a transcript as a plain message, never as an answer or a command."""
        text = printable(text)
        while not commands.is_prompt(text):
            text = text[1:].lstrip()
        alone = not self._draft.buffer.text
        if not text:
            self._note("No words were heard.")
        elif not self._draft.dictate(text):
            self._note("Only the keyboard answers a question. What you said is kept until then.")
        elif alone and self._settings.voice.send:
            self._repl.enter(self._draft.take())

    def on_daemon(self, daemon: str | None, before: str | None) -> None:
        if daemon is not None:
            self._note(f"Voice is on, through {daemon}. {self._key} starts and ends talking.")
        elif before is not None and self._remote:
            self.warn(f"The link to {before} is lost. It returns by itself once the tunnel does.")
        elif before is not None and not self._has_own_daemon:
            self.warn(f"The daemon on {before} has gone. /voice starts another.")
        elif self._remote and (service := local.SERVICE.running()):
            self._note("On the machine that you sit at, run these (`/voice local` if it is this):")
            # Not wrapped, so that each is copied as one line.
            lines = [literal(f"  {each}", "cyan") for each in launcher.laptop_commands(service)]
            self._repl.transcript.add(lines, gap=False)
        elif not self._has_own_daemon and control.is_running():
            self._note("Waiting for the daemon that runs here. If it connects elsewhere, stop it.")

    def warn(self, line: str) -> None:
        self._repl.transcript.add(blocks.notice("!", line, "yellow", self._width()))

    def _note(self, line: str) -> None:
        self._repl.transcript.add(blocks.notice("♪", line, "dim", self._width()))

    def _is_active(self) -> bool:
        return self._link is not None and (self._link.hearing or self._link.speaking)

    def _state(self, link: SessionLink) -> str:
        if link.presence is None:
            return "No link to the speech service"
        if link.presence.daemon is None:
            return "Waiting for a daemon"
        if not link.status.ready:
            return link.status.text.rstrip(".") or "Loading the speech models"
        if not link.presence.active:
            return "Another session has the microphone; typing here takes it back"
        return f"{self._key} to talk"

    def _status_text(self) -> str:
        link, voice = self._link, self._settings.voice
        if link is None:
            return "Voice is off. /voice turns it on."
        daemon = (
            f", through {link.presence.daemon}" if link.presence and link.presence.daemon else ""
        )
        return (
            f"Voice is on{daemon}. {self._state(link)}. "
            f"What you say {'is sent at once' if voice.send else 'waits for Enter'}, "
            f"and answers are {'spoken' if voice.speak else 'not spoken'}."
        )

    async def _run(self, link: SessionLink, service: DaemonState, share: AsyncExitStack) -> None:
        async with share:
            try:
                async with asyncio.TaskGroup() as jobs:
                    jobs.create_task(link.run())
                    jobs.create_task(self._send_vocabulary(link))
                    if self._has_own_daemon:
                        jobs.create_task(launcher.run_daemon(service, self._note))
            except* (KthuluError, OSError) as errors:
                self._link = None
                self.warn(str(errors.exceptions[0]))
                self.changed()

    def _turn_off(self) -> None:
        if self._link is not None and self._task is not None:
            self._task.cancel()
        self._link = None
        self.changed()

    async def _send_vocabulary(self, link: SessionLink) -> None:
        with (
            suppress(KthuluError, OSError),
            closing(ProjectIndex.at(self._repl.folder, self._settings)) as project,
        ):
            link.hint(await asyncio.to_thread(project.vocabulary, wire.MAX_HINTS))


def _key_sequence(key: str, keys: KeyBindings) -> tuple[str, ...]:
    found = re.fullmatch(r"(ctrl|alt)[-+]([a-z]|space)|(f(?:[1-9]|1[0-2]))", key.lower())
    if found is None:
        raise UsageError(
            f'voice.talk_key "{one_line(key, 30)}" is not a key. Try ctrl-t, alt-v or f5.'
        )
    if found[1] == "alt":
        return "escape", found[2]
    name = found[3] or f"c-{found[2]}"
    if name in ("c-h", "c-j") or any(each.keys == (name,) for each in keys.bindings):
        raise UsageError(f"voice.talk_key: {key} is already bound. Try ctrl-t, alt-v or f5.")
    return (name,)
