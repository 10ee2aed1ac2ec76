"""Lsp: ask a language server about a symbol."""

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from kthulu.core.arguments import plain
from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.text import one_line, well_formed
from kthulu.protocol.tool import Action, Output, Tool, define
from kthulu.workspace.guard import Guard

if TYPE_CHECKING:
    from kthulu.codeintel.lsp.pool import ServerPool

MAX_SYMBOL_LENGTH = 1000
_ACTIONS = ["definition", "hover", "references"]


class Arguments(Struct):
    action: Annotated[str, Meta(extra_json_schema={"enum": _ACTIONS})]
    file_path: Annotated[str, Meta(description="A file that defines or uses the symbol")]
    symbol: Annotated[str, Meta(description="name, Class.name or name:LINE")]


class Lsp(Tool):
    definition = define("Lsp", "Find a symbol's definition, references or type (hover)", Arguments)
    arguments = Arguments
    concurrent = True
    aliases = ("language_server",)
    argument_aliases = (
        dict.fromkeys(("operation", "command"), "action")
        | dict.fromkeys(("path", "file", "filename"), "file_path")
        | dict.fromkeys(("name", "symbol_name", "query"), "symbol")
    )

    def __init__(self, guard: Guard, pool: "Callable[[], ServerPool]") -> None:
        self._guard, self._pool = guard, pool

    async def prepare(self, arguments: Arguments, context: Context) -> Action:
        from kthulu.codeintel.lsp.navigation import answer

        # Models also write `goToDefinition` and `find_references`.
        meant = re.sub(r"^(?:goto|find|get)(?:all)?", "", plain(arguments.action)).rstrip("s")
        action = next((each for each in _ACTIONS if each.rstrip("s") == meant), None)
        if action is None:
            raise ToolError(f"action must be one of {', '.join(_ACTIONS)}.")
        path, pool = self._guard.readable(arguments.file_path), self._pool()
        name = self._guard.show(path)
        if not path.is_file():
            raise ToolError(f"There is no file {name}. Give one that defines or uses the symbol.")
        if len(arguments.symbol) > MAX_SYMBOL_LENGTH:
            raise ToolError(f"symbol is over {MAX_SYMBOL_LENGTH:,} characters. Give just the name.")
        if (kind := pool.spec_for(path)) is None:
            raise ToolError(
                f"No language server is set for {name}; the user can add one under "
                "[lsp.servers]. Use Grep."
            )

        async def run() -> Output:
            work = partial(answer, action, path, arguments.symbol)
            return Output(well_formed(await pool.use(kind, work, rescan=True)))

        summary = one_line(f"{action} {arguments.symbol} in {name}")
        return Action("read", summary, run, (path,))
