import json

import pytest

from kthulu import KthuluError
from kthulu.core.replay import requests
from kthulu.features.hooks import MAX_CONTINUES
from kthulu.features.hooks.env_file import parse_env_file
from kthulu.features.hooks.output_parsing import parse_model_reply
from kthulu.models.openai import payload
from kthulu.protocol.model import Profile, Reply
from kthulu.store import log, sessions
from tests.support.server import call


def sent(server):
    return json.dumps(server.requests[-1]["messages"])


async def test_a_session_from_start_to_end(hooks, run, server):
    for event in ("SessionStart", "UserPromptSubmit", "Stop", "SessionEnd"):
        hooks.on(event, f"{hooks.record}; echo from {event}")
    hooks.on("SessionStart", hooks.says(additionalContext="Welcome back."), "resume")
    hooks.on("Stop", hooks.prints(systemMessage="For your eyes."))
    ran = await run("Hello.", prompt="Hi")
    start, prompt, stop, end = hooks.given()
    assert (start["source"], prompt["prompt"], end["reason"]) == ("startup", "Hi", "other")
    assert (stop["stop_hook_active"], stop["last_assistant_message"]) == (False, "Hello.")
    assert "from SessionStart" in sent(server) and "from UserPromptSubmit" in sent(server)
    assert "Welcome back." not in sent(server) and "For your eyes." in ran.notices
    await run(continue_latest=True)
    assert "Welcome back." in sent(server)
    assert "from Stop" not in sent(server) and "For your eyes." not in sent(server)


async def test_a_prompt_is_blocked_or_changed(hooks, opened, server):
    hooks.on("UserPromptSubmit", "! grep -q prod || { echo Not there. >&2; exit 2; }")
    hooks.on("UserPromptSubmit", hooks.says(updatedPrompt="Be brief."))
    async with opened() as session:
        blocked = await session.submit("Drop the prod tables")
        assert blocked.is_error and "Not there." in blocked.result and not server.requests
        await session.submit("Go.")
    assert server.requests[0]["messages"][-1]["content"].endswith("Be brief.")
    assert "tables" not in sessions.log_path(session.id).read_text()


async def test_a_stop_hook_sends_the_model_back_but_not_for_ever(hooks, opened, server):
    hooks.on("Stop", f"{hooks.record}; {hooks.prints(decision='block', reason='Add a test.')}")
    async with opened() as session:
        for turn in (1, 2):
            result = await session.submit("Go.")
            assert result.outcome == "stopped" and "Add a test." in result.result
            assert len(server.requests) == turn * (MAX_CONTINUES + 1)
    assert [each["stop_hook_active"] for each in hooks.given()[:2]] == [False, True]
    assert server.requests[1]["messages"][-1]["content"].endswith("Add a test.")


async def test_a_guided_model_gets_a_stop_hooks_reason_as_a_prompt(hooks, opened):
    class Guided:
        profile = Profile(name="m", window=8192, driver="guided")

        async def stream(self, request):
            yield Reply("Hello.")

        async def connect(self, context):
            return self

    hooks.on("Stop", "grep -q '\"stop_hook_active\":true' || { echo Add a test. >&2; exit 2; }")
    async with opened() as session:
        await session.connect(Guided().connect)
        assert (await session.submit("Go.")).outcome == "done"
    prompts = [message.prompt for message in session.state.request().messages if message.prompt]
    assert prompts == ["Go.", "Add a test."]


async def test_stop_hooks_wait_for_the_checks(hooks, run, configure):
    configure('verify.commands = ["! grep -s bad a.py"]')
    hooks.on("Stop", hooks.record)
    bad, good = (call("Write", file_path="a.py", content=word) for word in ("bad", "good"))
    ran = await run(bad, "First.", good, "Second.")
    assert ran.result.result == "Second."
    assert [each["last_assistant_message"] for each in hooks.given()] == ["Second."]


