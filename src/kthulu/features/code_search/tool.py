"""Search: finding code by what it does, or by a name."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from kthulu.protocol.extension import Context
from kthulu.protocol.text import one_line, well_formed
from kthulu.protocol.tool import Action, Output, Tool, define
from kthulu.workspace.workspace import Workspace

NOTHING = "Nothing found. Try other words, or Grep for exact text."


class Arguments(Struct):
    query: str


class Search(Tool):
    definition = define(
        "Search",
        "Find code by what it does or by a symbol's name. Gives the best few functions and "
        "sections of the project, with their lines. For every match of exact text, use Grep.",
        Arguments,
    )
    arguments = Arguments
    concurrent = True
    aliases = ("codebase_search", "semantic_search", "code_search", "search_code")
    argument_aliases = dict.fromkeys(("q", "pattern", "text", "question", "symbol"), "query")

    def __init__(
        self, workspace: Workspace, find: Callable[[Context, str, int], Awaitable[str]]
    ) -> None:
        """`find` takes the query and the most characters that it may answer with."""
        self._root, self._find = workspace.root, find

    async def prepare(self, arguments: Arguments, context: Context) -> Action:
        room = context.state.output_limit - 100

        async def run() -> Output:
            found = await self._find(context, well_formed(arguments.query), room)
            return Output(found or NOTHING)

        return Action("read", one_line(arguments.query), run, (self._root,))
