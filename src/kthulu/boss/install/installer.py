"""Tries the builds that suit the machine in turn, and switches to the first that passes its test.

Until that one rename, everything happens in a work folder that no engine runs from.
"""

import os
import shutil
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from pathlib import Path

import msgspec

from kthulu.boss.engines import installed
from kthulu.boss.engines.installed import PROGRAM, RECORD, Record
from kthulu.boss.hardware import GIB, Machine
from kthulu.boss.install import download, smoke_test
from kthulu.boss.install.builds import Build
from kthulu.boss.install.unpack import Unpacker
from kthulu.config.home import home, private_folder, write_private
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Emit, Notice, Progress
from kthulu.protocol.text import size
from kthulu.runtime import locks

COMPILE_SPACE = GIB


class DeclinedError(KthuluError):
    """The download was not agreed to."""


def question(build: Build) -> str:
    download_size = size(sum(each.size for each in build.archives))
    origin, record = download.origin(build.archives[0]), build.record
    what = f"llama.cpp b{record.release} for {installed.BACKENDS[record.backend]}"
    if not record.compiled:
        return f"Download {what} ({download_size}) from {origin}?"
    cost = "about 10 CPU minutes" if record.backend in ("cpu", "metal") else "up to an hour"
    return f"Compile {what}? That downloads {download_size} from {origin} and takes {cost}."


async def install(
    builds: Sequence[Build], machine: Machine, emit: Emit, confirm: Callable[[str], Awaitable[bool]]
) -> Record:
    """Install the first build that works, unless one of them is installed and works."""
    async with _install_lock(emit):
        existing = installed.record()
        if existing and any(existing == each.record for each in builds):
            with suppress(KthuluError), _work_folder() as work:
                log = _log(existing, "test")
                await smoke_test.check(installed.path(), existing.backend, machine, work, log, emit)
                return existing
        failures = []
        for build in _without_downgrades(builds, existing):
            if build.unmet_requirement:
                failures.append(f"{build.record}: {build.unmet_requirement}")
                continue
            for failure in failures:
                emit(Notice(f"Skipped {failure}", "warning"))
            failures.clear()
            if not await confirm(asked := question(build)):
                raise DeclinedError(f"{asked} Nothing was installed. Add --yes to agree.")
            try:
                await _install(build, machine, emit)
                return build.record
            except KthuluError as error:
                failures.append(f"{build.record}: {error}")
            except OSError as error:
                where = f": {error.filename}" if error.filename else ""
                cure = "`kthulu doctor` may say why."
                failures.append(f"{build.record}: {error.strerror or error}{where}. {cure}")
    raise KthuluError("\n  ".join(["No engine was installed; the present one stays.", *failures]))


def is_busy() -> bool:
    return locks.is_held(installed.folder() / "lock")


async def remove(emit: Emit) -> int:
    """Remove the engine and unfinished downloads, and return the bytes freed."""
    async with _install_lock(emit):
        files = (each for each in installed.folder().rglob("*") if not each.is_symlink())
        freed = sum(each.stat().st_size for each in files if each.is_file())
        _delete(installed.path().parent)  # first, so that nobody starts half an engine
        _delete_all_but()
    return freed


def _without_downgrades(builds: Sequence[Build], existing: Record | None) -> Sequence[Build]:
    """Drop backends worse than the installed one, so that a failed update keeps CUDA."""
    backends = [each.record.backend for each in builds]
    if existing is None or existing.mismatch() or existing.backend not in backends:
        return builds
    return builds[: len(backends) - backends[::-1].index(existing.backend)]


async def _install(build: Build, machine: Machine, emit: Emit) -> None:
    record, folder = build.record, installed.folder()
    with _work_folder() as work:
        if record.compiled and (free := shutil.disk_usage(work).free) < COMPILE_SPACE:
            raise KthuluError(
                f"Compiling needs {size(COMPILE_SPACE)} in {folder}, and {size(free)} is free. "
                "Free some space, or set KTHULU_HOME to a larger disk."
            )
        write_private(log := _log(record, "build"), b"")
        unpacker, staged = Unpacker(log, emit), work / "engine"
        for each in build.archives:
            archive = await download.fetch(each, folder / "downloads", emit)
            if record.compiled:
                await unpacker.compile(archive, record.backend, work, staged)
            else:
                await unpacker.extract(archive, staged)
        tested = _log(record, "test")
        await smoke_test.check(staged / PROGRAM, record.backend, machine, work, tested, emit)
        write_private(staged / RECORD, msgspec.json.encode(record), durable=True)
        final = staged.rename(folder / f"b{record.release}-{record.backend}-{os.urandom(4).hex()}")
        (work / "link").symlink_to(final.name)
        current = installed.path().parent
        if not current.is_symlink():  # a copy of the home that followed links made it a folder
            _delete(current)
        (work / "link").replace(current)
    _delete_all_but(current, final)  # a running engine keeps the files that it has open


@contextmanager
def _work_folder() -> Iterator[Path]:
    work = installed.folder() / "work"
    _delete(work)  # left by an install that was killed
    try:
        yield private_folder(work)
    finally:
        _delete(work)


def _install_lock(emit: Emit) -> AbstractAsyncContextManager[int]:
    waiting = Progress("Waiting for another kthulu that is installing an engine")
    return locks.holding(installed.folder() / "lock", lambda: emit(waiting))


def _log(record: Record, step: str) -> Path:
    how = "compiled" if record.compiled else "prebuilt"
    return home() / "engines" / "logs" / f"install-{record.backend}-{how}-{step}.log"


def _delete_all_but(*kept: Path) -> None:
    for each in installed.folder().iterdir():
        if each not in kept and each.name != "lock":
            _delete(each)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
