"""Git: status, diff, log, commit and branch, in the sandbox."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from kthulu.protocol.events import Event, ToolResult
from kthulu.protocol.extension import Context
from kthulu.protocol.tool import Action, Tool, define
from kthulu.services import Services


def create(services: Services) -> list[Tool]:
    return [Git(services)]


class Arguments(Struct):
    action: Literal["status", "diff", "log", "commit", "branch"]
    paths: tuple[str, ...] = ()
    ref: Annotated[str, Meta(description="A commit, A..B, or the branch to switch to")] = ""
    message: str = ""
    staged: bool = False
    count: int = 20


class Git(Tool):
    definition = define(
        "Git",
        "Status, diff, log, commit, branch. commit takes only paths or, with none, the files "
        "that you changed. branch lists them, or switches to ref and creates it if need be.",
        Arguments,
    )
    arguments = Arguments
    argument_aliases = (
        dict.fromkeys(("command", "subcommand", "operation"), "action")
        | dict.fromkeys(("path", "file", "files", "file_path", "file_paths"), "paths")
        | dict.fromkeys(("name", "branch", "branch_name", "revision", "rev", "target"), "ref")
        | dict.fromkeys(("n", "limit", "max_count"), "count")
        | {"cached": "staged", "msg": "message", "commit_message": "message"}
    )

    def __init__(self, services: Services) -> None:
        self._services = services

    async def prepare(self, arguments: Arguments, context: Context) -> Action:
        """Give each action its equivalent command, so that rules about Bash hold for it."""
        from kthulu.tools.git import read_actions, write_actions
        from kthulu.tools.git.repository import Repository

        repository, ref = Repository(self._services.workspace), arguments.ref.strip()
        names = [repository.name(path) for path in arguments.paths if path]
        match arguments.action:
            case "status":
                return read_actions.status(repository, names)
            case "diff":
                return read_actions.diff(repository, ref, names, staged=arguments.staged)
            case "log":
                return read_actions.log(repository, ref, names, arguments.count)
            case "branch" if ref:
                return await write_actions.switch(repository, ref)
            case "branch":
                return read_actions.branch(repository)
            case "commit":
                own = {} if names else self._changed(context.state.events)
                return await write_actions.commit(repository, arguments.message, names, own)

    def _changed(self, events: Sequence[Event]) -> Mapping[str, str | None]:
        """Return the blob id that the agent left in each file that it changed, by absolute path."""
        if self._services.settings.checkpoints.enabled:
            return self._services.changed_files(events)
        edits = (event for event in events if isinstance(event, ToolResult) and event.diff)
        return {path: None for edit in edits for path in edit.seen}
