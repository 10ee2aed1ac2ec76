"""Reads agent definitions: the project's, the user's and the built-in ones."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kthulu.config.claude_plugins import ClaudePlugin
from kthulu.config.front_matter import Document
from kthulu.config.search_path import SearchFolder, markdown_files, search_folders
from kthulu.config.spelling import closest_name
from kthulu.config.tool_names import translate
from kthulu.core.listings import fit_descriptions
from kthulu.protocol.children import Role
from kthulu.protocol.errors import ToolError, UsageError
from kthulu.protocol.text import one_line

DEFAULT = "general"
ALIASES = {"general-purpose": DEFAULT, "default": DEFAULT, "plan": "explore", "reviewer": "review"}
MAX_CATALOG_TOKENS = 500
_BUILT_IN = Path(__file__).with_name("built_in")
_MORE_PERMISSIVE_MODES = ("acceptEdits", "bypassPermissions", "auto", "delegate")
_MODES = ("default", "manual", "plan", "dontAsk", *_MORE_PERMISSIVE_MODES)


class Definition(Struct, frozen=True):
    role: Role
    path: Path
    place: SearchFolder
    ignored: tuple[str, ...] = ()
    """These are the fields of its file that have no effect in Kthulu."""


class Definitions:
    def __init__(self, folder: Path, plugins: Sequence[ClaudePlugin] = ()) -> None:
        self.found: dict[str, Definition] = {}
        self.problems: list[str] = []
        self.hidden: list[str] = []
        """These remarks name each file that another of the same name, in its folder, hides."""
        for place in (*search_folders(folder, "agents", plugins), SearchFolder(_BUILT_IN)):
            plugin = next((each for each in plugins if each.name == place.plugin), None)
            for path in markdown_files(place):
                try:
                    if not place.holds(path):
                        raise UsageError(f"{path} is a link that leads out of the repository.")
                    if path.name.lower() != "readme.md":
                        self._add(_read(path, place), plugin)
                except UsageError as error:
                    self.problems.append(f"{error} This agent is skipped.")

    def get(self, written: str) -> Role | None:
        """Finds an agent, with or without the `plugin:` before its name."""
        name = key(written) or DEFAULT
        in_plugins = (each for each in self.found if each.partition(":")[2] == name)
        names = (name, ALIASES.get(name, ""), *in_plugins, name.partition(":")[2])
        return next((self.found[each].role for each in names if each in self.found), None)

    def require(self, written: str) -> Role:
        if role := self.get(written):
            return role
        near = closest_name(written, self.found, 0.6)
        known = one_line(", ".join(sorted(self.found, key=lambda name: name != near)), 2000)
        raise ToolError(f"There is no agent {one_line(written, 40)!r}. There are: {known}.")

    def catalog(self) -> str:
        """Lists the custom agents for the model, with as much about each as fits."""
        groups: dict[str, dict[str, str]] = {}
        for name, each in self.found.items():
            if each.place.path != _BUILT_IN:
                described = one_line(each.role.description, 160)
                groups.setdefault(each.place.group, {})[name] = described
        fitted = fit_descriptions([*groups.values()], MAX_CATALOG_TOKENS)
        lines = [f"- {name}: {text}".removesuffix(": ") for name, text in fitted.items()]
        if more := sum(map(len, groups.values())) - len(fitted):
            lines.append(f"And {more} more, which the user may name.")
        return "\n".join(["More types for Agent:", *lines]) if lines else ""

    def _add(self, definition: Definition, plugin: ClaudePlugin | None) -> None:
        if plugin:
            role = replace(definition.role, prompt=plugin.expand(definition.role.prompt))
            definition = replace(definition, role=role)
        first = self.found.setdefault(definition.role.name, definition)
        if first is not definition and first.place == definition.place:
            self.hidden.append(f"{definition.path} is hidden by {first.path}. Rename one.")


def key(name: str) -> str:
    """Normalizes an agent's name, so that `UI/UX Designer` is `ui-ux-designer`."""
    return re.sub(r"[\s_/&,()]+", "-", name.strip().lstrip("@").lower()).strip("-")


def _read(path: Path, place: SearchFolder) -> Definition:
    document = Document(path)
    # For Copilot, `name` is a title that may hold anything.
    names = (key(document.text("name")), key(path.name[:-3].removesuffix(".agent")))
    if not (name := next((n for n in names if re.fullmatch(r"\w[\w.:+#-]{0,63}", n)), "")):
        raise document.error(["name"], "an agent needs a name of up to 64 letters, digits and -.")
    if not (description := document.text("description")):
        problem = "an agent needs a description. Put `description: …` between two lines of ---."
        raise document.error(["description"], problem)
    mode = document.choice("permissionMode", _MODES)
    tools = document.rules("tools", "allowed-tools")
    role = Role(
        name=key(place.qualified(name.removeprefix(f"{place.plugin}:"))),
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
    ignored = [*unread.values(), *wider * (mode in _MORE_PERMISSIVE_MODES)]
    if absent := [each for each in document.items("tools") or () if not translate(each)]:
        ignored.append(f"the tools {', '.join(absent)}")
    return Definition(role, path, place, tuple(ignored))
