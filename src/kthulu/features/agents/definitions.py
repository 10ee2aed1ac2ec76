"""Reads agent definitions: the project's, the user's and the built-in ones."""

import re
from pathlib import Path

from msgspec import Struct

from kthulu.config.front_matter import Document
from kthulu.config.search_path import SearchFolder, markdown_files, search_folders
from kthulu.config.spelling import closest_name
from kthulu.protocol.children import Role
from kthulu.protocol.errors import ToolError, UsageError
from kthulu.protocol.text import one_line

DEFAULT = "general"
ALIASES = {"general-purpose": DEFAULT, "default": DEFAULT, "plan": "explore", "reviewer": "review"}
MAX_CATALOG_CHARACTERS = 1200
_BUILT_IN = Path(__file__).with_name("built_in")
_MORE_PERMISSIVE_MODES = ("acceptEdits", "bypassPermissions", "auto", "delegate")
_MODES = ("default", "manual", "plan", "dontAsk", *_MORE_PERMISSIVE_MODES)


class Definition(Struct, frozen=True):
    role: Role
    path: Path
    ignored: tuple[str, ...] = ()
    """These are the fields of its file that have no effect in Kthulu."""


class Definitions:
    def __init__(self, folder: Path) -> None:
        self.found: dict[str, Definition] = {}
        self.problems: list[str] = []
        for place in (*search_folders(folder, "agents"), SearchFolder(_BUILT_IN)):
            for path in markdown_files(place):
                try:
                    if not place.holds(path):
                        raise UsageError(f"{path} is a link that leads out of the repository.")
                    if path.name.lower() != "readme.md":
                        self._add(_read(path), place.path)
                except UsageError as error:
                    self.problems.append(f"{error} This agent is skipped.")

    def get(self, written: str) -> Role | None:
        name = key(written) or DEFAULT
        found = self.found.get(name) or self.found.get(ALIASES.get(name, ""))
        return found.role if found else None

    def require(self, written: str) -> Role:
        if role := self.get(written):
            return role
        known = ", ".join(self.found)
        raise ToolError(f"There is no agent {one_line(written, 40)!r}. There are: {known}.")

    def catalog(self) -> str:
        """Lists the custom agents for the model, with as much about each as fits."""
        roles = [each.role for each in self.found.values() if each.path.parent != _BUILT_IN]
        if not roles:
            return ""
        width = min(MAX_CATALOG_CHARACTERS // len(roles) - 20, 160)
        if width < 30:
            return f"More types for Agent: {one_line(', '.join(r.name for r in roles), 2000)}"
        lines = (f"- {role.name}: {one_line(role.description, width)}" for role in roles)
        return "\n".join(["More types for Agent:", *lines])

    def _add(self, definition: Definition, folder: Path) -> None:
        first = self.found.setdefault(key(definition.role.name), definition)
        if first is not definition and first.path.is_relative_to(folder):
            raise UsageError(f"{definition.path} has the same name as {first.path}. Rename one.")


def key(name: str) -> str:
    """Normalizes an agent's name, so that `UI/UX Designer` is `ui-ux-designer`."""
    return re.sub(r"[\s_/&,()]+", "-", name.strip().lstrip("@").lower()).strip("-")


def _read(path: Path) -> Definition:
    document = Document(path)
    name = key(document.text("name") or path.name[:-3].removesuffix(".agent"))
    if not re.fullmatch(r"\w[\w.:+#-]{0,63}", name):
        problem = f"{one_line(name, 40)!r} is not allowed. Write up to 64 letters, digits and -."
        raise document.error(["name"], problem)
    if not (description := document.text("description")):
        problem = "an agent needs a description. Put `description: …` between two lines of ---."
        raise document.error(["description"], problem)
    mode = document.choice("permissionMode", _MODES)
    tools = document.rules("tools", "allowed-tools")
    role = Role(
        name=name,
        description=description,
        prompt=document.body,
        tools=None if " ".join(tools or ()).lower() in ("all", "all tools") else tools,
        disallowed=document.rules("disallowedTools") or (),
        max_turns=document.count("maxTurns"),
        model=document.text("model") or None,
        read_only=document.flag("readonly"),
        plans=mode == "plan",
        asks=mode != "dontAsk",
        isolated=document.choice("isolation", ("worktree", "none")) == "worktree",
        background=document.flag("background", "is_background"),
    )
    unread = document.unread("color")
    for field in unread:  # to ignore a misspelled limit, as `tool: Read`, would grant every tool
        if near := closest_name(field, ("tools", "disallowedTools", "permissionMode"), 0.8):
            raise document.error([field], f"there is no such field. Did you mean {near}?")
    wider = [f"permissionMode: {mode}, since an agent never gets more than its parent"]
    return Definition(role, path, (*unread.values(), *wider * (mode in _MORE_PERMISSIVE_MODES)))
