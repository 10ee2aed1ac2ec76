"""Runs the user's input lines one at a time, independently of how they are displayed."""

import asyncio
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from rich.text import Text

from kthulu.app.session import project_folder
from kthulu.config.load import load
from kthulu.core.questions import RECENT_SECONDS
from kthulu.core.session import Session
from kthulu.protocol import answers
from kthulu.protocol import events as ev
from kthulu.protocol.commands import OWN, parse
from kthulu.protocol.display import describe_error, unknown_command
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.runtime.tasks import cancel_and_wait
from kthulu.store import index
from kthulu.terminal import blocks, commands, shell
from kthulu.terminal.rows import literal, wrap
from kthulu.terminal.status import Status
from kthulu.terminal.switcher import SessionSwitcher
from kthulu.terminal.transcript import Transcript

LONG_TURN_SECONDS = 30


class View(Protocol):
    """A view displays the REPL's rows and supplies its input."""

    has_keys: bool
    """The view has its own input field, with key bindings and menus."""
    echoes: bool
    """Typed text stays on the screen, so the REPL need not show it again."""

    def width(self) -> int: ...
    def show(self, rows: list[Text]) -> None: ...
    def changed(self, event: ev.Event | None = None) -> None: ...
    def ring(self) -> None: ...
    def offer(self, text: str) -> None:
        """Put text in the input, for the user to change or send."""

    async def start_voice(self, words: str) -> None: ...
    def voice_command(self, words: str) -> None: ...


