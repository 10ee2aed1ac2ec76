"""Keeps a run's worker going under a lease, and out of the way of whatever is more urgent."""

import asyncio
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress

import msgspec

from kthulu.boss import hardware
from kthulu.boss.client import HeldLease, lease
from kthulu.boss.engines.launch import HOST
from kthulu.config.settings import TrainingSettings
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Emit, Notice, Progress
from kthulu.protocol.text import one_line
from kthulu.runtime.children import python_module, spawn
from kthulu.runtime.process_set import ProcessSet
from kthulu.training import runs
from kthulu.training.memory import MemoryPlan
from kthulu.training.runs import StoredRun, WorkerConfig

INTERRUPT_SECONDS = 30
"""The worker gets this long to save after Ctrl-C. A second Ctrl-C ends it at once."""
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "USE_HUB_KERNELS": "NO",
}
ENVIRONMENT = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "OMP_WAIT_POLICY": "PASSIVE",
}
"""The worker gets these variables unless the user has set them."""


class Supervisor:
    def __init__(
        self, run: StoredRun, settings: TrainingSettings, plan: MemoryPlan, emit: Emit
    ) -> None:
        self._run, self._settings, self._plan, self._emit = run, settings, plan, emit
        self._processes = ProcessSet()
        self._first: tuple[int, float] | None = None
        self._shown_stage = -1

    async def finish(self) -> None:
        run, plan = self._run, self._plan
        while not (run.folder / runs.FINISHED).exists():
            async with lease(
                plan.mib,
                holder=f"training {run.name}",
                priority=self._settings.priority,
                devices=plan.devices,
                on_wait=self._on_wait,
                pids=self._pids,
            ) as held:
                run.state, run.detail = "training", ""
                run.save()
                await self._run_worker(held)

    def _on_wait(self, words: str) -> None:
        self._run.state, self._run.detail = "waiting", words
        self._run.save()
        self._emit(Progress(words))

    async def _run_worker(self, held: HeldLease) -> None:
        folder = self._run.folder
        for name in (runs.STOP, runs.FAILURE):
            (folder / name).unlink(missing_ok=True)
        self._starts, self._first = len(runs.curve(folder).starts), None
        self._emit(Progress("Loading the weights"))
        worker = await self._start(held)
        try:
            await held.report_processes()  # or a kill now would leave the lease until it runs out
            while worker.returncode is None and not held.preempted.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(held.preempted.wait(), 0.5)
                self._show_progress()
            if worker.returncode is None:
                self._emit(Notice(f"Training gives way, since {held.reason}. It will go on."))
                await self._stop(worker, held.grace_seconds * 0.9)
                return
        except asyncio.CancelledError:
            await self._stop(worker, INTERRUPT_SECONDS)
            raise
        finally:
            while self._pids():
                self._processes.send(signal.SIGKILL)
                time.sleep(0.02)
            await worker.wait()
        self._show_progress()
        status = worker.returncode or 0
        # The lease ends with the worker, so losing it explains only an end by a signal.
        if status > 0 or (status and not held.preempted.is_set()):
            raise self._failure(status)

    async def _stop(self, worker: asyncio.subprocess.Process, seconds: float) -> None:
        """Asks the worker to save and stop, without waiting for one that is still loading."""
        (self._run.folder / runs.STOP).touch()
        self._emit(Progress("Saving a checkpoint"))
        if len(runs.curve(self._run.folder).starts) > self._starts:
            with suppress(TimeoutError):
                await asyncio.wait_for(worker.wait(), seconds)

    async def _start(self, held: HeldLease) -> asyncio.subprocess.Process:
        settings, plan = self._settings, self._plan
        config = WorkerConfig(
            run=self._run.name,
            devices=0 if HOST in held.devices else len(held.devices) // settings.processes,
            row=plan.row,
            recompute=plan.recompute,
            checkpoint_seconds=settings.checkpoint_seconds,
            keep_checkpoints=settings.keep_checkpoints,
            launch=launch_arguments(settings),
        )
        threads = max(hardware.machine().cores // settings.processes, 1)
        usual = ENVIRONMENT | {"OMP_NUM_THREADS": str(threads)}
        if not settings.launch and sys.platform == "linux":
            usual["GLOO_SOCKET_IFNAME"] = "lo"
        with (self._run.folder / "worker.log").open("ab") as log:
            worker = await spawn(
                *python_module("kthulu.training.worker"),
                msgspec.json.encode(config).decode(),
                cwd=self._run.folder,
                env={**usual, **os.environ, **held.environment, **OFFLINE},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._processes.add([worker.pid])
        if settings.priority in ("low", "batch"):
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, worker.pid, 10)
        return worker

    def _pids(self) -> list[int]:
        self._processes.add_descendants()
        return list(self._processes.alive())

    def _show_progress(self) -> None:
        curve, now = runs.curve(self._run.folder), time.monotonic()
        if len(curve.starts) == self._starts:
            return
        if self._first is None and curve.starts[-1]:
            self._emit(Notice(f"Going on from the checkpoint at step {curve.starts[-1]}."))
        first, began = self._first = self._first or (curve.step, now)
        # Where there is no bar, each new text is a line.
        stage = curve.step if sys.stderr.isatty() else curve.step * 10 // curve.steps
        if stage != self._shown_stage:
            self._shown_stage, text = stage, f"Step {curve.step} of {curve.steps}"
            if recent := list(curve.loss.values())[-5:]:
                text += f", loss {sum(recent) / len(recent):.3f}"
            if curve.held_back:
                text += f", held back {curve.held_back[max(curve.held_back)]:.3f}"
            if first < curve.step < curve.steps:
                left = (now - began) / (curve.step - first) * (curve.steps - curve.step)
                text += f", {left / 60:.0f} min left" if left > 90 else f", {left:.0f} s left"
            self._emit(Progress(text, curve.step, curve.steps))

    def _failure(self, status: int) -> KthuluError:
        folder, cause = self._run.folder, f"its process ended with status {status}"
        if status == -signal.SIGKILL:
            cause = "its process was killed, perhaps because memory ran out"
        with suppress(OSError):
            cause = one_line((folder / runs.FAILURE).read_text("utf-8", "replace"), 300)
        return KthuluError(
            f"Training failed: {cause.rstrip('.')}. See {folder / 'worker.log'}; "
            "the same command goes on from the last checkpoint."
        )


def launch_arguments(settings: TrainingSettings) -> tuple[str, ...]:
    try:
        own = shlex.split(settings.launch)
    except ValueError as error:
        raise UsageError(f"In training.launch: {error}. Write it as for a shell.") from None
    if settings.processes == 1 and not own:
        return ()
    # Without --multi_gpu it starts one process, or needs MPI. On processors they use Gloo.
    usual = f"--multi_gpu --num_processes {settings.processes} --main_process_port 0"
    return (*usual.split(), *own)
