import asyncio
import base64
import io
import json
import threading

import acp
import pytest
from PIL import Image

from tests.support.server import Answer, call, calls, frame, refuse, say

LINES = "".join(f"line {n}\n" for n in range(1, 41))


def diffs(shown):
    parts = [each for each in shown["content"] if each["type"] == "diff"]
    return [(each["path"], each.get("oldText"), each["newText"]) for each in parts]


async def test_streams_calls_diffs_and_permissions(editor, server, project):
    (file := project / "a.txt").write_bytes(LINES.replace("\n", "\r\n").encode())
    thought = Answer([frame(reasoning_content="Let me see."), *say("All **done** now.").parts])
    server.will(
        call("Read", file_path="a.txt", offset=2),
        call("Edit", file_path="a.txt", old_string="line 20\n", new_string="twenty\n"),
        call("Bash", command="touch refused"),
        call("Write", file_path="b.txt", content="new"),
        call("Write", file_path="c.txt", content="unasked\n"),
        thought,
    )
    e = await editor()
    id = await e.new()
    e.answers = ["allow_once", "reject_once", "allow_always"]
    assert await e.prompt(id, "Change it") == "end_turn"

    read, edit, bash, write, unasked = e.calls()
    assert (read["kind"], read["rawInput"]) == ("read", {"file_path": "a.txt", "offset": 2})
    assert read["locations"] == [{"path": str(file), "line": 2}]
    assert (edit["kind"], edit["title"]) == ("edit", "Edit a.txt")
    assert edit["statuses"] == ["in_progress", "pending", "in_progress", "completed"]
    assert edit["locations"] == [{"path": str(file), "line": 20}]
    whole = [(str(file), LINES, LINES.replace("line 20\n", "twenty\n"))]
    assert diffs(e.asked[0]["toolCall"]) == diffs(edit) == whole
    assert diffs(e.asked[2]["toolCall"]) == diffs(write) == [(str(project / "b.txt"), None, "new")]
    assert [a["toolCall"]["toolCallId"] for a in e.asked] == [
        each["toolCallId"] for each in (edit, bash, write)
    ]
    kinds = [option["kind"] for option in e.asked[0]["options"]]
    assert kinds == ["allow_once", "allow_always", "reject_once"]
    assert e.asked[0]["options"][1]["name"].endswith(" in this project")
    assert (bash["kind"], bash["status"]) == ("execute", "failed")
    assert not (project / "refused").exists()
    assert unasked["statuses"] == ["in_progress", "completed"]

    assert e.text("agent_thought_chunk") == "Let me see."
    assert e.text().startswith("All **done** now.\n\n> Not checked: no tests")
    assert len(e.of("agent_message_chunk")) > 1
    assert e.of("session_info_update")[0]["title"] == "Change it"
    usage = e.of("usage_update")
    assert usage[-1]["size"] == server.window and usage[-1]["used"] > usage[0]["used"] > 0
    assert e.response.usage.total_tokens == sum(each["used"] for each in usage)
    await e.agent.list_sessions()
    assert ["stopReason" in m.get("result", {}) for m in e.log[-2:]] == [True, False]

    await e.prompt(id, "/undo")
    assert file.read_text() == LINES and "a.txt" in e.text()


async def test_what_a_prompt_may_hold(editor, server, project, configure):
    configure("models.qwen.vision = true")
    for name in ("my notes.txt", "saved.py", "dirty.py"):
        (project / name).write_text(f"disk of {name}\nsecond line\n")
    Image.new("RGB", (8, 8), "red").save(picture := io.BytesIO(), "png")

    def embedded(name, text, part=""):
        uri = (project / name).as_uri() + part
        return acp.resource_block(acp.embedded_text_resource(uri, text))

    e = await editor()
    id = await e.new()
    await e.prompt(
        id,
        "Compare",
        acp.resource_link_block("notes", (project / "my notes.txt").as_uri()),
        acp.resource_link_block("page", "https://docs.example/page"),
        embedded("saved.py", "disk of saved.py\r\nsecond line\r\n"),
        embedded("dirty.py", "typed just now\n"),
        embedded("saved.py", "second line", "#L2:2"),
        acp.image_block(base64.b64encode(picture.getvalue()).decode(), "image/png"),
        acp.image_block(base64.b64encode(b"no picture").decode(), "image/png"),
    )
    sent = str(server.requests[-1]["messages"][-1])
    assert 'Compare @"my notes.txt" https://docs.example/page @saved.py dirty.py' in sent
    assert "disk of my notes.txt" in sent and sent.count("disk of saved.py") == 1
    assert "dirty.py, as the editor has it" in sent and "typed just now" in sent
    assert "disk of dirty.py" not in sent and "saved.py:2-2:\\nsecond line" in sent
    assert sent.count("data:image/png") == 1 and "neither text nor an image" in e.text()

    await e.prompt(id, "And this", embedded("huge.txt", "word " * 100_000))
    assert "Only the start of huge.txt" in e.text() and e.text().endswith("Done.")
    for block, problem in [
        (acp.audio_block("", "audio/wav"), "no audio"),
        (acp.image_block("?", "image/png"), "not base64"),
        (" ", "empty"),
    ]:
        with pytest.raises(acp.RequestError, match=problem):
            await e.prompt(id, block)


