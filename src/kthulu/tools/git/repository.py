"""Runs git so that what a model wrote is never an option, a pattern or a way around a rule."""

import asyncio
import os
import re
from collections.abc import Iterable, Sequence
from subprocess import CompletedProcess
from typing import NamedTuple

from kthulu.protocol.errors import ToolError
from kthulu.protocol.text import one_line, size
from kthulu.runtime import programs
from kthulu.workspace.git_fifos import unblocking
from kthulu.workspace.shell import UNATTENDED
from kthulu.workspace.workspace import Workspace

READ_TIMEOUT = 60
WRITE_TIMEOUT = 600  # hooks may run a test suite
MAX_OUTPUT_BYTES = 16 << 20
MAX_SHOWN_LINES = 200
# fsmonitor is a command that the repository's own config may name.
_SETTINGS = ("core.fsmonitor=false", "core.quotePath=false", "color.ui=false")
_FIELDS = {"1": 8, "u": 10, "?": 1}


class StatusEntry(NamedTuple):
    """A file that differs from the last commit."""

    name: str
    code: str
    """The two letters that `git status --short` gives."""
    committed: str = ""
    """The file's blob id in the last commit."""


class Repository:
    """Names are relative to the project, which may be one folder of a larger repository."""

    def __init__(self, workspace: Workspace) -> None:
        self.guard, self.shell, self.root = workspace.guard, workspace.shell, workspace.root

    def name(self, written: str) -> str:
        """Return a path's name for git, which for a link is its own and not its target's."""
        if os.path.islink(link := self.root / written):
            path = self.guard.readable(str(link.parent)) / link.name
        else:
            path = self.guard.readable(written)
        if not path.is_relative_to(self.root):
            raise ToolError(f"{written} is outside {self.root}. Use Bash for another repository.")
        return str(path.relative_to(self.root))

    def withholds(self, name: str) -> bool:
        path = self.root / name
        return self.guard.withholds(f"{path}/" if name.endswith("/") else str(path))

    async def read(self, *arguments: str) -> str:
        done = await self.run(*arguments)
        if done.returncode:
            raise ToolError(done.stderr or f"git {arguments[0]} failed and gave no reason.")
        return done.stdout

    async def commit_id(self, ref: str) -> str:
        """Return a commit's id, if there is one. A blob or tree would get past path rules."""
        if "\0" in ref or len(ref) > 1000:
            return ""
        done = await self.run("rev-parse", "-q", "--verify", "--end-of-options", ref + "^{commit}")
        return done.stdout.strip() if re.fullmatch(r"[0-9a-f]+\n", done.stdout) else ""

    async def revisions(self, ref: str) -> str:
        """Resolve `A`, `A..B` or `A...B` to commit ids."""
        parts = re.split(r"(\.\.\.?)", ref, maxsplit=1)
        for at in range(0, len(parts), 2):
            if not (found := await self.commit_id(parts[at] or "HEAD")):
                raise ToolError(
                    f"{one_line(parts[at])!r} is not a commit. ref takes a branch, a tag, an id "
                    "or A..B, and no options; files go in paths."
                )
            parts[at] = found
        return "".join(parts)

    async def status(self, names: Sequence[str], *, every: bool) -> tuple[str, list[StatusEntry]]:
        """Return where HEAD is, and the changes. Without `every`, a new folder is one entry."""
        prefix = (await self.read("rev-parse", "--show-prefix")).removesuffix("\n")
        untracked = "-uall" if every else "-unormal"
        options = ("--porcelain=v2", "-z", "--branch", "--no-renames", untracked)
        head: dict[str, str] = {}
        entries = []
        for record in (await self.read("status", *options, "--", *literal(names))).split("\0"):
            if record.startswith("# branch."):
                key, _, value = record.removeprefix("# branch.").partition(" ")
                head[key] = value
            elif record[:1] in _FIELDS:
                *fields, name = record.split(" ", _FIELDS[record[0]])
                code = fields[1].replace(".", " ") if fields[1:] else "??"
                committed = fields[6] if record[0] == "1" else ""
                entries.append(StatusEntry(name.removeprefix(prefix) or "./", code, committed))
        # The sandbox covers these, so git takes them for changed whether they are or not.
        return _position(head), [entry for entry in entries if not self.withholds(entry.name)]

    async def run(
        self, *arguments: str, changes: bool = False, stdin: str = ""
    ) -> CompletedProcess[str]:
        if (git := programs.program("git")) is None:
            raise ToolError("git is not installed. The user can install it.")
        process = await self.shell.spawn(
            [git, *(word for each in _SETTINGS for word in ("-c", each)), *arguments],
            variables=UNATTENDED | ({} if changes else {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}),
            read_only=not changes,
            stderr=asyncio.subprocess.PIPE,
        )
        assert process.stdin and process.stdout and process.stderr
        stdout, stderr = bytearray(), bytearray()
        pipes = ((process.stdout, stdout), (process.stderr, stderr))
        readers = [asyncio.create_task(_drain(*pair)) for pair in pipes]
        seconds = WRITE_TIMEOUT if changes else READ_TIMEOUT
        try:
            process.stdin.write(os.fsencode(stdin))
            process.stdin.close()
            async with asyncio.timeout(seconds):
                # Not until the pipes close: a hook may leave a child that holds them.
                with unblocking(self.guard.root):
                    while process.returncode is None:
                        await asyncio.sleep(0.005)
            await asyncio.wait(readers, timeout=1 if changes else seconds)
        except TimeoutError:
            raise ToolError(f"git {arguments[0]} was stopped after {seconds} s.") from None
        finally:
            if process.returncode is None:
                await self.shell.end(process)
            for reader in readers:
                reader.cancel()
        if len(stdout) > MAX_OUTPUT_BYTES:
            raise ToolError(
                f"git {arguments[0]} printed over {size(MAX_OUTPUT_BYTES)}. Give paths."
            )
        if not changes and stderr.startswith(b"fatal: not a git repository"):
            raise ToolError(
                f"{self.root} is not in a git repository. `git init` in Bash makes one."
            )
        errors = stderr.decode(errors="replace").strip()  # hooks write here too
        return CompletedProcess(arguments, process.returncode, os.fsdecode(bytes(stdout)), errors)


def literal(names: Iterable[str]) -> list[str]:
    """Mark each path as literal, since hooks would inherit `--literal-pathspecs`."""
    return [f":(literal){name}" for name in names] or ["."]


def truncated(lines: Sequence[str]) -> list[str]:
    more = len(lines) - MAX_SHOWN_LINES
    return [*lines[:MAX_SHOWN_LINES], *([f"[and {more:,} more]"] if more > 0 else [])]


def display_name(name: str) -> str:
    """Quote a name that is not printable, or that starts or ends with a space."""
    return name if name.isprintable() and name == name.strip() else repr(name)


def _position(head: dict[str, str]) -> str:
    if head["head"] == "(detached)":
        return f"HEAD is detached at {head['oid'][:7]}"
    text = f"On branch {head['head']}"
    if head["oid"] == "(initial)":
        return f"{text}, with no commits yet"
    if head.get("ab", "+0 -0") != "+0 -0":
        ahead, behind = (abs(int(each)) for each in head["ab"].split())
        text += f", {ahead} ahead of {head['upstream']} and {behind} behind"
    return text


async def _drain(stream: asyncio.StreamReader, into: bytearray) -> None:
    while data := await stream.read(1 << 16):
        if len(into) <= MAX_OUTPUT_BYTES:
            into += data
