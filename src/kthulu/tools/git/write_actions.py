"""Commit, and switching to a branch. The user's hooks run, in the sandbox."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import PurePath
from subprocess import CompletedProcess

from kthulu.protocol.errors import ToolError
from kthulu.protocol.text import one_line, well_formed
from kthulu.protocol.tool import Action, Output
from kthulu.tools.git.repository import Repository, StatusEntry, display_name, literal, truncated
from kthulu.workspace.predicted_changes import git_obstacle

MAX_MESSAGE_LENGTH = 20_000


async def commit(
    repository: Repository, message: str, names: Sequence[str], own: Mapping[str, str | None]
) -> Action:
    """Commit the named files or, with none named, the agent's `own`."""
    message = well_formed(message).strip()
    if not message or "\0" in message or len(message) > MAX_MESSAGE_LENGTH:
        raise ToolError(
            f"A commit needs a message: text of up to {MAX_MESSAGE_LENGTH:,} characters."
        )
    _, entries = await repository.status(names, every=True)
    chosen = _named(repository, entries, names) if names else _own(repository, entries, own)
    for entry in chosen:
        if entry.code == "D " and (repository.root / entry.name).is_file():
            raise ToolError(
                f"{display_name(entry.name)} is staged as deleted but is still there, so "
                "committing it by name would add it again. Use `git commit` in Bash."
            )
    files = [entry.name for entry in chosen]
    new = [entry.name for entry in chosen if entry.code == "??"]

    async def on(these: Sequence[str], *arguments: str) -> CompletedProcess[str]:
        from_input = ("--pathspec-from-file=-", "--pathspec-file-nul")
        stdin = "\0".join(literal(these))
        return await repository.run(*arguments, *from_input, changes=True, stdin=stdin)

    async def run() -> Output:
        committed = False
        try:
            if new and (added := await on(new, "add", "--intent-to-add")).returncode:
                return _report(repository, added, "Nothing was committed.")
            # --only leaves what is staged for other files as it is, and refuses during a merge.
            done = await on(files, "commit", "--only", "--quiet", f"--message={message}")
            committed = done.returncode == 0
        finally:
            # After a commit, the index lacks what a hook reformatted. Otherwise it is put back.
            if settle := files if committed else new:
                await asyncio.shield(on(settle, "reset", "--quiet"))
        result = await _commit_summary(repository) if committed else "Nothing was committed."
        return _report(repository, done, result)

    steps = [["git", "add", "--", *truncated(new)]] if new else []
    steps.append(["git", "commit", "-m", message, "--", *truncated(files)])
    return _action(f"commit {one_line(message, 80)}", run, steps)


async def switch(repository: Repository, name: str) -> Action:
    fit = not name.startswith("-") and name.isprintable() and len(name) < 250 and name != "@"
    if not fit or (await repository.run("check-ref-format", f"refs/heads/{name}")).returncode:
        raise ToolError(f"{one_line(name)!r} cannot name a branch. Use one like fix/login-form.")
    steps, how = [["git", "switch", name]], ["--no-guess", "--", name]
    if not await repository.commit_id(f"refs/heads/{name}"):
        remote = await repository.commit_id(f"refs/remotes/origin/{name}")
        # Tracking would be written to git's config, which the sandbox keeps read-only.
        how = ["--no-track", f"--create={name}", *filter(None, [remote])]
        steps.insert(0, ["git", "branch", name])

    async def run() -> Output:
        if reason := await git_obstacle(shlex.join(steps[-1]), repository.guard, repository.shell):
            raise ToolError(f"Not run: {reason}. Ask the user to switch.")
        done = await repository.run("switch", "--no-overwrite-ignore", *how, changes=True)
        return _report(repository, done, "")

    return _action(f"branch {name}", run, steps)


def _named(
    repository: Repository, entries: list[StatusEntry], names: Sequence[str]
) -> list[StatusEntry]:
    covered = {str(each) for e in entries for each in (PurePath(e.name), *PurePath(e.name).parents)}
    if idle := [display_name(name) for name in names if name not in covered]:
        raise ToolError(
            f"Nothing was committed: git sees no change in {', '.join(idle)}. Leave out what is "
            "unchanged, ignored or missing."
        )
    return entries


def _own(
    repository: Repository, entries: list[StatusEntry], own: Mapping[str, str | None]
) -> list[StatusEntry]:
    """Return the agent's uncommitted files. Changes after its version was committed are not its."""
    found = [
        e for e in entries if own.get(str(repository.root / e.name), e.committed) != e.committed
    ]
    if not found:
        raise ToolError(
            "Nothing was committed: none of your changes is uncommitted. To commit other files, "
            "name them in paths."
        )
    return found


async def _commit_summary(repository: Repository) -> str:
    """Describe the commit as it was made, since a hook may have changed its message or files."""
    options = ("-1", "-z", "--name-status", "--no-renames", "--no-show-signature", "--root")
    stdout = await repository.read("log", *options, "--relative", "--format=Committed %h%d: %s")
    title, *rest = stdout.split("\0")
    pairs = zip(rest[::2], rest[1::2], strict=False)
    files = [f"{code.strip()} {display_name(name)}" for code, name in pairs]
    return "\n".join([title, *truncated(files)])


def _report(repository: Repository, done: CompletedProcess[str], result: str) -> Output:
    lines = [done.stdout.strip(), done.stderr, result]
    if done.returncode and (blocked := repository.shell.blocked("git", done.stderr, failed=True)):
        lines.append(blocked.note)
    lines.append(repository.shell.restore_note())
    return Output(well_formed("\n".join(filter(None, lines))), is_error=done.returncode != 0)


def _action(summary: str, run: Callable[[], Awaitable[Output]], steps: list[list[str]]) -> Action:
    return Action("execute", summary, run, command=well_formed(" && ".join(map(shlex.join, steps))))
