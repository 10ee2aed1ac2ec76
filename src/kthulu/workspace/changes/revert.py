"""Reverts changes while keeping whatever else has happened to the files."""

import errno
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from kthulu.protocol.errors import ToolError
from kthulu.workspace.changes.attributes import AttributeTable
from kthulu.workspace.changes.objects import UNSAVED, Change, DamagedError, Entry, Objects
from kthulu.workspace.changes.text_diff import MAX_TEXT_BYTES, merge
from kthulu.workspace.files import write_bytes
from kthulu.workspace.generated import CACHE_FOLDERS

CHANGED_SINCE = "it was changed afterwards"
DAMAGED = "its saved copy is damaged"
NOT_SAVED = "checkpoints hold no copy of it"
IN_USE = "it is in use by"
_DATABASE_PART = re.compile(r"-(wal|shm|journal)$")


@dataclass
class Reversal:
    """Describes what reverting some changes does. Reverting its own `changes` redoes them."""

    changes: list[Change] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    """This says why each of the other paths stays as it is."""
    partial: dict[str, str] = field(default_factory=dict)
    """This says why each of these paths in `changes` goes only part of the way back."""
    planned_ns: int = field(default_factory=time.time_ns, compare=False)


def plan(
    objects: Objects, changes: Sequence[Change], look: Callable[[str], Entry | None], force: bool
) -> Reversal:
    """Plans a revert, and changes no project file. `look` saves what is at a path now."""
    by_path: dict[str, list[Change]] = {}
    for change in changes:
        by_path.setdefault(change.path, []).append(change)
    reversal = Reversal()
    gone = {path.casefold() for path, each in by_path.items() if each[0].before is None}
    for path, each in by_path.items():
        now = look(path)
        try:
            wanted = _wanted(objects, each, now, force)
        except (_LeftError, DamagedError) as error:
            why = str(error) if isinstance(error, _LeftError) else DAMAGED
            if not (wanted := _before_last_command(each, now)):
                reversal.left[path] = why
                continue
            reversal.partial[path] = why
        if wanted and now and path.casefold() in gone and not _is_listed(path):
            now = None  # where case is ignored, `foo` answers for `Foo` and is about to go
        if wanted != now:
            reversal.changes.append(Change(path, now, wanted, all(c.in_place for c in each)))
    return reversal


def skip_open_files(reversal: Reversal) -> None:
    """Moves the files that a program is writing to `left`, since its later writes would be lost.

    An SQLite database and its journals stay or go together.
    """
    files = [change for change in reversal.changes if not change.is_folder]
    groups = {change.path: _DATABASE_PART.sub("", change.path) for change in files}
    why = {_DATABASE_PART.sub("", path): reason for path, reason in reversal.left.items()}
    why |= _writers({groups[c.path] for c in files if c.before or groups[c.path] != c.path})
    reversal.left |= {path: why[group] for path, group in groups.items() if group in why}
    reversal.changes = [c for c in reversal.changes if c.path not in reversal.left]


def skip_saved_since(reversal: Reversal) -> None:
    """Moves the files that were saved after planning to `left`, since no copy of them exists."""
    for change in reversal.changes:
        with suppress(OSError):
            status = os.lstat(change.path)
            is_newer = reversal.planned_ns <= status.st_mtime_ns <= time.time_ns()
            if is_newer and not stat.S_ISDIR(status.st_mode):
                reversal.left[change.path] = CHANGED_SINCE
    reversal.changes = [c for c in reversal.changes if c.path not in reversal.left]


def apply(objects: Objects, reversal: Reversal, attributes: AttributeTable | None = None) -> None:
    """Applies a plan; what fails moves to `left`. It raises on a full disk, and can be rerun."""
    ordered = sorted(reversal.changes, key=lambda change: change.path)
    failed: set[str] = set()

    def create(change: Change) -> None:
        _create(objects, change, attributes)

    for step, changes in ((_remove, ordered[::-1]), (create, ordered), (_chmod, ordered[::-1])):
        for change in changes:
            try:
                if change.path not in failed:
                    step(change)
            except DamagedError:
                failed.add(change.path)
                reversal.left[change.path] = DAMAGED
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                failed.add(change.path)
                if error.errno != errno.ENOTEMPTY:
                    reversal.left[change.path] = (error.strerror or str(error)).lower()
                elif change.after is not None:
                    reversal.left[change.path] = "it is a folder with other files in it"
    reversal.changes = [change for change in ordered if change.path not in failed]


class _LeftError(Exception):
    pass


def _wanted(
    objects: Objects, changes: list[Change], now: Entry | None, force: bool
) -> Entry | None:
    first = changes[0].before
    if now == first:
        return now
    if any(entry and entry.mode == UNSAVED for entry in (first, now)):
        raise _LeftError(NOT_SAVED)
    if force:
        return first
    for change in reversed(changes):
        before, after = change.before, change.after
        if now in (before, after):
            now = before
        elif not change.is_saved:
            raise _LeftError(NOT_SAVED)
        elif now and after and now.is_folder and after.is_folder:
            now = now if before and before.is_folder else before
        elif now and before and after and now.is_file and before.is_file and after.is_file:
            mode = before.mode if now.mode == after.mode else now.mode
            now = Entry(mode, _merge(objects, after.id, now.id, before.id, change.in_place))
        else:
            raise _LeftError(CHANGED_SINCE)
    if now and now.mode == UNSAVED:
        raise _LeftError(NOT_SAVED)
    return now


