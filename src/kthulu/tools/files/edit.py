"""Edit: replace one piece of a file, and keep every other byte."""

from msgspec import Struct

from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.text import well_formed
from kthulu.protocol.tool import Action, Tool, define
from kthulu.tools.files.change import PATH_ALIASES, EditTarget, missing_file_error, refuse_elision
from kthulu.tools.files.matching import replace_text
from kthulu.workspace.workspace import Workspace


class Replacement(Struct):
    file_path: str
    old_string: str
    new_string: str
    replace_all: bool = False


class Definitions(Struct):
    file_path: str
    code: str


class Arguments(Struct):
    """The arguments of Edit or, without `old_string`, of Define."""

    file_path: str
    new_string: str
    old_string: str | None = None
    replace_all: bool = False


class Edit(Tool):
    definition = define(
        "Edit",
        "Replace old_string with new_string in a file. Copy old_string exactly, with enough "
        "lines to match in one place only, unless replace_all is set.",
        Replacement,
    )
    shorthand = define(
        "Define",
        "Change or add functions or methods in a source file. Give only their new code: "
        "each replaces the one of its name.",
        Definitions,
    )
    arguments = Arguments
    core = True
    aliases = ("edit_file", "replace", "str_replace", "search_replace", "replace_in_file")
    argument_aliases = (
        PATH_ALIASES
        | dict.fromkeys(("old", "old_str", "old_text", "search", "find"), "old_string")
        | dict.fromkeys(("new", "new_str", "new_text", "replace", "replacement"), "new_string")
        | {"code": "new_string"}
    )

    def __init__(self, workspace: Workspace) -> None:
        self._guard = workspace.guard

    async def prepare(self, arguments: Arguments, context: Context) -> Action:
        target = EditTarget(arguments.file_path, self._guard, context.state.seen)
        text = target.text.content
        old = (arguments.old_string or "").replace("\r\n", "\n")
        new = well_formed(arguments.new_string).replace("\r\n", "\n")
        if not old and not text:
            new += "\n" * (arguments.old_string is None and not new.endswith("\n"))
            return target.change(new, f"Created {target.name}.")
        if target.data is None:
            raise missing_file_error(target.path, self._guard)
        if arguments.old_string is None:
            from kthulu.tools.files.definitions import with_definitions

            content, what = with_definitions(target.name, text, new)
            return target.change(content, f"Edited {target.name}: {what}")
        if not old:
            raise ToolError("old_string is empty. To add text, give the line next to it in both.")
        if old == new:
            raise ToolError("old_string and new_string are the same, so nothing would change.")
        refuse_elision(old, new)
        content, where = replace_text(text, old, new, everywhere=arguments.replace_all)
        return target.change(content, f"Edited {target.name} {where}")
