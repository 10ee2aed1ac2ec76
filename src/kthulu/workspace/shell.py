"""Commands that are confined, and cannot hang on input, flood memory or outlive the run."""

import asyncio
import os
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kthulu.config import secret
from kthulu.protocol.errors import ToolError
from kthulu.runtime import processes, programs
from kthulu.runtime.children import Watchdog
from kthulu.runtime.folders import remove_tree
from kthulu.workspace.capture import Capture
from kthulu.workspace.guard import Guard
from kthulu.workspace.job import Job
from kthulu.workspace.secrets.variables import harmless_variables

if TYPE_CHECKING:
    from kthulu.workspace.sandbox.explain import Blocked
    from kthulu.workspace.sandbox.proxy import HostPolicy
    from kthulu.workspace.sandbox.sandbox import Sandbox

UNATTENDED = {
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "true",  # takes the prepared message of a merge or rebase
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",
    # Python trusts a .pyc when the source has the same size and second, so a quick edit is missed.
    "PYTHONDONTWRITEBYTECODE": "1",
    "DEBIAN_FRONTEND": "noninteractive",
}


async def _refuse(command: str, reason: str) -> bool:
    return False


def _everyday_git(command: Sequence[str]) -> str:
    """Return the command's text if it is everyday git. Git without a shell is Kthulu's own call."""
    from kthulu.workspace.git_commands import is_everyday

    if command[0] == programs.program("git"):
        return "git"
    is_shell = len(command) == 3 and command[1] == "-c"
    return command[2] if is_shell and is_everyday(command[2]) else ""


