"""Runs the REPL on a full terminal, with a live area and the input below the scrollback."""

import asyncio
import select
import signal
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from prompt_toolkit.application import Application
from prompt_toolkit.filters import is_searching
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.layout import AnyContainer, ConditionalContainer, HSplit, Layout, Window
from prompt_toolkit.layout.controls import BufferControl, FormattedTextControl
from prompt_toolkit.layout.processors import AfterInput, TabsProcessor
from prompt_toolkit.widgets import SearchToolbar
from rich.text import Text

from kthulu.config import extras
from kthulu.protocol import events as ev
from kthulu.protocol.answers import always_allows, hint, takes_reason
from kthulu.protocol.text import one_line
from kthulu.terminal.draft import Draft
from kthulu.terminal.history import PromptHistory
from kthulu.terminal.keys import KeyHandler
from kthulu.terminal.menu import CompletionMenu
from kthulu.terminal.output import TerminalOutput
from kthulu.terminal.repl import Repl
from kthulu.terminal.rows import clip, literal, to_ansi, wrap
from kthulu.terminal.word_wrap import WordWrap

if TYPE_CHECKING:
    from kthulu.terminal.voice import VoiceController

FRAME_SECONDS = 0.05
SPINNER_SECONDS = 0.1


class ScreenView:
    has_keys = True
    echoes = False

    def __init__(self, options: Mapping[str, Any], *, verbose: bool) -> None:
        self._output = TerminalOutput()
        self._repl = repl = Repl(self, {**options, "interactive": True}, verbose=verbose)
        prompts = PromptHistory(repl.folder, lambda: repl.session_id)
        self._draft = Draft(prompts if repl.settings.history else InMemoryHistory())
        self._menu = CompletionMenu(repl, self._draft.buffer, self.changed)
        self._word_wrap = WordWrap(lambda: self._output.get_size().columns - 2)  # less the prompt
        self._keys = KeyHandler(repl, self._draft, self._menu, self._word_wrap)
        self._voice: VoiceController | None = None
        self._frame: asyncio.TimerHandle | None = None
        self._above, self._below = FormattedTextControl(), FormattedTextControl()
        self._app: Application[None] = Application(
            self._layout(),
            key_bindings=self._keys.bindings,
            erase_when_done=True,
            output=self._output,
        )
        self._output.attach(self._app)
        self._keys.attach(self._app)
        self._app.before_render += self._compose

    async def run(self, prompt: str | None) -> int:
        repl, loop = self._repl, asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, repl.quit)
        running = asyncio.create_task(repl.run())
        opening = asyncio.create_task(repl.opened.wait())
        await asyncio.wait([running, opening], return_when=asyncio.FIRST_COMPLETED)
        opening.cancel()
        try:
            if not running.done():
                if prompt:
                    repl.enter(prompt)
                await self._app.run_async(
                    lambda: running.add_done_callback(self._exit), set_exception_handler=False
                )
        except EOFError:  # the terminal has gone
            pass
        finally:
            repl.quit()
            await asyncio.wait([running])
            if self._voice is not None:
                await self._voice.close()
            self._output.print_pending()
        running.result()
        return 0

    def width(self) -> int:
        # The last column stays free: terminals differ on where the cursor is once it is filled.
        return max(self._output.get_size().columns - 1, 16)

    def show(self, rows: list[Text]) -> None:
        self._output.pending += rows
        self._schedule_draw(SPINNER_SECONDS)

    def changed(self, event: ev.Event | None = None) -> None:
        questions = self._repl.questions
        self._draft.ask(questions[0].id if questions else "")
        if event is not None and self._voice is not None:
            self._voice.follow(event)
        # Frames are most of what a stream costs, so its tokens wait for the spinner's next one.
        streams = isinstance(event, ev.Token | ev.Thinking)
        self._schedule_draw(SPINNER_SECONDS if streams else FRAME_SECONDS)

    def ring(self) -> None:
        self._output.bell()

    def offer(self, text: str) -> None:
        self._draft.offer(text)
        self.changed()

    async def start_voice(self, words: str) -> None:
        if self._voice is None:
            extras.require("voice")
            from kthulu.terminal.voice import VoiceController

            keys = self._keys.bindings
            self._voice = VoiceController(self._repl, self._draft, keys, self.width, self.changed)
        await self._voice.start(words)

    def voice_command(self, words: str) -> None:
        if self._voice is None:
            self._repl.transcript.reply("Voice is off. /voice turns it on.")
        else:
            self._voice.command(words)

    def _exit(self, _: object) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit()

    def _schedule_draw(self, seconds: float) -> None:
        """Redraw within `seconds`, so that all changes until then share one frame."""
        loop = asyncio.get_running_loop()
        if self._frame is not None:
            if self._frame.when() <= loop.time() + seconds:
                return
            self._frame.cancel()
        self._frame = loop.call_later(seconds, self._draw)

    def _draw(self) -> None:
        self._frame = None
        self._app.invalidate()

    def _layout(self) -> Layout:
        search = SearchToolbar(
            backward_search_prompt="  earlier prompt with: ",
            forward_search_prompt="  later prompt with: ",
            ignore_case=True,
        )
        control = BufferControl(
            self._draft.buffer,
            input_processors=[
                TabsProcessor(4, " ", " ", ""),
                self._word_wrap,
                AfterInput(self._placeholder),
            ],
            include_default_input_processors=False,
            search_buffer_control=search.control,
            preview_search=True,
        )
        field = Window(
            control, wrap_lines=True, dont_extend_height=True, get_line_prefix=self._prompt_prefix
        )
        parts: list[AnyContainer] = [
            Window(self._above, dont_extend_height=True),
            field,
            search,
            ConditionalContainer(Window(self._below, dont_extend_height=True), ~is_searching),
        ]
        return Layout(HSplit(parts), field)

    def _prompt_prefix(self, line: int, wraps: int) -> StyleAndTextTuples:
        if line or wraps:
            return [("", "  ")]
        return [("bold ansiyellow", "? ") if self._draft.answering else ("bold ansicyan", "› ")]

    def _placeholder(self) -> StyleAndTextTuples:
        if self._draft.buffer.text or is_searching():
            return []
        text = "Ask for anything · @ files · / commands · ! shell"
        if self._draft.asking:
            text = "Your answer, then Enter"
        elif self._repl.session.busy:
            text = "Type to steer"
        while len(text) + 2 >= self.width():
            text = text.rpartition(" · ")[0]
        return [("dim", text)]

    def _compose(self, _: object) -> None:
        repl, width = self._repl, self.width()
        self._draft.ask(repl.questions[0].id if repl.questions else "")  # it may just have gone
        if repl.questions and not self._draft.asking:
            early = time.time() < repl.questions[0].time + repl.questions[0].wait_seconds
            if early or select.select([0], [], [], 0)[0]:
                self.changed()  # keys pressed until then are read first, and are no answer
            else:
                self._draft.shown()
        active = (repl.working or repl.loading) and not repl.questions
        above = [*repl.transcript.tail(), Text()]
        if active:
            above.append(repl.status.activity(width))
        above += repl.status.agent_rows(width)
        above += self._voice.rows(width) if self._voice else []
        for typed in (*repl.steering, *repl.queue):
            above.append(literal(f"  ↳ {one_line(typed, width)}", "dim"))
        above += self._answer_hint(width) if self._draft.asking else [Text()] * active
        warning = self._keys.hint
        line = Text(warning, "yellow") if warning else repl.status.line(width - 2)
        below = self._menu.rows(width) or [Text.assemble("  ", line)]
        room = max(self._output.get_size().rows // 2, 3)
        self._above.text = _formatted(above[-room:], width)
        self._below.text = _formatted(below, width)
        if active or warning:
            self._schedule_draw(SPINNER_SECONDS)

    def _answer_hint(self, width: int) -> list[Text]:
        if not self._draft.answering:
            words = (
                "A question is waiting. Tab sets your message aside to answer it; Enter sends it."
            )
            return wrap(Text(words, "yellow"), width, "  ")
        request, key = self._repl.questions[0], "bold yellow"
        if request.kind == "question":
            return wrap(Text(f"Answer {hint(request)}"), width, "  ")
        row = Text.assemble(("y", key), " yes · ", ("n", key), " no")
        if always := always_allows(request):
            row = Text.assemble(row, " · ", ("a", key), " always: ", literal(always))
        return wrap(row.append(" · or say what to do" * takes_reason(request)), width, "  ")


def _formatted(rows: list[Text], width: int) -> ANSI:
    return ANSI(to_ansi((clip(row, width) for row in rows), color=True).removesuffix("\n"))
