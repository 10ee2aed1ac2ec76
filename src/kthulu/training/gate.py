"""Compares the base model, the deployed adapter and a candidate on the same tasks."""

import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from kthulu.boss.library import deployed, names
from kthulu.boss.library.obtain import Library
from kthulu.config.home import write_private
from kthulu.config.settings import Settings
from kthulu.evaluation import results, runner, suites
from kthulu.evaluation.agents import CRASH, load_model, refuse, relevant_settings
from kthulu.evaluation.results import EvalRun
from kthulu.evaluation.task import Task
from kthulu.evaluation.task_copy import require_sandbox
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Emit, Event, Notice, Progress
from kthulu.protocol.version import VERSION
from kthulu.training import registry, verdict
from kthulu.training.practice.store import held_out_tasks
from kthulu.training.registry import Adapter
from kthulu.training.runs import StoredRun
from kthulu.training.split import digest
from kthulu.training.verdict import GateVerdict, Side, SourceScore, Suite

MIN_COMMITS = 20
"""With this many held-out commits, the gain is judged on them alone."""


def held_out(settings: Settings) -> list[Task]:
    named = settings.training.tasks
    return _select(named, None) if named else held_out_tasks()


class AdapterGate:
    def __init__(self, settings: Settings, given: Mapping[str, Any], emit: Emit) -> None:
        """`given` holds the settings from the command line."""
        self._settings, self._emit = settings, emit
        self._given = {key: value for key, value in given.items() if key != "training"}
        self._general = _select(settings.training.general, settings.training.general_limit)
        self._repository = cache(_tree_digest)

    async def judge(self, adapter: Adapter, *, deploy: bool) -> None:
        """Compares an adapter with what is deployed, and gives it the verdict, which is saved."""
        known, significance = registry.load(), self._settings.training.significance
        against = known.current(adapter.base)
        adapter.require_intact()
        await self._check_base(adapter)
        tasks = self._unseen(adapter)
        if few := verdict.too_few(len(tasks), significance):
            found = GateVerdict(
                at=time.time(), passed=False, reason=few, against=against, wins=0, losses=0, p=1
            )
        else:
            await require_sandbox()
            adapters: dict[str, Adapter | None] = {"base": None}
            if against:
                current = adapters["current"] = known.find(against)
                if wrong := deployed.problem(against, current.sha256):
                    raise KthuluError(f"{wrong} Retire it with `kthulu train rollback`.")
            found = await self._compare(adapter, adapters | {"candidate": adapter}, tasks, against)
        with registry.changing() as changed:
            before = changed.find(adapter.name).verdict
            adapter.verdict = changed.find(adapter.name).verdict = found
            if before is None or before.reason != found.reason:
                changed.note("passed" if found.passed else "refused", adapter.name, found.reason)
        if deploy and found.passed:
            registry.deploy(adapter.name)

    async def _compare(
        self,
        adapter: Adapter,
        sides: Mapping[str, Adapter | None],
        held_out: Sequence[Task],
        against: str,
    ) -> GateVerdict:
        """Runs both suites once, and then whichever leaves the verdict unclear."""
        commits = [task for task in held_out if task.commit]
        faults = [] if self._settings.training.tasks else [t for t in held_out if not t.commit]
        only_reported = faults if len(commits) >= MIN_COMMITS else []
        deciding = commits if only_reported else held_out
        tasks: dict[Suite, Sequence[Task]] = {"held-out": deciding, "general": self._general}
        rounds: list[dict[str, Side]] = []
        wanted, counts = list(tasks), Counter[Suite]()
        while True:
            counts.update(wanted)
            rounds.append({})
            for side, own in sides.items():
                made = {
                    suite: await self._run(adapter, side, own, suite, tasks[suite], counts[suite])
                    for suite in wanted
                }
                held, general = (_solved(made[suite]) if suite in made else {} for suite in tasks)
                rounds[-1][side] = Side(held, general, tuple(run.name for run in made.values()))
            found = verdict.decide(rounds, against, self._settings.training)
            if isinstance(found, GateVerdict):
                break
            wanted = [found]
        scores = []
        for side, own in sides.items():
            solved = dict(rounds[0][side].held_out)
            if only_reported:
                solved |= _solved(await self._run(adapter, side, own, "held-out", faults, 0))
            real, others = (
                [solved[t.name] for t in ts if t.name in solved] for ts in (commits, faults)
            )
            scores.append(SourceScore("real commits", side, sum(real), len(real), True))
            scores.append(
                SourceScore("made faults", side, sum(others), len(others), not only_reported)
            )
        by_source = sorted(scores, key=lambda each: each.source, reverse=True)
        return msgspec.structs.replace(found, sources=tuple(e for e in by_source if e.total))

    async def _check_base(self, adapter: Adapter) -> None:
        """Raises unless the base model's name still leads to the file that was trained for."""
        with suppress(OSError, KthuluError):
            file = await Library(self._emit, refuse).obtain(names.parse(adapter.base.name))
            if deployed.fingerprint(file) == adapter.base.fingerprint:
                return
        raise KthuluError(
            f"{adapter.name} was trained for {adapter.base.name}, which is gone or has changed. "
            "Put it back, or train again."
        )

    def _unseen(self, adapter: Adapter) -> list[Task]:
        seen: list[str] = []
        with suppress(OSError, msgspec.DecodeError):
            seen = msgspec.json.decode(
                (StoredRun.folder_of(adapter.name) / "tasks.json").read_bytes()
            )
        tasks = held_out(self._settings)
        unseen = [task for task in tasks if task.name not in seen]
        if left := len(tasks) - len(unseen):
            self._emit(Notice(f"Leaving out {left} tasks that {adapter.name} was trained on."))
        return unseen

    async def _run(
        self,
        adapter: Adapter,
        side: str,
        own: Adapter | None,
        suite: Suite,
        tasks: Sequence[Task],
        number: int,
    ) -> results.EvalRun:
        """Runs one side's round, under a name that hashes its inputs so that results are reused."""
        training, given = self._settings.training, self._given
        overrides = given | {
            "model": adapter.base.name,
            "base_url": "",
            "boss": given.get("boss", {}) | {"adapter": str(own.file) if own else deployed.NONE},
            "solve": given.get("solve", {}) | {"attempts": 1},
        }
        relevant = relevant_settings(overrides)
        model_key = adapter.base.fingerprint, own and own.sha256
        key = digest(VERSION, model_key, relevant, training.task_seconds, number)[:10]
        name = f"gate-{own.name if own else 'base'}-{suite}-{key}"
        named = training.general if suite == "general" else training.tasks
        setup = results.RunConfig(
            suites=tuple(map(suites.canonical, named)),
            limit=training.general_limit if suite == "general" else None,
            seconds=training.task_seconds,
            settings=overrides,
        )
        digests = {task.name: digest(ascii(task), self._repository(task.repo)) for task in tasks}
        run = results.EvalRun(name=name, setup=setup, tasks=list(digests))
        with suppress(UsageError, OSError, msgspec.DecodeError):
            kept = (run.folder / "digests.json").read_bytes()
            earlier = msgspec.json.decode(kept, type=dict[str, str])
            run.results = {
                task: result
                for task, result in EvalRun.load(name).results.items()
                if task in digests and earlier.get(task) == digests[task] and _counts(result)
            }
        run.save()
        write_private(run.folder / "digests.json", msgspec.json.encode(digests))
        if remaining := [task for task in tasks if task.name not in run.results]:
            title = f"The {side} model attempts {len(tasks)} {suite} tasks"
            title += f", round {number}" if number else " that are only reported"
            self._emit(Progress(title, len(run.results), len(tasks)))
            await load_model(overrides, self._loading, refuse, warm=True)
            for task in remaining:
                self._emit(Progress(title, len(run.results), len(tasks)))
                await runner.run_task(run, task)
        return run

    def _loading(self, event: Event) -> None:
        if isinstance(event, Progress) and event.unit != "tokens":
            self._emit(event)


def _select(named: Sequence[str], limit: int | None) -> list[Task]:
    if not named:
        raise UsageError("training.general names no suite. Name quick, tune or tasks of your own.")
    canonical = [suites.canonical(each) for each in named]
    for each in canonical:
        if each in suites.ONLY_FOR_REPORTS or Path(each).is_relative_to(suites.SHIPPED / "report"):
            raise UsageError(f"{each} is only for reports, not for choosing. Name quick or tune.")
    return suites.select(canonical, (), limit)


def _counts(result: results.Result) -> bool:
    return result.counts and result.failure != CRASH


def _solved(run: results.EvalRun) -> dict[str, bool]:
    found = (run.results[task] for task in run.tasks)
    return {each.task: each.solved for each in found if _counts(each)}


def _tree_digest(folder: str) -> str:
    seen = []
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(set(folders) - {".git", "__pycache__"})
        for path in (Path(parent, name) for name in sorted(files)):
            seen.append((str(path), (found := path.lstat()).st_size, found.st_mtime_ns))
    return digest(seen)
