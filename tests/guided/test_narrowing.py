"""A small model whose template drops calls."""

import os
import sys
from itertools import pairwise

import pytest

from kthulu import events
from kthulu.core.replay import requests
from kthulu.models.openai import payload
from tests.support.small_model import action, as_llama_server, define, replace_all
from tests.support.solving import CALC, Ran, write

TRIPLE = "def half(a):\n    return a / 3"
RENAME = action("rename", "half", new="halve")


@pytest.fixture
def run(opened, server, project):
    as_llama_server(server)

    async def turn(prompt, intent, *answers, files=None, **options):
        server.action = intent
        write(project, files or {"calc.py": CALC})
        server.will(*answers)
        async with opened(**options) as session:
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


async def test_a_rename_goes_on_until_no_file_has_the_old_name(run):
    files = {"calc.py": CALC, "use.py": "from calc import half\n"}
    edits = (replace_all(path, "half", "halve") for path in files)
    ran = await run("Rename half to halve", RENAME, *edits, files=files)
    forms = ran.of(events.ReplyForm)
    assert [each.form for each in forms] == ["call", "call", "brief"]
    assert allowed(forms[1]) == [("Edit", ["use.py"], ["half"], ["halve"], [True])]


async def test_a_name_inside_another_word_is_not_replaced_everywhere(run):
    ran = await run("Rename half to halve", RENAME, files={"calc.py": CALC + "behalf = 1\n"})
    assert not any([True] in each for each in allowed(ran.of(events.ReplyForm)[0]))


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


async def test_a_fix_is_found_in_a_copy_and_then_made_as_a_call(run, project, configure):
    configure(f'verify.commands = ["{os.path.realpath(sys.executable)} -S -m unittest"]')
    test = "import unittest, calc\nclass T(unittest.TestCase):\n    def test_add(self):\n"
    files = {"calc.py": "def add(a, b):\n    return a - b\n"}
    files["test_calc.py"] = f"{test}        self.assertEqual(calc.add(1, 2), 3)\n"
    samples = "So.", "So.", "\n    return a * b", "So.", "So.", "return a - b", "return a + b"
    values = (f"```python\n    return a {sign} b\n\n```\n" for sign in "-+")
    edit = "<tool_call>Edit\nfile_path: calc.py\nold_string:\n{}new_string:\n{}</tool_call>"
    ran = await run(
        "Fix the tests", action("fix_tests"), *samples, edit.format(*values), files=files
    )
    only = ("Edit", ["calc.py"], ["    return a - b\n"], ["    return a + b\n"])
    assert allowed(ran.of(events.ReplyForm)[0]) == [only] and ran.result.outcome == "done"
    assert (project / "calc.py").read_text() == files["calc.py"].replace("-", "+")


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
    await run("What does half do?", None)
    assert len(server.requests) == 2 and CALC not in str(server.requests)
    for before, after in pairwise(server.requests):
        assert before.keys() == after.keys() and "Define" not in str(after)
        assert not after.keys() & {"grammar", "response_format", "tool_choice"}
