"""Holds a sub-agent to its role and its ancestors' roles. The user's rules apply after this."""

from kthulu.protocol.extension import Context, Deny, Extension, Grant
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.services import Services


def create(services: Services) -> list[Extension]:
    return [RoleLimits(services)] if services.parent else []


class RoleLimits(Extension):
    def __init__(self, services: Services) -> None:
        self._services = services

    async def before_tool(
        self, context: Context, call: ToolCall, action: Action
    ) -> Deny | Grant | None:
        from kthulu.services.permissions.roles import allows, refusal

        roles, guard = self._services.roles, self._services.workspace.guard
        if action.effect != "read" and self._services.in_plan_mode():
            return Deny.because("plan mode allows only reading", "Report what you would do.")
        for role in roles:
            if why := refusal(role, call, action, guard):
                return Deny.because(f"{role.name} {why}", "Do not work around it.")
        approved = roles[0].approved
        return Grant() if approved and allows(approved, call, action, guard) else None
