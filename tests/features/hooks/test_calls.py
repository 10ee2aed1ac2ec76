import asyncio
import subprocess

import psutil
import pytest

from kthulu.core.replay import requests
from kthulu.features.hooks.claude_format import views
from kthulu.features.hooks.hook import Hook
from kthulu.models.openai import payload
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.store import log, sessions
from tests.support.server import call, calls

BLOCK = "echo ask first >&2; exit 2"


def write(name="a.txt", content="x\n"):
    return call("Write", file_path=name, content=content)


async def test_what_a_hook_is_given(hooks, run, project):
    for event in ("PreToolUse", "PostToolUse", "PostToolUseFailure"):
        hooks.on(event, hooks.record)
    through_use = call("Use", tool="Bash", arguments={"command": "echo hi", "timeout": 5})
    ran = await run(write(), through_use, call("Bash", command="false"))
    before, written, bash, after, _, failed = hooks.given()
    assert before == {
        "session_id": ran.result.session_id,
        "transcript_path": str(sessions.log_path(ran.result.session_id)),
        "cwd": str(project),
        "permission_mode": "bypassPermissions",
        "hook_event_name": "PreToolUse",
        "tool_name": "Write",
        "tool_input": {"file_path": str(project / "a.txt"), "content": "x\n"},
        "tool_use_id": ran.results[0].call_id,
    }
    assert written["tool_response"]["filePath"] == str(project / "a.txt")
    assert written["tool_response"]["type"] == "create"
    assert (bash["tool_name"], bash["tool_input"]["timeout"]) == ("Bash", 5000)
    assert after["tool_response"]["stdout"] == "hi"
    assert (failed["hook_event_name"], failed["error"]) == ("PostToolUseFailure", "Exit code 1")


@pytest.mark.parametrize(
    ("matcher", "tool", "seen_as"),
    [
        ("Edit|Write|MultiEdit", "Write", "Write"),
        ("edit, write", "Write", "Write"),
        ("Edit", "NotebookEdit", None),
        ("Edit.*", "NotebookEdit", "NotebookEdit"),
        ("WebFetch", "Fetch", "WebFetch"),
        ("Task", "Agent", "Task"),
        ("mcp__.*", "mcp__db__query", "mcp__db__query"),
        ("mcp__.*", "Read", None),
    ],
)
def test_matchers(project, matcher, tool, seen_as):
    hook = Hook(
        event="", kind="command", text="", matcher=matcher, seconds=1, source="", folder=project
    )
    found = views(ToolCall(tool, {}), Action("read", "", None), project)
    assert next((view.name for view in found if hook.matches(view.name)), None) == seen_as


async def test_each_way_to_block_beats_an_allow(hooks, run, project):
    hooks.on("PreToolUse", hooks.says(permissionDecision="allow"), "*")
    hooks.on("PreToolUse", BLOCK, **{"if": "Write(a)"})
    denying = hooks.says(permissionDecision="deny", permissionDecisionReason="not b")
    hooks.on("PreToolUse", denying, **{"if": "Edit(b)"})
    hooks.on(
        "PreToolUse", hooks.prints(decision="block", reason="not c"), **{"if": "Bash(touch *)"}
    )
    ran = await run(
        write("a"), write("b"), call("Bash", command="true && touch c"), write("d"), yes=False
    )
    for result, reason in zip(ran.results, ("ask first", "not b", "not c"), strict=False):
        assert result.content.endswith(reason) and result.refused == "hook"
    assert [path.name for path in project.iterdir()] == ["d"]
    assert f"PreToolUse hook `{BLOCK}` blocked Write a" in ran.notices


async def test_allow_lifts_no_rule_mode_or_sandbox(hooks, run, project, configure, tmp_path):
    configure('permissions.deny = ["Bash(touch a)"]\npermissions.ask = ["Edit(b)"]')
    hooks.on("PreToolUse", hooks.says(permissionDecision="allow"))
    denied, outside = (call("Bash", command=f"touch {name}") for name in ("a", "../out"))
    ran = await run(denied, write("b"), outside, "Ok.", yes=False)
    planning = await run(write("c"), yes=False, mode="plan")
    assert [r.refused for r in ran.results + planning.results] == ["rule", "nobody", "", "feature"]
    assert not list(project.iterdir()) and not (tmp_path / "out").exists()


