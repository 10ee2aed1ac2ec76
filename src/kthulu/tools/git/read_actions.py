"""Git's read-only actions. The sandbox gives them a read-only project."""

import os
import shlex
from collections.abc import Awaitable, Callable, Sequence

from kthulu.protocol.text import one_line, well_formed
from kthulu.protocol.tool import Action, Output
from kthulu.tools.git.repository import Repository, display_name, literal, truncated

MAX_COMMITS = 500
# No program that the config names, and nothing from inside a submodule.
_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short", "--relative")


def status(repository: Repository, names: Sequence[str]) -> Action:
    async def text() -> str:
        position, entries = await repository.status(names, every=False)
        lines = truncated([f"{entry.code} {display_name(entry.name)}" for entry in entries])
        return "\n".join([position, *(lines or ["No changes."])])

    return _action(repository, ["status"], names, text)


def diff(repository: Repository, ref: str, names: Sequence[str], *, staged: bool) -> Action:
    async def text() -> str:
        base = await repository.revisions(ref) if ref else await repository.commit_id("HEAD")
        base = base or (await repository.read("hash-object", "-t", "tree", os.devnull)).strip()
        what = [*(["--cached"] if staged and ".." not in base else []), base, "--", *literal(names)]
        # Without the refresh git opens no file, so it does not trip over those that are covered.
        listing = ("-c", "diff.autoRefreshIndex=false", *_DIFF, "--name-only", "-z", "--no-renames")
        touched = filter(None, (await repository.read(*listing, *what)).split("\0"))
        denied = [f":(exclude,literal){name}" for name in touched if repository.withholds(name)]
        lines = [(await repository.read(*_DIFF, *what, *denied)).rstrip("\n") or "No differences."]
        if denied:
            lines.append("[Files that may not be read are left out.]")
        if not staged and ".." not in base:
            _, entries = await repository.status(names, every=False)
            if new := [display_name(entry.name) for entry in entries if entry.code == "??"]:
                lines.append(f"[Untracked, so not shown: {', '.join(truncated(new))}]")
        return "\n".join(lines)

    words = ["diff", *(["--staged"] if staged else []), *filter(None, [ref])]
    # A plain `git diff` is refused where it could show a denied file. This one cannot.
    judged = ["--name-only"] if repository.guard.no_read else []
    return _action(repository, words, names, text, judged)


def log(repository: Repository, ref: str, names: Sequence[str], count: int) -> Action:
    async def text() -> str:
        start = await repository.revisions(ref) if ref else await repository.commit_id("HEAD")
        if not start:
            return "There are no commits yet."
        options = ("--no-show-signature", "--no-patch", "--format=%h %as %an%d: %s")
        most = f"--max-count={min(max(count, 1), MAX_COMMITS)}"
        only = literal(names) if names else ()
        return (await repository.read("log", *options, most, start, "--", *only)).strip()

    return _action(repository, ["log", *filter(None, [ref])], names, text)


def branch(repository: Repository) -> Action:
    async def text() -> str:
        form = "--format=%(HEAD) %(refname:short) %(objectname:short) %(contents:subject)"
        lines = (await repository.read("branch", "--sort=-committerdate", form)).splitlines()
        return "\n".join(truncated(lines)) or (await repository.status([], every=False))[0]

    return _action(repository, ["branch"], [], text)


def _action(
    repository: Repository,
    words: Sequence[str],
    names: Sequence[str],
    text: Callable[[], Awaitable[str]],
    judged: Sequence[str] = (),
) -> Action:
    async def run() -> Output:
        found = await text() or "Nothing matches."
        # Or a misspelt path would pass for a file without changes.
        gone = [name for name in names if not os.path.lexists(repository.root / name)]
        if unknown := [display_name(name) for name in gone if name not in found]:
            listed = ", ".join(truncated(unknown))
            found += f"\n[No such file now: {listed}. Paths are not patterns.]"
        return Output(well_formed(found))

    command = shlex.join(["git", *words, *judged, *(["--", *names] if names else [])])
    summary = one_line(well_formed(" ".join([*words, *names])))
    paths = tuple(repository.root / name for name in names or ["."])
    return Action("read", summary, run, paths, well_formed(command).replace("\0", ""))
