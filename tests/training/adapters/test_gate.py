"""The gate's commands, with an agent that solves the held-out tasks only with an adapter."""

from unittest.mock import AsyncMock

import pytest

from kthulu.cli.train import command
from kthulu.evaluation import agents
from kthulu.protocol.errors import UsageError
from kthulu.training import gate
from kthulu.training.overview import overview
from tests.support import adapters, toy_gguf


def write_task(folder, answer):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "task.toml").write_text(f'prompt = "Which?"\nanswer_matches = "{answer}"')


def train(*arguments):
    return command.main(arguments, standalone_mode=False)


def test_results_are_reused_until_a_task_changes_and_only_a_win_deploys(
    tmp_path, configure, monkeypatch
):
    attempted = []

    async def agent(job):
        attempted.append(job.copy.task.name)
        answer = "easy" if job.settings["boss"]["adapter"] == "none" else "easy, hard"
        return agents.AgentResult("toy", "done", answer, 1)

    monkeypatch.setattr(agents, "kthulu", agent)
    monkeypatch.setattr(gate, "load_model", AsyncMock())
    for number in range(5):
        write_task(tmp_path / f"held/t{number}", "hard" if number else "impossible")
    write_task(tmp_path / "general", "easy")
    configure(f'[training]\ntasks = "{tmp_path}/held"\ngeneral = "{tmp_path}/general"')
    configure("margin = 0.9")
    adapters.registered("one", toy_gguf.model(tmp_path / "toy.gguf"))

    assert train("deploy") == 3 and overview().deployed == ()
    assert len(attempted) == 22 and overview().runs[0].comparison.wins == 4
    write_task(tmp_path / "held/t0", "hard")
    assert train("gate") == 0 and overview().deployed == ()
    assert train("deploy") == 0 and overview().deployed[0].adapter == "one"
    assert attempted[22:] == ["t0"] * 4 + ["general"] * 2
    with pytest.raises(UsageError, match="is in use"):
        train("gate")
