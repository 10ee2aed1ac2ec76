"""Runs the checks before a commit.

It is listed apart from the verifier, ahead of the user's approval and the call's checkpoint.
"""

from kthulu.features.verification import Verifier
from kthulu.protocol.extension import Context, Deny, Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.services import Services


def create(services: Services) -> list[Extension]:
    return [CommitGate(services)] if services is services.top else []


class CommitGate(Extension):
    def __init__(self, services: Services) -> None:
        self._services = services

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> Deny | None:
        if "commit" not in action.command:
            return None
        from kthulu.workspace.git_commands import commits

        if not commits(action.command):
            return None
        return await self._services.find(Verifier).before_commit(context, action.command)
