"""Works out, before a command runs, the files that git or a package manager would change.

Neither stops cleanly at a file that it may not write, so afterwards is too late to ask.
"""

import asyncio
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kthulu.config.project import folders_to_repo_root, read_text, repo_root
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line
from kthulu.runtime import programs
from kthulu.workspace import git, git_fifos, read_only
from kthulu.workspace.changes.command_paths import written_paths
from kthulu.workspace.guard import Guard
from kthulu.workspace.protected import git_folders
from kthulu.workspace.shell import Shell
from kthulu.workspace.shell_syntax import SimpleCommand, parse

GIT_TIMEOUT_SECONDS = 30
_CHECKING_OUT = {"stash", "switch", "checkout", "restore", "reset", "merge", "rebase", "pull"}
_CHECKING_OUT |= {"cherry-pick", "revert"}
_DISCARDING = r"-f|--(force|hard|merge|keep|discard-changes|abort|skip|autostash)"
_TAKING_A_VALUE = r"-[a-z]*m|-[bBcCX]|--(message|create|force-create|orphan)"
_DIFF = ("diff", "--name-only", "--no-renames", "-z")
_SHOW = ("show", "--format=", "--name-only", "--no-renames", "-z")
_INSTALLING = r"i|ci|install|add|remove|rm|un|uninstall|up|update|upgrade|dedupe|link|prune"
_PACKAGE_MANAGERS = {
    "npm": (_INSTALLING, ("package-lock.json", "package.json")),
    "pnpm": (_INSTALLING, ("pnpm-lock.yaml", "pnpm-workspace.yaml")),
    "yarn": (f"{_INSTALLING}|", ("yarn.lock", "package.json")),
    "bun": (_INSTALLING, ("bun.lock", "bun.lockb", "package.json")),
    "uv": ("add|remove|lock|sync|pip", ("uv.lock", "pyproject.toml")),
    "poetry": ("add|remove|lock|install|update", ("poetry.lock",)),
    "cargo": (r"(?!fmt|new|init|search|--version).+", ("Cargo.lock", "Cargo.toml")),
    "go": ("get|mod|work", ("go.work", "go.mod")),
}
"""For each, the verbs that write at the top of a workspace, and the files that mark that top."""
_MANIFESTS = ("package.json", "pyproject.toml", "Cargo.toml")


async def predicted_changes(command: str, guard: Guard, shell: Shell) -> list[Path]:
    """Return paths that the command may change. What a script does is not seen."""
    found = [Path(path) for path in sorted(written_paths(command, guard).paths)]
    for part, folder in _with_folders(command, guard.root):
        name, *rest = part.texts
        if name != "git" and not read_only.command_only_reads(part, [folder], guard):
            found.append(folder)
        verbs, marks = _PACKAGE_MANAGERS.get(os.path.basename(name), ("", ()))
        if any(re.fullmatch(verbs, word) for word in rest or [""]):
            locks = (each / mark for each in folders_to_repo_root(folder) for mark in marks)
            found += list(filter(_marks_the_top, locks))[:1]
    return [*await _changed_by_git(command, guard.root, shell), *found]


async def git_obstacle(command: str, guard: Guard, shell: Shell) -> str:
    """Return why the sandbox would stop the command's git half-way, or an empty string."""
    paths = await _changed_by_git(command, guard.root, shell) if shell.confined else []
    paths = paths and await asyncio.to_thread((await shell.sandbox()).read_only_among, paths)
    names = one_line(", ".join(map(guard.show, paths)), 300)
    return names and f"git may change {names}, which commands may not write"


async def _changed_by_git(command: str, root: Path, shell: Shell) -> list[Path]:
    """Return the files that the line's git commands may write or delete."""
    found: list[Path] = []
    fetches = False
    for part, folder in _with_folders(command, root):
        name, *rest = part.texts
        while rest and rest[0].startswith("-"):
            folder = _entered(folder, "".join(rest[1:2])) if rest[0] == "-C" else folder
            rest = rest[2 if rest[0] in ("-c", "-C") else 1 :]
        if os.path.basename(name) != "git" or not rest:
            continue
        verb, *arguments = rest
        fetches |= verb in ("fetch", "pull")
        if verb == "worktree":
            found += _worktree_paths(arguments, folder)
        elif verb in _CHECKING_OUT:
            unknown = fetches or not all(word.known for word in part.words)
            for query in _queries(verb, arguments, folder, unknown):
                found += await _listed(shell, folder, query)
    return list(dict.fromkeys(found))


