"""Translates the tool names in agents and skills that were written for Copilot or Gemini CLI."""

import re

# Case matters here: Copilot's `edit` also creates files, and Claude Code's `Edit` does not.
_COUNTERPARTS: dict[str, tuple[str, ...]] = {
    "read readFile read_file read_many_files view": ("Read",),
    "search codebase": ("Read", "Grep", "Glob", "Search"),
    "fileSearch findTestFiles listDirectory list_directory": ("Glob",),
    "textSearch search_file_content grep_search": ("Grep",),
    "problems usages": ("Lsp",),
    "changes": ("Git(status)", "Git(diff)"),
    "edit editFiles editNotebook": ("Read", "Edit", "Write"),
    "createFile write_file": ("Write",),
    "replace": ("Edit",),
    "execute powershell run_shell_command runCommands runInTerminal terminalCommand": ("Bash",),
    "runTask runTasks createAndRunTask runTests": ("Bash",),
    "web": ("Fetch", "WebSearch"),
    "fetch web_fetch": ("Fetch",),
    "web_search google_web_search": ("WebSearch",),
    "custom-agent runSubagent": ("Agent",),
    "todo todos": ("Todo",),
}
_BY_NAME = {name: ours for names, ours in _COUNTERPARTS.items() for name in names.split()}
_TOOL_SETS = (*_BY_NAME, "agent", "browser", "vscode")


def translate(written: str) -> tuple[str, ...]:
    """Return our names for a tool, or none if only an editor has it. A rule is left as it is."""
    if "(" in written or written.startswith("mcp__"):
        return (written,)
    group, _, name = written.removeprefix("#").rpartition("/")
    if group in _TOOL_SETS:
        return _BY_NAME.get(group if name == "*" else name, ())
    if group:
        server = re.sub(r"[^A-Za-z0-9-]+", "_", group).strip("_")
        return (f"mcp__{server}" if name == "*" else f"mcp__{server}__{name}",)
    only_in_editor = re.fullmatch(r"vscode|extensions|new|[a-z]+[A-Z.].*", name)
    return _BY_NAME.get(name, () if only_in_editor else (name,))
