"""Defines the Skill tool."""

from collections.abc import Callable

from msgspec import Struct

from kthulu.protocol.extension import Context
from kthulu.protocol.tool import Action, Tool, define


class Arguments(Struct):
    skill: str
    args: str = ""


class SkillTool(Tool):
    definition = define(
        "Skill",
        "Load a skill's instructions. The conversation names the skills; review is built in.",
        Arguments,
    )
    arguments = Arguments
    aliases = ("SlashCommand", "use_skill", "load_skill", "activate_skill")
    argument_aliases = dict.fromkeys(("name", "skill_name", "command"), "skill") | {
        "arguments": "args"
    }

    def __init__(self, prepare: Callable[[Context, str, str], Action]) -> None:
        self._prepare = prepare

    async def prepare(self, arguments: Arguments, context: Context) -> Action:
        return self._prepare(context, arguments.skill, arguments.args.lstrip(" \t").rstrip())
