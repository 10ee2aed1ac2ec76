"""Lists the project's files, without what git ignores."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kthulu.protocol.errors import ToolError
from kthulu.runtime.folders import entries
from kthulu.workspace import git
from kthulu.workspace.changes.ignored import IgnoreRules
from kthulu.workspace.generated import CACHE_FOLDERS, SKIPPED_FOLDERS
from kthulu.workspace.guard import Guard
from kthulu.workspace.look_alike import folded

MAX_FILES = 500_000


def files_under(folder: Path, guard: Guard) -> list[str]:
    """Return sorted paths relative to `folder`, which is listed in full if it is itself ignored."""
    found: list[str] = []
    allowed: dict[str, bool] = {}
    for name in unignored_names(folder):
        path = os.path.join(folder, name)
        parent = os.path.dirname(path)
        if parent not in allowed:
            allowed[parent] = guard.may_read(Path(os.path.realpath(parent)))
        try:
            mode = os.lstat(path).st_mode if allowed[parent] and not guard.withholds(path) else 0
        except OSError:
            continue
        if stat.S_ISLNK(mode):
            if os.path.isfile(path) and guard.may_read(Path(os.path.realpath(path))):
                found.append(name)
        elif stat.S_ISREG(mode):
            found.append(name)
        elif stat.S_ISDIR(mode) and not os.path.samefile(path, folder):  # a nested repository
            found += (os.path.join(name, each) for each in files_under(Path(path), guard))
        if len(found) > MAX_FILES:
            raise ToolError(f"{folder} holds over {MAX_FILES:,} files. Give a narrower path.")
    return sorted(set(found))


def unignored_names(folder: Path) -> Iterable[str]:
    """List what is not ignored, with no guard's checks. A nested repository is one name."""
    return _known_to_git(folder) or _walk(str(folder), "", IgnoreRules())


def matching(names: list[str], patterns: Sequence[str], prefix: str = "") -> list[str]:
    """Keep the names that fit any glob and none that starts with `!`, with or without `prefix`."""
    wanted = [each for each in patterns if not each.startswith("!")]
    unwanted = _fitting(names, [each[1:] for each in patterns if each not in wanted], prefix)
    found = _fitting(names, wanted or ["**"], prefix) - unwanted
    return [name for name in names if name in found]


def _fitting(names: list[str], patterns: Sequence[str], prefix: str) -> set[str]:
    """A glob may hold `**` and `{a,b}`. One without a slash matches at any depth."""
    from wcmatch import glob

    readings = []
    for pattern in map(folded, patterns):
        anywhere = "" if "/" in pattern.rstrip("/") else "**/"
        pattern = anywhere + pattern.removeprefix("./") + ("**" if pattern.endswith("/") else "")
        # Web frameworks name folders like [id], which a pattern then means literally.
        readings += [pattern.replace("/**.", "/**/*."), pattern.replace("[", "[[]")]
    try:
        fits = glob.compile(readings, flags=glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB).match
    except Exception:  # the library does not export its class for this
        raise ToolError("That glob has over 500 alternatives. Use * in their place.") from None
    return {
        name for start in {"", prefix} if readings for name in names if fits(folded(start + name))
    }


def left_out(folder: Path, names: Sequence[str], guard: Guard) -> list[os.DirEntry[str]]:
    """Return the ignored entries and linked folders beside a folder's files, the nearest first."""
    parents = {
        str(p) for each in set(map(os.path.dirname, names)) for p in (Path(each) / "x").parents
    }
    known = {os.path.join(folder, each) for each in (*names, *parents)}
    nearest = sorted(parents | {"."}, key=lambda each: (len(Path(each).parts), each))[:2000]
    return [
        entry
        for each in nearest
        for entry in sorted(entries(folder / each), key=lambda entry: entry.name)
        if entry.path not in known
        and entry.name not in (".git", *CACHE_FOLDERS)
        and not guard.withholds(entry.path + "/" * os.path.isdir(entry))
        and (os.path.isfile(entry) or any(entries(entry)))
    ]


def tracked(folder: Path) -> list[Path]:
    """Return the files that git tracks."""
    return [folder / name for name in _known_to_git(folder, "-zc")]


def _known_to_git(folder: Path, which: str = "-zco") -> list[str]:
    names = git.rows_if_any(folder, "ls-files", which, "--exclude-standard")
    return [name.rstrip("/") for name in names]


def _walk(folder: str, prefix: str, rules: IgnoreRules) -> Iterator[str]:
    rules = rules.with_folder(os.fsencode(folder), [b".gitignore"])
    for entry in list(entries(folder)):
        is_folder = entry.is_dir(follow_symlinks=False)
        if entry.name in SKIPPED_FOLDERS or rules.ignores(os.fsencode(entry), is_folder=is_folder):
            continue
        if is_folder:
            yield from _walk(entry.path, f"{prefix}{entry.name}/", rules)
        else:
            yield prefix + entry.name
