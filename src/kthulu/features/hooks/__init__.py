"""Runs the user's hooks. Where there are none, nothing beyond `sources` is imported."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kthulu.features.hooks.sources import sources, with_scripts_present
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.extension import Command, Context, Continue, Deny, Extension, Halt, Revise
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output
from kthulu.services import Finding, Services

if TYPE_CHECKING:
    from kthulu.features.hooks.runner import HookRunner
    from kthulu.features.hooks.tool_hooks import HookAnswers, ToolHooks

MAX_CONTINUES = 8
"""Stop hooks may send the model back to work this many times in one turn."""
DOCTOR_TOPIC = "Hooks"


def create(services: Services) -> list[Extension]:
    return [Hooks(services)]


def findings(services: Services) -> Iterator[Finding]:
    """Runs no hook, so it also lists those of a repository that is not trusted."""
    from kthulu.features.hooks.listing import built_in
    from kthulu.features.hooks.table import HookTable

    settings, trust = services.settings.hooks, services.workspace.trust
    written = sources(settings, services.workspace.root, lambda f: trust.claims.files.get(f, {}))
    table = HookTable(written, services.tool_names())
    yield from ((True, f"Built in: {each}") for each in built_in(settings))
    for source in table.sources:
        if events := [hook.event for hook in table.hooks if hook.source == source.name]:
            waits = ", once you trust it" if source.of_project and not trust.granted else ""
            counted = (f"{events.count(event)} {event}" for event in dict.fromkeys(events))
            yield True, f"From {source.name}{waits}: {', '.join(counted)}"
    yield from ((False, line) for line in (*table.problems, *table.unsupported))


class Hooks(Extension):
    def __init__(self, services: Services) -> None:
        self._services, self._workspace = services, services.workspace
        self._read_for: object = None
        self._runners: list[HookRunner] = []
        """The last runner is in force, and an earlier one may still have background hooks."""
        self._tool_hooks: ToolHooks | None = None
        self._started = self._compacted = False
        self._halt: Halt | None = None
        self._continues = 0

    def commands(self) -> Sequence[Command]:
        about = "List the hooks and where each came from"
        return (Command("hooks", about, self._command, ("accept",)),)

    async def on_prompt(self, context: Context, prompt: str) -> str | Halt:
        if not (runner := self._runner(context)) or self._workspace.parent:
            return prompt
        await self._start(context, runner)
        if self._services.current_settings().hooks.block_secrets:
            from kthulu.features.hooks.built_in import secret_in_prompt

            if reason := secret_in_prompt(prompt):
                return Halt(reason, "failed")
        answers = [] if self._halt else await runner.fire("UserPromptSubmit", prompt=prompt)
        for hook, answer in answers:
            if answer.decision == "deny":
                return Halt(f"{hook.title} blocked the prompt. {answer.reason}".strip(), "failed")
        self._apply_answers(context, answers)
        for hook, answer in answers:
            if answer.prompt:
                context.emit(ev.Notice(f"{hook.title} changed the prompt."))
                return self._halt or answer.prompt
        return self._halt or prompt

    async def before_model(self, context: Context) -> Halt | None:
        if self._compacted and not self._workspace.parent and (runner := self._runner(context)):
            await self._start(context, runner)
        return self._halt

    async def before_tool(
        self, context: Context, call: ToolCall, action: Action
    ) -> Deny | Revise | Action | None:
        if self._halt:
            return Deny("Not run: the user's hook has ended the turn.", "hook")
        if not (self._runner(context) and self._tool_hooks):
            return None
        return await self._tool_hooks.before(context, call, action)

    async def before_check(self, context: Context, call: ToolCall, action: Action) -> Deny | Action:
        if not (self._runner(context) and self._tool_hooks):
            return action
        verdict = await self._tool_hooks.before(context, call, action, fixed=True)
        return action if isinstance(verdict, Revise) else verdict

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        if self._tool_hooks is None:
            return output
        return await self._tool_hooks.after(context, call, action, output)

    async def before_end(
        self, context: Context, reply: ev.AssistantMessage, halt: Halt | None
    ) -> Continue | Halt | None:
        if not (runner := self._runner(context)):
            return None
        event, again = "SubagentStop" if self._workspace.parent else "Stop", self._continues > 0
        answers = await runner.fire(
            event, stop_hook_active=again, last_assistant_message=reply.text
        )
        stops = [answer.stop for _, answer in answers if answer.stop is not None]
        for reason in filter(None, stops):
            context.emit(ev.Notice(reason))
        objecting = [(hook, answer) for hook, answer in answers if answer.decision == "deny"]
        if halt or stops or not objecting:
            return None
        title = objecting[0][0].title
        reasons = "\n\n".join(answer.reason or "The work is not done." for _, answer in objecting)
        if self._continues >= MAX_CONTINUES:
            return Halt(f"{title} still objects after {MAX_CONTINUES} more tries: {reasons}")
        self._continues += 1
        runner.warn(f"{title} sends the model back to work: {reasons}")
        note = f"The user's hook does not let you finish yet:\n{reasons}"
        return Continue(note, "hook", as_prompt=reasons)

    async def before_compaction(self, context: Context, manual: bool, focus: str) -> str:
        if self._workspace.parent or not (runner := self._runner(context)):
            return focus
        trigger = "manual" if manual else "auto"
        answers = await runner.fire(
            "PreCompact", trigger, trigger=trigger, custom_instructions=focus
        )
        for hook, answer in answers:
            if answer.decision == "deny" or answer.stop is not None:
                reason = answer.reason or answer.stop or ""
                if manual:
                    raise KthuluError(f"{hook.title} blocked compaction. {reason}".strip())
                runner.warn(f"{hook.title} objected, but the window is full. {reason}".strip())
        return "\n".join(filter(None, (focus, *(answer.context for _, answer in answers))))

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.Summary):
            self._compacted = True
        elif isinstance(event, ev.TurnComplete):
            self._halt, self._continues = None, 0

    async def close(self) -> None:
        try:
            if self._started:
                reason = "prompt_input_exit" if self._workspace.user.present else "other"
                runner = self._runners[-1]
                runner.scripts.watched = False  # nobody is left to answer
                self._only_show(runner, await runner.fire("SessionEnd", reason, reason=reason))
        finally:
            for runner in self._runners:
                await runner.close()

    async def _start(self, context: Context, runner: "HookRunner") -> None:
        """Fires SessionStart at the first prompt, when trust is settled, and after each summary."""
        due = []
        if not self._started:
            past = [e for e in context.state.events if isinstance(e, ev.UserMessage | ev.Summary)]
            due.append("resume" if past else "startup")
            self._compacted |= bool(past) and isinstance(past[-1], ev.Summary)
        due += ["compact"] * self._compacted
        self._started, self._compacted = True, False
        for source in due:
            model = context.state.profile.name
            answers = await runner.fire("SessionStart", source, source=source, model=model)
            self._only_show(runner, answers)
            self._apply_answers(context, answers)

    def _apply_answers(self, context: Context, answers: "HookAnswers") -> None:
        for hook, answer in answers:
            if answer.context:
                context.emit(ev.Note(f"From the user's hook:\n{answer.context}", "hook"))
            if answer.stop is not None:
                self._halt = Halt(f"{hook.title} ended the turn. {answer.stop}".strip())

    def _only_show(self, runner: "HookRunner", answers: "HookAnswers") -> None:
        """Shows the objections to an event that cannot be blocked."""
        for hook, answer in answers:
            if answer.decision == "deny":
                runner.warn(f"{hook.title} says: {answer.reason or 'exit status 2'}")

    def _runner(self, context: Context, *, even_idle: bool = False) -> "HookRunner | None":
        """Returns None if there are no hooks. Their files are read again when trust is given."""
        settings, workspace = self._services.current_settings().hooks, self._workspace
        key = (workspace.trust.granted, settings)
        if self._read_for != key or (even_idle and not self._runners):
            self._read_for = key
            found = sources(settings, workspace.root, workspace.trust.honoured)
            chosen = settings.format or settings.protect or settings.block_secrets
            if found or even_idle or self._runners or (chosen and settings.enabled):
                from kthulu.features.hooks.runner import HookRunner
                from kthulu.features.hooks.table import HookTable
                from kthulu.features.hooks.tool_hooks import ToolHooks
                from kthulu.workspace.secrets.variables import without_secrets

                found = [with_scripts_present(source, workspace.origin) for source in found]
                table = HookTable(found, self._services.tool_names())
                runner = HookRunner(table, workspace, context)
                self._runners.append(runner)
                matching = self._services.permissions.matching_rule
                self._tool_hooks = ToolHooks(
                    runner, settings, workspace, matching, self._apply_answers
                )
                kept = workspace.guard.sandbox.variables
                workspace.shell.variables |= without_secrets(table.project_env, kept)
                for problem in () if even_idle or workspace.parent else table.problems:
                    runner.warn(problem)
        return self._runners[-1] if self._runners and (settings.enabled or even_idle) else None

    async def _command(self, context: Context, arguments: str) -> str:
        from kthulu.features.hooks.listing import overview

        runner, trust = self._runner(context, even_idle=True), self._workspace.trust
        assert runner is not None
        if arguments.lower() == "accept":
            names = ", ".join(map(self._workspace.guard.show, runner.scripts.accept()))
            return f"Accepted as they are now: {names}" if names else "No script has changed."
        if arguments:
            raise UsageError("/hooks takes only `accept`. Hooks are changed in the settings files.")
        files = {} if trust.granted else trust.claims.files
        withheld = [name for name, claims in files.items() if "hooks" in claims]
        return overview(runner.table, self._services.current_settings().hooks, withheld)
