"""Wrappers by which a sub-agent gets some of an ancestor's extension. None of them closes it."""

from collections.abc import Sequence

from kthulu.protocol.events import Note
from kthulu.protocol.extension import Context, Deny, Extension, Grant, Revise
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output, Tool


class Vetoing(Extension):
    """Refuses a sub-agent any call that the ancestor's extension would refuse the ancestor."""

    def __init__(self, feature: Extension, context: Context) -> None:
        self._feature, self._context = feature, context

    async def before_tool(self, context: Context, call: ToolCall, action: Action) -> Deny | None:
        verdict = await self._feature.before_tool(self._context, call, action)
        return verdict if isinstance(verdict, Deny) else None


class Watching(Extension):
    """Shows each call to an ancestor's extension, as though the ancestor had made it."""

    def __init__(self, feature: Extension, context: Context | None) -> None:
        self._feature, self._context, self.requires = feature, context, feature.requires

    async def before_tool(
        self, context: Context, call: ToolCall, action: Action
    ) -> Deny | Grant | Revise | Action | None:
        return await self._feature.before_tool(self._context or context, call, action)

    async def after_tool(
        self, context: Context, call: ToolCall, action: Action, output: Output
    ) -> Output:
        return await self._feature.after_tool(self._context or context, call, action, output)


class Borrowed(Watching):
    """Gives a sub-agent the tools, opening section and call hooks of an ancestor's extension."""

    def __init__(self, feature: Extension) -> None:
        super().__init__(feature, None)

    def tools(self) -> Sequence[Tool]:
        return self._feature.tools()

    async def opening(self, context: Context) -> str | Note:
        return await self._feature.opening(context)
