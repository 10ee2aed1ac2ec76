"""Edit: replace pieces of a file, and keep every other byte. Also Define and apply_patch."""

import os
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from kthulu.core.arguments import renamed
from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolCall, ToolDefinition
from kthulu.protocol.model import Profile
from kthulu.protocol.text import well_formed
from kthulu.protocol.tool import Action, Tool, define
from kthulu.tools.files.change import PATH_ALIASES, EditTarget, changing, missing_file_error
from kthulu.tools.files.matching import replace_text
from kthulu.tools.files.placeholders import refuse_elision
from kthulu.workspace.workspace import Workspace


class Replacement(Struct):
    file_path: str
    old_string: str
    new_string: str
    replace_all: bool = False


class Definitions(Struct):
    file_path: str
    code: str


class Patch(Struct):
    input: str


class Piece(Struct, forbid_unknown_fields=True):
    old_string: str
    new_string: str
    replace_all: bool = False
    expected_replacements: int = 0


class Arguments(Struct):
    """The arguments of Edit, of Define if there is no `old_string`, or of apply_patch."""

    file_path: str = ""
    new_string: str | None = None
    old_string: str | None = None
    replace_all: bool = False
    expected_replacements: int = 0
    edits: tuple[Piece, ...] = ()
    patch: str = ""
    workdir: str = ""

    def __post_init__(self) -> None:
        forms = sum((self.new_string is not None, bool(self.edits), bool(self.patch)))
        if not forms or not (self.file_path or self.patch):
            raise ValueError(f"`{'new_string' if self.file_path else 'file_path'}` is missing")
        if forms > 1 or (self.workdir and not self.patch):
            raise ValueError("give new_string, edits or a patch, and workdir only with a patch")


DEFINE = define(
    "Define",
    "Change or add functions or methods in a source file. Give only their new code: "
    "each replaces the one of its name.",
    Definitions,
)
APPLY_PATCH = define(
    "apply_patch",
    "Patch files, all or none:\n*** Begin Patch\n*** Update File: PATH\n@@ def name\n context\n"
    "-old\n+new\n*** Add File: PATH\n+line\n*** Delete File: PATH\n*** End Patch",
    Patch,
)


class Edit(Tool):
    definition = define(
        "Edit",
        "Replace old_string with new_string in a file. Copy old_string exactly, with enough "
        "lines to match in one place only, unless replace_all is set.",
        Replacement,
    )
    arguments = Arguments
    core = True
    aliases = (
        "edit_file",
        "replace",
        "str_replace",
        "search_replace",
        "replace_in_file",
        "MultiEdit",
    )
    argument_aliases = (
        PATH_ALIASES
        | dict.fromkeys(("old", "old_str", "old_text", "search", "find"), "old_string")
        | dict.fromkeys(("new", "new_str", "new_text", "replace", "replacement"), "new_string")
        | dict.fromkeys(("input", "patch_text"), "patch")
        | {"code": "new_string", "allow_multiple": "replace_all", "cwd": "workdir"}
    )

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def shorthands(self, profile: Profile | None = None) -> Sequence[ToolDefinition]:
        if profile is None:
            return DEFINE, APPLY_PATCH
        return [DEFINE] * profile.text_calls + [APPLY_PATCH] * profile.patches

    def translated(self, call: ToolCall) -> ToolCall:
        given = dict(call.arguments)
        if given.get("command") == "str_replace":
            del given["command"]
        for key in given.keys() - set(Arguments.__struct_fields__):  # gpt-oss names it anything
            if "*** Begin Patch" in str(given[key])[:100] and "patch" not in given:
                value = given.pop(key)
                given["patch"] = value[-1] if isinstance(value, list) else value
        if isinstance(edits := given.get("edits"), list):
            schema, aliases = self.definition.input_schema, self.argument_aliases
            given["edits"] = [
                renamed(e, schema, aliases) if isinstance(e, dict) else e for e in edits
            ]
        return replace(call, arguments=given)

    async def prepare(self, arguments: Arguments, context: Context) -> Action:
        if arguments.patch:
            return await self._patch(well_formed(arguments.patch), arguments.workdir, context)
        target = await EditTarget.open(arguments.file_path, self._workspace, context)
        old, new = arguments.old_string, _typed(arguments.new_string or "")
        if not (old or target.content or arguments.edits):
            target.content = new + "\n" * (old is None and not new.endswith("\n"))
            return changing([target], f"Created {target.name}.")
        if not target.existed:
            raise missing_file_error(target.path, self._workspace.guard)
        if old is None and not arguments.edits:
            from kthulu.tools.files.definitions import with_definitions

            target.content, what = with_definitions(target.name, target.content, new)
            return changing([target], f"Edited {target.name}: {what}")
        only = Piece(old or "", new, arguments.replace_all, arguments.expected_replacements)
        places = [_replace(target, piece) for piece in arguments.edits or [only]]
        return changing([target], "\n".join(f"Edited {target.name} {each}" for each in places))

    async def _patch(self, patch: str, folder: str, context: Context) -> Action:
        from kthulu.tools.files.patch import parse, patched

        targets: dict[object, EditTarget] = {}

        async def target_of(name: str) -> EditTarget:
            found = await EditTarget.open(os.path.join(folder, name), self._workspace, context)
            return targets.setdefault(found.path, found)

        done = []
        for section in parse(patch):
            target = await target_of(section.path)
            if section.kind == "Add":
                content = patched("", section)
                if not target.removed:
                    target.refuse_blind_rewrite(content)
                target.content, target.removed = content, False
            elif target.removed or not (target.existed or target.content):
                raise missing_file_error(target.path, self._workspace.guard)
            elif section.kind == "Delete":
                target.remove()
            elif section.hunks:
                target.show_cells()
                target.content = patched(target.content, section)
            if section.move_to and (moved := await target_of(section.move_to)) is not target:
                moved.take_over(target)
                done.append(f"Moved {target.name} to {moved.name}.")
            else:
                verb = {"Add": "Created", "Update": "Edited", "Delete": "Deleted"}[section.kind]
                done.append(f"{verb} {target.name}.")
        return changing(list(targets.values()), "\n".join(done))


def _typed(text: str) -> str:
    return well_formed(text).replace("\r\n", "\n")


def _replace(target: EditTarget, piece: Piece) -> str:
    """Make one replacement in the target's content, and return where it was."""
    old, new = piece.old_string.replace("\r\n", "\n"), _typed(piece.new_string)
    if not old:
        raise ToolError("old_string is empty. To add text, give the line next to it in both.")
    if old == new:
        raise ToolError("old_string and new_string are the same, so nothing would change.")
    refuse_elision(old, new)
    target.show_cells(old)
    expected = piece.expected_replacements
    if expected > 1 and (count := target.content.count(old)) != expected:
        raise ToolError(f"Nothing was changed: old_string matches {count} places, not {expected}.")
    everywhere = piece.replace_all or expected > 1
    target.content, where = replace_text(target.content, old, new, everywhere=everywhere)
    return "in its cells; their outputs are from before." if target.shows_cells else where
