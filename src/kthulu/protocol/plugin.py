"""All that a plugin imports, as `from kthulu import plugin`. These names are kept stable."""

from pathlib import Path
from typing import Protocol

from kthulu.protocol.errors import KthuluError, ToolError
from kthulu.protocol.extension import (
    Command,
    Context,
    Continue,
    Deny,
    Extension,
    Grant,
    Halt,
    Revise,
)
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action, Output, Tool, define

__all__ = [
    "Action",
    "Command",
    "Context",
    "Continue",
    "Deny",
    "Extension",
    "Grant",
    "Halt",
    "KthuluError",
    "Output",
    "Project",
    "Revise",
    "Tool",
    "ToolCall",
    "ToolError",
    "define",
]


class Project(Protocol):
    """The session's files and commands, within the limits that the model has."""

    @property
    def root(self) -> Path: ...

    def readable(self, path: str) -> Path:
        """Returns the real, absolute path, or raises ToolError if the model may not read it."""

    def writable(self, path: str) -> Path:
        """Returns the real, absolute path, or raises ToolError if the model may not change it."""

    async def run(self, command: str, seconds: float = 120) -> Output:
        """Runs a command in the sandbox. Name it in the action, for rules and hooks to judge."""
