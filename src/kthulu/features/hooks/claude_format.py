"""Presents a call as hooks expect it: under Claude Code's names and in its shapes."""

import os
from pathlib import Path

from msgspec import Struct

from kthulu.protocol.messages import Json, ToolCall
from kthulu.protocol.tool import Action, Output

_NAMES = {"Fetch": ("WebFetch", "Fetch"), "Agent": ("Agent", "Task")}


class CallView(Struct, frozen=True):
    name: str
    input: Json
    stands_in: bool = False
    """This view is what another tool's call amounts to, so a hook cannot change it."""
    files: tuple[Json, ...] = ()
    """A patch is shown as one call for each of its files, with this input."""


def views(call: ToolCall, action: Action, root: Path) -> list[CallView]:
    """Returns the ways to see a call. A hook is given the first that it matches."""
    given = dict(call.arguments)
    for key in ("file_path", "path") if not call.name.startswith("mcp__") else ():
        if isinstance(written := given.get(key), str):  # with links resolved, as rules judge it
            whole = os.path.normpath(root / os.path.expanduser(written))
            given[key] = str(action.paths[0]) if len(action.paths) == 1 else whole
    if call.name == "Bash":
        if 0 < (timeout := given.get("timeout", 0)) <= 3600:  # more is milliseconds already
            given["timeout"] = round(timeout * 1000)
        if "background" in given:
            given["run_in_background"] = given.pop("background")
    if call.name == "Edit" and "patch" in given:
        files = tuple(
            {"file_path": str(path), "new_string": given["patch"]} for path in action.paths
        )
        return [CallView(name, given, True, files) for name in ("Edit", "Write", "apply_patch")]
    found = [CallView(name, given) for name in _NAMES.get(call.name, (call.name,))]
    if action.command and call.name != "Bash":
        found.insert(0, CallView("Bash", {"command": action.command}, stands_in=True))
    return found


def changes(view: CallView, updated: Json | None) -> Json:
    """Returns the arguments that a hook changed, under our names."""
    changed = {key: value for key, value in (updated or {}).items() if view.input.get(key) != value}
    if view.name == "Bash":
        changed.pop("description", None)
        if isinstance(changed.get("timeout"), int | float):
            changed["timeout"] = min(changed["timeout"] / 1000, 3600)
        if "run_in_background" in changed:
            changed["background"] = changed.pop("run_in_background")
    return changed


def response(view: CallView, output: Output) -> object:
    text, given = output.content, view.input
    path = {"filePath": given.get("file_path")}
    match view.name:
        case "Bash":
            text = "" if output.status == "no_output" else text
            return {"stdout": text, "stderr": "", "interrupted": False, "isImage": False}
        case "Write":
            kind = "create" if output.status == "created" else "update"
            return path | {"type": kind, "content": given.get("content"), "success": True}
        case "Edit":
            texts = {"oldString": given.get("old_string"), "newString": given.get("new_string")}
            return path | texts | {"replaceAll": bool(given.get("replace_all")), "success": True}
        case "Read":
            return {"type": "text", "file": path | {"content": text}}
        case "WebFetch" | "Fetch":
            return {"url": given.get("url"), "result": text}
        case "Agent" | "Task":
            return {"content": [{"type": "text", "text": text}]}
        case name if name.startswith("mcp__"):
            return [{"type": "text", "text": text}]
    return {"content": text, "success": True}
