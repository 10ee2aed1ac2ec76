"""The hooks around a tool call."""

import asyncio
import os
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from kthulu.config.settings import HookSettings
from kthulu.features.hooks import guards, rewritten
from kthulu.features.hooks.hook import Answer, Hook
from kthulu.features.hooks.runner import Runner
from kthulu.features.hooks.views import View, changes, response, views
from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import Notice, Progress
from kthulu.protocol.extension import Context, Deny, Revise
from kthulu.protocol.messages import Json, ToolCall
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, Output
from kthulu.workspace.workspace import Workspace

Answers = list[tuple[Hook, Answer]]


class Calls:
    def __init__(
        self,
        runner: Runner,
        settings: HookSettings,
        workspace: Workspace,
        covering: guards.Covering,
        heed: Callable[[Context, Answers], None],
    ) -> None:
        """`heed` takes what any event's hooks may say: context for the model, or to stop."""
        self._runner, self._settings, self._workspace = runner, settings, workspace
        self._covering, self._heed = covering, heed
        self._revisers: tuple[str, Answers] = ("", [])
        """A call, and the hooks that have changed it. Each does so once."""
        self._said: set[str] = set()

    async def before(
        self, context: Context, call: ToolCall, action: Action, *, fixed: bool = False
    ) -> Deny | Revise | Action:
        """A call that is `fixed` is Kthulu's own, and cannot be changed."""
        heed = (lambda *_: None) if fixed else self._heed
        if reason := await asyncio.to_thread(self._guarded, call, action):
            self._runner.warn(f"A built-in hook blocked this {call.name} call.")
            return _deny(reason)
        revisers = self._revisers[1] if self._revisers[0] == call.id and not fixed else []
        done = {hook.text for hook, _ in revisers}
        due = await self._due("PreToolUse", call, action)
        due = {hook: view for hook, view in due.items() if hook.text not in done}
        answers = await self._runner.run([(h, _fields(call, view)) for h, view in due.items()])
        for hook, answer in answers:
            if answer.decision == "deny" or answer.stop is not None:
                heed(context, answers)
                self._runner.warn(
                    f"{hook.title} blocked {call.name} {one_line(action.summary, 60)}"
                )
                return _deny(answer.reason if answer.decision == "deny" else "")
        for hook, answer in answers:
            if not (changed := changes(due[hook], answer.input)):
                continue
            if not (fixed or due[hook].stands_in):
                # Whoever allowed the call did not see what it has now become.
                earlier = [(h, _not_allowing(a)) for h, a in revisers]
                self._revisers = call.id, [*earlier, (hook, answer)]
                what = "; ".join(f"{key}: {value}" for key, value in changed.items())
                context.emit(Notice(f"{hook.title} changed the call. {one_line(what, 200)}"))
                return Revise(call.arguments | changed)
            if "command" in changed and action.effect != "read" and not fixed:
                return _deny("It has to change the command, so run this with Bash.")
            answers = [(h, _not_allowing(a) if h is hook else a) for h, a in answers]
        answers = [*revisers, *answers]
        if not fixed:
            self._revisers = "", []
        heed(context, answers)
        asking = [
            f"{h.title} asks: {a.reason or 'is this in order?'}"
            for h, a in answers
            if a.decision == "ask"
        ]
        return replace(
            action,
            granted=action.granted or any(answer.decision == "allow" for _, answer in answers),
            caution="\n".join(filter(None, (action.caution, *asking))),
            wide=action.wide or await self._may_spread(call, action),
        )

    async def after(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        event = "PostToolUseFailure" if output.is_error else "PostToolUse"
        due = await self._due(event, call, action)
        formats = self._settings.format and action.effect == "write" and not output.is_error
        if not (due or formats):
            return output
        before = {}
        if action.effect != "read":
            before = await asyncio.to_thread(rewritten.known, context.state.seen, output.seen)
        if formats:
            await self._format(context, action)
        given = []
        for hook, view in due.items():
            failed = {"error": output.content, "is_interrupt": False}
            result = failed if output.is_error else {"tool_response": response(view, output)}
            given.append((hook, _fields(call, view) | result))
        answers = await self._runner.run(given)
        self._heed(context, answers)
        content, objections = output.content, list[str]()
        for hook, answer in answers:
            if answer.output is not None:
                content = answer.output
                context.emit(Notice(f"{hook.title} replaced the result."))
            if answer.decision == "deny":
                said = answer.reason or "It gave no reason."
                objections.append(f"[The call ran, and then a hook objected:]\n{said}")
                self._runner.warn(f"{hook.title} objected.")
        output = replace(output, content="\n".join([content, *objections]))
        guard, room = self._workspace.guard, context.state.output_limit // 3
        return await asyncio.to_thread(rewritten.told, output, before, guard, room)

    def _guarded(self, call: ToolCall, action: Action) -> str:
        settings, scripts = self._settings, self._runner.scripts
        if action.effect == "write" and not scripts.watched and scripts.among(action.paths):
            return "A hook runs this file outside the sandbox. Tell the user what to change there."
        if settings.protect and (
            why := guards.protected(settings.protect, call, action, self._covering)
        ):
            return why
        return guards.secret_in_call(call, action) if settings.block_secrets else ""

    async def _due(self, event: str, call: ToolCall, action: Action) -> dict[Hook, View]:
        due: dict[Hook, View] = {}
        seen_as = views(call, action, self._workspace.root)
        for hook in (each for each in self._runner.table.hooks if each.event == event):
            view = next((view for view in seen_as if hook.matches(view.name)), None)
            if view is None:
                continue
            judged = partial(self._covering, [hook.rule], call, action)
            if not hook.rule or len(await asyncio.to_thread(judged)):
                due[hook] = view
        return due

    async def _may_spread(self, call: ToolCall, action: Action) -> bool:
        """A hook may format the whole project. But only an edit saves a large or linked file."""
        if action.effect != "write":
            return False
        states = [os.stat(path) for path in action.paths if os.path.exists(path)]
        plain = all(state.st_nlink == 1 and state.st_size < 1 << 20 for state in states)
        following = await self._due("PostToolUse", call, action)
        return plain and any(hook.kind == "command" for hook in following)

    async def _format(self, context: Context, action: Action) -> None:
        from kthulu.features.hooks.formatting import format_file

        for path in action.paths:
            name = self._workspace.guard.show(path)
            work = asyncio.create_task(format_file(path, self._workspace))
            try:
                if (await asyncio.wait([work], timeout=1))[1]:
                    context.emit(Progress(f"Formatting {name}"))
                await work
            except (ToolError, OSError) as error:
                if str(error) not in self._said:
                    self._said.add(str(error))
                    self._runner.warn(f"{name} was not formatted: {error}")
            finally:
                work.cancel()
                await asyncio.gather(work, return_exceptions=True)


def _fields(call: ToolCall, view: View) -> Json:
    return {"tool_name": view.name, "tool_input": view.input, "tool_use_id": call.id}


def _not_allowing(answer: Answer) -> Answer:
    return replace(answer, decision="") if answer.decision == "allow" else answer


def _deny(reason: str) -> Deny:
    return Deny(f"Not run: the user's hook blocks it. {reason}".strip(), "hook")