def _before_last_command(changes: list[Change], now: Entry | None) -> Entry | None:
    """Returns the version that the latest command replaced, if nobody has changed the file since.

    A conflict earlier in the turn must not keep what that command destroyed from coming back.
    """
    last = changes[-1]
    return last.before if last.after == now and last.is_saved and not last.in_place else None


def _merge(objects: Objects, base: str, ours: str, theirs: str, is_edit: bool) -> str:
    if ours in (base, theirs):
        return theirs
    if theirs == base:
        return ours
    if any(objects.is_large(id, MAX_TEXT_BYTES) for id in (base, ours, theirs)):
        raise _LeftError(CHANGED_SINCE)
    after, now, before = map(objects.get, (base, ours, theirs))
    # A file that only ever grows is a log, and its writer may be anyone.
    grows = not is_edit and now.startswith(after) and after.startswith(before)
    data = None if grows else merge(after, now, before)
    if data is None:
        raise _LeftError(CHANGED_SINCE)
    return objects.put(data)


def _writers(paths: Collection[str]) -> dict[str, str]:
    import psutil

    found = {}
    for process in psutil.process_iter() if paths else ():
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                # Only Linux says how a file was opened.
                if file.path in paths and getattr(file, "mode", "w") != "r":
                    found[file.path] = f"{IN_USE} {process.name()} (process {process.pid})"
    return found


def _is_listed(path: str) -> bool:
    folder, name = os.path.split(path)
    with suppress(OSError):
        return name in os.listdir(folder)
    return True


def _remove(change: Change) -> None:
    path, now, wanted, _ = change
    if now is None or (wanted and wanted.is_folder == now.is_folder):
        return
    with _writable(os.path.dirname(path)), suppress(FileNotFoundError):
        # Python would import a folder that holds only its cache as an empty package.
        left = os.listdir(path) if now.is_folder and not os.path.islink(path) else []
        for name in left if CACHE_FOLDERS.issuperset(left) else ():
            shutil.rmtree(os.path.join(path, name), ignore_errors=True)
        (os.rmdir if now.is_folder else os.unlink)(path)


def _create(objects: Objects, change: Change, attributes: AttributeTable | None) -> None:
    path, now, wanted, in_place = change
    if wanted is None or (wanted.is_folder and now and now.is_folder):
        return
    parent = os.path.dirname(path)
    with _writable(parent):
        os.makedirs(parent, exist_ok=True)
        if wanted.is_folder:
            os.mkdir(path, 0o700)
            _set_owner(path, os.stat(parent))
            if attributes:
                attributes.restore(path, path, wanted)
        elif now and now.is_file and wanted.is_file and (in_place or now.id == wanted.id):
            if now.id != wanted.id:
                try:
                    write_bytes(Path(path), objects.get(wanted.id))
                except ToolError as error:
                    raise OSError(str(error)) from None
            os.chmod(path, stat.S_IMODE(wanted.mode))
        else:
            _replace(path, wanted, objects, attributes)


def _replace(path: str, wanted: Entry, objects: Objects, attributes: AttributeTable | None) -> None:
    """Writes a new file, since writing into the old one would reach its other hard links."""
    parent = os.path.dirname(path)
    partial = os.path.join(parent, f".kthulu-{os.urandom(6).hex()}.tmp")
    try:
        if (link := objects.link(wanted.id)) and _linked(link, partial):
            os.chmod(partial, stat.S_IMODE(wanted.mode))
            os.replace(partial, path)
            return
        if wanted.is_file:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.writelines(objects.read(wanted.id))
        else:
            os.symlink(objects.get(wanted.id), partial)
        owner = os.lstat(path if os.path.lexists(path) else parent)
        # Root owns what its command put there. Had it owned the original, that is on record.
        _set_owner(partial, os.lstat(parent) if attributes and owner.st_uid == 0 else owner)
        if attributes:
            attributes.restore(partial, path, wanted)
        if wanted.is_file:
            os.chmod(partial, stat.S_IMODE(wanted.mode))
        other = attributes and attributes.other_name(partial, path, wanted)
        if other and _linked(other, f"{partial}.link"):
            os.replace(f"{partial}.link", partial)
        os.replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


def _linked(source: str, target: str) -> bool:
    """Makes a hard link, and returns False where none can be made, as across mounts."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        return False
    return True


def _chmod(change: Change) -> None:
    """Sets a folder's mode. That comes last, since the folder may have been read-only."""
    if change.after and change.after.is_folder:
        os.chmod(change.path, stat.S_IMODE(change.after.mode))


def _set_owner(path: str, owner: os.stat_result) -> None:
    """Keeps root in a container from coming to own the user's files."""
    with suppress(OSError):
        os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


@contextmanager
def _writable(folder: str) -> Iterator[None]:
    if os.path.realpath(folder) != folder:
        raise OSError("a link has taken the place of a folder above it")
    if not os.path.isdir(folder) or os.access(folder, os.W_OK):
        yield
        return
    mode = stat.S_IMODE(os.stat(folder).st_mode)
    os.chmod(folder, mode | stat.S_IRWXU)
    try:
        yield
    finally:
        os.chmod(folder, mode)
