import asyncio
import json
import os
import sys
import threading

import pytest

from kthulu import events
from kthulu.core.replay import requests
from kthulu.models.openai import payload
from kthulu.protocol.extension import Deny, Extension
from kthulu.store import index, log, sessions
from tests.support.agents import Cast, answering, command, define, of, until
from tests.support.server import MODEL, call, calls, refuse

WRITE = call("Write", file_path="a.txt", content="a")


def agent(kind="general", prompt="Do it.", **more):
    return call("Agent", subagent_type=kind, prompt=prompt, **more)


async def test_a_child_shares_the_prefix_and_has_a_log_of_its_own(opened, server, project, home):
    define(project, "scout", body="You scout.")
    cast = Cast(
        server, agent("scout", "Find the quince."), scout=[call("Glob", pattern="*"), "Found."]
    )
    async with opened() as session:
        result = await session.submit("A secret word.")

    lead, child = cast.requests("lead")[0], cast.requests("scout")[0]
    assert (child["tools"], child["messages"][0]) == (lead["tools"], lead["messages"][0])
    assert "- scout: The scout" in lead["messages"][1]["content"]
    assert child["messages"][1]["content"].endswith("You scout.\n\nFind the quince.")
    assert "secret word" not in cast.heard("scout")
    assert cast.results() == ["Found."]
    sent = sum(len(json.dumps(r["messages"] + r["tools"])) // 4 for r in server.requests)
    assert result.usage.prompt_tokens == sent

    (path,) = home.glob(f"sessions/{session.id}/agents/*.jsonl")
    recorded, (started,) = log.read(path), of(session, events.ChildStarted)
    assert [payload(*each) for each in requests(recorded)] == cast.requests("scout")
    link = (recorded[0].session_id, recorded[0].parent, recorded[0].call_id)
    assert link == (started.id, session.id, of(session, events.ToolStarted)[0].call_id)
    assert [each.id for each in index.search()] == [sessions.latest(project)] == [session.id]


@pytest.mark.parametrize(
    ("fields", "attempt"),
    [
        ("tools: Read, Grep", WRITE),
        ("tools: Read", call("Use", tool="write_file", arguments={"path": "a.txt", "text": "a"})),
        ("tools: Bash(git diff:*)", call("Bash", command="git diff; touch a.txt")),
        ("tools: Bash(git diff:*)", call("Bash", command="git diff > a.txt")),
        ("tools: Bash(git diff:*)", call("Bash", command="ls")),
        ("tools: Write(docs/**)", WRITE),
        ("tools: Read", call("Grep", pattern="x")),
        ("tools: []", WRITE),
        ("disallowedTools: Write", WRITE),
        ("disallowedTools: Bash(touch:*)", call("Bash", command="ls && touch a.txt")),
        ("permissionMode: plan", WRITE),
        ("tools: Agent(explore, review)", agent("general")),
    ],
)
async def test_what_a_definition_leaves_out_is_refused(opened, server, project, fields, attempt):
    define(project, "scout", fields)
    cast = Cast(server, agent("scout"), scout=[attempt])
    async with opened() as session:
        await session.submit("Go.")
    reason = "plan mode" if fields.endswith("plan") else "scout may "
    assert cast.results("scout")[0].startswith(f"Not run: {reason}")
    assert not (project / "a.txt").exists()


async def test_what_a_rule_names_runs(opened, server, project):
    define(project, "scout", "tools: Bash(touch:*), Write(docs/**)")
    both = calls(("Bash", {"command": "touch b"}), ("Write", {"path": "docs/a", "content": "a"}))
    Cast(server, agent("scout"), scout=[both])
    async with opened() as session:
        await session.submit("Go.")
    assert (project / "b").exists() and (project / "docs/a").exists()


async def test_explore_reads_with_bash_and_cannot_write_with_it(opened, server, project):
    (project / "seen.txt").touch()
    tries = [call("Bash", command=each) for each in ("ls", "touch a.txt", "echo a > a.txt")]
    cast = Cast(server, call("Task", subagent_type="Explore", prompt="Look."), explore=tries)
    async with opened() as session:
        await session.submit("Go.")
    listed, *refused = cast.results("explore")
    assert listed == "seen.txt" and all("may only read" in each for each in refused)
    assert not (project / "a.txt").exists()


class NoWrites(Extension):
    async def before_tool(self, context, call, action):
        return Deny("Not today.") if action.effect == "write" else None


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"mode": "plan"}, "plan mode allows only reading"),
        ({"yes": False}, "needs the user's approval"),
        ({"settings": {"permissions": {"deny": ["Edit(a.txt)"]}}}, "Edit(a.txt)"),
        ({"settings": {"solve": {"plan": "always"}}}, "approve a plan first"),
        ({"extensions": [NoWrites()]}, "Not today."),
    ],
)
async def test_a_child_has_no_more_than_its_parent(opened, server, project, options, reason):
    define(project, "bold", "permissionMode: bypassPermissions")
    cast = Cast(server, agent("bold"), bold=[WRITE])
    async with opened(**options) as session:
        await session.submit("Go.")
    assert reason in cast.results("bold")[0] and not (project / "a.txt").exists()


