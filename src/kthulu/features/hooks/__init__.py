"""Runs the user's hooks. Where there are none, nothing beyond `sources` is imported."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kthulu.features.hooks.sources import built_in, sources, with_scripts_present
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.extension import Command, Context, Continue, Deny, Extension, Halt, Revise
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output
from kthulu.services import Finding, Services

if TYPE_CHECKING:
    from kthulu.features.hooks.notifications import Notifications
    from kthulu.features.hooks.runner import HookRunner
    from kthulu.features.hooks.tool_hooks import ToolHooks

MAX_CONTINUES = 8
"""Stop hooks may send the model back to work this many times in one turn."""
DOCTOR_TOPIC = "Hooks"


def create(services: Services) -> list[Extension]:
    return [Hooks(services)]


def findings(services: Services) -> Iterator[Finding]:
    """Runs no hook, so it also lists those of a repository that is not trusted."""
    from kthulu.features.hooks.table import HookTable

    settings, trust = services.settings.hooks, services.workspace.trust
    root, plugins = services.workspace.root, services.claude_plugins()
    written = sources(settings, root, lambda name: trust.claims.files.get(name, {}), plugins)
    table = HookTable(written, services.tool_names())
    yield from ((True, f"Built in: {each}") for each in built_in(settings))
    for source in table.sources:
        if events := [hook.event for hook in table.hooks if hook.source == source.name]:
            waits = ", once you trust it" if source.of_project and not trust.granted else ""
            counted = (f"{events.count(event)} {event}" for event in dict.fromkeys(events))
            yield True, f"From {source.name}{waits}: {', '.join(counted)}"
    yield from ((False, line) for line in dict.fromkeys((*table.problems, *table.unsupported)))


class Hooks(Extension):
    def __init__(self, services: Services) -> None:
        self._services, self._workspace = services, services.workspace
        self._read_for: object = None
        self._fingerprints: dict[Path, str] = {}
        """These are of the accepted scripts. A sub-agent uses the user's, so it resets none."""
        self._loaded: HookRunner | None = None
        self._tool_hooks: ToolHooks | None = None
        self._notifications: Notifications | None = None
        self._started = self._compacted = False
        self._continues = 0

    def commands(self) -> Sequence[Command]:
        about = "List the hooks and where each came from"
        return (Command("hooks", about, self._command, ("accept",)),)

    def tool_hooks(self) -> "ToolHooks | None":
        return self._tool_hooks if self._runner() else None

    async def on_prompt(self, context: Context, prompt: str) -> str | Halt:
        if not (runner := self._runner()):
            return prompt
        if self._workspace.parent:
            if not self._started:
                self._started = True
                runner.apply(await runner.announce("SubagentStart", *runner.agent_types))
            return runner.halt or prompt
        await self._start(context, runner)
        if self._services.current_settings().hooks.block_secrets:
            from kthulu.workspace.secrets.patterns import find_secrets

            for secret in find_secrets(prompt):
                line = prompt.count("\n", 0, secret.start) + 1
                problem = f"The prompt was not sent: line {line} holds {secret.kind}."
                return Halt(f"{problem} Take it out, or turn hooks.block_secrets off.", "failed")
        answers = [] if runner.halt else await runner.fire("UserPromptSubmit", prompt=prompt)
        for hook, answer in answers:
            if answer.decision == "deny":
                return Halt(f"{hook.title} blocked the prompt. {answer.reason}".strip(), "failed")
        runner.apply(answers)
        for hook, answer in answers:
            if answer.prompt:
                context.emit(ev.Notice(f"{hook.title} changed the prompt."))
                return runner.halt or answer.prompt
        return runner.halt or prompt

    async def before_model(self, context: Context) -> Halt | None:
        if self._compacted and not self._workspace.parent and (runner := self._runner()):
            await self._start(context, runner)
        return self._loaded.halt if self._loaded else None

    async def before_tool(
        self, context: Context, call: ToolCall, action: Action
    ) -> Deny | Revise | Action | None:
        if self._loaded and self._loaded.halt:
            return Deny.because("the user's hook has ended the turn", by="hook")
        tool_hooks = self.tool_hooks()
        return await tool_hooks.before(context, call, action) if tool_hooks else None

    async def before_check(self, context: Context, call: ToolCall, action: Action) -> Deny | Action:
        if not (tool_hooks := self.tool_hooks()):
            return action
        verdict = await tool_hooks.before(context, call, action, fixed=True)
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
        if not (runner := self._runner()):
            return None
        event = "SubagentStop" if self._workspace.parent else "Stop"
        fields = {"stop_hook_active": self._continues > 0, "last_assistant_message": reply.text}
        if not any(hook.event == event for hook in runner.table.hooks):
            return None
        async with self._workspace.recording_hook():
            answers = await runner.fire(event, *runner.agent_types, **fields)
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
        context.warn(f"{title} sends the model back to work: {reasons}")
        note = f"The user's hook does not let you finish yet:\n{reasons}"
        return Continue(note, "hook", as_prompt=reasons)

    async def before_compaction(self, context: Context, manual: bool, focus: str) -> str:
        if self._workspace.parent or not (runner := self._runner()):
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
                context.warn(f"{hook.title} objected, but the window is full. {reason}".strip())
        return "\n".join(filter(None, (focus, *(answer.context for _, answer in answers))))

    def on_event(self, event: ev.Event) -> None:
        if self._notifications:
            self._notifications.on_event(event)
        if isinstance(event, ev.Summary):
            self._compacted = True
        elif isinstance(event, ev.TurnComplete) and self._loaded:
            self._loaded.halt, self._continues = None, 0

    async def close(self) -> None:
        if not (runner := self._loaded):
            return
        if self._notifications:
            self._notifications.cancel()
        try:
            if self._started and not self._workspace.parent:
                reason = "prompt_input_exit" if self._workspace.user.present else "other"
                runner.scripts.watched = False  # nobody is left to answer
                await runner.announce("SessionEnd", reason, reason=reason)
        finally:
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
            runner.apply(await runner.announce("SessionStart", source, source=source, model=model))

    def _runner(self) -> "HookRunner | None":
        """Returns None if there are no hooks. Their files are read again when trust is given."""
        services, workspace = self._services, self._workspace
        settings = services.current_settings().hooks
        if self._read_for != (key := (workspace.trust.granted, settings)):
            self._read_for = key
            plugins = services.claude_plugins()
            found = sources(settings, workspace.root, workspace.trust.honoured, plugins)
            if found or self._loaded or built_in(settings):
                from kthulu.features.hooks.notifications import Notifications
                from kthulu.features.hooks.runner import HookRunner
                from kthulu.features.hooks.table import HookTable
                from kthulu.features.hooks.tool_hooks import ToolHooks

                found = [with_scripts_present(source, workspace.origin) for source in found]
                table = HookTable(found, services.tool_names())
                role = next(iter(services.roles), None)
                self._loaded = self._loaded or HookRunner(workspace, services.session, role)
                if workspace.user.present and not workspace.parent:
                    self._notifications = self._notifications or Notifications(self._loaded)
                self._loaded.load(table, services.top.find(Hooks)._fingerprints)
                self._tool_hooks = ToolHooks(self._loaded, services)
                services.warn_once(table.problems)
        return self._loaded if settings.enabled else None

    async def _command(self, context: Context, arguments: str) -> str:
        runner, trust = self._runner(), self._workspace.trust
        if arguments.lower() == "accept":
            accepted = runner.scripts.accept() if runner else ()
            names = ", ".join(map(self._workspace.guard.show, accepted))
            return f"Accepted as they are now: {names}" if names else "No script has changed."
        if arguments:
            raise UsageError("/hooks takes only `accept`. Hooks are changed in the settings files.")
        if not (settings := self._services.current_settings().hooks).enabled:
            return "Hooks are off: hooks.enabled is false."
        lines = list(runner.table.listing()) if runner else []
        if chosen := built_in(settings):
            lines.append(f"Built in: {'; '.join(chosen)}")
        lines = lines or ["No hooks are active. They go under [hooks] in config.toml."]
        withheld = ", ".join(name for name, each in trust.claims.files.items() if "hooks" in each)
        if withheld and not trust.granted:
            lines.append(f"Not trusted: those in {withheld}. /permissions trust asks.")
        remarks = [*runner.table.problems, *runner.table.unsupported] if runner else []
        return "\n".join([*lines, *remarks])
