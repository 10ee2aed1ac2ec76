"""Parses slash commands, and names those that act on the terminal itself."""

import re

OWN = {
    "clear": "Start a new conversation; this one stays resumable",
    "fork": "Go on in a copy of this conversation; this one stays as it is",
    "help": "List the commands and keys",
    "quit": "Leave",
    "resume": "Search past conversations, and go on with one",
    "sessions": "List this folder's conversations, or those with given words",
    "voice": "Talk, and hear the answers; also /voice off and /voice status",
}
"""No feature, plugin or skill may take one of these names."""
ALIASES = {"exit": "quit", "new": "clear", "?": "help"}
_COMMAND = re.compile(r"/([\w:?-]*)(?:\s+(.*))?", re.DOTALL)


def parse(line: str) -> tuple[str, str]:
    """Split a line into command name and arguments; a prompt, even `/usr/bin …`, has no name."""
    found = _COMMAND.fullmatch("/?" if line.strip() == "?" else line.strip())
    if found is None:
        return "", ""
    name = found[1].lower() or "help"
    return ALIASES.get(name, name), found[2] or ""
