"""Write: a new file, the whole of one that the model has read, or an addition at its end."""

from msgspec import Struct
from msgspec.structs import replace

from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import well_formed
from kthulu.protocol.tool import Action, Tool, define
from kthulu.tools.files.change import PATH_ALIASES, EditTarget, changing
from kthulu.workspace.text import lines_of
from kthulu.workspace.workspace import Workspace

_APPENDS = {
    "a": True,
    "append": True,
    "w": False,
    "write": False,
    "overwrite": False,
    "rewrite": False,
}


class Listed(Struct):
    file_path: str
    content: str


class Arguments(Listed):
    append: bool = False
    overwrite: bool = True


class Write(Tool):
    definition = define("Write", "Create a file, or replace all of one that you have read.", Listed)
    arguments = Arguments
    core = True
    aliases = ("write_file", "create_file", "write_to_file", "save_file")
    argument_aliases = PATH_ALIASES | dict.fromkeys(("contents", "text", "file_text"), "content")

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def translated(self, call: ToolCall) -> ToolCall:
        given = dict(call.arguments)
        if str(given.get("mode")) in _APPENDS:
            given.setdefault("append", _APPENDS[given.pop("mode")])
        return replace(call, arguments=given)

    async def prepare(self, arguments: Arguments, context: Context) -> Action:
        if arguments.file_path.rstrip().endswith("/"):
            raise ToolError("That names a folder. Name a file: its folders are made as needed.")
        target = await EditTarget.open(arguments.file_path, self._workspace, context)
        content = well_formed(arguments.content)
        if target.content:
            content = content.replace("\r\n", "\n").removeprefix("\ufeff")
        count = len(lines_of(content))
        lines = f"{count} line{'s' * (count != 1)}"
        if arguments.append and target.existed:
            target.show_cells()
            target.content += content
            return changing([target], f"Appended {lines} to {target.name}.")
        if target.existed and not arguments.overwrite:
            raise ToolError(f"Nothing was changed: {target.name} exists, and overwrite is false.")
        if content and content == target.content:
            return changing([target], f"{target.name} already has exactly this content.")
        target.refuse_blind_rewrite(content)
        target.content = content
        verb = "Replaced" if target.existed else "Created"
        return changing([target], f"{verb} {target.name} ({lines}).")
