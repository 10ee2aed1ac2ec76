"""Offers the Plan tool, and holds the model to the plan that it makes.

The model decides whether work needs a plan. It is told to make one only in plan mode, or with
`solve.plan = "always"`. Either way the plan costs no side request.
"""

from collections.abc import Callable, Sequence

from kthulu.config.settings import SolveSettings
from kthulu.core.prompts import read_prompt
from kthulu.features.planner.steps import Planned, latest
from kthulu.features.planner.tool import Plan, Shell
from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context, Continue, Deny, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Tool
from kthulu.services import Services
from kthulu.services.sharing import Vetoing
from kthulu.workspace.workspace import User


def create(services: Services) -> list[Extension]:
    """A plan that the user has yet to approve also holds back sub-agents in their folder."""

    async def shell(command: str, context: Context) -> Action:
        seconds = min(services.current_settings().verify.seconds, 3600)  # more means milliseconds
        return await services.prepare(context, "Bash", {"command": command, "timeout": seconds})

    planner = Planner(lambda: services.current_settings().solve, services.workspace.user, shell)
    if services.writes_in_place:
        return [planner, Vetoing(services.top.find(Planner), services.top.session)]
    return [planner]


class Planner(Extension):
    requires = "conversation"

    def __init__(self, settings: Callable[[], SolveSettings], user: User, shell: Shell) -> None:
        self._settings = settings
        self._tool = Plan(user, shell)
        self._in_turn = self._required = self._reminded = False
        self._commanded = False
        """The next prompt is a skill's text or a task for agents, which say how to go about it."""
        self._plan: Planned | None = None
        """The plan that this turn has made or advanced."""

    def tools(self) -> Sequence[Tool]:
        return (self._tool,)

    async def on_prompt(self, context: Context, prompt: str) -> str:
        state, when, steering = context.state, self._settings().plan, self._in_turn
        commanded, self._commanded, self._in_turn = self._commanded, False, True
        if steering or when == "never":
            return prompt
        if when == "always" or (state.mode == "plan" and not commanded):
            context.emit(ev.Note(read_prompt(__file__, "ask"), "plan"))
            # One that was made in plan mode, or is half done, will serve.
            earlier = latest(state.standing())
            self._required = when == "always" and not (earlier and earlier.open)
        return prompt

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> Deny | None:
        unplanned = self._required and self._plan is None
        if action.effect in ("write", "execute") and (self._tool.declined or unplanned):
            return Deny.because("the user wants to approve a plan first", "Propose one with Plan.")
        return None

    async def on_stop(self, context: Context, reply: ev.AssistantMessage) -> Continue | None:
        plan = self._plan
        if not (plan and plan.approved) or context.state.mode == "plan":
            return None
        left = sum(step.status != "done" for step in plan.steps)
        if left and not self._reminded and not reply.text.rstrip().endswith("?"):
            self._reminded = True
            return Continue(read_prompt(__file__, "unfinished", steps=plan.listed()), "plan")
        if left:
            text = f"Not done: {left} of the plan's {len(plan.steps)} steps."
            context.emit(ev.Notice(text, "warning"))
            self._plan = Planned(())  # said once
        return None

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, Planned):
            self._plan = event
        elif isinstance(event, ev.FollowUp):
            self._commanded = not event.verbatim
        elif isinstance(event, ev.Rewind | ev.TurnComplete):
            self._plan, self._reminded = None, False
        if isinstance(event, ev.TurnComplete):
            self._in_turn = self._commanded = self._required = self._tool.declined = False