async def test_modes_plans_and_commands(editor, server, project):
    e = await editor("--mode", "plan")
    opened = await e.agent.new_session(str(project))
    id, modes = opened.session_id, opened.modes
    assert modes.current_mode_id == "plan"
    assert [each.id for each in modes.available_modes] == ["act", "plan"]
    offered = (await e.until(lambda: e.of("available_commands_update")))[0]["availableCommands"]
    assert {"undo", "plan", "init", "help"} <= {each["name"] for each in offered}
    assert e.log[1]["result"]["sessionId"] == id  # before any update names it

    server.will(
        call("Write", file_path="early.txt", content="x"),
        call("Plan", steps=["Look", "Leap"]),
        call("Plan", step=1, status="done"),
        call("Plan", step=2, status="failed"),
    )
    e.answers = ["allow_once"]
    assert await e.prompt(id, "Plan it") == "end_turn"
    assert not (project / "early.txt").exists()
    question = e.asked[0]["toolCall"]
    assert "Leave plan mode" in question["title"] and "2. Leap" in str(question["content"])
    assert [c["kind"] for c in e.calls() if c["title"] == question["title"]] == ["switch_mode"]
    assert [each["currentModeId"] for each in e.of("current_mode_update")] == ["act"]
    plans = [[(s["content"], s["status"]) for s in each["entries"]] for each in e.of("plan")]
    assert plans[1:] == [
        [("Look", "completed"), ("Leap", "in_progress")],
        [("Look", "completed"), ("Failed: Leap", "pending")],
    ]

    await e.agent.set_session_mode(id, "plan")
    assert e.updates[-1]["currentModeId"] == "plan"
    with pytest.raises(acp.RequestError, match="act or plan"):
        await e.agent.set_session_mode(id, "turbo")
    await e.prompt(id, "/act Go on")
    assert e.of("current_mode_update")[0]["currentModeId"] == "act"
    assert "Go on" in server.requests[-1]["messages"][-1]["content"]
    await e.prompt(id, "/init")
    assert "AGENTS.md" in server.requests[-1]["messages"][-1]["content"]
    count = len(server.requests)
    await e.prompt(id, "/help")
    assert "/undo" in e.text() and len(server.requests) == count
    with pytest.raises(acp.RequestError, match="Did you mean /undo"):
        await e.prompt(id, "/undp")
    assert await e.prompt(id, "/usr/bin/env is missing") == "end_turn" and e.text() == "Done."


async def test_retries_failures_and_budgets(editor, server, project, configure):
    e = await editor("--max-turns", "2")
    id = await e.new()
    server.will(Answer([frame(content="Here:\n```py\nhal")]), "Whole.")
    await e.prompt(id, "Go")
    void, notice, again = e.text().split("\n\n")
    assert void.endswith("\n```") and "above is discarded" in notice and again == "Whole."
    assert len({each["messageId"] for each in e.of("agent_message_chunk")}) == 3

    server.will(refuse(400, "The quince is <b>off</b>."))
    with pytest.raises(acp.RequestError, match="quince") as failure:
        await e.prompt(id, "Again")
    assert failure.value.code == -32603
    server.will(call("Glob", pattern="a"), call("Glob", pattern="b"))
    assert await e.prompt(id, "Look") == "max_turn_requests"
    assert "Stopped after 2 turns" in e.text()
    assert await e.prompt(id, "Once more") == "end_turn"

    configure("budget.tokens = 10")
    server.will(call("Glob", pattern="a"))
    assert await e.prompt(await e.new(), "Look") == "max_tokens"


async def test_cancel_wherever_the_turn_is(editor, server, project):
    e = await editor()
    id = await e.new()

    async def cancelled(condition):
        turn = asyncio.create_task(e.prompt(id, "Go"))
        await asyncio.sleep(0)
        await e.until(condition)
        await e.agent.cancel(id)
        assert await turn == "cancelled"

    server.will(Answer([frame(content="So far"), (hold := threading.Event()).wait]))
    try:
        await cancelled(lambda: e.text() == "So far")
    finally:
        hold.set()

    server.will(call("Bash", command="touch begun; sleep 600"))
    e.answers = ["allow_once"]
    await cancelled((project / "begun").exists)
    assert e.calls()[0]["status"] == "failed" and "Interrupted" in str(e.calls()[0]["content"])

    async def too_late():
        await late.wait()
        return {"outcome": {"outcome": "selected", "optionId": "allow_once"}}

    async def dismissed():
        return {"outcome": {"outcome": "cancelled"}}

    late, e.answers = asyncio.Event(), [too_late, dismissed, "never_offered"]
    server.will(*(call("Write", file_path="no.txt", content=str(n)) for n in range(3)))
    await cancelled(lambda: len(e.answers) == 2)
    assert e.calls()[0]["statuses"] == ["in_progress", "pending", "failed"]
    late.set()
    assert [await e.prompt(id, "Go"), await e.prompt(id, "Go")] == ["cancelled"] * 2

    await e.agent.cancel(id)  # with nothing to stop
    assert await e.prompt(id, "Still there?") == "end_turn" and e.text() == "Done."
    assert not (project / "no.txt").exists()