async def test_a_stop_hook_hears_of_failed_checks_and_cannot_undo_that(hooks, run, configure):
    configure('verify.commands = ["! test -e a.py"]\nsolve.repairs = 0\nsolve.attempts = 1')
    hooks.on("Stop", f"{hooks.record}; exit 2")
    ran = await run(call("Write", file_path="a.py", content="x"))
    assert ran.result.outcome == "failed" and len(hooks.given()) == 1


async def test_compaction(hooks, opened, server, project, tmp_path):
    hooks.on(
        "PreCompact",
        f"{hooks.record}; echo Keep the ticket.; test -e {tmp_path}/ok || exit 2",
        "manual",
    )
    hooks.on("PreCompact", "echo Wrong trigger.", "auto")
    hooks.on("SessionStart", "echo Use bun.", "compact")
    for n in range(6):
        (project / f"{n}").write_text(f"line {n} of a file\n" * 400)
    server.will(*(call("Read", file_path=f"{n}") for n in range(6)))
    async with opened() as session:
        await session.submit("Go.")
        with pytest.raises(KthuluError, match="blocked compaction"):
            await session.command("/compact the plan")
        assert not any(event.type == "summary" for event in session.state.events)
        (tmp_path / "ok").touch()
        await session.command("/compact the plan")
        assert "the plan\\nKeep the ticket." in sent(server) and "Wrong" not in sent(server)
        await session.submit("On.")
    assert "Use bun." in sent(server) and hooks.given()[0]["custom_instructions"] == "the plan"


async def test_a_full_window_is_compacted_whatever_a_hook_says(hooks, run, server, project):
    hooks.on("PreCompact", "exit 2", "auto")
    server.window = 8192
    for n in range(9):
        (project / f"{n}").write_text(f"line {n} of a file\n" * 200)
    ran = await run(*(call("Read", file_path=f"{n}") for n in range(9)))
    assert "the window is full" in ran.notices and any(e.type == "summary" for e in ran.events)


async def test_a_prompt_hook_asks_on_the_cached_prefix(hooks, run, server, project):
    hooks.on("PreToolUse", matcher="Write", type="prompt", prompt="Is {this} polite? $ARGUMENTS")
    rude, kind, odd = (
        call("Write", file_path=name, content="x") for name in ("rude", "kind", "odd")
    )
    no = 'Well.\n```json\n{"ok": false, "reason": "It is rude."}\n```'
    ran = await run(rude, no, kind, '{"ok": true}', odd, "Perhaps.")
    assert ran.results[0].content.endswith("It is rude.") and "cannot be read" in ran.notices
    assert sorted(path.name for path in project.iterdir()) == ["kind", "odd"]
    main, aside = server.requests[2:4]
    assert aside["messages"][:-2] == main["messages"] and aside["tools"] == main["tools"]
    assert str(project / "kind") in aside["messages"][-1]["content"]
    recorded = log.read(sessions.log_path(ran.result.session_id))
    assert [payload(*each) for each in requests(recorded)] == server.received


async def test_a_prompt_hook_with_the_guided_driver(hooks, run, configure):
    configure('[models."qwen"]\ndriver = "guided"')
    hooks.on("UserPromptSubmit", type="prompt", prompt="Is it about code?")
    ran = await run('{"ok": false, "reason": "It is about soup."}', prompt="Make soup")
    assert ran.result.result.endswith("It is about soup.")


@pytest.mark.parametrize(
    ("text", "decision"),
    [
        ('{"decision": "block", "reason": "r"}', "deny"),
        ('{"hookSpecificOutput": {"permissionDecision": "allow"}}', ""),
        ('{"ok": "False", "reason": "r"}', "deny"),
        ('{"ok": false, "reason": "cut of', "deny"),
        ('About {"tool": 1}: {"ok": true}', ""),
        ("No problem.", None),
    ],
)
def test_a_models_answer(text, decision):
    answer = parse_model_reply(text)
    assert (None if answer.failure else answer.decision) == decision


