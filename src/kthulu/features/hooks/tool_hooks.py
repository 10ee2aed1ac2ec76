"""Runs the hooks before and after a tool call, the built-in ones among them."""

import asyncio
import os
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from kthulu.config.hook_scripts import strings_in
from kthulu.features.hooks import changed_files
from kthulu.features.hooks.claude_format import CallView, changes, response, views
from kthulu.features.hooks.hook import Hook, HookAnswer
from kthulu.features.hooks.runner import HookAnswers, HookRunner
from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import Notice, Progress
from kthulu.protocol.extension import Context, Deny, Grant, Revise
from kthulu.protocol.messages import Json, ToolCall
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, Output
from kthulu.runtime.tasks import cancel_and_wait
from kthulu.services import Services
from kthulu.workspace.files import read_bytes
from kthulu.workspace.secrets.patterns import find_secrets


class ToolHooks:
    def __init__(self, runner: HookRunner, services: Services) -> None:
        self._runner, self._services, self._workspace = runner, services, services.workspace
        self._revisers: tuple[str, HookAnswers] = ("", [])
        """This holds a call's id and the hooks that have changed it, which each may do once."""
        self._permitted: tuple[str, Json] = ("", {})
        """This holds the id and the new arguments of a call that a hook changed and allowed."""
        self._said: set[str] = set()

    async def before(
        self, context: Context, call: ToolCall, action: Action, *, fixed: bool = False
    ) -> Deny | Revise | Action:
        """Runs the PreToolUse hooks. They cannot change a `fixed` call, which is Kthulu's own."""
        apply_answers = (lambda *_: None) if fixed else self._runner.apply
        if reason := await asyncio.to_thread(self._guarded, call, action):
            context.warn(f"A built-in hook blocked this {call.name} call.")
            return _deny(reason)
        revisers = self._revisers[1] if self._revisers[0] == call.id and not fixed else []
        done = {hook.text for hook, _ in revisers}
        due = await self._due("PreToolUse", call, action)
        due = {hook: view for hook, view in due.items() if hook.text not in done}
        answers = await self._run(call, due, lambda view: {})
        for hook, answer in answers:
            if answer.decision == "deny" or answer.stop is not None:
                apply_answers(answers)
                context.warn(f"{hook.title} blocked {call.name} {one_line(action.summary, 60)}")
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
        apply_answers(answers)
        asking = ((hook.title, a.reason) for hook, a in answers if a.decision == "ask")
        cautions = (f"{title} asks: {reason or 'is this in order?'}" for title, reason in asking)
        changes_others = action.changes_other_files or await self._may_change_others(call, action)
        return replace(
            action,
            granted=action.granted or any(answer.decision == "allow" for _, answer in answers),
            caution="\n".join(filter(None, (action.caution, *cautions))),
            changes_other_files=changes_others,
        )

    async def permission(
        self, context: Context, call: ToolCall, action: Action
    ) -> Deny | Grant | Revise | None:
        """Runs the PermissionRequest hooks, if the call is about to become a question."""
        if self._permitted[0] == call.id:
            allowed, self._permitted = self._permitted[1], ("", {})
            return Grant() if call.arguments == allowed else None
        due = {} if self._workspace.user.yes else await self._due("PermissionRequest", call, action)
        would_ask = self._services.permissions.would_ask
        if not due or not await asyncio.to_thread(would_ask, call, action):
            return None
        answers = await self._runner.run([(h, _fields(call, view)) for h, view in due.items()])
        self._runner.apply(answers)
        for hook, answer in answers:
            if answer.decision == "deny" or answer.stop is not None:
                context.warn(f"{hook.title} blocked {call.name} {one_line(action.summary, 60)}")
                return _deny(answer.reason)
        allowing = [(hook, answer) for hook, answer in answers if answer.decision == "allow"]
        if not allowing or any(answer.decision == "ask" for _, answer in answers):
            return None
        for hook, answer in allowing:
            if changed := changes(due[hook], answer.input):
                if due[hook].stands_in:  # it allowed a command that this tool cannot run
                    return None
                context.emit(Notice(f"{hook.title} changed the call."))
                revised = replace(call, arguments=call.arguments | changed)
                canonical = self._services.session.pipeline.toolbox.canonical(revised)
                self._permitted = call.id, canonical.arguments
                return Revise(revised.arguments)
        return Grant()

    async def after(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        event = "PostToolUseFailure" if output.is_error else "PostToolUse"
        due = await self._due(event, call, action)
        settings = self._services.current_settings().hooks
        formats = settings.format and action.effect == "write" and not output.is_error
        if not (due or formats):
            return output
        before = {}
        if action.effect != "read":
            before = await asyncio.to_thread(changed_files.snapshot, context.state, output)
        if formats:
            await self._format(context, action)
        failed = {"error": output.content, "is_interrupt": False}
        answers = await self._run(
            call,
            due,
            lambda v: failed if output.is_error else {"tool_response": response(v, output)},
        )
        self._runner.apply(answers)
        content, objections = output.content, list[str]()
        for hook, answer in answers:
            if answer.output is not None:
                content = answer.output
                context.emit(Notice(f"{hook.title} replaced the result."))
            if answer.decision == "deny":
                said = answer.reason or "It gave no reason."
                objections.append(f"[The call ran, and then a hook objected:]\n{said}")
                context.warn(f"{hook.title} objected.")
        output = replace(output, content="\n".join([content, *objections]))
        guard, room = self._workspace.guard, context.state.output_limit // 3
        return await asyncio.to_thread(changed_files.with_changes, output, before, guard, room)

    async def _run(
        self, call: ToolCall, due: dict[Hook, CallView], more: Callable[[CallView], Json]
    ) -> HookAnswers:
        """Runs the hooks, for a patch once a file. Allowing one file of several allows nothing."""
        files = next((view.files for view in due.values()), ())
        answers: HookAnswers = []
        for file in files or [None]:
            seen_as = {hook: replace(view, input=file or view.input) for hook, view in due.items()}
            given = [(hook, _fields(call, view) | more(view)) for hook, view in seen_as.items()]
            answers += await self._runner.run(given)
        return [(hook, _not_allowing(a)) for hook, a in answers] if files[1:] else answers

    def _guarded(self, call: ToolCall, action: Action) -> str:
        settings, scripts = self._services.current_settings().hooks, self._runner.scripts
        if action.effect == "write" and not scripts.watched and scripts.among(action.paths):
            return "A hook runs this file outside the sandbox. Tell the user what to change there."
        rules = [f"Edit({each})" for each in settings.protect if each.strip()]
        matching_rule = self._services.permissions.matching_rule
        if rules and action.effect != "read" and (rule := matching_rule(rules, call, action)):
            what = rule[5:-1] if rule in rules else "what it may change"
            return f"The user has protected {what}. Tell them what to change there."
        return _secret_in_call(call, action) if settings.block_secrets else ""

    async def _due(self, event: str, call: ToolCall, action: Action) -> dict[Hook, CallView]:
        due: dict[Hook, CallView] = {}
        seen_as = views(call, action, self._workspace.root)
        for hook in (each for each in self._runner.table.hooks if each.event == event):
            view = next((view for view in seen_as if hook.matches(view.name)), None)
            if view is None:
                continue
            judged = partial(self._services.permissions.matching_rule, [hook.rule], call, action)
            if not hook.rule or len(await asyncio.to_thread(judged)):
                due[hook] = view
        return due

    async def _may_change_others(self, call: ToolCall, action: Action) -> bool:
        """Returns whether a hook may change other files. Large or linked files stay plain edits."""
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
                    context.warn(f"{name} was not formatted: {error}")
            finally:
                await cancel_and_wait([work])


def _fields(call: ToolCall, view: CallView) -> Json:
    return {"tool_name": view.name, "tool_input": view.input, "tool_use_id": call.id}


def _not_allowing(answer: HookAnswer) -> HookAnswer:
    return replace(answer, decision="") if answer.decision == "allow" else answer


def _deny(reason: str) -> Deny:
    return Deny.because("the user's hook blocks it", reason, "hook")


def _secret_in_call(call: ToolCall, action: Action) -> str:
    """Returns why the call is blocked, ignoring secrets that the file already holds."""
    if action.effect == "read" and not action.command:
        return ""
    texts = strings_in(call.arguments, skipping=("old_string",))
    found = {text[s.start : s.end]: s.kind for text in texts for s in find_secrets(text)}
    if found and action.effect == "write":
        for path in filter(lambda path: path.is_file(), action.paths):
            held = (read_bytes(path) or b"").decode("utf-8", "replace").replace("\r\n", "\n")
            found = {secret: kind for secret, kind in found.items() if secret not in held}
    kind = next(iter(found.values()), "")
    return kind and f"It holds {kind}. Read it from a variable, or write a placeholder."
