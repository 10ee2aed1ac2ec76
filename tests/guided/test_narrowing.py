"""A small model whose template drops calls."""

import os
import sys
from itertools import pairwise

import pytest

from kthulu import events
from kthulu.core.replay import requests
from kthulu.models.openai import payload
from tests.support.small_model import action, as_llama_server, define
from tests.support.solving import CALC, Ran, write

TRIPLE = "def half(a):\n    return a / 3"
RENAME = action("rename", "half", new="halve")


@pytest.fixture
def run(opened, server, project):
    as_llama_server(server)

    async def turn(prompt, intent, *answers, files=None, is_first=False, **options):
        """Only the first prompt of a session is sure to get a draft."""
        write(project, files or {"calc.py": CALC})
        async with opened(**options) as session:
            if not is_first:
                server.action = action("remark")
                server.will("Hello.")
                await session.submit("Hi")
                server.requests.clear()
            server.action = intent
            server.will(*answers)
            result = await session.submit(prompt)
        assert [payload(*each) for each in requests(session.state.events)] == server.received
        return Ran(result, session.state.events)

    return turn


def allowed(form):
    """Each call's name, with the values that its arguments are held to."""
    return [
        (tool.name, *(p["enum"] for p in tool.input_schema["properties"].values() if "enum" in p))
        for tool in form.allowed
    ]


async def test_it_sees_the_code_and_its_own_calls(run, server, project):
    made = f"half has to divide by 3.\n{define('calc.py', TRIPLE)}"
    ran = await run(
        "half should give a third",
        action("edit"),
        made,
        "It does now.",
        files={"calc.py": CALC, "notes.txt": "x"},
    )
    assert (ran.result.result, TRIPLE in (project / "calc.py").read_text()) == (
        "It does now.",
        True,
    )
    first, last = (each["messages"] for each in server.requests)
    assert CALC in first[-1]["content"] and last[: len(first)] == first
    assert last[-2] == {"role": "assistant", "content": made}
    assert last[-1]["role"] == "user" and "replaced half" in last[-1]["content"]
    forms = ran.of(events.ReplyForm)
    assert [each.form for each in forms] == ["call", "brief"]
    assert allowed(forms[0]) == [("Define", ["calc.py"]), ("Read", ["notes.txt"])]


async def test_a_setting_is_changed_by_a_whole_line_that_is_there_once(run):
    files = {"app.ini": "[mail]\nport = 25\n[stats]\nport = 2525\n"}
    ran = await run("Set the mail port to 587", action("edit"), files=files)
    lines = ["[mail]", "[mail]\nport = 25", "[stats]", "port = 2525"]
    assert allowed(ran.of(events.ReplyForm)[0])[0] == ("Edit", ["app.ini"], lines)


async def test_after_a_look_elsewhere_any_call_is_allowed(run):
    read = "<tool_call>Read\nfile_path: calc.py\n</tool_call>"
    ran = await run("half is wrong", action("edit"), read, define("calc.py", TRIPLE))
    assert [bool(each.allowed) for each in ran.of(events.ReplyForm)] == [True, False, False]


async def test_a_question_is_owed_no_call(run):
    ran = await run("What does half do?", action("question"), "It halves.")
    assert (ran.result.outcome, ran.of(events.ReplyForm)) == ("done", [])


async def test_a_change_that_is_only_printed_is_never_done(run, server):
    server.otherwise = f"```python\n{TRIPLE}\n```"
    ran = await run("half soll ein Drittel geben", action("edit"))
    assert ran.result.outcome == "failed" and "No file was changed" in ran.result.result


async def test_no_edit_is_offered_for_tests_that_do_not_fail(run):
    ran = await run("Fix the half test", action("fix_tests"))
    assert not any(form.allowed for form in ran.of(events.ReplyForm))


async def test_a_held_call_has_a_token_limit(run, server):
    await run("half is wrong", action("edit"), define("calc.py", TRIPLE))
    assert server.requests[0]["max_tokens"] < 1000


@pytest.mark.parametrize("answer", ['{"kind": "remark"}', "Hm?"])
async def test_a_remark_or_an_unusable_answer_forces_no_call(run, answer):
    ran = await run("I rewrote half yesterday", None, answer, "Good.")
    assert (ran.result.result, ran.of(events.ReplyForm)) == ("Good.", [])


