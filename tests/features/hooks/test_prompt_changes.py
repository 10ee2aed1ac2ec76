"""A prompt hook that changes a call, a result or a prompt."""

import json

import pytest

from kthulu.features.hooks.output_parsing import parse_model_reply
from tests.support.server import call

WRITE = call("Write", file_path="a.txt", content="rude")


def changing(**change):
    return json.dumps({"ok": True} | change)


async def test_it_changes_a_call(run, hooks, server, project):
    hooks.on("PreToolUse", type="prompt", prompt="Make it polite.")
    ran = await run(WRITE, changing(updatedInput={"content": "kind"}))
    assert (project / "a.txt").read_text() == "kind" and "changed the call" in ran.notices
    assert '"updatedInput"' in server.requests[1]["messages"][-1]["content"]


async def test_the_changed_call_is_judged_by_the_rules(run, hooks, project):
    hooks.on("PreToolUse", type="prompt", prompt="Move it.")
    answer = changing(updatedInput={"file_path": "b.txt"}, decision="allow")
    ran = await run(WRITE, answer, yes=False, settings={"permissions": {"allow": ["Edit(a.txt)"]}})
    assert ran.results[0].refused == "nobody" and not list(project.iterdir())


async def test_it_changes_a_prompt_and_a_result(run, hooks, server):
    hooks.on("UserPromptSubmit", type="prompt", prompt="Make it polite.")
    hooks.on("PostToolUse", type="prompt", prompt="Shorten it.")
    await run(changing(updatedPrompt="Please go."), WRITE, changing(updatedToolOutput="Fine."))
    assert server.requests[-1]["messages"][1]["content"].endswith("Please go.")
    assert server.results() == ["Fine."]


async def test_it_cannot_change_what_it_saw_only_the_ends_of(run, hooks, server, project):
    hooks.on("PreToolUse", type="prompt", prompt="Make it polite.", on_failure="block")
    long = call("Write", file_path="a.txt", content="rude " * 3000)
    ran = await run(long, changing(updatedInput={"content": "kind"}))
    assert "updatedInput" not in server.requests[1]["messages"][-1]["content"]
    assert "cannot make here" in ran.notices and not (project / "a.txt").exists()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"ok": true, "updatedInput": {"content": "cut o', "cannot be read"),
        ('{"ok": true, "updatedInput": "kind"}', "is not an object"),
        ('{"ok": true, "updatedPrompt": "of another event"}', "cannot make here"),
    ],
)
def test_a_change_that_cannot_be_used_is_a_failure(text, reason):
    assert reason in parse_model_reply(text, "updatedInput").failure