class Repl:
    def __init__(self, view: View, options: Mapping[str, Any], *, verbose: bool) -> None:
        self.folder, self.trust = project_folder(), bool(options.get("trust"))
        self.settings = load(self.folder, trust=self.trust).settings.terminal
        self.transcript = Transcript(view.show, view.width, self.settings, verbose=verbose)
        self.status = Status()
        self.opened = asyncio.Event()
        self.questions: list[ev.ApprovalRequest] = []
        self.queue: deque[str] = deque()
        self.steering: list[str] = []
        """These messages were sent to the running turn and have not reached the model yet."""
        self.exit_status = 0
        self._view, self._switcher = view, SessionSwitcher(options)
        self._echoed = self._steering_unanswered = False
        self._offering = False
        """The latest turn left failing changes, and the next line may say what to do with them."""
        self._greeted_id = ""
        self._last_answer, self._answered_at = "", 0.0
        self._immediate: set[asyncio.Task[None]] = set()
        self._wake = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._warm_up: asyncio.Task[bool] | None = None
        self._follow_ups: deque[str] = deque()
        self._deferred_notices: list[str] = []
        """These are shown when the task ends, so that they do not land inside its answer."""

    @property
    def session(self) -> Session:
        return self._switcher.session

    @property
    def session_id(self) -> str:
        """Return the session's id, or an empty string until the first session is open."""
        return self.session.id if hasattr(self._switcher, "session") else ""

    @property
    def working(self) -> bool:
        return self._task is not None or bool(self.queue) or not self.opened.is_set()

    @property
    def loading(self) -> bool:
        return self._warm_up is not None and not self._warm_up.done()

    def commands(self) -> dict[str, str]:
        session_commands = {name: each.help for name, each in self.session.commands.items()}
        return dict(sorted((session_commands | OWN).items()))

    async def run(self) -> None:
        """Run until the user quits, raising only if the first session cannot be opened."""
        await self._switcher.run(self._serve, self._on_event, self._show_error)
        if id := self._switcher.resumable:
            self.transcript.add([Text(f"kthulu --resume {id} continues from here.", "dim")])

    def enter(self, line: str) -> None:
        if self._offering:
            self._offering = False
            if (line := commands.AFTER_FAILURE.get(line.strip().lower(), line)) == "":
                self.transcript.reply("The changes stay.")
                self._view.changed()
                return
        name, arguments = parse(line)
        command = self.session.commands.get(name) if self._task else None
        if self._is_repeated_answer(line):
            self.transcript.reply("Ignored: you answered that, and no new question was ready.")
        elif command and command.immediate:
            self._echo(line)
            self._immediate.add(task := asyncio.create_task(self._run_beside_turn(line)))
            task.add_done_callback(self._immediate.discard)
        elif self._task is not None and commands.is_immediate(name, arguments):
            self._echo(line)
            self._run_immediate(name, arguments)
            if name in ("act", "plan") and arguments and not self._try_steer(arguments):
                self.queue.append(line)
        elif not (commands.is_prompt(line) and self._try_steer(line)):
            self.queue.append(line)
            self._wake.set()
        self._view.changed()

    def answer(self, typed: str) -> bool:
        """Answer the open question with a choice or a reason; False means not on offer."""
        request, choice = self.questions[0], answers.choice(typed)
        if choice == "always" and not request.always and request.kind != "question":
            return False
        name = parse(typed)[0]
        is_command = name in self.commands() if request.kind == "question" else bool(name)
        if choice is None and (is_command or not answers.takes_reason(request)):
            self.enter(typed)  # a prompt or a command; the question stays
            return True
        del self.questions[0]
        answer = answers.read(request, typed)
        self._last_answer, self._answered_at = typed.strip().lower(), time.monotonic()
        with suppress(UsageError):  # its turn has just ended
            self.session.answer(
                answer.id, answer.allowed, always=answer.always, reason=answer.reason
            )
        return True

    def interrupt(self) -> bool:
        """Stop the turn, command or model load, and return whether there was one to stop."""
        if self._task is not None:
            self._return_queued()
            self._follow_ups.clear()
            if self.session.busy:
                self.session.cancel()
            elif not self._task.cancelling():
                self._task.cancel()
        elif self._warm_up is not None and self.loading:
            self._warm_up.cancel()
            self.transcript.add([Text("Stopped loading. The next prompt starts it again.", "dim")])
        else:
            return False
        return True

    def skip_or_interrupt(self) -> bool:
        """Skip the running checks or else interrupt; False means that nothing was running."""
        return (self._task is not None and self.session.skip()) or self.interrupt()

    def switch_mode(self) -> None:
        self.session.emit(ev.ModeChange("act" if self.session.state.mode == "plan" else "plan"))

    def quit(self) -> None:
        self._switcher.quit()
        self.queue.clear()
        if self._task is not None:
            self.interrupt()
        self._wake.set()

    def _is_repeated_answer(self, line: str) -> bool:
        """Tell whether a line doubles the last answer, which would be no use to the model."""
        recent = time.monotonic() - self._answered_at < RECENT_SECONDS
        return recent and self._task is not None and line.strip().lower() == self._last_answer

    async def _run_beside_turn(self, line: str) -> None:
        try:
            self.transcript.reply(await self.session.command(line))
        except Exception as error:
            self._show_error(error)

    def _return_queued(self) -> None:
        """Put queued prompts back in the input, and report queued commands as not run."""
        if prompts := [line for line in self.queue if commands.is_prompt(line)]:
            self._view.offer("\n".join(prompts))
        self._deferred_notices += (f"Not run: {line}" for line in self.queue if line not in prompts)
        self.queue.clear()

    async def _serve(self) -> None:
        if self._greeted_id != self.session.id:  # a second recap would bury a failed /resume
            self._greeted_id = self.session.id
            self._greet()
        self.status.jobs = 0  # those of an earlier session ended with it
        self._warm_up = asyncio.create_task(self._warm())
        self._warm_up.add_done_callback(lambda _: self._on_idle())
        self.opened.set()
        try:
            while not self._switcher.leaving:
                if not self.queue:
                    self._wake.clear()
                    await self._wake.wait()
                    continue
                self._task = asyncio.create_task(self._handle_safely(self.queue.popleft()))
                await asyncio.wait([self._task])
                self._task = None
                self._on_idle()
        finally:
            self.opened.clear()
            await cancel_and_wait(filter(None, (self._task, self._warm_up, *self._immediate)))

    def _greet(self) -> None:
        state = self.session.state
        self.transcript.add(blocks.greeting(self.folder, self._view.width()))
        self.transcript.recap(state.standing())
        self.status.restore(state.mode, state.standing())

    async def _warm(self) -> bool:
        """Connect to the model and warm its cache, returning False if no model is available."""
        self.status.begin("Getting the model ready")
        try:
            for line in self._switcher.model_commands:
                await self.session.command(line)
            await self.session.connect()
        except Exception as error:
            self._switcher.model_commands.clear()
            self._show_error(error)
            return False
        with suppress(KthuluError):  # only a head start: the first prompt reports what is wrong
            await self.session.warm()
        return True

    async def _handle_safely(self, line: str) -> None:
        """Handle one line, showing any error so that the conversation stays open."""
        self.exit_status = 0
        try:
            await self._handle(line)
            while self._follow_ups:
                await self._turn(self._follow_ups.popleft(), line)
        except Exception as error:
            self._show_error(error)

    async def _handle(self, line: str) -> None:
        name, arguments = parse(line)
        self._echo(line)
        if line.startswith("!"):
            await self._shell(line[1:].strip())
        elif not name:
            await self._turn(line, line)
        elif name == "clear":
            self._switcher.clear()
        elif name == "fork":
            self._fork(arguments)
        elif name == "resume":
            self._resume(arguments)
        elif name == "voice" and not commands.is_immediate(name, arguments):
            self.status.begin("Starting voice")
            await self._view.start_voice(arguments.lower())
        elif name in OWN:
            self._run_immediate(name, arguments)
        elif name in self.session.commands:
            await self._command(name, arguments)
        else:
            raise unknown_command(name, self.commands())

    async def _shell(self, command: str) -> None:
        self.status.begin("Running your command")
        worktree = self._switcher.worktree
        folder = Path(worktree.path) if worktree else self.folder
        await shell.run(command, folder, self.session, self._view.show)

    async def _command(self, name: str, arguments: str) -> None:
        """Run a slash command that the session provides."""
        line, model_commands = f"/{name} {arguments}", name == "model" and arguments
        if model_commands and self._warm_up is not None:
            self._warm_up.cancel()  # nobody wants that model any more
            self.questions.clear()
        self.status.begin(f"Running /{name}")
        self.transcript.reply(await self.session.command(line))
        if model_commands:
            self._switcher.model_commands.append(line)

    def _run_immediate(self, name: str, arguments: str) -> None:
        width = self._view.width()
        if name == "quit":
            self.quit()
        elif name == "help":
            rows = commands.help_rows(self.commands(), width, keys=self._view.has_keys)
            self.transcript.add(rows)
        elif name == "voice":
            self._view.voice_command(arguments.lower())
        elif name == "sessions":
            found = index.search(arguments, self.folder)
            self.transcript.add(commands.session_rows(found, width), gap=False)
        elif name != self.session.state.mode:
            self.switch_mode()

    async def _turn(self, prompt: str, typed: str) -> None:
        if self._warm_up is not None and self.loading:
            ready = False
            try:  # shielded, since an interrupt takes back the prompt and lets the load go on
                ready = await asyncio.shield(self._warm_up)
            finally:
                if not ready:
                    self._view.offer(typed)
            if not ready:
                return
        self.status.begin("Waiting for the model")
        self._echoed = True
        start = len(self.session.state.events)
        result = await self.session.submit(prompt)
        checked = [e for e in self.session.state.events[start:] if isinstance(e, ev.Verification)]
        if result.outcome == "failed" and checked and checked[-1].status == "failing":
            self._offer_choices()
        self.exit_status = ev.EXIT_STATUS[result.outcome]
        if self._echoed:  # it failed before the prompt was recorded
            self._echoed = False
            self._view.offer(typed)
        if result.outcome != "interrupted" and self.status.seconds > LONG_TURN_SECONDS:
            self._ring()

    def _offer_choices(self) -> None:
        """Offer what to do with failing changes. Any other line keeps them and goes on."""
        if not self.queue and (self._view.has_keys or self._view.echoes):
            self._offering = True
            text = "Type k to keep the changes, t to try again, u to undo them, or just go on."
            self.transcript.add(blocks.notice("?", text, "yellow", self._view.width()))

    def _fork(self, prompt: str) -> None:
        self._greeted_id = self._switcher.fork()  # its past is on the screen already
        self.transcript.reply(f"This is now a copy. /resume {self.session.id[-6:]} goes back.")
        if self.status.jobs:
            self.transcript.reply("The original's jobs are stopped.")
        if prompt:
            self.queue.appendleft(prompt)

    def _resume(self, words: str) -> None:
        found = index.search(words, self.folder)
        others = [each for each in found if each.id != self.session.id]
        named = [each for each in others if each.id.endswith(words.lower())] or others
        by_id = len(words) >= 6 and self.session.id.endswith(words.lower())
        if by_id or (words and found and not others):
            self.transcript.reply("That is this conversation.")
        elif words and len(named) == 1:
            self._switcher.resume(named[0].id)
        elif others and self._view.has_keys:
            self._view.offer(f"/resume {words}")
        else:
            self.transcript.add(commands.session_rows(others, self._view.width()), gap=False)

    def _try_steer(self, text: str) -> bool:
        try:
            self.session.steer(text)
        except UsageError:
            return False
        self.steering.append(text)
        return True

    def _on_event(self, event: ev.Event) -> None:
        self.status(event)
        if isinstance(event, ev.UserMessage) and self._echoed and not event.steering:
            self._echoed = False
        else:
            self.transcript(event)
            self._track(event)
        self._view.changed(event)

    def _track(self, event: ev.Event) -> None:
        match event:
            case ev.UserMessage():
                self._steering_unanswered = bool(self.steering)
                del self.steering[:1]
            case ev.AssistantMessage():
                self._steering_unanswered = False
            case ev.TurnComplete() if self._steering_unanswered:
                self._steering_unanswered = False
                self._deferred_notices.append(
                    "The model will see your last message with the next prompt."
                )
            case ev.ApprovalRequest():
                self.questions.append(event)
                self._ring()
            case ev.Approval():
                self.questions = [each for each in self.questions if each.id != event.id]
            case ev.Rewind():
                self.status.restore(self.session.state.mode, self.session.state.standing())
            case ev.InWorktree():
                self._switcher.worktree = event
            case ev.FollowUp():
                self._follow_ups.append(event.prompt)

    def _on_idle(self) -> None:
        """Clear the questions and progress left behind once nothing is running."""
        if self._task is None:
            self.steering.clear()
            notices = [literal(each, "dim") for each in self._deferred_notices]
            self._deferred_notices.clear()
            self.transcript.add([r for each in notices for r in wrap(each, self._view.width())])
            if not self.loading:
                self.questions = [each for each in self.questions if each.agent]
                self.status.end()
        self._view.changed()

    def _echo(self, line: str) -> None:
        if not self._view.echoes:
            self.transcript.add(blocks.prompt(line, self._view.width()))

    def _show_error(self, error: Exception) -> None:
        self.exit_status = 1
        self.transcript.add(blocks.error(describe_error(error), self._view.width()))

    def _ring(self) -> None:
        if self.settings.bell:
            self._view.ring()