async def test_trust_is_asked_and_a_dismissal_is_no_answer(editor, server, project):
    (project / ".kthulu").mkdir()
    (project / ".kthulu/config.toml").write_text('permissions.allow = ["Write"]\n')

    async def dismissed():
        return {"outcome": {"outcome": "cancelled"}}

    e = await editor()
    id = await e.new()
    e.answers = [dismissed, "allow_always"]
    assert await e.prompt(id, "Go") == "cancelled" and not server.requests
    assert e.calls()[0]["status"] == "failed"
    server.will(call("Write", file_path="a.txt", content="x"))
    assert await e.prompt(id, "Go") == "end_turn" and (project / "a.txt").exists()
    question = e.asked[1]
    assert [each["kind"] for each in question["options"]] == ["allow_always", "reject_always"]
    assert "permissions.allow" in str(question["toolCall"]["content"])
    assert e.calls()[0]["title"].startswith("Trust") and e.calls()[0]["status"] == "completed"


async def test_a_sub_agent_shows_its_steps_and_asks_in_its_own_name(editor, server, project):
    server.will(
        call("Agent", prompt="Make a note"),
        call("Write", file_path="note.txt", content="hi\n"),
        "Noted.",
    )
    e = await editor()
    e.answers = ["allow_once"]
    assert await e.prompt(await e.new(), "Delegate") == "end_turn" and e.text().startswith("Done.")
    _, child, question = e.calls()
    assert child["title"].endswith(": Make a note") and "Noted." in str(child["content"])
    steps = [str(u.get("content")) for u in e.updates if u.get("toolCallId") == child["toolCallId"]]
    assert any("Write note.txt" in each for each in steps)
    assert question["title"].endswith(": Allow Write note.txt?")
    assert diffs(e.asked[0]["toolCall"]) == [(str(project / "note.txt"), None, "hi\n")]
    assert {each["status"] for each in e.calls()} == {"completed"}


async def test_paths_are_under_the_folder_as_the_editor_named_it(editor, server, project, tmp_path):
    (link := tmp_path / "link").symlink_to(project)
    (project / "a.txt").write_text(LINES)
    server.will(call("Edit", file_path=f"{project}/a.txt", old_string="line 20", new_string="x"))
    e = await editor()
    e.answers = ["allow_once"]
    await e.prompt(await e.new(link), "Go")
    asked, [made] = e.asked[0]["toolCall"], e.calls()
    assert diffs(asked) == diffs(made) == [(f"{link}/a.txt", LINES, LINES.replace("line 20", "x"))]
    assert [each["locations"][0]["path"] for each in (asked, made)] == [f"{link}/a.txt"] * 2


async def test_a_doubled_answer_does_not_approve_the_next_question(editor, server, project):
    (project / "precious").touch()
    write = ("Write", {"file_path": "a.txt", "content": "a"})
    server.will(calls(write, ("Bash", {"command": "rm precious"})))
    e, offered = await editor(), []
    allow = {"outcome": {"outcome": "selected", "optionId": "allow_once"}}

    async def second_click(id):
        e.process.stdin.write(json.dumps({"jsonrpc": "2.0", "id": id, "result": allow}).encode())
        e.process.stdin.write(b"\n")
        await asyncio.sleep(0.25)
        offered.append(len(e.asked))

    async def first_click():
        clicks.append(asyncio.create_task(second_click(e.log[-1]["id"])))
        return allow

    clicks, e.answers = [], [first_click, "reject_once"]
    await e.prompt(await e.new(), "go")
    assert offered == [1] and len(e.asked) == 2 and (project / "precious").exists()


async def test_choices_a_to_do_list_and_a_fork(editor, server):
    which = call("Ask", question="Where?", options=["Here", "There"])
    server.will(call("Todo", todos=["Store it"]), which, which)
    e = await editor("--yes")
    e.answers = ["allow_choice_2", "reject_once"]
    await e.prompt(id := await e.new(), "walrus")
    assert [o["name"] for o in e.asked[0]["options"]] == ["Here", "There", "Answer in a message"]
    assert server.results()[1].endswith("There") and "chose nothing" in server.results()[2]
    assert e.of("plan")[0]["entries"][0]["content"] == "Store it"

    fork = await e.agent.fork_session(session_id=id, cwd=str(e.project))
    await e.prompt(fork.session_id, "otter")
    assert "walrus" in str(server.requests[-1])
    await e.prompt(id, "seal")
    assert "otter" not in str(server.requests[-1])
