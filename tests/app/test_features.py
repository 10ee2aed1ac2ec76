from types import SimpleNamespace

import pytest

from kthulu import events, plugin
from kthulu.app import features
from kthulu.protocol.children import Role
from kthulu.workspace.workspace import Workspace
from tests.support.agents import Cast, of, repository
from tests.support.server import call


@pytest.fixture
def add_feature(monkeypatch):
    def add(create):
        monkeypatch.setattr(features, "FEATURES", (*features.FEATURES, "added"))
        monkeypatch.setitem(features.MODULES, "added", SimpleNamespace(create=create))

    return add


@pytest.fixture
def created(add_feature):
    """The services of each session and sub-agent, in the order that they were opened."""
    found = []
    add_feature(lambda services: found.append(services) or [])
    return found


@pytest.mark.parametrize(("driver", "called"), [("native", True), ("guided", False)])
async def test_hooks_run_only_for_a_model_with_what_they_require(opened, server, driver, called):
    seen = []

    class Needy(plugin.Extension):
        requires = "conversation"

        async def on_prompt(self, context, prompt):
            seen.append(prompt)
            return prompt

    class Stop(plugin.Extension):
        async def before_model(self, context):
            return plugin.Halt("Enough.")

    settings = {"models": {"*": {"driver": driver}}}
    async with opened(extensions=[Needy(), Stop()], settings=settings) as session:
        await session.submit("Go.")
    assert seen == ["Go."] * called


async def test_a_child_in_a_copy_works_there_and_leaves_it_open(
    opened, server, project, tmp_path, created
):
    (folder := tmp_path / "copy").mkdir()
    copy = Workspace(folder, tmp_path / "output")
    cast = Cast(server, attempt=[call("Write", file_path="a.txt", content="A")])
    async with opened(settings={"agents": {"depth": 0}}) as session:
        await session.submit("Go.")
        child = created[0].children.new(Role(name="attempt"), workspace=copy)
        result = await child.turn("Write it.")
        assert await child.finish(merge=True) == ""
        _, job = await copy.shell.start("cat a.txt")
        assert await job.wait(30) and job.output(100) == "A"
        await copy.close()
    assert result.outcome == "done" and not (project / "a.txt").exists()
    assert not of(session, events.CheckpointCreated)
    assert not of(created[1].session, events.CheckpointCreated)
    assert cast.requests("attempt")[0]["tools"] == cast.requests("lead")[0]["tools"]


async def test_a_sub_agent_in_a_worktree_can_delegate_an_edit(opened, server, project):
    repository(project, {"a.txt": "A", ".claude/agents/inner.md": "---\ndescription: I\n---\nDo."})
    Cast(
        server,
        call("Agent", prompt="Have it written.", isolation="worktree"),
        general=[call("Agent", prompt="Write it.", subagent_type="inner")],
        inner=[call("Write", file_path="b.txt", content="B")],
    )
    async with opened() as session:
        await session.submit("Go.")
    assert (project / "b.txt").read_text() == "B"