async def test_files_that_need_a_question_or_are_denied_are_not_shown(run, server, configure):
    configure('permissions.ask = ["Read(asked.py)"]\npermissions.deny = ["Read(denied.py)"]')
    files = {
        f"{name}.py": f"def half():\n    return '{name} text'\n" for name in ("asked", "denied")
    }
    await run("What does half in asked.py and denied.py do?", action("question"), files=files)
    assert " text'" not in str(server.requests)


async def test_a_model_that_calls_well_pays_nothing(run, server):
    as_llama_server(server, shows_calls=True)
    server.will("<tool_call>Glob\npattern: *\n</tool_call>")
    await run("What does half do?", None, is_first=True)
    assert len(server.requests) == 2 and CALC not in str(server.requests)
    for before, after in pairwise(server.requests):
        assert before.keys() == after.keys() and "Define" not in str(after)
        assert not after.keys() & {"grammar", "response_format", "tool_choice"}


async def test_a_first_change_is_drafted_and_the_model_goes_on_from_it(run, server, project):
    body = "\n    return a / 3"
    ran = await run("half should give a third", action("edit", "half"), body, "So.", is_first=True)
    assert TRIPLE in (project / "calc.py").read_text() and ran.result.result == "So."
    draft, last = server.requests
    assert "<tool_call>" not in str(draft) and "return a / 3" in last["messages"][-2]["content"]
    assert [each.form for each in ran.of(events.ReplyForm)] == ["brief"]


async def test_without_a_usable_draft_the_model_makes_its_own_calls(run, server, project):
    def answer(request):
        is_own_reply = "grammar" in request and "replaced half" not in str(request["messages"])
        return define("calc.py", TRIPLE) if is_own_reply else "?"

    server.otherwise = answer
    ran = await run("half should give a third", action("edit", "half"), is_first=True)
    assert TRIPLE in (project / "calc.py").read_text()
    assert not any(each.relayed for each in ran.of(events.AssistantMessage))


async def test_plan_mode_drafts_nothing(run, server, project):
    await run("Rename half to halve", RENAME, "I would.", is_first=True, mode="plan")
    assert "<tool_call>Edit" not in server.requests[0]["messages"][-2]["content"]
    assert (project / "calc.py").read_text() == CALC


async def test_a_rename_is_drafted_for_every_file_also_later_in_a_session(run, server, project):
    files = {"calc.py": CALC + "behalf = 1\n", "use.py": "from calc import half\n"}
    await run("Rename half to halve", RENAME, "Renamed.", files=files)
    assert len(server.requests) == 1
    for name, text in files.items():
        assert (project / name).read_text() == text.replace(" half", " halve")


async def test_a_fix_is_found_in_a_copy_and_then_made_as_a_call(run, project, configure):
    configure(f'verify.commands = ["{os.path.realpath(sys.executable)} -S -m unittest"]')
    test = "import unittest, calc\nclass T(unittest.TestCase):\n    def test_add(self):\n"
    files = {"calc.py": "def add(a, b):\n    return a - b\n"}
    files["test_calc.py"] = f"{test}        self.assertEqual(calc.add(1, 2), 3)\n"
    samples = "    return a * b", "So.", "So.", "    return a + b"
    ran = await run("Fix the tests", action("fix_tests"), *samples, "Fixed.", files=files)
    assert (ran.result.outcome, ran.result.result) == ("done", "Fixed.")
    assert (project / "calc.py").read_text() == files["calc.py"].replace("-", "+")


@pytest.mark.parametrize("intent", [{"action": "read"}, action("add_file", "calc.py", run=False)])
async def test_an_order_to_look_at_a_file_drafts_no_change_to_it(run, server, project, intent):
    read = "<tool_call>Read\nfile_path: calc.py\n</tool_call>"
    ran = await run("Go over calc.py", intent, read, is_first=True)
    assert [each.name for each in ran.of(events.AssistantMessage)[0].calls] == ["Read"]
    assert (project / "calc.py").read_text() == CALC and "grammar" in server.requests[0]