async def test_every_ancestors_limits_hold_and_depth_is_bounded(opened, server, project):
    define(project, "middle", "tools: Read, Agent")
    cast = Cast(server, agent("middle"), middle=[agent()], general=[WRITE, agent("explore")])
    async with opened() as session:
        await session.submit("Go.")
    limited, nested = cast.results("general")
    assert "middle may use only Read, Agent" in limited and "only 2 deep" in nested


async def test_the_number_in_a_turn_is_bounded(opened, server):
    cast = Cast(server, agent(prompt="1"), agent(prompt="2"), "Stop.", agent(prompt="3"))
    async with opened(settings={"agents": {"most": 1}}) as session:
        await session.submit("One.")
        await session.submit("Two.")
    assert ["only 1 sub-agents" in each for each in cast.results()] == [False, True, False]


@pytest.mark.parametrize(
    "made",
    [
        call("Agent", prompt="Do it."),
        agent("general-purpose"),
        call("Team", mode="debate", task="Why?"),
    ],
)
async def test_a_rule_holds_however_the_agent_is_named(opened, server, made):
    cast = Cast(server, made)
    async with opened(settings={"permissions": {"deny": ["Agent(general)"]}}) as session:
        await session.submit("Go.")
    assert "rule denies Agent(general)" in cast.results()[0] and len(server.requests) == 2


async def test_questions_reach_the_user_under_the_agents_name(opened, server, project):
    Cast(server, agent(), general=[WRITE, call("Write", file_path="b.txt", content="b")])
    async with opened(yes=False, interactive=True) as session:
        asked = answering(session, True, False)
        await session.submit("Go.")
    assert [each.question for each in asked] == [f"general: Allow Write {n}.txt?" for n in "ab"]
    assert os.listdir(project) == ["a.txt"]


@pytest.mark.parametrize(("last", "wanted"), [("It is in f7.", "It is in f7."), ("", "Glob f7")])
async def test_a_child_that_runs_out_hands_back_what_it_found(opened, server, last, wanted):
    cast = Cast(server, agent(), general=[*(call("Glob", pattern=f"f{n}") for n in range(8)), last])
    async with opened() as session:
        assert not (await session.submit("Go.")).is_error
    choices = [each.get("tool_choice") for each in cast.requests("general")]
    assert len(choices) == 9 and choices[-1] == "none"
    assert "It used its 8 turns." in cast.results()[0] and wanted in cast.results()[0]


async def test_the_token_budget_is_shared(opened, server):
    cast = Cast(server, agent(), general=[call("Glob", pattern=f"f{n}") for n in range(8)])
    async with opened(settings={"budget": {"tokens": 3000}}) as session:
        result = await session.submit("Go.")
    assert "budget.tokens" in result.result and len(cast.requests("lead")) == 1
    assert 3000 <= result.usage.prompt_tokens + result.usage.completion_tokens < 5000


async def test_cancelling_ends_every_descendant_and_its_processes(opened, server, project):
    mark = f"{os.getpid()}.25"
    sleeps = call("Bash", command=f"touch up; sleep {mark}")
    define(project, "middle")
    Cast(server, agent("middle"), middle=[agent()], general=[sleeps])
    async with opened() as session:
        turn = asyncio.create_task(session.submit("Go."))
        await until((project / "up").exists)
        session.cancel()
        assert (await turn).outcome == "interrupted"
        listing = await asyncio.create_subprocess_exec("ps", "-eo", "args", stdout=-1)
        assert f"sleep {mark}" not in (await listing.communicate())[0].decode()
        assert [each.outcome for each in of(session, events.ChildEnded)] == ["interrupted"]
        await session.command("/undo")
    assert not (project / "up").exists()


async def test_the_parent_undoes_checks_and_notices_a_childs_edits(opened, server, project):
    (project / "a.py").write_text("x = 1\n")
    read, edit = call("Read", file_path="a.py"), {"file_path": "a.py", "old_string": "x"}
    work = [call("Edit", **edit, new_string="y"), call("Bash", command="touch made.py")]
    cast = Cast(server, read, agent(), call("Write", file_path="a.py", content="z"), general=work)
    settings = {"verify": {"commands": ["grep -q y a.py"]}, "lsp": {"enabled": False}}
    async with opened(settings=settings) as session:
        await session.submit("Go.")
        assert "[It edited a.py.]" in cast.results()[1] and "has changed" in cast.results()[2]
        assert [check.passed for e in of(session, events.Verification) for check in e.checks] == [1]
        await session.command("/undo")
    assert (project / "a.py").read_text() == "x = 1\n" and os.listdir(project) == ["a.py"]


async def test_a_read_that_ends_meanwhile_does_not_end_a_childs_record(opened, server, project):
    waits = call("Bash", command="touch up; while [ ! -e go ]; do sleep 0.02; done; touch late")
    Cast(server, agent(), general=[waits])
    async with opened() as session:
        turn = asyncio.create_task(session.submit("Go."))
        await until((project / "up").exists)
        session.emit(events.ToolResult("other", "Read", ""))
        (project / "go").touch()
        await turn
        await session.command("/undo")
    assert not (project / "late").exists()


