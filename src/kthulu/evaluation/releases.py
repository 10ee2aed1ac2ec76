"""Downloads the releases that the suites of real bugs are made from, into `KTHULU_HOME`.

A release that tasks are set in is installed as its own developers would have it: editable, in a
virtual environment inside its folder. Of an earlier release, only the modules are needed.
"""

import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from kthulu.config.home import home, private_folder
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import ApprovalRequest, Ask, Emit, Progress
from kthulu.protocol.text import one_line
from kthulu.runtime import locks
from kthulu.runtime.children import spawn
from kthulu.runtime.folders import remove_tree

VENV = ".venv"
_PYTEST = "pytest==9.2.0"
_TELLS_THE_FIX = re.compile(
    r"(?i)(changes|change_?log|history|news|versions|pkg-info|.*\.egg-info)(\.(md|rst|txt|d))?"
)


class Release(Struct, frozen=True):
    package: str
    version: str
    pytest_ini: str
    """This replaces the package's own settings, which may need plugins, for coverage say."""
    test_needs: tuple[str, ...]
    earlier: tuple[str, ...]
    """The faulty functions come from these versions."""

    @property
    def folder(self) -> Path:
        return _top() / f"{self.package}-{self.version}"

    def modules_of(self, earlier: str) -> Path:
        return _top() / "earlier" / f"{self.package}-{earlier}"

    @property
    def is_ready(self) -> bool:
        # A virtual environment breaks when the Python that made it is removed.
        is_installed = (self.folder / VENV / "bin/python").exists()
        return is_installed and self._receipt.exists() and self._receipt.read_text() == repr(self)

    @property
    def _receipt(self) -> Path:
        return _top() / f"{self.folder.name}.ready"

    async def install(self) -> None:
        self._receipt.unlink(missing_ok=True)
        remove_tree(self.folder)
        await self._run(sys.executable, "-m", "venv", self.folder / VENV)
        with TemporaryDirectory(dir=_top()) as scratch:
            source = ("--no-binary", self.package, f"{self.package}=={self.version}")
            await self._pip("download", "--no-deps", "--dest", scratch, *source)
            shutil.unpack_archive(next(Path(scratch).glob("*.tar.gz")), scratch, filter="data")
            unpacked = next(each for each in Path(scratch).iterdir() if each.is_dir())
            shutil.copytree(unpacked, self.folder, symlinks=True, dirs_exist_ok=True)
        await self._pip("install", "--editable", self.folder, _PYTEST, *self.test_needs)
        for version in self.earlier:
            remove_tree(target := self.modules_of(version))
            only_it = ("--no-deps", "--no-compile", "--target", target)
            await self._pip("install", *only_it, f"{self.package}=={version}")
        for path in list(self.folder.rglob("*")):
            if _TELLS_THE_FIX.fullmatch(path.name) and self.folder / VENV not in path.parents:
                remove_tree(path)
                path.unlink(missing_ok=True)
        (self.folder / "pytest.ini").write_text(self.pytest_ini)
        self._receipt.write_text(repr(self))

    async def _pip(self, *arguments: str | Path) -> None:
        quiet = ("--quiet", "--no-input", "--disable-pip-version-check")
        await self._run(self.folder / VENV / "bin/python", "-m", "pip", *quiet, *arguments)

    async def _run(self, *command: str | Path) -> None:
        child = await spawn(
            *map(str, command),
            cwd=_top(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        output, _ = await child.communicate()
        if child.returncode:
            cause = one_line(output.decode("utf-8", "replace")[-400:], 400)
            raise KthuluError(
                f"Cannot install {self.package} {self.version}: {cause} "
                "Check the network and pip's settings; the same command goes on from here."
            )


async def obtain(releases: Sequence[Release], emit: Emit, ask: Ask) -> None:
    """Installs the releases that are missing, if the user agrees."""
    if not (missing := [each for each in releases if not each.is_ready]):
        return
    named = ", ".join(each.package for each in missing)
    question = f"Download {named} with pip, and run their build scripts, in {_top()}?"
    if not (await ask(ApprovalRequest(question, "download"))).allowed:
        raise KthuluError(f"The real bugs need a download of {named}. Add --yes to agree.")
    waiting = Progress("Waiting for another download")
    async with locks.holding(private_folder(_top()) / "lock", lambda: emit(waiting)):
        for done, each in enumerate(missing):
            if not each.is_ready:
                emit(Progress(f"Installing {each.package} {each.version}", done, len(missing)))
                await each.install()


def _top() -> Path:
    return (home() / "releases").resolve()
