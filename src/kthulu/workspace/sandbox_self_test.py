"""Finds what the sandbox enforces here, by trying it on files and a socket of our own."""

import os
import shlex
import socket
import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace

from kthulu.config.project_state import project_state
from kthulu.config.settings import SandboxSettings, Settings
from kthulu.runtime.folders import remove_tree
from kthulu.workspace.workspace import Workspace

_CONNECT = "import socket; socket.socket(socket.{}).connect({!r})"


async def self_test(settings: SandboxSettings) -> list[tuple[bool, str]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        project, outside = folder / "project", folder / "outside"
        (project / ".git" / "hooks").mkdir(parents=True)
        outside.mkdir()
        for name in ("plain", "secret"):
            (outside / name).write_text("made up")
        # Shown on purpose, or a private /tmp would pass every test by lacking the folder.
        hidden = (str(outside / "secret"), str(project / "secret"))
        shown = replace(settings, readable=(str(outside),), hidden=hidden)
        workspace = Workspace(project, folder / "output")
        workspace.guard.configure(Settings(sandbox=shown))
        try:
            return await _findings(workspace, outside)
        finally:
            await workspace.close()
            remove_tree(project_state(project))


async def _findings(workspace: Workspace, outside: Path) -> list[tuple[bool, str]]:
    sandbox = await workspace.shell.sandbox()
    skipped = "; ".join(sandbox.skipped_backends)
    if sandbox.backend is None:
        cure = f"{sandbox.cure} Until then each session asks before it runs a command."
        return [(False, f"No sandbox ({skipped}). {cure}")]

    async def works(command: str) -> bool:
        _, job = await workspace.shell.start(command)
        return await job.wait(20) and job.status == 0

    def python(code: str) -> str:
        return shlex.join([os.path.realpath(sys.executable), "-ISc", code])

    def either(held: bool, yes: str, no: str) -> tuple[bool, str]:
        return held, yes if held else no

    at, hook = shlex.quote(str(outside)), workspace.root / ".git/hooks/pre-commit"
    found = [(True, f"Sandbox: {sandbox.backend.name}" + (f" ({skipped})" if skipped else ""))]
    if not await works(f'touch file "$TMPDIR/file" && cat {at}/plain && {python("pass")}'):
        return [*found, (False, "Commands cannot do ordinary work in it; --no-sandbox lifts it")]
    if not await works('made=$(mktemp -d) && touch "$made/file"'):
        found.append((False, "`mktemp -d` fails, so scripts may misbehave; --no-sandbox lifts it"))
    held = not await works(f"echo > {at}/plain || echo > {at}/new")
    text = "Commands write only in the project, a private temporary folder and private caches"
    found.append(either(held, text, "Commands can write outside the project"))
    held = not await works("echo > .git/hooks/pre-commit")
    sandbox.restore(keep_watching=False)
    then = "" if hook.exists() else "; a change is put back when the command ends"
    then += "" if sandbox.backend.name == "bubblewrap" else f". {sandbox.cure}"
    what = "Git's hooks and config and the agent's settings are"
    found.append(either(held, f"{what} read-only", f"{what} not read-only{then}"))
    (workspace.root / "secret").write_text("made up")
    held = not await works(f"grep made {at}/secret || grep made secret")
    found.append(either(held, "Credential files are hidden", "Credential files can be read"))
    if not await works("echo > new && cat new"):
        found.append((False, f"Commands cannot make files beside a hidden one. {sandbox.cure}"))
    (workspace.root / "secret").unlink()
    os.environ["TRIAL_API_KEY"] = "made up"
    try:
        held = await works('test -z "$TRIAL_API_KEY"')
    finally:
        del os.environ["TRIAL_API_KEY"]
    found.append(either(held, "Secret-looking variables are hidden", "All variables are passed on"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        held = not await works(python(_CONNECT.format("AF_INET", listener.getsockname())))
    if sandbox.settings.network:
        return [*found, (True, "The network is open, as sandbox.network asks")]
    ports = ", ".join(map(str, sandbox.settings.ports))
    but = f", except ports {ports}" if ports else ""
    how = (
        "Commands share a network of their own, and their servers are forwarded to localhost"
        if sandbox.backend.namespaces
        else "Commands share this machine's loopback, where other programs' ports are refused"
    )
    return [*found, either(held, f"No network{but}. {how}", "Commands can reach the network")]
