"""Practises, trains, compares and deploys unattended, resuming wherever it stopped."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kthulu.config.settings import Settings
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Emit, Notice
from kthulu.training import gate, registry, verdict
from kthulu.training.dataset import SESSIONS
from kthulu.training.practice.run import PracticeOptions, practise
from kthulu.training.registry import Adapter
from kthulu.training.runs import StoredRun
from kthulu.training.trainer import TooFewExamplesError, Trainer


async def run_cycle(
    trainer: Trainer,
    settings: Settings,
    given: Mapping[str, Any],
    repositories: Sequence[Path],
    practice: PracticeOptions,
    emit: Emit,
) -> Adapter | str:
    """Returns the adapter that was judged, deployed if it passed, or why there is none."""
    judge, base = gate.AdapterGate(settings, given, emit), await trainer.base()
    run = next((each for each in trainer.matching_runs(base) if each.data.source == SESSIONS), None)
    judged = run and (own := registry.load().adapters.get(run.name)) and own.verdict
    if run is None or run.state == "failed" or judged:
        student = {**given, "model": base.name, "base_url": ""}
        for folder in repositories:
            try:
                await practise(folder, student, practice, emit)
            except KthuluError as error:
                emit(Notice(f"No practice in {folder}: {error}", "warning"))
        # An adapter that could never be deployed is not worth the night.
        if few := verdict.too_few(len(gate.held_out(settings)), settings.training.significance):
            return few
        try:
            run = await trainer.run_for((), None, fresh=False)
        except TooFewExamplesError as error:
            return str(error)
        if _is_settled(run):
            return f"There are no new examples since {run.name}."
    adapter = await trainer.finish(run)
    await judge.judge(adapter, deploy=True)
    return adapter


def _is_settled(run: StoredRun) -> bool:
    """Says whether a run's adapter was ever deployed, or refused after a full comparison."""
    known = registry.load()
    if (adapter := known.adapters.get(run.name)) is None or adapter.verdict is None:
        return False
    if not adapter.verdict.passed:
        return adapter.verdict.is_complete
    deployments = (each for each in known.history if each.action == "deployed")
    return run.name in known.needed or any(each.adapter == run.name for each in deployments)