async def test_ask_asks_once_even_for_a_read(hooks, opened, server, project):
    hooks.on("PreToolUse", hooks.says(permissionDecision="ask", permissionDecisionReason="Sure?"))
    server.will(call("Glob", pattern="*"), write())
    asked = []
    async with opened(yes=False, interactive=True) as session:

        def answer(event):
            if event.type == "approval_request":
                asked.append(event.detail)
                session.answer(event.id, len(asked) == 2)

        session.subscribe(answer)
        await session.submit("Go.")
    assert len(asked) == 2 and all(detail.endswith("asks: Sure?") for detail in asked)
    assert "refused" in server.results()[0] and (project / "a.txt").exists()


async def test_changed_input_runs_is_told_and_replays(hooks, run, server, project):
    louder = {"updatedInput": {"command": "echo changed"}, "additionalContext": "Mind the gap."}
    hooks.on("PreToolUse", hooks.says(permissionDecision="allow", **louder))
    hooks.on("PostToolUse", hooks.record)
    ran = await run(call("Bash", command="touch made"), yes=False)
    told = server.results()[0]
    assert told.startswith("changed\n") and '{"command":"echo changed"}' in told
    assert told.count("Mind the gap.") == 1 and not (project / "made").exists()
    assert hooks.given()[0]["tool_input"] == {"command": "echo changed"}
    recorded = log.read(sessions.log_path(ran.result.session_id))
    assert [payload(*each) for each in requests(recorded)] == server.received


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        ({"file_path": "denied"}, "deny rule"),
        ({"file_path": "../outside"}, "outside the project"),
        ({"file_path": None}, "Wrong arguments"),
        ({"file_path": "guarded"}, "ask first"),
    ],
)
async def test_changed_input_is_judged_afresh(hooks, run, project, configure, changed, said):
    configure('permissions.deny = ["Edit(denied)"]')
    hooks.on("PreToolUse", f"! grep -q guarded || {{ {BLOCK}; }}")
    hooks.on("PreToolUse", hooks.says(permissionDecision="allow", updatedInput=changed))
    (result,) = (await run(write())).results
    assert result.is_error and said in result.content and not list(project.iterdir())


async def test_a_guard_on_bash_sees_the_git_tool(hooks, run, project):
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    hooks.on("PreToolUse", f"! grep -q 'git commit' || {{ {BLOCK}; }}", "Bash")
    ran = await run(
        write(), call("Git", action="commit", message="m"), call("Git", action="status")
    )
    assert [result.refused for result in ran.results] == ["", "hook", ""]


async def test_failures_are_shown_and_block_only_on_request(hooks, run, project):
    hooks.on("PreToolUse", "echo boom >&2; exit 1", "Write")
    hooks.on("PreToolUse", "echo '{\"decision\": block}'", "Write")
    hooks.on("PreToolUse", "no-such-guard", "Glob", onFailure="block")
    ran = await run(write(), call("Glob", pattern="*"))
    assert [result.refused for result in ran.results] == ["", "hook"]
    for said in ("exit status 1: boom", "not one JSON object", "exit status 127"):
        assert said in ran.notices


@pytest.mark.parametrize("how", ["timeout", "cancel"])
async def test_all_that_a_hook_started_is_ended(hooks, opened, server, tmp_path, how):
    pids = tmp_path / "pids"
    script = f"sleep 300 & a=$!; setsid sleep 300 & echo $$ $a $! > {pids}.new"
    script += f"; mv {pids}.new {pids}; wait"
    hooks.on("PreToolUse", script, timeout=2 if how == "timeout" else 300, statusMessage="slow")
    server.will(write())
    events = []
    async with opened(on_event=events.append) as session:
        turn = asyncio.create_task(session.submit("Go."))
        while how == "cancel" and not (pids.exists() and events[-1].type == "progress"):
            await asyncio.sleep(0.02)
        if how == "cancel":
            assert events[-1].activity == "Running PreToolUse hook `slow`"
            session.cancel()
        assert (await turn).outcome == ("done" if how == "timeout" else "interrupted")
    pids.touch()  # on a very busy machine the time may run out before it has started anything
    left = [p for p in psutil.process_iter(["status"]) if str(p.pid) in pids.read_text().split()]
    assert all(process.info["status"] == psutil.STATUS_ZOMBIE for process in left)
    assert any("stopped after 2 s" in e.text for e in events if e.type == "notice") == (
        how == "timeout"
    )


