"""The gate's commands, with an agent that solves the held-out tasks only with an adapter."""

from unittest.mock import AsyncMock

import pytest

from kthulu.cli.train import command
from kthulu.evaluation import agents, runner
from kthulu.evaluation.results import Result
from kthulu.evaluation.task import Task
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


@pytest.mark.parametrize(("commits", "status"), [(gate.MIN_COMMITS, 3), (gate.MIN_COMMITS - 1, 0)])
def test_enough_real_commits_decide_alone_and_faults_are_reported_apart(
    tmp_path, configure, monkeypatch, capsys, commits, status
):
    async def attempt(task, agent, given, folder):
        gains = task.kind == "break" and given["boss"]["adapter"] != "none"
        failure = "" if gains or task.name == "general" else "no change"
        return Result(task=task.name, kind=task.kind, failure=failure)

    tasks = [Task(name=f"c{n}", prompt="", commit="abc") for n in range(commits)]
    tasks += [Task(name=f"f{n}", prompt="", kind="break") for n in range(10)]
    monkeypatch.setattr(gate, "held_out_tasks", lambda: tasks)
    monkeypatch.setattr(runner, "attempt", attempt)
    monkeypatch.setattr(gate, "load_model", AsyncMock())
    write_task(tmp_path / "general", "easy")
    configure(f'[training]\ngeneral = "{tmp_path}/general"\nmargin = 0.9')
    adapters.registered("one", toy_gguf.model(tmp_path / "toy.gguf"))

    assert train("gate") == status
    said = " ".join(capsys.readouterr().out.split())
    assert f"real commits candidate 0 of {commits}" in said
    train("status")
    reason = said.partition("Refused. " if status else "Passed. ")[2].partition(".")[0]
    assert reason and reason in " ".join(capsys.readouterr().out.split())
    assert "made faults base 0 of 10" in said and "made faults candidate 10 of 10" in said
    assert ("only reported" in said) == bool(status)
    assert ("held-out candidate" in said) != bool(status)  # or it would repeat the commits' row