async def test_a_sub_agent_runs_only_its_share(hooks, run):
    for event in ("SessionStart", "UserPromptSubmit", "PreToolUse", "SubagentStop", "Stop"):
        hooks.on(event, hooks.record)
    task = call("Agent", prompt="Look around.", subagent_type="explore")
    ran = await run(task, call("Glob", pattern="*"), "Nothing.", "Done.")
    seen = [(g["hook_event_name"], g.get("tool_name"), "agent_id" in g) for g in hooks.given()]
    assert seen[2:] == [
        ("PreToolUse", "Agent", False),
        ("PreToolUse", "Glob", True),
        ("SubagentStop", None, True),
        ("Stop", None, False),
    ]
    assert {each["session_id"] for each in hooks.given()} == {ran.result.session_id}


async def test_variables_from_a_hook_reach_commands_and_sub_agents(hooks, run, server):
    lines = "'export STAGE=dev' 'export MY_TOKEN=hush' 'source x'"
    hooks.on("SessionStart", f'printf "%s\\n" {lines} >> "$CLAUDE_ENV_FILE"')
    show = call("Bash", command="echo at-$STAGE-$MY_TOKEN-")
    ran = await run(show, call("Agent", prompt="Look."), show, "Seen.")
    assert "at-dev--" in ran.results[0].content and "`source x`" in ran.notices
    assert "at-dev--" in server.requests[-2]["messages"][-1]["content"]


def test_what_an_env_file_may_hold():
    text = """# note
export PATH="$PATH:./bin" # more
declare -x OLDPWD
declare -x B="two \\"x\\"
lines"\r
C='$B'~;
D=~/${C}
export E=$(whoami)
F=1 make
"""
    found, skipped = parse_env_file(text, {"PATH": "/bin", "HOME": "/h"})
    assert found == {"PATH": "/bin:./bin", "B": 'two "x"\nlines', "C": "$B~", "D": "/h/$B~"}
    assert skipped == ["export E=$(whoami)", "F=1 make"]


@pytest.mark.parametrize(
    ("text", "mode", "cure"),
    [("#!/bin/sh\r\nexit 0\r\n", 0o755, "LF line ends"), ("#!/bin/sh\n", 0o644, "chmod +x")],
)
async def test_a_script_that_cannot_start_is_explained(hooks, run, project, text, mode, cure):
    (project / ".claude/hooks").mkdir(parents=True)
    (script := project / ".claude/hooks/check.sh").write_bytes(text.encode())
    script.chmod(mode)
    hooks.on("Stop", '"$CLAUDE_PROJECT_DIR"/.claude/hooks/check.sh')
    hooks.on("Stop", ".claude/hooks/gone.sh")
    assert (await run("Done.")).notices.count(cure) == 1


async def test_a_summary_made_just_before_leaving_still_gets_its_hook(
    hooks, run, opened, server, project
):
    hooks.on("SessionStart", "echo Use bun.", "compact")
    for n in range(6):
        (project / f"{n}").write_text(f"line {n} of a file\n" * 400)
    server.will(*(call("Read", file_path=f"{n}") for n in range(6)))
    async with opened() as session:
        await session.submit("Go.")
        await session.command("/compact")
    for _ in range(2):
        await run(continue_latest=True)
    assert sent(server).count("Use bun.") == 1


async def test_undo_covers_what_a_stop_hook_changes(hooks, opened, server, project):
    (project / "old").write_text("old")
    hooks.on("Stop", "echo formatted | tee old a new")
    server.will(call("Write", file_path="a", content="a"), "Done.")
    async with opened() as session:
        await session.submit("Go.")
        assert (project / "old").read_text() == "formatted\n"
        last = [each for each in session.state.events if each.type == "verification"][-1]
        assert "changed after the checks" in last.summary
        await session.command("/undo")
    assert {path.name: path.read_text() for path in project.iterdir()} == {"old": "old"}
