"""A conversation with the agent. Every front end drives one, and it is the library's API."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Literal, Protocol, cast

from msgspec.structs import replace

from kthulu.core.history import NOT_RUN, UNFINISHED, History
from kthulu.core.loop import Loop
from kthulu.core.pipeline import Pipeline
from kthulu.core.questions import Questions
from kthulu.core.toolbox import Toolbox
from kthulu.protocol import events as ev
from kthulu.protocol.context import E
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.extension import Command, Connect, Extension, Halt, State
from kthulu.protocol.messages import Message
from kthulu.protocol.model import UNWRITTEN, Chunk, Model, Profile, Reply, Request
from kthulu.protocol.text import Mask, split_word


class Recorder(Protocol):
    past: list[ev.Event]

    def queue(self, event: ev.Event) -> ev.Event: ...
    def flush(self) -> None: ...


class _ActiveExtensions:
    """The extensions whose requirement the present model meets. A hook may switch the model."""

    def __init__(self, extensions: Sequence[Extension], history: History) -> None:
        self._extensions, self._history = extensions, history

    def __iter__(self) -> Iterator[Extension]:
        for each in self._extensions:
            setup = self._history.setup
            if each.requires is None or (setup and setup.profile.supports(each.requires)):
                yield each


class Session:
    """Get one from `kthulu.open_session`."""

    def __init__(
        self,
        id: str,
        *,
        log: Recorder,
        connect: Connect,
        toolbox: Toolbox,
        extensions: Sequence[Extension],
        commands: Sequence[Command],
        questions: Questions,
        spill: Callable[[str], Path],
        mask: Mask,
    ) -> None:
        self.id, self._mask = id, mask
        self.commands = {command.name: command for command in commands}
        self._log, self._history = log, History(log.past)
        self._connect, self._toolbox = connect, toolbox
        self._questions = questions
        self._active = _ActiveExtensions(extensions, self._history)
        self.pipeline = Pipeline(self, self._active, toolbox, spill, mask)
        self._loop = Loop(self, self._active, self.pipeline)
        self._subscribers: list[Callable[[ev.Event], object]] = [e.on_event for e in extensions]
        self._model: Model | None = None
        self._connecting = asyncio.Lock()
        self._turn: asyncio.Task[str | Halt] | None = None
        self._halt: Halt | None = None
        self._stand_in: Model | None = None

    @property
    def state(self) -> State:
        return self._history

    @property
    def model(self) -> Model:
        return self._stand_in or self._connected()

    @property
    def busy(self) -> bool:
        return self._turn is not None

    def subscribe(self, listener: Callable[[ev.Event], object]) -> Callable[[], None]:
        """Call `listener` with every event from now on. Returns the function that ends this."""
        self._subscribers.append(listener)
        return lambda: self._subscribers.remove(listener)

    async def submit(self, prompt: str) -> ev.Result:
        """Run one turn to its end. A failure is reported in the result, not raised."""
        if self.busy:
            raise UsageError("A turn is already running. Steer it, cancel it or wait for it.")
        if not prompt.strip():
            raise UsageError("The prompt is empty. Say what you want done.")
        started = time.monotonic()
        self._recover_steering(prompt)
        self._history.start_turn()
        self._turn = asyncio.create_task(self._run(prompt))
        try:
            answer = await self._turn
            if isinstance(answer, Halt):
                return self._finish(answer.outcome, answer.reason, started)
            return self._finish("done", answer, started)
        except KthuluError as error:
            return self._finish("failed", str(error), started)
        except asyncio.CancelledError:
            if self._halt is not None:
                result = self._finish(self._halt.outcome, self._halt.reason, started)
            else:
                result = self._finish("interrupted", "Interrupted.", started)
            if (caller := asyncio.current_task()) and caller.cancelling():
                raise
            return result
        finally:
            self._turn = self._halt = self._stand_in = None

    def reply_with(self, answer: Callable[[], Awaitable[Reply]]) -> None:
        """Have `answer` give the turn's next reply in the model's place."""
        self._stand_in = _StandIn(self.state.profile, answer)

    def steer(self, text: str) -> None:
        """Add the user's words to the running turn; the model sees them at its next step."""
        if self._turn is None or self._turn.done():
            raise UsageError("No turn is running. Use submit.")
        self.notify(ev.Queued(text, steers=True))
        self._loop.steering.append(ev.UserMessage(text, self._history.steering[-1].seq))
        self.skip()

    def is_queued(self, text: str) -> bool:
        """Returns whether these words steer the running turn, and wait for its next step."""
        return any(each.text == text for each in self._loop.steering)

    def skip(self) -> bool:
        """Give up the checks that the turn is waiting for. False when there are none."""
        return any(extension.skip() for extension in self._active)

    def cancel(self) -> None:
        """Stop the running turn, if any. The session stays usable."""
        if self._turn is not None and not self._turn.cancelling():
            self._turn.cancel()

    def halt(self, halt: Halt) -> None:
        """Like `cancel`, but the turn ends with this reason and outcome."""
        if self._turn is not None and not self._turn.cancelling():
            self._halt = halt
            self._turn.cancel()

    def answer(
        self,
        id: str,
        allowed: bool,
        *,
        always: bool = False,
        reason: str = "",
        by: Literal["user", "nobody"] = "user",
    ) -> None:
        """Answer an `approval_request`. A reason for refusing goes to the model.

        A front end that declines in the user's place says `by="nobody"`, which is not remembered.
        """
        self._questions.answer(ev.Approval(id, allowed, always, reason, by))

    async def command(self, line: str) -> str:
        """Run `/name arguments`, and return what to show the user."""
        name, arguments = split_word(line.strip().removeprefix("/"))
        if name.lower() not in self.commands:
            raise UsageError(f"There is no command /{name}. /help lists them.")
        return await self.commands[name.lower()].run(self, arguments)

    async def connect(self, connect: Connect | None = None) -> Model:
        """Find or load the model now, not at the first prompt. An argument switches models."""
        async with self._connecting:
            if connect is not None or self._model is None:
                model = await (connect or self._connect)(self)
                setup = ev.Setup(model.profile, *self._toolbox.prefix(model.profile))
                known = self._history.setup
                if known is None or replace(known, seq=0, time=0.0) != setup:
                    self.emit(setup)
                self._model = model
            return self._model

    async def warm(self) -> None:
        """Load the model and have it read what precedes the prompt, which then waits less."""
        converses = (await self.connect()).profile.supports("conversation")
        # The opening is not recorded yet, since the project may change while the user types.
        opening = self._mask(await self._opening()) if converses else ()
        if (request := self._history.request_so_far(*opening)) is None:
            return
        for extension in self._active:
            if await extension.read_ahead(self, request):
                return
        if not self._history.messages:
            system, first = request.messages
            hello = Message("user", first.content.removesuffix(UNWRITTEN) + "Hello")
            await self.aside(replace(request, messages=(system, hello), max_tokens=1))

    async def aside(self, request: Request) -> Reply:
        """Ask the model something that is logged and stays out of the conversation."""
        request = replace(self._mask(request), tool_choice="none", form="free", allowed=())
        reply = Reply()
        reported: list[ev.Exchange] = []  # a guided model sends requests of its own making
        async with aclosing(self._connected().stream(request)) as stream:
            async for chunk in stream:
                if isinstance(chunk, Reply):
                    reply = chunk
                elif isinstance(chunk, ev.Exchange):
                    reported.append(chunk)
                elif not isinstance(chunk, ev.Token | ev.Thinking):
                    self.emit(chunk)
        if self.model.profile.supports("conversation"):
            reported.append(ev.Exchange(request, reply.text))
        for each in reported:
            self.emit(replace(each, usage=reply.usage) if each is reported[-1] else each)
        return reply

    def emit(self, event: E) -> E:
        event = replace(self._mask(event), time=round(time.time(), 3))
        if isinstance(event, ev.Exchange):
            event = cast(E, self._history.shortened(event))
        elif isinstance(event, ev.AssistantMessage) and self._stand_in:
            event, self._stand_in = replace(event, relayed=True), None
        if event.stored:
            event = cast(E, self._log.queue(event))
            self._history.apply(event)
        try:
            if event.stored:
                self._log.flush()
        finally:  # on a full disk the event still stands, and is written once there is room
            for subscriber in tuple(self._subscribers):
                subscriber(event)
        return event

    def notify(self, event: ev.Event) -> None:
        with suppress(KthuluError):
            self.emit(event)

    def warn(self, text: str) -> None:
        self.notify(ev.Notice(text, "warning"))

    async def ask(self, request: ev.ApprovalRequest) -> ev.Approval:
        return await self._questions.ask(request, self.emit)

    def _connected(self) -> Model:
        if self._model is None:
            raise KthuluError("No model is connected yet. Send a prompt first.")
        return self._model

    async def _run(self, prompt: str) -> str | Halt:
        await self.open()
        return await self._loop.run(prompt)

    async def open(self) -> None:
        """Does all that comes before a prompt, so that a later note follows the opening."""
        await self.connect()
        for result in self._unfinished():
            self.emit(result)
        for note in await self._opening():
            self.emit(note)

    async def _opening(self) -> tuple[ev.Note, ...]:
        """Returns the opening if it is due, as one event, so that a log has all of it or none."""
        if self._history.opened:
            return ()
        sections = [await extension.opening(self) for extension in self._active]
        notes = [ev.Note(each) if isinstance(each, str) else each for each in sections if each]
        entries = tuple(entry for note in notes for entry in note.entries)
        text = "\n\n".join(note.text for note in notes)
        return (ev.Note(text, "opening", entries=entries),) if notes else ()

    def _unfinished(self) -> list[ev.Event]:
        not_run = self.pipeline.not_run
        return [
            ev.ToolResult(call.id, call.name, NOT_RUN if call.id in not_run else UNFINISHED, True)
            for call in self._history.open_calls
        ]

    def _recover_steering(self, prompt: str) -> None:
        """Delivers the messages that a killed turn left waiting, unless `prompt` repeats one."""
        left = [each for each in self._history.steering if each.text != prompt]
        if left:
            for event in [*self._unfinished(), *(ev.UserMessage(e.text, e.seq) for e in left)]:
                self.notify(event)

    def _finish(self, outcome: ev.Outcome, text: str, started: float) -> ev.Result:
        steps, usage = self._history.turn_steps, self._history.turn_usage
        for unfinished in self._unfinished():
            self.notify(unfinished)  # an unwritable log must not hide how the turn ended
        for extension in self._active:
            with suppress(KthuluError):
                extension.on_turn_end(self)
        while self._loop.steering:
            self.notify(self._loop.steering.popleft())
        if outcome in ("failed", "stopped"):
            self.notify(ev.Error(text))
        self.notify(ev.TurnComplete(outcome, steps, usage, round(time.monotonic() - started, 3)))
        return self.emit(ev.Result(outcome != "done", text, self.id, steps, usage, outcome))


class _StandIn:
    """Stands in for the model for one reply, so that all else in the turn goes as usual."""

    def __init__(self, profile: Profile, answer: Callable[[], Awaitable[Reply]]) -> None:
        self.profile, self._answer = profile, answer

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        yield await self._answer()
