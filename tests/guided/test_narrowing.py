"""A small model whose template drops calls."""

import sys
from itertools import pairwise

import pytest

from kthulu import events
from kthulu.core.replay import requests
from kthulu.models.openai import payload
from tests.support.small_model import as_llama_server, define, kind, replace_all
from tests.support.solving import CALC, RED, Ran, write

TRIPLE = "def half(a):\n    return a / 3"


@pytest.fixture
def run(opened, server, project):
    as_llama_server(server)

    async def turn(prompt, *answers, files=None, **options):
        write(project, files or {"calc.py": CALC})
        server.will(*answers)
        async with opened(**options) as session:
            result = await session.submit(prompt)
        assert [payload(*each) for each in requests(session.state.events)] == server.requests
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
        kind("edit"),
        made,
        "It does now.",
        files={"calc.py": CALC, "notes.txt": "x"},
    )
    assert (ran.result.result, TRIPLE in (project / "calc.py").read_text()) == (
        "It does now.",
        True,
    )
    first, last = (each["messages"] for each in server.requests[1:])
    assert CALC in first[-1]["content"] and last[: len(first)] == first
    assert last[-2] == {"role": "assistant", "content": made}
    assert last[-1]["role"] == "user" and "replaced half" in last[-1]["content"]
    forms = ran.of(events.ReplyForm)
    assert [each.form for each in forms] == ["call", "brief"]
    assert allowed(forms[0]) == [("Define", ["calc.py"]), ("Read", ["notes.txt"])]


async def test_a_setting_is_changed_by_a_whole_line_that_is_there_once(run):
    files = {"app.ini": "[mail]\nport = 25\n[stats]\nport = 2525\n"}
    ran = await run("Set the mail port to 587", kind("edit"), files=files)
    lines = ["[mail]", "[mail]\nport = 25", "[stats]", "port = 2525"]
    assert allowed(ran.of(events.ReplyForm)[0])[0] == ("Edit", ["app.ini"], lines)


async def test_a_rename_goes_on_until_no_file_has_the_old_name(run):
    files = {"calc.py": CALC, "use.py": "from calc import half\n"}
    edits = (replace_all(path, "half", "halve") for path in files)
    ran = await run("Rename half to halve", kind("rename"), *edits, files=files)
    forms = ran.of(events.ReplyForm)
    assert [each.form for each in forms] == ["call", "call", "brief"]
    assert allowed(forms[1]) == [("Edit", ["use.py"], ["half"], ["halve"], [True])]


async def test_a_name_inside_another_word_is_not_replaced_everywhere(run):
    ran = await run(
        "Rename half to halve", kind("rename"), files={"calc.py": CALC + "behalf = 1\n"}
    )
    assert not any([True] in each for each in allowed(ran.of(events.ReplyForm)[0]))


async def test_after_a_look_elsewhere_any_call_is_allowed(run):
    read = "<tool_call>Read\nfile_path: calc.py\n</tool_call>"
    ran = await run("half is wrong", kind("edit"), read, define("calc.py", TRIPLE))
    assert [bool(each.allowed) for each in ran.of(events.ReplyForm)] == [True, False, False]


async def test_a_question_is_owed_no_call(run):
    ran = await run("What does half do?", kind("question"), "It halves.")
    assert (ran.result.outcome, ran.of(events.ReplyForm)) == ("done", [])


async def test_a_change_that_is_only_printed_is_never_done(run, server):
    server.otherwise = f"```python\n{TRIPLE}\n```"
    ran = await run("half soll ein Drittel geben", kind("edit"))
    assert ran.result.outcome == "failed" and "No file was changed" in ran.result.result


async def test_a_fresh_attempt_is_pointed_elsewhere(run, server, project, monkeypatch):
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin:/usr/bin:/bin")
    files = RED | {
        "calc.py": "def add(a, b):\n    return step(a) + b\n\n\ndef step(a):\n    return -a\n"
    }
    wrong = define("calc.py", "def add(a, b):\n    return 0")
    right = define("calc.py", "def step(a):\n    return a\n\ndef half(a):\n    return a / 2")
    ran = await run("Fix the failing tests", wrong, "Done.", right, "Done.", files=files)
    assert (ran.result.outcome, ran.verdicts) == ("done", [False, False, True])
    line = ("Edit", ["calc.py"], ["    return step(a) + b"])
    assert allowed(ran.of(events.ReplyForm)[0]) == [line]
    assert "The fault may be in step" in server.requests[2]["messages"][-1]["content"]


async def test_files_that_need_a_question_or_are_denied_are_not_shown(run, server, configure):
    configure('permissions.ask = ["Read(asked.py)"]\npermissions.deny = ["Read(denied.py)"]')
    files = {
        f"{name}.py": f"def half():\n    return '{name} text'\n" for name in ("asked", "denied")
    }
    await run("What does half in asked.py and denied.py do?", kind("question"), files=files)
    assert " text'" not in str(server.requests)


async def test_a_model_that_calls_well_pays_nothing(run, server):
    as_llama_server(server, shows_calls=True)
    server.will("<tool_call>Glob\npattern: *\n</tool_call>")
    await run("What does half do?")
    assert len(server.requests) == 2 and CALC not in str(server.requests)
    for before, after in pairwise(server.requests):
        assert before.keys() == after.keys() and "Define" not in str(after)
        assert not after.keys() & {"grammar", "response_format", "tool_choice"}