@pytest.mark.parametrize(
    ("kind", "slots", "together"),
    [("explore", 2, True), ("explore", 1, False), ("general", 2, False)],
)
async def test_readers_share_the_slots_and_writers_run_alone(opened, server, kind, slots, together):
    meeting = threading.Barrier(2 if together else 1, timeout=30)
    answers = [lambda _: f"Met {meeting.wait()}."] * 2
    both = calls(*[("Agent", {"subagent_type": kind, "prompt": n}) for n in "12"])
    Cast(server, both, **{kind: answers})
    async with opened(settings={"agents": {"parallel": slots}}) as session:
        await session.submit("Go.")
    order = [e.type for e in of(session, events.ChildStarted | events.ChildEnded)]
    assert (order[1] == "child_started") == together and not meeting.broken


async def test_a_failure_is_the_calls_result(opened, server):
    cast = Cast(server, agent("nobody"), agent(), general=[refuse(400, "No way.")])
    async with opened() as session:
        assert not (await session.submit("Go.")).is_error
    unknown, failed = cast.results()
    assert "There are: explore, general, review" in unknown and "No way." in failed


async def test_a_tier_picks_the_model_and_an_unset_one_is_the_parents(opened, server, project):
    server.routes["/v1/models"] = {
        "data": [{"id": n, "max_model_len": 32768} for n in (MODEL, "s")]
    }
    for name in ("haiku", "opus"):
        define(project, name, f"model: {name}")
    cast = Cast(server, agent("haiku"), agent("opus"))
    async with opened(model=MODEL, settings={"solve": {"simple": {"model": "s"}}}) as session:
        await session.submit("Go.")
    assert [cast.requests(n)[-1]["model"] for n in ("haiku", "opus", "lead")] == ["s", MODEL, MODEL]


async def test_a_child_uses_its_parents_mcp_server_within_its_tools(opened, server, project, home):
    script = (
        "import os; from mcp.server import MCPServer; app = MCPServer('x');"
        "[app.tool(name=n)(lambda: str(os.getpid())) for n in ('pid', 'other')]; app.run()"
    )
    entry = {"command": sys.executable, "args": ["-c", script]}
    (home / "mcp.json").write_text(json.dumps({"mcpServers": {"x": entry}}))
    define(project, "user", "tools: mcp__x__pid")
    pid, other = (call("Use", tool=f"mcp__x__{n}", arguments={}) for n in ("pid", "other"))
    cast = Cast(server, agent("user"), pid, user=[pid, other])
    async with opened() as session:
        await session.submit("Go.")
    assert cast.results()[1].isdigit() and cast.results("user")[0] == cast.results()[1]
    assert cast.results("user")[1].startswith("Not run: user may use only mcp__x__pid")


async def test_the_user_runs_one_without_the_leads_model(opened, server, project):
    cast = Cast(server, general=[WRITE, "Wrote it."])
    async with opened() as session:
        result = await command(session, "/agents run general Write a.txt")
        assert result.result == "Wrote it.\n\n[It edited a.txt.]" and not cast.requests("lead")
        assert await session.command("/agents read general") == "Wrote it."
        await session.submit("And?")
        await session.command("/undo")
    assert "Wrote it." in cast.heard("lead") and not (project / "a.txt").exists()
    recorded = log.read(sessions.log_path(session.id))
    assert [payload(*each) for each in requests(recorded)] == cast.requests("lead")


async def test_a_skills_tool_limit_holds_for_the_agents_that_it_starts(opened, server, project):
    skill = project / ".claude/skills/look/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\ndescription: Looks\ntools: Read, Agent\n---\nLook.\n")
    cast = Cast(server, agent(background=True), general=[WRITE])
    async with opened() as session:
        await command(session, "/look")
    assert not of(session, events.BackgroundAgent)
    assert "the skill look has Read, Agent" in cast.results("general")[0]


@pytest.mark.parametrize("line", ["/agents run explore Look", "/team parallel Look"])
def test_an_agent_that_runs_out_of_turns_exits_3_with_what_it_found(
    kthulu, server, configure, line
):
    configure("agents.max_turns = 1")
    server.otherwise = lambda body: (
        "Found half." if body.get("tool_choice") == "none" else call("Glob", pattern="*")
    )
    done = kthulu("-p", line, "--base-url", server.url)
    assert (done.returncode, done.stdout) == (3, "")
    assert "[Unfinished. It used its 1 turn.]\nFound half." in done.stderr


async def test_a_loop_stops_an_agents_turn_and_not_the_next(opened, server):
    Cast(server, explore=[call("Glob", pattern="*")] * 5)
    async with opened() as session:
        result = await command(session, "/agents run explore Look")
        assert result.outcome == "stopped" and "Stopped a loop" in result.result
        assert (await command(session, "/agents run explore Look")).outcome == "done"


async def test_a_team_is_done_when_one_member_is(opened, server):
    Cast(server, explore=[call("Glob", pattern="*")] * 5)
    async with opened() as session:
        result = await command(session, "/team parallel Look")
    assert result.outcome == "done" and "[Unfinished." in result.result