class Shell:
    def __init__(self, guard: Guard, new_file: Callable[[], Path]) -> None:
        self.jobs: dict[int, Job] = {}
        self.variables: dict[str, str] = {}
        """Commands get these too, from a trusted repository's settings."""
        self.confined = True
        """Only the user turns this off."""
        self.on_port: Callable[[int, int], None] = lambda inside, outside: None
        """This is called when a job's server becomes reachable from outside the sandbox."""
        self.ask_to_run_outside: Callable[[str, str], Awaitable[bool]] = _refuse
        """This asks whether a command that was blocked for a reason may run outside."""
        self.hosts: HostPolicy | None = None
        """This decides which hosts commands reach. Without it they get no proxy."""
        self.rewrite: Callable[[str], str] = str
        """Applied to each command's text. A copy uses it to redirect the original's paths."""
        self.mark = os.urandom(8).hex()
        """All of its processes inherit a variable that starts with this."""
        self._guard, self._new_file = guard, new_file
        self._live: list[Job] = []
        self._piped: list[asyncio.subprocess.Process] = []
        self._watchdog: Watchdog | None = None
        self._starting: asyncio.Future[Sandbox] | None = None

    async def sandbox(self) -> "Sandbox":
        """Return the sandbox, starting it at first use. Its `backend` is None if there is none."""
        if self._starting is None or (self._starting.done() and self._starting.exception()):
            from kthulu.workspace.sandbox.sandbox import Sandbox

            self._start_watchdog()
            remove_tree(str(self._scratch))  # of an attempt that failed
            make = asyncio.to_thread(Sandbox, self._guard, self._scratch)
            self._starting = asyncio.ensure_future(make)
        return await asyncio.shield(self._starting)

    @property
    def current_sandbox(self) -> "Sandbox | None":
        """Return the sandbox if it has been started."""
        task = self._starting
        return task.result() if task and task.done() and not task.exception() else None

    async def start(
        self, command: str, *, read_only: bool = False, outside: bool = False
    ) -> tuple[int, Job]:
        """Start a job. `outside` skips the sandbox, for what the user typed or approved."""
        mark = f"{self.mark}-{os.urandom(4).hex()}."
        variables = self.variables | UNATTENDED
        variables |= {"GIT_OPTIONAL_LOCKS": "0"} if read_only else {}
        bash = [programs.program("bash") or "/bin/sh", "-c", self.rewrite(command)]
        import psutil

        from kthulu.workspace.project_environment import project_variables

        inherited = {**os.environ, **variables}
        variables |= project_variables(bash[2], self._guard, inherited, outside=outside)
        hosts = None if read_only else self.hosts
        earlier = None if read_only else psutil.pids()
        reading, writing = os.pipe()
        try:
            streams = {"stdin": subprocess.DEVNULL, "stdout": writing, "stderr": writing}
            process = await self._run(bash, variables, mark, read_only, outside, streams, hosts)
        except BaseException:
            os.close(reading)
            raise
        finally:
            os.close(writing)
        number = len(self.jobs) + 1
        capture = partial(Capture, self._new_file, self._guard.masker)
        job = self.jobs[number] = Job(mark, command, process, reading, capture, earlier)
        self._live.append(job)
        self.refresh()
        return number, job

    async def spawn(
        self,
        command: Sequence[str],
        *,
        variables: Mapping[str, str] | None = None,
        read_only: bool = False,
        stderr: int = subprocess.DEVNULL,
    ) -> asyncio.subprocess.Process:
        """Start a sandboxed program, such as a language server, with piped input and output.

        It shares the commands' network and ends with the session, or at `end`. Raises ToolError
        where there is no sandbox and the user has not agreed to do without.
        """
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        process = await self._run(command, variables or {}, self.mark, read_only, False, pipes)
        self._piped.append(process)
        self.refresh()
        return process

    async def end(self, process: asyncio.subprocess.Process) -> None:
        """End a process from `spawn`. Its own `kill` would reach only the sandbox's wrapper."""
        if process.returncode is None:
            await asyncio.to_thread(processes.end, "", [process.pid])
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 2)
        self.refresh()

    def blocked(self, command: str, output: str, *, failed: bool) -> "Blocked | None":
        """Return why the sandbox stopped a command, if the output suggests that it did."""
        sandbox = self.current_sandbox
        if not self.confined or sandbox is None or sandbox.backend is None:
            return None
        from kthulu.workspace.sandbox.explain import blocked

        return blocked(sandbox, self._guard, command, output, failed=failed)

    def withheld(self) -> list[str]:
        """Return the names of the user's variables that commands do not get."""
        if not self.confined or self.current_sandbox is None:
            return []
        passed = harmless_variables(os.environ, self.current_sandbox.settings.variables)
        given = {*passed, *self.variables, *UNATTENDED, *secret.VARIABLES}
        return sorted(os.environ.keys() - given)

    def forward_ports(self) -> Mapping[int, int]:
        """Open jobs' servers to the user's browser, now and as they come up."""
        ports = self.current_sandbox.ports if self.current_sandbox else None
        if ports is None:
            return {}
        ports.follow(lambda: any(job.active for job in self._live), self.on_port)
        return ports.forwarded

    def restore(self, *, last: bool = False) -> list[str]:
        """Put back and name the protected files that changed. Jobs are watched until `last`."""
        is_busy = not last and any(job.active for job in self._live)
        return self.current_sandbox.restore(keep_watching=is_busy) if self.current_sandbox else []

    def restore_note(self) -> str:
        """Restore the protected files that changed, and return a note that tells the model."""
        restored = self.restore()
        return f"[Sandbox: protected, so put back: {'; '.join(restored)}]" if restored else ""

    def writing(self) -> list[Job]:
        return [job for job in tuple(self.jobs.values()) if job.may_write]

    def refresh(self) -> None:
        """Forget the process sessions that have ended, since their ids may be reused."""
        self._live = [job for job in self._live if job.active]
        self._piped = [process for process in self._piped if process.returncode is None]
        if self._watchdog:
            self._watchdog.watch(self._sessions())

    async def close(self) -> None:
        if self._watchdog is None:
            return
        self.refresh()
        await asyncio.to_thread(processes.end, self.mark, self._sessions())
        for job in self.jobs.values():
            await job.wait(1)
            job.close()
        for process in self._piped:
            await self.end(process)
        if self._starting:
            await asyncio.wait([self._starting])
        if self.current_sandbox:
            self.restore(last=True)
            await self.current_sandbox.close()
        self._starting = None
        await asyncio.to_thread(remove_tree, self._scratch)
        self._watchdog.close()
        self._watchdog = None

    @cached_property
    def _scratch(self) -> Path:
        import tempfile

        base = Path(tempfile.gettempdir())
        in_reach = any(map(base.resolve().is_relative_to, self._guard.roots))
        return (Path("/tmp") if in_reach else base) / f"kthulu-{self.mark}"

    def _sessions(self) -> list[int]:
        return [process.pid for process in (*(j.process for j in self._live), *self._piped)]

    async def _run(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        mark: str,
        read_only: bool,
        outside: bool,
        streams: Mapping[str, Any],
        hosts: "HostPolicy | None" = None,
    ) -> asyncio.subprocess.Process:
        """Start a process in its own session, where it has no terminal to ask for a password on."""
        self._start_watchdog()
        variables = {**variables, processes.MARK_VARIABLE: mark, "PWD": str(self._guard.root)}
        if outside or not self.confined:
            self.restore(last=True)  # what this one changes is allowed
            env = secret.inherited() | variables
        else:
            sandbox = await self.sandbox()
            if sandbox.backend is None:
                raise ToolError(
                    "Not run: this machine has no sandbox. The user can set one up as `kthulu "
                    "doctor` says, or give --no-sandbox."
                )
            git = _everyday_git(command) if self._guard.no_read else ""
            command, env = await sandbox.launch(
                command, variables, read_only=read_only, git=git, hosts=hosts
            )
        return await asyncio.create_subprocess_exec(
            *command, cwd=self._guard.root, env=env, start_new_session=True, **streams
        )

    def _start_watchdog(self) -> None:
        if self._watchdog is None:
            self._watchdog = Watchdog(self.mark, processes.GRACE_SECONDS, self._scratch)
