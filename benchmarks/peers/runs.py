"""Runs an agent in a throwaway home and project, and watches its processes."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import psutil

from . import isolation, task
from .agents import Agent
from .server import Json, Reply, Request, Server

MOST_SECONDS = 900
SAMPLE_SECONDS = 0.01
GIT = "[user]\nname = Tester\nemail = tester@example.org\n[init]\ndefaultBranch = main\n"
_NUMBERS = itertools.count(10)
"""Paths reach the prompts, so each agent's has as many tokens."""


class RunError(Exception):
    """The agent did not do what it was measured for."""


@dataclass
class Run:
    started: float = field(default_factory=time.monotonic)
    seconds: float = 0
    requests: list[Request] = field(default_factory=list)
    conversation: list[Request] = field(default_factory=list)
    asides: list[Request] = field(default_factory=list)
    cpu_seconds: float = 0
    """Until the first request."""
    first_mib: float = 0
    peak_mib: float = 0


class Desk:
    """One agent's home and project, at paths that stay the same from run to run."""

    def __init__(self, agent: Agent, server: Server | None) -> None:
        isolation.require()
        self.agent, self.server, url = agent, server, server.url if server else ""
        self._root = Path(tempfile.gettempdir(), str(next(_NUMBERS)))
        self.home, self.project = self._root / "home", self._root / "shop"
        _write(self.home, agent.files(url) | {".gitconfig": GIT})
        path = os.pathsep.join([str(_programs()), os.defpath])
        self.variables = {"HOME": str(self.home), "PATH": path, "TMPDIR": tempfile.gettempdir()}
        self.variables |= {"LANG": "C.UTF-8", "SHELL": "/bin/bash", **agent.variables(url)}
        self.is_used = False
        self.reset()

    def reset(self, files: dict[str, str] = task.FILES) -> None:
        shutil.rmtree(self.project, ignore_errors=True)
        _write(self.project, files)
        script = "git init -q && git add . && git commit -qm Start"
        subprocess.run(script, shell=True, cwd=self.project, env=self.variables, check=True)

    def start(self, arguments: Sequence[str], typed: str = "") -> subprocess.Popen[bytes]:
        self.is_used = True
        _write(self._root, {"input": typed})
        with (
            open(self._root / "input" if typed else os.devnull) as input,
            open(self._root / "output", "w") as output,
        ):
            streams = {"stdin": input, "stdout": output, "stderr": output}
            command = [self.agent.program, *arguments]
            return subprocess.Popen(
                command, cwd=self.project, env=self.variables, start_new_session=True, **streams
            )

    def run(
        self,
        prompt: str,
        steps: Sequence[task.Step] = (),
        heard: Callable[[Request, Reply], object] = lambda request, reply: None,
        *,
        samples_memory: bool = True,
    ) -> Run:
        """Memory is sampled only when there are steps, so that it slows no timed run."""
        assert self.server
        arguments, typed, replies = self.agent.script(prompt, steps)

        def answer(request: Request) -> Reply:
            run.requests.append(request)
            if request is run.requests[0]:
                run.cpu_seconds = _total(ours, lambda each: sum(each.cpu_times()[:4]))
                run.first_mib = _total(ours, resident_mib)
            request.body = _as_installed(request.body, self.agent)
            if self.agent.is_aside(request):
                run.asides.append(request)
                reply: Reply = "Fix the shop"
            else:
                run.conversation.append(request)
                reply = replies.pop(0) if replies else "Done."
            heard(request, reply)
            return reply

        ours = set(psutil.pids())
        self.server.answer, run = answer, Run()
        process = self.start(arguments, typed)
        while process.poll() is None and time.monotonic() < run.started + MOST_SECONDS:
            if steps and samples_memory:
                run.peak_mib = max(run.peak_mib, _total(ours, resident_mib))
            time.sleep(SAMPLE_SECONDS)
        run.seconds = time.monotonic() - run.started
        for pid in set(psutil.pids()) - ours:  # the namespace shows only what this run started
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if process.wait() or replies:
            raise self.error(f"exited with {process.returncode}, {len(replies)} replies early")
        self._check(steps, run)
        return run

    @property
    def output(self) -> str:
        return (self._root / "output").read_text(errors="replace")

    def error(self, what: str) -> RunError:
        return RunError(f"{self.agent.name} {what}. Its last words:\n{self.output[-2000:]}")

    def _check(self, steps: Sequence[task.Step], run: Run) -> None:
        sent = str([request.body for request in run.requests])
        for step in steps:
            file = self.project / step.subject
            changed = not step.new or (file.exists() and file.read_text() == step.result)
            if not changed or step.shows not in sent:
                raise self.error(f"did not {step.kind} {step.subject}")


def _as_installed(body: Json, agent: Agent) -> Json:
    """pi names its own folder in its prompt, and is not to pay for the length of ours."""
    folder = json.dumps(str(agent.folder))[1:-1]
    return json.loads(json.dumps(body).replace(folder, "/usr/lib"))


def resident_mib(process: psutil.Process) -> float:
    """A child that has not yet started a program of its own shares its parent's memory."""
    is_copy = process.cmdline() == psutil.Process(process.ppid()).cmdline()
    return 0 if is_copy else process.memory_info().rss / (1 << 20)


def _total(ours: set[int], measure: Callable[[psutil.Process], float]) -> float:
    """Every other process in the namespace is the agent's, even one that has left its parent."""
    total = 0.0
    for pid in set(psutil.pids()) - ours:
        with suppress(psutil.Error):
            total += measure(psutil.Process(pid))
    return total


@cache
def _programs() -> Path:
    """A plain Python for the project, not Kthulu's environment, and what the agents need."""
    folder = Path(tempfile.mkdtemp())
    (folder / "python3").symlink_to(Path(sys.executable).resolve())
    for name in ("node", "git", "rg", "bwrap"):
        if not (found := shutil.which(name)):
            sys.exit(f"{name} is not on PATH. Install it, and run this again.")
        (folder / name).symlink_to(found)
    return folder


def _write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
