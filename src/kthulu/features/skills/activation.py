"""Runs a skill, inline or forked, and applies what it allows and forbids until the turn ends."""

import os
import re

from msgspec.structs import replace

from kthulu.config import skill_files
from kthulu.config.project import repo_root
from kthulu.config.settings import TIERS, Tier
from kthulu.features.skills.library import Skill, SkillLibrary
from kthulu.protocol import events as ev
from kthulu.protocol.children import Role
from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context, Deny, Grant, Halt
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import well_formed
from kthulu.protocol.tool import Action
from kthulu.services import Services

FORK_TURNS = 30


class ActiveSkills:
    def __init__(self, library: SkillLibrary, services: Services) -> None:
        self._library, self._services, self._workspace = library, services, services.workspace
        self._active: list[tuple[Skill, int]] = []
        """These are the active skills, each with the step at which it began."""

    def resolve(self, context: Context, skill: Skill) -> Skill:
        """Returns the skill without untrusted privileges, and forked if it needs another model."""
        if skill.problem:
            raise ToolError(skill.problem)
        if not self._library.is_trusted(skill):
            kinds = " and ".join(each for each in ("allowed-tools", "model") if each in skill.claim)
            if kinds and self._workspace.trust.granted:  # otherwise the session has said so
                changed = f"{skill.name} has changed since this session began"
                context.warn(f"{changed}; ignoring its {kinds}.")
            skill = replace(skill, approved=(), model="" if "model" in skill.claim else skill.model)
        tier = skill_files.tier(skill.model)
        solve = self._services.current_settings().solve
        same = tier == "inherit" or (tier in TIERS and getattr(solve, TIERS[tier]) == Tier())
        model = "" if same or skill.model == context.state.profile.name else tier or skill.model
        variables = self._variables(context, skill)

        def filled(rule: str) -> str:
            return re.sub(r"\$\{(\w+)\}", lambda found: variables.get(found[1], found[0]), rule)

        approved = tuple(map(filled, skill.approved))
        return replace(skill, approved=approved, model=model, fork=skill.fork or bool(model))

    async def inline(self, context: Context, skill: Skill, arguments: str) -> str:
        text = await self._text(context, skill, arguments)
        self._active.append((skill, context.state.turn_steps))
        return text

    async def forked(self, context: Context, skill: Skill, arguments: str) -> ev.Result:
        base = self._services.children.role_named(skill.agent) if skill.agent else None
        role = base or Role(name=skill.name, description=skill.description)
        role = replace(
            role,
            base=base,
            tools=role.tools if skill.tools is None else skill.tools,
            approved=(*role.approved, *skill.approved),
            max_turns=skill.max_turns or role.max_turns or FORK_TURNS,
            model=skill.model or role.model,
        )
        task = await self._text(context, skill, arguments)
        return await self._services.children.run(role, task)

    def judge(self, call: ToolCall, action: Action) -> Deny | Grant | None:
        if not self._active:
            return None
        from kthulu.services.permissions.roles import allows

        guard = self._workspace.guard
        for skill, _ in self._active:
            if skill.tools is not None and not allows(skill.tools, call, action, guard):
                tools = ", ".join(skill.tools) or "no tools"
                return Deny.because(f"until this turn ends, the skill {skill.name} has {tools}")
        rules = [rule for skill, _ in self._active for rule in skill.approved]
        allowed = rules and self._services.permissions.allows(call, action, also=rules)
        return Grant() if allowed else None

    def overrun(self, context: Context) -> Halt | None:
        for skill, began in self._active:
            if skill.max_turns and context.state.turn_steps - began >= skill.max_turns:
                text = f"Stopped after {skill.max_turns} turns, the maxTurns of {skill.name}."
                return Halt(f"{text} Raise it, or say how to go on.")
        return None

    def end(self) -> None:
        self._active.clear()

    async def _text(self, context: Context, skill: Skill, arguments: str) -> str:
        from kthulu.features.skills.template import Template

        variables = self._variables(context, skill)
        declared = bool(skill.hint or skill.parameters)
        kind = {"declared": declared, "is_command": skill.file.is_command}
        template = Template(skill.body, arguments, skill.parameters, variables, **kind)

        async def output(command: str) -> str:
            call = ToolCall("Bash", {"command": command})
            return (await self._services.children.perform(call, f"/{skill.name}")).content

        # Its own commands are pre-approved like the model's, and its `tools` are not about them.
        preparing = (replace(skill, tools=None), context.state.turn_steps)
        self._active.append(preparing)
        try:
            text = await template.filled(output)
        finally:
            self._active = [each for each in self._active if each is not preparing]
        if skill.file.has_folder and len(os.listdir(skill.folder)) > 1:
            text += f"\n\n(This skill's own files are in {skill.folder}.)"
        return well_formed(text)

    def _variables(self, context: Context, skill: Skill) -> dict[str, str]:
        project = repo_root(self._workspace.guard.root)
        values = {"SKILL_DIR": skill.folder, "PROJECT_DIR": project, "SESSION_ID": context.id}
        own = {f"{by}_{k}": str(v) for k, v in values.items() for by in ("CLAUDE", "KTHULU")}
        return own | (skill.plugin.variables if skill.plugin else {})
