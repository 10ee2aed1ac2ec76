"""Write: a new file, or the whole of one that the model has read."""

from msgspec import Struct

from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.text import well_formed
from kthulu.protocol.tool import Action, Tool, define
from kthulu.tools.files.change import PATH_ALIASES, EditTarget, refuse_elision
from kthulu.workspace.text import lines_of
from kthulu.workspace.workspace import Workspace


class Arguments(Struct):
    file_path: str
    content: str


class Write(Tool):
    definition = define(
        "Write", "Create a file, or replace all of one that you have read.", Arguments
    )
    arguments = Arguments
    core = True
    aliases = ("write_file", "create_file", "write_to_file", "save_file")
    argument_aliases = PATH_ALIASES | dict.fromkeys(("contents", "text", "file_text"), "content")

    def __init__(self, workspace: Workspace) -> None:
        self._guard = workspace.guard

    async def prepare(self, arguments: Arguments, context: Context) -> Action:
        if arguments.file_path.rstrip().endswith("/"):
            raise ToolError("That names a folder. Name a file: its folders are made as needed.")
        target = EditTarget(arguments.file_path, self._guard, context.state.seen)
        content = well_formed(arguments.content)
        if target.data:
            content = content.replace("\r\n", "\n").removeprefix("\ufeff")
            refuse_elision(target.text.content, content)
            if content == target.text.content:
                return target.change(content, f"{target.name} already has exactly this content.")
            if not target.was_read:
                raise ToolError(f"{target.name} exists. Read it before you replace it.")
        verb = "Created" if target.data is None else "Replaced"
        count = len(lines_of(content))
        return target.change(content, f"{verb} {target.name} ({count} line{'s' * (count != 1)}).")
