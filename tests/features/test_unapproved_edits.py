"""An edit that nobody could approve fails the turn, whichever tool makes it."""

import pytest

from kthulu import plugin
from kthulu.protocol.messages import ToolDefinition
from kthulu.protocol.tool import no_work
from tests.support.agents import Cast, repository
from tests.support.server import call

WRITE = call("Write", file_path="a.txt", content="a")


class Custom(plugin.Extension, plugin.Tool):
    arguments = dict

    def __init__(self, name, effect):
        self.definition = ToolDefinition(name, "", {"type": "object", "properties": {}})
        self._effect = effect

    async def prepare(self, arguments, context):
        return plugin.Action(self._effect, "it", no_work)


@pytest.mark.parametrize(
    ("name", "effect", "outcome"),
    [
        ("Note", "write", "failed"),
        ("Generate", "execute", "failed"),
        ("mcp__wiki__save", "network", "failed"),
        ("Weather", "network", "done"),
    ],
)
async def test_a_tool_is_judged_by_its_effect(opened, server, name, effect, outcome):
    server.will(call(name), "Done.")
    async with opened(yes=False, extensions=[Custom(name, effect)]) as session:
        result = await session.submit("Go")
    assert "nobody is there" in server.results()[0] and result.outcome == outcome


@pytest.mark.parametrize(("command", "outcome"), [("touch a", "failed"), ("x >/dev/null", "done")])
async def test_a_command_counts_if_it_visibly_writes(opened, server, command, outcome):
    server.will(call("Bash", command=command), "Done.")
    async with opened(yes=False) as session:
        assert (await session.submit("Go")).outcome == outcome


async def test_work_that_is_half_done_fails_that_turn_alone(opened, server, project):
    server.will(call("Write", file_path="b.txt", content="b"), WRITE, "Done.", "Hello.")
    async with opened(yes=False, settings={"permissions": {"allow": ["Edit(b.txt)"]}}) as session:
        first, second = await session.submit("Go"), await session.submit("Hi")
    assert (first.outcome, second.outcome) == ("failed", "done")
    assert "(Write a.txt)" in first.result and (project / "b.txt").exists()


async def test_a_sub_agents_edit_counts(opened, server):
    Cast(server, call("Agent", subagent_type="general", prompt="Write it"), general=[WRITE])
    async with opened(yes=False) as session:
        assert "(Write a.txt)" in (await session.submit("Go")).result


@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        ("pytest 2>&1 | tee run.log", "done"),
        ("rm -rf .pytest_cache build && pytest > test_output.txt", "done"),
        ("mkdir -p build && cmake -B build", "done"),
        ("python generate.py > schema.json", "failed"),
        ("echo a > run.log", "failed"),
    ],
)
async def test_a_commands_by_product_is_no_edit(opened, server, project, command, outcome):
    repository(project, {".gitignore": "build/\n"})
    server.will(call("Bash", command=command), "Done.")
    async with opened(yes=False) as session:
        assert (await session.submit("Go")).outcome == outcome


@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        ("mkdir d", "done"),
        ("echo a > d/a.txt", "done"),
        ("sed -i s/x/a/ b.txt", "done"),
        ("touch b.txt c.txt", "failed"),
        ("rm b.txt", "failed"),
    ],
)
async def test_an_allowed_edit_makes_up_for_a_refused_one(opened, server, command, outcome):
    writes = [call("Write", file_path=name, content="a") for name in ("d/a.txt", "b.txt")]
    server.will(call("Bash", command=command), *writes, "Done.")
    async with opened(yes=False, settings={"permissions": {"allow": ["Edit"]}}) as session:
        assert (await session.submit("Go")).outcome == outcome
