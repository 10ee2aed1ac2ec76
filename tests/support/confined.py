"""Fixtures for commands in a real sandbox, with a home folder of made-up credentials."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from kthulu import events
from kthulu.config.settings import PermissionSettings, SandboxSettings, Settings
from kthulu.workspace.sandbox import backends
from kthulu.workspace.sandbox.namespaces import Namespaces, UnavailableError
from kthulu.workspace.workspace import Workspace
from tests.support.machine import need

KINDS = ("bubblewrap", "bubblewrap-made", "Landlock", "Landlock-alone")
"""`made`: only bubblewrap may make namespaces. `alone`: nothing may, as in a container."""
REFUSED = "Read-only file system|Permission denied|Operation not permitted"


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    folder = tmp_path / "user"
    (folder / ".ssh").mkdir(parents=True)
    (folder / ".ssh" / "id").write_text("made-up-key")
    (folder / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")))
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "CARGO_HOME", "npm_config_cache"):
        monkeypatch.delenv(name, raising=False)
    return folder


def only(monkeypatch, kind):
    """Make the machine look as if it had just this sandbox, or none."""
    name, _, variant = kind.partition("-")
    kinds = {key: each for key, each in backends.KINDS["linux"].items() if key == name}
    monkeypatch.setitem(backends.KINDS, "linux", kinds)

    def restricted(**options):
        if variant == "alone" or not options.get("bwrap"):
            raise UnavailableError("not allowed")
        return Namespaces(**options)

    if variant:
        monkeypatch.setattr(backends, "Namespaces", restricted)


class Box:
    def __init__(self, workspace):
        self.workspace, self.shell = workspace, workspace.shell

    async def run(self, command, **options):
        _, job = await self.shell.start(command, **options)
        assert await job.wait(100)
        self.restored = self.shell.restore()
        return job.status, job.output(20_000)

    async def ok(self, command, **options):
        status, output = await self.run(command, **options)
        assert status == 0, output
        return output

    async def fails(self, command, why=REFUSED, **options):
        """It must fail for the reason given, and not through a typo or a missing program."""
        status, output = await self.run(command, **options)
        assert status != 0 and re.search(why, output), output
        return output


@pytest.fixture
async def boxed(project, tmp_path, monkeypatch):
    """`await boxed(kind, **sandbox_settings)`."""
    made = []

    async def make(kind="bubblewrap", *, root=project, deny=(), add_dirs=(), **sandbox):
        only(monkeypatch, kind)
        workspace = Workspace(root, tmp_path / "output")
        made.append(workspace)
        rules = PermissionSettings(deny=deny)
        workspace.guard.configure(
            Settings(add_dirs=add_dirs, permissions=rules, sandbox=SandboxSettings(**sandbox))
        )
        sandbox = await workspace.shell.sandbox()
        need(sandbox.backend, f"{kind} ({sandbox.skipped_backends})")
        need(sandbox.backend.namespaces or kind.endswith("alone"), "user namespaces")
        return Box(workspace)

    yield make
    for workspace in made:
        await workspace.close()


def answering(session, *answers):
    """Answers questions in turn with True, False or "always", and returns those asked."""
    asked, left = [], list(answers)

    def answer(event):
        if isinstance(event, events.ApprovalRequest):
            asked.append(event)
            given = left.pop(0) if left else False
            session.answer(event.id, bool(given), always=given == "always")

    session.subscribe(answer)
    return asked


def installed(name):
    return need(shutil.which(name), name)
