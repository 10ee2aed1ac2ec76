"""Lets the checks of a plan that the user approved run unasked, while the plan is under way.

It is listed apart from the planner, ahead of the user's permission rules.
"""

from msgspec.structs import replace

from kthulu.features.planner.steps import Planned
from kthulu.protocol.events import TurnComplete
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.services import Services


def create(services: Services) -> list[Extension]:
    return [ApprovedChecks()]


class ApprovedChecks(Extension):
    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> Action:
        approved = action.command and action.command.strip() in _approved_checks(context)
        return replace(action, granted=True) if approved else action

    before_check = before_tool


def _approved_checks(context: Context) -> tuple[str, ...]:
    turn_ended = False
    for event in reversed(context.state.standing()):
        turn_ended = turn_ended or isinstance(event, TurnComplete)
        if isinstance(event, Planned):
            over = turn_ended and all(step.status == "done" for step in event.steps)
            return event.approved_checks if event.approved and not over else ()
    return ()
