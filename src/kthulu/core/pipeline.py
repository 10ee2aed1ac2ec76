"""The one path that every call takes: validate, ask the extensions, run, cap, record."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from pathlib import Path

from msgspec.structs import asdict, replace

from kthulu.core.toolbox import Toolbox
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError, OffLimitsError, ToolError
from kthulu.protocol.events import ToolResult, ToolStarted
from kthulu.protocol.extension import Context, Deny, Extension, Grant, Revise
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import Mask, one_line
from kthulu.protocol.tool import Action, Output
from kthulu.runtime.tasks import cancel_and_wait

MAX_CONCURRENT_CALLS = 8
MAX_REVISIONS = 16


class Pipeline:
    def __init__(
        self,
        context: Context,
        extensions: Iterable[Extension],
        toolbox: Toolbox,
        spill: Callable[[str], Path],
        mask: Mask,
    ) -> None:
        self._context = context
        self._extensions = extensions
        self._spill, self._mask = spill, mask
        self._gate = asyncio.Lock()  # one question to the user at a time
        self.toolbox = toolbox
        self.not_run: set[str] = set()
        """These calls of the latest reply have not begun to run."""

    async def run(self, calls: Sequence[ToolCall]) -> None:
        """Runs the calls, neighbouring reads together, and records their results in order."""
        self.not_run = {call.id for call in calls}
        inner = [self.toolbox.unwrapped(call) for call in calls]
        for concurrent, group in groupby(inner, self.toolbox.concurrent):
            waiting, width = list(group), MAX_CONCURRENT_CALLS if concurrent else 1
            for start in range(0, len(waiting), width):
                await self._together(waiting[start : start + width])

    async def run_one(self, call: ToolCall, action: Action | None = None) -> ToolResult:
        """Runs one call. A feature's own `action` is judged and recorded like a tool's."""
        return self._context.emit(await self._one(call, action))

    async def _together(self, calls: Sequence[ToolCall]) -> None:
        tasks = [asyncio.create_task(self._one(call)) for call in calls]
        try:
            for task in tasks:
                self._context.emit(await task)
        finally:
            await cancel_and_wait(tasks)

    async def _one(self, call: ToolCall, action: Action | None = None) -> ToolResult:
        context, started, refused, cause = self._context, time.monotonic(), "", ""
        try:
            action = action or await self._prepared(call)
        except Exception as error:
            summary = next((v for v in call.arguments.values() if isinstance(v, str)), "")
            context.emit(ToolStarted(call.id, call.name, call.arguments, one_line(summary)))
            output = self._capped(_failure(error))
            refused = "rule" if isinstance(error, OffLimitsError) else ""
        else:
            context.emit(ToolStarted(call.id, call.name, call.arguments, action.summary))
            async with self._gate:
                judged, verdict = await self._judged(call, action)
            if isinstance(verdict, Deny):
                output = Output(verdict.reason, is_error=True)
                refused, cause = verdict.by, verdict.cause
            else:
                output = await self._perform(judged, verdict)
            output = self._as_revised(output, call, judged)
        seconds = round(time.monotonic() - started, 4)
        result = ToolResult(call.id, call.name, seconds=seconds, **asdict(output))
        return replace(result, refused=refused, cause=cause)

    async def _prepared(self, call: ToolCall) -> Action:
        tool, arguments = self.toolbox.validated(call)
        return await tool.prepare(arguments, self._context)

    async def _judged(self, call: ToolCall, action: Action) -> tuple[ToolCall, Action | Deny]:
        """A revised call is a new one: it is prepared again, and every extension sees it."""
        for _ in range(MAX_REVISIONS):
            verdict = await self._verdict(call, action)
            if not isinstance(verdict, Revise):
                return call, verdict
            revised = self.toolbox.canonical(replace(call, arguments=verdict.arguments))
            call = replace(revised, id=call.id)
            try:
                action = await self._prepared(call)
            except Exception as error:
                return call, Deny(self._capped(_failure(error)).content)
        return call, Deny.because("an extension keeps changing this call", "Tell the user.")

    async def _verdict(self, call: ToolCall, action: Action) -> Action | Deny | Revise:
        for extension in self._extensions:
            match await extension.before_tool(self._context, call, action):
                case Deny() | Revise() as verdict:
                    return verdict
                case Grant():
                    action = replace(action, granted=True)
                case Action() as amended:
                    action = amended
        return action

    def _as_revised(self, output: Output, made: ToolCall, judged: ToolCall) -> Output:
        """History keeps the call as the model made it, so the result says what became of it."""
        if judged.arguments == made.arguments:
            return output
        old, new = made.arguments, judged.arguments
        changed = {key: new.get(key) for key in old | new if old.get(key) != new.get(key)}
        text, most = encoded(changed).decode(), self._context.state.output_limit // 3
        text = text if len(text) <= most else f"{text[:most]}…"
        note = f"[The user's setup changed this call's arguments to: {text}]"
        return replace(output, content=f"{output.content}\n{note}")

    async def _perform(self, call: ToolCall, action: Action) -> Output:
        context = self._context
        self.not_run.discard(call.id)
        try:
            output = await action.run()
        except Exception as error:
            output = _failure(error)
        output = self._capped(output)
        for extension in self._extensions:
            output = await extension.after_tool(context, call, action, output)
        return output

    def _capped(self, output: Output) -> Output:
        output = self._mask(output)  # first, or the cut could leave half a secret
        text, limit = output.content, self._context.state.output_limit
        if len(text) <= limit:
            return output
        try:
            rest = f"Read {self._spill(text)} with offset and limit for all of it"
        except (OSError, KthuluError):
            rest = "they could not be saved"
        half = limit // 2
        gap = f"\n[{len(text) - 2 * half} characters left out; {rest}]\n"
        return replace(output, content=text[:half] + gap + text[-half:])


def _failure(error: Exception) -> Output:
    """A failing tool never ends the session: the model is told, and can try another way."""
    if isinstance(error, ToolError):
        return Output(str(error), is_error=True)
    if isinstance(error, KthuluError):  # the session itself is in trouble, say a full disk
        raise error
    if isinstance(error, OSError) and error.strerror:
        where = f": {error.filename}" if error.filename else ""
        return Output(f"{error.strerror}{where}", is_error=True)
    return Output(f"The tool failed: {type(error).__name__}: {error}", is_error=True)
