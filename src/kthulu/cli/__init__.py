"""Parses arguments, and imports each command only when it runs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

COMMANDS = {
    "acp": "Serve an editor by the Agent Client Protocol",
    "boss": "Share the GPU between sessions and other work",
    "completion": "Print the completion script for bash, zsh or fish",
    "config": "Show each setting and where it came from",
    "doctor": "Check this machine, the settings and the model",
    "engine": "Show or install the llama.cpp that suits this machine",
    "eval": "Measure how many tasks a model solves",
    "feedback": "Rate a session",
    "map": "Print the repository's map",
    "mcp": "Add, list and remove MCP servers, or be one",
    "models": "List, pull and remove models",
    "search": "Search the code by words and by meaning",
    "serve": "Run the API and the dashboard",
    "sessions": "List, search, push or delete past sessions",
    "stats": "Show outcomes, tokens, speed and tool use",
    "train": "Turn verified sessions into a better model",
    "undo": "Take back the agent's last changes to files",
    "voice": "Talk to the agent, also over SSH",
    "worktrees": "List, apply or discard the work kept in worktrees",
}
"""Each command is the object `command` in the module of the same name."""
COMPLETING = "_KTHULU_COMPLETE"
"""The shell's completion script sets this variable."""


@contextmanager
def importing() -> Iterator[None]:
    """Pause the garbage collector, since imports make many objects and no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
