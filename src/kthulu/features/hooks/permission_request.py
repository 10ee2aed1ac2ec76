"""Lets the user's PermissionRequest hooks answer a question about a call before the user does."""

from kthulu.features.hooks import Hooks
from kthulu.protocol.extension import Context, Deny, Extension, Grant, Revise
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.services import Services


def create(services: Services) -> list[Extension]:
    return [PermissionRequests(services.find(Hooks))]


class PermissionRequests(Extension):
    """This is apart from `Hooks`, since it has to follow all that may allow or refuse a call."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks

    async def before_tool(
        self, context: Context, call: ToolCall, action: Action
    ) -> Deny | Grant | Revise | None:
        tool_hooks = self._hooks.tool_hooks()
        return await tool_hooks.permission(context, call, action) if tool_hooks else None
