import asyncio

import pytest

from kthulu.features.hooks import notifications
from tests.support.server import call

WRITE = call("Write", file_path="a", content="x")


@pytest.mark.parametrize(
    ("decision", "made", "said"),
    [
        ({"behavior": "allow"}, ["a"], ""),
        ({"behavior": "allow", "updatedInput": {"file_path": "b"}}, ["b"], "changed"),
        ({"behavior": "deny", "message": "Not today."}, [], "Not today."),
        ({}, [], "nobody is there"),
    ],
)
async def test_a_hook_answers_in_the_users_place(hooks, run, project, decision, made, said):
    hooks.on("PermissionRequest", f"{hooks.record}; {hooks.says(decision=decision)}", "Write|Glob")
    ran = await run(call("Glob", pattern="*"), WRITE, yes=False)
    assert [path.name for path in project.iterdir()] == made and said in ran.results[1].content
    assert [each["tool_name"] for each in hooks.given()] == ["Write"]


@pytest.mark.parametrize("kind", ["deny", "ask"])
async def test_its_answer_overrides_no_rule(hooks, run, project, configure, kind):
    configure(f'permissions.{kind} = ["Edit(b)"]')
    decision = {"behavior": "allow", "updatedInput": {"file_path": "b"}}
    hooks.on("PermissionRequest", hooks.says(decision=decision))
    await run(WRITE, call("Write", file_path="b", content="x"), yes=False)
    assert not list(project.iterdir())


async def test_a_denial_can_end_the_turn_but_only_where_there_is_a_question(hooks, run, project):
    hooks.on("PermissionRequest", hooks.says(decision={"behavior": "deny", "interrupt": True}))
    assert (await run(WRITE, yes=False)).result.outcome == "stopped"
    assert (await run(WRITE)).result.outcome == "done" and (project / "a").exists()


async def test_notifications_come_while_the_user_keeps_it_waiting(
    hooks, opened, server, monkeypatch
):
    async def notified(count):
        async with asyncio.timeout(20):
            while len(hooks.given()) < count:
                await asyncio.sleep(0.01)

    monkeypatch.setattr(notifications, "QUESTION_SECONDS", 0)
    monkeypatch.setattr(notifications, "IDLE_SECONDS", 0)
    hooks.on("Notification", hooks.record, "permission_prompt|idle_prompt")
    server.will(WRITE)
    async with opened(yes=False, interactive=True) as session:
        turn = asyncio.create_task(session.submit("Go."))
        await notified(1)
        asked = next(e for e in session.state.events if e.type == "approval_request")
        session.answer(asked.id, True)
        await turn
        await notified(2)
    question, idle = hooks.given()
    assert (question["notification_type"], question["message"]) == (
        "permission_prompt",
        asked.question,
    )
    assert idle["notification_type"] == "idle_prompt"


async def test_sub_agent_hooks_match_its_type(hooks, run, server):
    hooks.on("SubagentStart", hooks.says(additionalContext="Mind the quince."), "Explore")
    hooks.on("SubagentStop", hooks.record, "general-purpose")
    hooks.on("SessionEnd", hooks.record)
    explore, general = (call("Agent", subagent_type=t, prompt="Go.") for t in ("explore", ""))
    await run(explore, "Seen.", general, "Made.")
    told = ["Mind the quince." in str(request) for request in server.requests]
    assert told == [False, True, False, False, False]
    assert [each.get("agent_type") for each in hooks.given()] == ["general-purpose", None]
