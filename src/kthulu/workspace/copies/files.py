"""Copying, reading and writing single files, where a command may have planted links or pipes.

This process is not sandboxed, so following a link here could reach what no command can.
"""

import fcntl
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

MAX_REWRITTEN_BYTES = 1 << 20
_FICLONE = 0x40049409
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def open_regular(path: str | Path, folder: int | None = None) -> BinaryIO:
    """Open a file to read. Raises FileNotFoundError for a link, folder, pipe or device."""
    if not stat.S_ISREG(os.lstat(path, dir_fd=folder).st_mode):
        raise FileNotFoundError(path)
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb", 0)


def copy_file(
    source: str | Path, target: str | Path, rewrite: Callable[[bytes], bytes] | None = None
) -> None:
    """Copy a regular file with its mode and times. `rewrite` is applied only to a small one."""
    with open_regular(source) as original:
        status = os.fstat(original.fileno())
        if rewrite and status.st_size <= MAX_REWRITTEN_BYTES:
            with open(target, "xb") as copy:
                copy.write(rewrite(original.read()))
        else:
            _clone(original, target)
    os.chmod(target, stat.S_IMODE(status.st_mode) & 0o777)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def copy_files(
    source: Path,
    target: Path,
    names: Iterable[str],
    link_target: Callable[[Path], str] = os.readlink,
) -> Iterator[str]:
    """Copy the named files and symbolic links, and yield each name once it is copied."""
    for parent, group in groupby(names, os.path.dirname):
        if (source / parent).resolve() != source / parent:
            continue
        for name in group:
            is_link = os.path.islink(source / name)
            if is_link or os.path.isfile(source / name):
                (target / parent).mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):  # the user has just deleted it
                    if is_link:
                        os.symlink(link_target(source / name), target / name)
                    else:
                        copy_file(source / name, target / name)
                    yield name


def _clone(original: BinaryIO, target: str | Path) -> None:
    """Share the file's blocks where the file system can (APFS, Btrfs, XFS, ZFS), or copy them."""
    if sys.platform == "darwin":
        import ctypes

        current_folder = -2  # AT_FDCWD
        clone = ctypes.CDLL(None).fclonefileat
        if clone(original.fileno(), current_folder, os.fsencode(target), 0) == 0:
            return
    with open(target, "xb") as copy:
        try:
            fcntl.ioctl(copy, _FICLONE, original.fileno())
        except OSError:
            shutil.copyfileobj(original, copy)


def open_inside(top: Path, path: Path) -> BinaryIO:
    """Open a regular file under `top` to read, through no link."""
    with _parent(top, path, create=False) as folder:
        return open_regular(path.name, folder)


def write_inside(top: Path, path: Path, data: bytes | None) -> None:
    """Replace a file under `top`, or remove it for None. Whatever is in the way is removed."""
    if data is None:
        with suppress(FileNotFoundError), _parent(top, path, create=False) as folder:
            _remove(path.name, folder)
        return
    with _parent(top, path, create=True) as folder:
        old_mode = _remove(path.name, folder)
        executable = old_mode & 0o100 if stat.S_ISREG(old_mode) else data.startswith(b"#!")
        flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666
        with open(os.open(path.name, flags, mode, dir_fd=folder), "wb") as file:
            file.write(data)


@contextmanager
def _parent(top: Path, path: Path, *, create: bool) -> Iterator[int]:
    """Open each folder on the way down, so that a running command cannot swap one for a link."""
    folder = os.open(top, _OPEN_FOLDER)
    try:
        for name in path.parent.relative_to(top).parts:
            if not stat.S_ISDIR(_mode(name, folder)):
                if not create:
                    raise FileNotFoundError(name)
                _remove(name, folder)
                os.mkdir(name, dir_fd=folder)
            above, folder = folder, os.open(name, _OPEN_FOLDER, dir_fd=folder)
            os.close(above)
        yield folder
    finally:
        os.close(folder)


def _remove(name: str, folder: int) -> int:
    """Remove whatever has this name, and return the mode that it had."""
    mode = _mode(name, folder)
    if stat.S_ISDIR(mode):
        shutil.rmtree(name, dir_fd=folder)
    elif mode:
        os.unlink(name, dir_fd=folder)
    return mode


def _mode(name: str, folder: int) -> int:
    try:
        return os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return 0
