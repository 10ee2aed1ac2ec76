"""Plan mode: the model may look, and may change nothing."""

from collections.abc import Sequence
from functools import partial

from kthulu.core.prompts import read_prompt
from kthulu.protocol.events import Event, FollowUp, ModeChange, Note, Summary
from kthulu.protocol.extension import Command, Context, Deny, Extension
from kthulu.protocol.messages import Mode, ToolCall
from kthulu.protocol.tool import Action
from kthulu.services import Services

_TOPICS: dict[str, Mode] = {"plan_mode": "plan", "act_mode": "act"}


def create(services: Services) -> list[Extension]:
    return [PlanMode()]


class PlanMode(Extension):
    def commands(self) -> Sequence[Command]:
        return (
            Command("plan", "Look and plan; change nothing", partial(_switch, "plan")),
            Command("act", "Leave plan mode", partial(_switch, "act")),
        )

    async def on_prompt(self, context: Context, prompt: str) -> str:
        self._tell(context)
        return prompt

    async def before_model(self, context: Context) -> None:
        self._tell(context)

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> Deny | None:
        if context.state.mode == "plan" and action.effect != "read":
            shell = " and simple commands such as ls, grep and git log" if action.command else ""
            return Deny.because(f"plan mode allows only reading{shell}", "Put this in your plan.")
        return None

    def _tell(self, context: Context) -> None:
        """Announces the mode in a note, since changing the system message would lose the cache."""
        mode = context.state.mode
        if _last_told(context.state.standing()) != mode:
            context.emit(Note(read_prompt(__file__, mode), f"{mode}_mode"))


def _last_told(events: Sequence[Event]) -> Mode | None:
    """Returns the mode last announced, or None if a summary has left that in doubt."""
    summarized = False
    for event in reversed(events):
        summarized = summarized or isinstance(event, Summary)
        if isinstance(event, Note) and event.topic in _TOPICS:
            told = _TOPICS[event.topic]
            return None if summarized and told == "plan" else told
    return "act"


async def _switch(mode: Mode, context: Context, arguments: str) -> str:
    """Switches the mode. Any words after the command are the next prompt."""
    if arguments:
        context.emit(FollowUp(arguments, verbatim=True))
    if context.state.mode == mode:
        return "" if arguments else f"Already in {mode} mode."
    context.emit(ModeChange(mode))
    return ""
