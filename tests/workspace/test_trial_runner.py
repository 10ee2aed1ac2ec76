import pytest

from kthulu.config.settings import SandboxSettings, Settings
from kthulu.workspace.copies.trial_runner import open_trial_runner
from kthulu.workspace.workspace import Workspace


@pytest.fixture
async def copy(project, tmp_path):
    (project / "a.txt").write_text("real")
    workspace = Workspace(project, tmp_path / "output")
    async with open_trial_runner(workspace) as made:
        yield made
    await workspace.close()


async def test_a_variant_lasts_for_one_run_and_never_reaches_the_project(copy, project):
    files = {"a.txt": "tried", "new/b.txt": "!"}
    assert await copy.run(files, "cat a.txt new/b.txt", 30) == (0, "tried!")
    assert await copy.run({}, "cat a.txt; test -e new/b.txt", 30) == (1, "real")
    assert await copy.run({}, f"echo new > {project}/a.txt; pwd", 30) == (0, f"{project}\n")
    assert (project / "a.txt").read_text() == "real"


async def test_a_link_left_in_the_copy_does_not_carry_a_variant_out(copy, tmp_path):
    (outside := tmp_path / "outside").write_text("real")
    await copy.run({}, f"ln -sf {outside} a.txt", 30)
    assert await copy.run({"a.txt": "tried"}, "cat a.txt", 30) == (0, "tried")
    assert outside.read_text() == "real"


async def test_a_run_that_never_ends_spoils_no_other(copy):
    assert (await copy.run({"a.txt": "tried"}, "sleep 100", 0.2))[0] is None
    assert await copy.run({}, "cat a.txt", 30) == (0, "real")


@pytest.mark.parametrize("opening", [{"network": True}, {"ports": (5432,)}, None])
async def test_unread_code_runs_only_in_a_sealed_sandbox(project, tmp_path, opening):
    workspace = Workspace(project, tmp_path / "output")
    workspace.guard.configure(Settings(sandbox=SandboxSettings(**opening or {})))
    workspace.shell.confined = opening is not None
    async with open_trial_runner(workspace) as runner:
        assert runner is None