def _queries(
    verb: str, arguments: list[str], folder: Path, unknown: bool
) -> Iterator[tuple[str, ...]]:
    """Yield git commands that list what one call may change. A name may be a commit or a path."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    words, paths = arguments[:end], arguments[end + 1 :]
    names = [
        "@{-1}" if word == "-" else word.removeprefix("--source=")
        for before, word in zip(["", *words], words, strict=False)
        if not re.match(r"-(?!$|-source=)", word) and not re.fullmatch(_TAKING_A_VALUE, before)
    ]
    discards = any(re.fullmatch(_DISCARDING, word) for word in words)
    only_index = verb == "restore" and "--staged" in words and "--worktree" not in words
    if only_index or (verb == "reset" and not discards):
        return
    if verb == "stash":
        yield from _stash_queries(names, words, paths)
    elif verb == "pull" or (unknown and (names or paths or verb in ("merge", "rebase"))):
        yield ("ls-files", "-z", "--full-name", ":/")
    elif verb in ("cherry-pick", "revert"):
        yield (*_SHOW, *names, "--") if names else (*_DIFF, "HEAD")
    elif verb == "restore" or paths or (verb == "checkout" and names[1:]):
        yield (*_DIFF, *names, *arguments[end:])  # diff tells commits from paths as these do
    else:
        if discards:
            yield (*_DIFF, "HEAD")
        for name in names or (["@{upstream}"] if verb in ("merge", "rebase") else []):
            yield (*_DIFF, f"HEAD{'...' if verb == 'merge' else '..'}{_commit(folder, name)}", "--")
            if verb == "checkout":
                yield (*_DIFF, "--", name)


def _commit(folder: Path, name: str) -> str:
    """Return the name, or the remote branch that `git switch` would take it to mean."""
    patterns = (f"refs/heads/{name}", f"refs/remotes/*/{name}")
    return git.answer(folder, "for-each-ref", "--count=1", "--format=%(refname)", *patterns) or name


def _stash_queries(
    names: list[str], words: list[str], paths: list[str]
) -> Iterator[tuple[str, ...]]:
    action, *rest = names or ["push"]
    if action in ("push", "save"):
        paths = [*paths, *(rest if action == "push" else ())] or [":/"]
        yield (*_DIFF, "HEAD", "--", *paths)
        if any(re.fullmatch(r"-[a-z]*[ua][a-z]*|--include-untracked|--all", w) for w in words):
            ignoring = () if {"-a", "--all"} & set(words) else ("--exclude-standard",)
            yield ("ls-files", "-z", "--full-name", "--others", *ignoring, "--", *paths)
    elif action in ("pop", "apply", "branch"):
        which = rest[1:] if action == "branch" else rest
        yield ("stash", "show", "--include-untracked", *_DIFF[1:], *which)


def _worktree_paths(arguments: list[str], folder: Path) -> Iterator[Path]:
    action, *names = [word for word in arguments if not word.startswith("-")] or [""]
    for name in names if action in ("add", "remove", "move") else ():
        yield (tree := _entered(folder, name))
        if action == "remove":
            yield from (own / "commondir" for own in git_folders(tree)[:1])


def _marks_the_top(path: Path) -> bool:
    """Return whether it is a lock file, or a manifest that declares a workspace."""
    if path.name not in _MANIFESTS:
        return os.path.exists(path)
    with suppress(KthuluError):
        return bool(re.search(r'(?m)"workspaces"\s*:|^\[(tool\.uv\.)?workspace', read_text(path)))
    return False


def _with_folders(command: str, folder: Path) -> Iterator[tuple[SimpleCommand, Path]]:
    """Yield each command of a line, with the folder that the `cd`s before it lead to."""
    for part in parse(command).parts:
        if part.texts[:1] == ["cd"]:
            folder = _entered(folder, part.texts[-1])
        elif part.words:
            yield part, folder


def _entered(folder: Path, written: str) -> Path:
    return Path(os.path.realpath(folder / os.path.expanduser(written)))


async def _listed(shell: Shell, folder: Path, query: tuple[str, ...]) -> list[Path]:
    """Run git in the sandbox, since comparing files runs the repository's filters."""
    program = programs.program("git")
    if program is None or (await shell.sandbox()).backend is None:
        return []
    command = [program, "-C", str(folder), "-c", "diff.relative=false", *query]
    process = await shell.spawn(command, read_only=True)
    output = b""
    try:
        with suppress(TimeoutError), git_fifos.unblocking(folder):
            output, _ = await asyncio.wait_for(process.communicate(b""), GIT_TIMEOUT_SECONDS)
    finally:
        await shell.end(process)
    top = repo_root(folder)
    return [top / name for name in os.fsdecode(output).split("\0") if name]
