from kthulu.evaluation.results import SKIPPED, EvalRun, Result, RunConfig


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