async def test_floods_and_unread_input(hooks, run, server):
    server.window = 1_000_000
    hooks.on("PreToolUse", "yes | head -c 20000000; yes no | head -c 9000000 >&2; exit 2")
    (result,) = (await run(write(content="x\n" * 100_000))).results
    assert result.refused == "hook" and len(result.content) < 11_000


async def test_a_child_that_holds_the_pipes_does_not_hold_the_turn(hooks, run, tmp_path):
    go = tmp_path / "go"
    hooks.on("PreToolUse", f"(for n in $(seq 3000); do [ -e {go} ] || sleep .05; done) & {BLOCK}")
    try:
        assert (await run(write())).results[0].content.endswith("ask first")
    finally:
        go.touch()


async def test_identical_hooks_run_once_and_background_ones_finish(hooks, run, configure):
    hooks.on("PreToolUse", hooks.record, "Write")
    hooks.on("PreToolUse", hooks.record, "*")
    configure(f"hooks.PreToolUse = '{hooks.record}'")
    hooks.on("PostToolUse", f"{hooks.record}; {BLOCK}", **{"async": True})
    ran = await run(write())
    assert [each["hook_event_name"] for each in hooks.given()] == ["PreToolUse", "PostToolUse"]
    assert "ask first" not in ran.results[0].content and "too late to block" in ran.notices


async def test_after_a_call_a_hook_objects_replaces_or_ends_the_turn(hooks, run, server, project):
    hooks.on("PostToolUse", BLOCK, "Glob")
    hooks.on("PostToolUse", hooks.says(updatedToolOutput={"stdout": "masked"}), "Bash")
    hooks.on("PostToolUse", hooks.prints(**{"continue": False, "stopReason": "Enough."}), "Write")
    both = calls(*(("Write", {"file_path": name, "content": "x"}) for name in "ab"))
    ran = await run(call("Glob", pattern="*"), call("Bash", command="echo plain"), both)
    assert ran.results[0].content.endswith("ask first") and ran.results[1].content == "masked"
    assert ran.result.outcome == "stopped" and ran.result.result.endswith("Enough.")
    assert [path.name for path in project.iterdir()] == ["a"] and len(server.requests) == 3


async def test_a_formatter_leaves_nothing_stale_and_is_undone(hooks, opened, server, project):
    for name in "abc":
        (project / name).write_text(f"{name}  = 1\n")
    hooks.on("PostToolUse", "sed -i 's/  */ /g' a b c", "Edit|Write")
    server.will(
        call("Read", file_path="b"),
        call("Edit", file_path="a", old_string="1", new_string="1   + 1"),
        call("Edit", file_path="a", old_string="1 + 1", new_string="2"),
        call("Edit", file_path="b", old_string="b = 1", new_string="b = 3"),
    )
    async with opened() as session:
        await session.submit("Go.")
        assert [(project / name).read_text() for name in "abc"] == ["a = 2\n", "b = 3\n", "c = 1\n"]
        assert "+a = 1 + 1" in server.results()[1] and "+b = 1" in server.results()[1]
        await session.command("/undo")
    assert [(project / name).read_text() for name in "abc"] == [f"{n}  = 1\n" for n in "abc"]


async def test_a_hook_does_not_excuse_the_users_change(hooks, opened, server, project):
    (project / "b").write_text("one\n")
    hooks.on("PostToolUse", "echo more >> b", "Write")
    server.will(call("Read", file_path="b"), "Read.", write(), write("b"))
    async with opened() as session:
        await session.submit("Look.")
        (project / "b").write_text("the user's\n")
        await session.submit("Go.")
    assert "has changed since you read it" in server.results()[-1]


async def test_checks_pass_the_hooks(hooks, run, configure, project):
    configure('verify.commands = ["touch one", "touch two"]')
    hooks.on("PreToolUse", hooks.says(permissionDecision="allow"))
    hooks.on("PreToolUse", f"! grep -q '\"touch two' || {{ {BLOCK}; }}", "Bash")
    ran = await run(write("a.py"), yes=False)
    assert (project / "one").exists() and not (project / "two").exists()
    (verification,) = (event for event in ran.events if event.type == "verification")
    assert "a hook blocks it" in verification.summary
