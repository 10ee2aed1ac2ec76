import asyncio
import threading

from kthulu.api import service
from kthulu.boss.library.deployed import Deployed
from kthulu.config.home import write_private
from kthulu.evaluation.results import SKIPPED, EvalRun, Result, RunConfig
from kthulu.store.database.archive import SessionArchive
from kthulu.store.sessions import log_path
from kthulu.training import registry
from tests.dashboard import stored
from tests.support.api import worker
from tests.support.logs import log


async def test_evaluation_runs_and_training(api):
    failures = {"a": "", "b": "wrong", "c": SKIPPED}
    results = {k: Result(task=k, kind="fix", failure=v, model="m") for k, v in failures.items()}
    setup = RunConfig(suites=("quick",), settings={"base_url": "http://me:secret@box"})
    EvalRun(
        name="one", kthulu_version="1", started=1, setup=setup, tasks=[*"abcd"], results=results
    ).save()
    (run,) = (await api.get("evaluations"))["runs"]
    assert (run["tasks"], run["counted"], run["solved"], run["models"]) == (4, 2, 1, ["m"])
    assert run["low"] < 0.5 < run["high"]
    detail = await api.get("evaluations/one")
    assert [each["failure"] for each in detail["results"]] == list(failures.values())
    assert "secret" not in str(detail)
    assert (run["left"], run["running"]) == (1, False)
    assert (await api.get("evaluations/one/tasks/c"))["events"] == []
    for missing in ("other", "one/tasks/d", "one/compare/other"):
        await api.get(f"evaluations/{missing}", 404)
    await api.get("evaluations/one/tasks/a", 404, agent="x")
    assert (await api.get("training"))["runs"] == []


async def test_requests_do_not_wait_while_many_logs_are_indexed(project, monkeypatch):
    monkeypatch.setattr(service, "MAX_AWAITED_LOGS", 2)
    reached, go_on, index = threading.Event(), threading.Event(), SessionArchive._index

    def slow(archive, id):
        if archive.backlog == 4:
            reached.set()
            go_on.wait(20)
        return index(archive, id)

    monkeypatch.setattr(SessionArchive, "_index", slow)
    for id in "abcde":
        write_private(log_path(id), log(id))
    async with worker(project) as api:
        await asyncio.to_thread(reached.wait, 20)
        assert ((await api.get("sessions"))["total"], (await api.get("service"))["indexing"]) == (
            1,
            4,
        )
        go_on.set()
        while (await api.get("service"))["indexing"]:
            await asyncio.sleep(0.01)
        assert (await api.get("sessions"))["total"] == 5


async def test_an_adapter_that_a_later_one_took_over_from_is_replaced(api):
    stored.training("older", solved=22)
    with registry.changing() as known:
        (stack,) = known.deployed.values()
        stack.append(Deployed("newer", "", 0))
    assert [each["state"] for each in (await api.get("training"))["runs"]] == ["replaced"]
