import json
import os
import shutil
import sys
import time
from unittest import mock

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from kthulu.core.replay import requests
from kthulu.guided import driver, examples
from kthulu.guided.task import Task
from kthulu.models.openai import payload
from kthulu.protocol.events import Intent
from kthulu.solver import code
from kthulu.solver.project import Project
from tests.support.knowledge import slash
from tests.support.machine import need
from tests.support.server import say
from tests.support.small_model import action, removing, solving
from tests.support.trees import put

TWO = "import math\n\n\ndef one():\n    return 1\n\n\ndef two():\n    return 1 + 2\n"
USER = "from a import one, two\n\n\ndef both():\n    return one()\n"
EDIT, FIX_TWO, FIX_TESTS = action("edit"), action("edit", "two"), action("fix_tests")
RENAME, IMPLEMENT = action("rename", "one", new="first"), action("add_function", new="double")


@pytest.fixture
def guided(opened, server, configure, project):
    tests = f"test ! -e test_a.py || {os.path.realpath(sys.executable)} -S -m unittest"
    configure("agents.parallel = 1")
    configure(f'verify.commands = ["{tests}"]\n[models."*"]\ndriver = "guided"')
    (project / "a.py").write_text(TWO)

    async def run(prompt, intent, *answers, files=None, out_of_time=False, **options):
        server.action = intent
        for name, text in (files or {}).items():
            (project / name).write_text(text)
        server.will(*answers)
        async with opened(**options) as session:
            result = await session.submit(prompt)
        logged = [payload(*each) for each in requests(session.state.events)]
        assert logged == server.received[: len(logged) if out_of_time else None]
        return result

    return run


def text(project, name="a.py"):
    return (project / name).read_text()


async def test_one_function_takes_one_request_and_nothing_else_changes(guided, server, project):
    result = await guided("Fix two()", FIX_TWO, "\n    return 2\n\nprint(two())\n```")
    assert (text(project), result.result) == (TWO.replace("1 + 2", "2"), "Changed a.py.")
    (only,) = server.requests
    assert only["messages"][-1] == {"role": "assistant", "content": "```python\ndef two():"}
    assert "tools" not in only


@pytest.mark.parametrize(("saved", "plans"), [(TWO, 1), ("# Mine.\n" + TWO.replace("2", "5"), 2)])
async def test_a_plan_is_made_again_only_if_its_file_changed_since(
    guided, server, project, monkeypatch, saved, plans
):
    monkeypatch.setattr(driver, "plan", planning := mock.Mock(wraps=driver.plan))

    def save(event):
        if event.type == "tool_result" and not server.requests:
            (project / "a.py").write_text(saved)

    await guided("Fix two()", FIX_TWO, "\n    return 7", on_event=save)
    assert saved.splitlines()[-1] in server.requests[0]["messages"][1]["content"]
    assert planning.call_count == plans


async def test_a_new_function_gets_the_import_that_it_forgot(guided, project):
    await guided(
        "Add here() to a.py",
        action("add_function", "a.py", new="here"),
        "):\n    return os.getcwd()",
    )
    new = "\n\ndef here():\n    return os.getcwd()\n"
    assert text(project) == TWO.replace("math\n", "math\nimport os\n") + new


async def test_a_new_file_is_written(guided, project):
    await guided(
        "Create hi.sh, which prints Hi",
        action("add_file", "hi.sh"),
        "echo Hi\n```\nThat prints it.",
    )
    assert text(project, "hi.sh") == "echo Hi\n"


async def test_rival_settings_are_the_only_choices(guided, server, project):
    ini = "[web]\nport = 1\n\n[db]\nport = 1\n"
    chosen = json.dumps({"place": "app.ini: [db] port = 1"})
    await guided("Set the storage port to 9", EDIT, chosen, " 9", files={"app.ini": ini})
    schema = server.requests[0]["response_format"]["json_schema"]["schema"]
    assert len(schema["properties"]["place"]["enum"]) == 2
    assert text(project, "app.ini") == "[web]\nport = 1\n\n[db]\nport = 9\n"


@pytest.mark.parametrize(
    ("prompt", "target"),
    [("Set the storage port to 9", "port"), ("Set the storage port in app.ini to 9", "storage")],
)
def test_a_function_does_not_displace_the_settings_to_choose_from(prompt, target):
    files = {"app.ini": "[web]\nport = 1\n\n[db]\nport = 1\n"}
    files["b.py"] = "def port():\n    return 1\n\n\ndef storage():\n    x = 2\n    return x\n"
    task = Task(prompt, (), Intent("edit", True, targets=(target,)))
    labels = [piece.label for piece in driver.plan(task, Project(list(files), files.get)).pieces]
    assert {"app.ini: [web] port = 1", "app.ini: [db] port = 1"} <= set(labels)
    assert f"b.py: def {target}():" not in labels


async def test_a_function_with_an_ordinary_name_can_be_chosen(guided, project):
    source = "def padded(fill):\n    return fill\n\n\ndef first():\n    return 1\n"
    asked = "fill in first in b.py", action("edit", "first")
    await guided(*asked, "first", "\n    return 7", files={"b.py": source})
    assert text(project, "b.py") == source.replace("1", "7")


@pytest.mark.parametrize(
    ("parent", "old"), [("", "raise NotImplementedError"), ("(A)", "return 1")]
)
async def test_of_two_methods_the_stub_is_meant_unless_it_is_abstract(guided, project, parent, old):
    source = "class A:\n    def size(self):\n        raise NotImplementedError\n\n\n"
    source += f"class B{parent}:\n    def size(self):\n        return 1  # counted items\n"
    asked = "Write `size` for the counted items", action("edit", "size")
    await guided(*asked, "\n    return 7", files={"b.py": source})
    assert old not in text(project, "b.py") and "return 7" in text(project, "b.py")


@pytest.mark.parametrize(("named", "changed"), [("price_of", "price_of"), ("other", "price")])
async def test_the_model_names_one_of_rival_functions(guided, project, named, changed):
    source = "def price():\n    return 1\n\n\ndef price_of():\n    return 1\n"
    await guided("Prices are wrong", EDIT, named, "\n    return 7", files={"b.py": source})
    assert f"def {changed}():\n    return 7" in text(project, "b.py")


async def test_a_rename_crosses_files_and_the_model_writes_no_code(guided, server, project):
    await guided("Rename one to first", RENAME, files={"b.py": USER})
    assert text(project, "b.py") == USER.replace("one", "first") and "def first" in text(project)
    assert server.requests == []


async def test_renaming_a_field_leaves_its_class(guided, project):
    source = "class Box:\n    size: int\n\n\nprint(Box().size)\n"
    await guided(
        "Rename the size field of Box to width",
        action("rename", "size", "Box", new="width"),
        files={"b.py": source},
    )
    assert text(project, "b.py") == source.replace("size", "width")


async def test_a_new_number_goes_into_the_constant(guided, project):
    source = "PREVIEW_LENGTH = 40\n\n\ndef preview(text):\n    return text[:PREVIEW_LENGTH]\n"
    await guided("Make previews 60 characters long", EDIT, " 60", files={"b.py": source})
    assert text(project, "b.py") == source.replace("40", "60")


async def test_another_functions_parameter_is_no_known_name(guided, server):
    server.otherwise = "\n    return amount"
    result = await guided(
        "Fix pay()",
        action("edit", "pay"),
        files={"b.py": "def tax(amount): ...\ndef pay():\n    pass\n"},
    )
    assert result.outcome == "failed"


async def test_a_removal_takes_its_imports_along(guided, project):
    await guided(
        "Remove the two function", action("remove", "two"), removing("two"), files={"b.py": USER}
    )
    assert text(project) == "import math\n\n\ndef one():\n    return 1\n"
    assert text(project, "b.py") == USER.replace(", two", "")


async def test_callers_follow_a_new_parameter(guided, project):
    answers = "):\n    return number", "return one(1)"
    await guided(
        "Make one() take a number",
        action("add_parameter", "one", new="number"),
        *answers,
        files={"b.py": USER},
    )
    assert "one(1)" in text(project, "b.py")


@pytest.mark.parametrize(
    "written",
    [
        "\n    return 1 + 2",
        "\n    return (",
        "\n    return made_up",
        say("\n    2", "length"),
    ],
)
async def test_useless_code_is_never_a_success(guided, server, project, written):
    server.otherwise = written
    assert (await guided("Fix two()", FIX_TWO)).outcome == "failed"
    assert text(project) == TWO


def expecting(value):
    test = "import unittest\nimport a\n\n\nclass T(unittest.TestCase):\n"
    return {
        "test_a.py": test + f"    def test_it(self):\n        self.assertEqual(a.two(), {value})\n"
    }


async def test_only_the_change_that_fixes_the_test_reaches_the_project(guided, server, project):
    events, server.otherwise = [], solving("    return 5", "    return 77")
    result = await guided(
        "Die Tests sind rot", FIX_TESTS, files=expecting(77), on_event=events.append
    )
    assert result.outcome == "done" and text(project) == TWO.replace("1 + 2", "77")
    assert [e.name for e in events if e.type == "tool_call"] == ["Read", "Edit"]


async def test_nothing_changes_if_no_sample_fixes_the_test(guided, server, project):
    server.otherwise = solving("    return 5")
    result = await guided("The test fails", FIX_TESTS, files=expecting(-1))
    assert (result.outcome, text(project)) == ("failed", TWO)
    assert "tried in a copy" in result.result


async def test_a_guess_is_tried_also_where_the_test_names_no_code(guided, server, project):
    test = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self):\n        1 / 0\n"
    server.otherwise = solving("    return 5")
    result = await guided("Math fails", FIX_TESTS, files={"test_a.py": test})
    assert (result.outcome, text(project)) == ("failed", TWO)


async def test_a_fix_that_breaks_another_test_is_passed_over(guided, server, project):
    files = expecting(77)
    files["test_a.py"] += "\n    def test_int(self):\n        assert type(a.two()) is int\n"
    server.otherwise = solving("    return 77.0", "    return 77")
    await guided("It fails", FIX_TESTS, files=files)
    assert text(project) == TWO.replace("1 + 2", "77")


async def test_the_search_ends_within_the_time_budget(guided, server, project, configure):
    configure("[budget]\nseconds = 8")
    server.otherwise = lambda body: time.sleep(1) or "return 5"
    result = await guided("The test fails", FIX_TESTS, files=expecting(-1), out_of_time=True)
    assert (result.outcome, text(project)) == ("failed", TWO)


async def test_failing_tests_do_not_displace_another_task(guided, project):
    await guided("Rename one to first, keeping the tests", RENAME, files=expecting(-1))
    assert text(project) == TWO.replace("one", "first")


async def test_passing_tests_are_not_fixed(guided, server, project):
    result = await guided("Fix the one failing test", FIX_TESTS, files=expecting(3))
    assert "no check was seen to fail" in result.result
    assert (text(project), server.requests) == (TWO, [])


@pytest.mark.parametrize("option", ["allow_network", "no_sandbox"])
async def test_no_unread_code_runs_where_it_could_reach_something(guided, project, option):
    await guided(
        "The test fails",
        FIX_TESTS,
        "\n    return 5",
        files=expecting(-1),
        **{option: True},
    )
    assert text(project) == TWO.replace("1 + 2", "5")  # a trial would have rejected it


async def test_a_bug_in_what_prepares_the_test_is_found(guided, project):
    test = expecting(0)["test_a.py"].replace("a.two(), 0", "self.value, -1")
    test += "\n    def setUp(self):\n        self.value = a.two()\n"
    await guided("The test fails", FIX_TESTS, "\n    return 1 - 2", files={"test_a.py": test})
    assert "1 - 2" in text(project)


@pytest.mark.parametrize(
    "answers",
    [
        ["Done."],
        ['{"kind": "order"}', '{"action": "explode"}'],
        ['{"kind": "order"}', '{"action": "remove", "target": ["one"]}'],  # not in the prompt
        ['{"kind": "order"}', '{"action": "remove", "target": ["two"]}', "Yes."],
    ],
)
async def test_without_a_usable_answer_nothing_changes(guided, project, answers):
    result = await guided("Remove two", None, *answers)
    assert (result.outcome, text(project)) == ("failed", TWO) and "schema" in result.result


@pytest.mark.parametrize(
    "answers", [['{"kind": "remark"}'], ['{"kind": "order"}', '{"action": "question"}']]
)
async def test_either_answer_keeps_a_remark_from_becoming_an_edit(guided, project, answers):
    result = await guided("I will rename one to first", None, *answers, "Fine.")
    assert (result.result, text(project)) == ("Fine.", TWO)


async def test_the_models_choice_is_logged(guided):
    events = []
    await guided("Benenne one in first um", RENAME, on_event=events.append)
    (logged,) = (event for event in events if event.type == "intent")
    assert (logged.answer, logged.targets, logged.new_name) == ("rename", ("one",), "first")


@pytest.mark.parametrize(("noun", "stays"), [("b.py", False), ("import", True)])
async def test_a_file_is_deleted_only_when_a_second_answer_agrees(guided, project, noun, stays):
    prompt, files = "Delete the import in b.py", {"b.py": USER}
    await guided(prompt, action("remove", "b.py"), removing(noun), files=files)
    assert (project / "b.py").exists() == stays


async def test_a_file_is_renamed(guided, project):
    await guided("Rename a.py to c.py", action("rename", "a.py", new="c.py"))
    assert text(project, "c.py") == TWO and not (project / "a.py").exists()


async def test_a_new_file_is_run_if_that_was_asked_for(guided):
    intent, command = action("add_file", "hi.sh", run=True), json.dumps({"command": "sh hi.sh"})
    assert "Howdy" in (await guided("Write hi.sh and run it", intent, "echo Howdy", command)).result


async def test_a_sub_agent_works_on_its_own_prompt(opened, server, configure, project):
    configure('[models."*"]\ndriver = "guided"')
    put(project, {"a.py": TWO, ".claude/agents/fixer.md": "---\ndescription: Fixes\n---\nFix."})
    server.action = RENAME
    async with opened() as session:
        await slash(session, "/agents run fixer Rename one to first")
    assert text(project) == TWO.replace("one", "first")


STUB = 'def double(n):\n    """\n    >>> double(2)\n    4\n    >>> double(3)\n    6\n    """\n'


async def test_a_stub_is_filled_with_the_sample_that_meets_its_examples(guided, project):
    answers = "\n    return n + 2", "Double it.", "\n    return n * 2"
    await guided("Implement double in b.py", IMPLEMENT, *answers, files={"b.py": STUB})
    assert text(project, "b.py") == STUB + "    return n * 2\n"


async def test_the_prompts_examples_pick_among_javascript_samples(guided, project):
    need(shutil.which("node"), "node")
    prompt = 'Add label(n) to b.js: label(1) gives "1 cat", label(2) "2 cats" and not "2 cat"'
    answers = (
        *(json.dumps({"example": each}) for each in ('"1 cat"', '"2 cats"')),
        "n) {\n  return n + ' cat';\n}",
        "Add s.",
        "n) {\n  return n + ' cat' + (n > 1 ? 's' : '');\n}",
    )
    await guided(
        prompt,
        action("add_function", new="label"),
        *answers,
        files={"b.js": "function old() {\n  return 1;\n}\n"},
    )
    assert "n > 1" in text(project, "b.js") and "example" not in text(project, "b.js")


async def test_examples_that_no_sample_meets_are_reported(guided, server):
    server.otherwise, events = "\n    return 4", []
    await guided(
        "Implement double in b.py", IMPLEMENT, files={"b.py": STUB}, on_event=events.append
    )
    assert any("gets 1 of its 2 examples wrong" in getattr(e, "text", "") for e in events)


@pytest.mark.parametrize(
    ("said", "found"),
    [
        (">>> f(1, 'a)')\n[1, 2]", [("f(1, 'a)')", "[1, 2]")]),
        ("f(n=2) == 2.5, and f([]) -> None", [("f(n=2)", "2.5"), ("f([])", "None")]),
        ("f(11) gives 12, which is wrong", []),
        ("f(x) == 3, and f(open('a')) == 4", []),
    ],
)
def test_a_docstrings_examples_are_equations_of_plain_values(said, found):
    assert examples.in_docstring("f", said) == found


async def test_each_target_is_changed_and_sees_the_one_before(guided, server, project):
    prompt = "Make one() return 5, and have both() add 1 to it"
    no_example = json.dumps({"example": examples.NOT_STATED})
    answers = no_example, "\n    return 5", no_example, "\n    return one() + 1"
    await guided(prompt, action("edit", "one", "both"), *answers, files={"b.py": USER})
    assert "return 5" in text(project) and "one() + 1" in text(project, "b.py")
    assert "add 1" not in server.requests[1]["messages"][1]["content"]
    assert "def one():\n    return 5" in server.requests[-1]["messages"][1]["content"]


async def test_a_named_caller_that_the_model_left_out_is_pointed_out(guided):
    events, intent = [], action("add_parameter", "one", new="step")
    prompt, files = "Add a step parameter to one and both", {"b.py": USER}
    await guided(prompt, intent, "=1):\n    return step", files=files, on_event=events.append)
    assert any("also names both" in getattr(event, "text", "") for event in events)


async def test_an_edit_that_drops_a_parameter_is_refused(guided, server, project):
    server.otherwise, source = "a):\n    return a", "def f(a, n=2):\n    return a\n"
    result = await guided("Fix f()", action("edit", "f"), files={"b.py": source})
    assert (result.outcome, text(project, "b.py")) == ("failed", source)


async def test_a_new_function_is_called_where_the_prompt_says(guided, project):
    intent = action("add_function", "two", new="three")
    await guided("Add three(), use it in two()", intent, "):\n    return 3", "\n    return three()")
    assert text(project).endswith("return three()\n\n\ndef three():\n    return 3\n")


async def test_a_new_argument_is_carried_down_to_the_function_that_gets_it(guided, project):
    answers = "=1):\n    return one(step)", "=1):\n    return step"
    await guided(
        "Make both() take a step",
        action("add_parameter", "both", new="step"),
        *answers,
        files={"b.py": USER},
    )
    assert "def one(step=1):" in text(project) and "one(step)" in text(project, "b.py")


async def test_a_parameter_is_passed_on_without_the_model(guided, server, project):
    prompt = "Add a step parameter to one(), and let both() take it too and pass it on"
    await guided(
        prompt,
        action("add_parameter", "both", "one", new="step"),
        '="a, b"):\n    return step',
        files={"b.py": USER},
    )
    assert text(project, "b.py").endswith('def both(step="a, b"):\n    return one(step)\n')
    assert server.requests[-1]["messages"][-1]["content"].endswith("def one(step")


async def test_a_moved_function_takes_its_imports_and_users_along(guided, server, project):
    files = {"a.py": TWO.replace("return 1\n", "return math.e\n"), "b.py": USER}
    await guided("Move one() into numbers.py", action("move", "one", new="numbers.py"), files=files)
    assert text(project, "numbers.py") == "import math\n\n\ndef one():\n    return math.e\n"
    assert "def one" not in text(project) and server.requests == []
    assert text(project, "b.py").startswith("from a import two\nfrom numbers import one\n")


async def test_the_projects_instructions_reach_the_model(guided, server):
    await guided("Fix two()", FIX_TWO, "\n    return 2", files={"AGENTS.md": "Use type hints.\n"})
    assert server.requests[0]["messages"][0]["content"].endswith("Use type hints.")


async def test_a_rewrite_that_loses_unrelated_code_is_refused(guided, server, project):
    body = "".join(f"    print('step {name}')\n" for name in "abcdefgh")
    lossy, whole = "\n    print('step z')", f"\n{body}    print('step z')"
    files = {"b.py": f"def show():\n{body}"}
    await guided(
        "Make show() end with step z", action("edit", "show"), lossy, "Add it.", whole, files=files
    )
    assert text(project, "b.py") == f"def show():{whole}\n"


async def test_an_option_changes_no_line_that_is_not_about_it(guided, project):
    start = "\n    parser = ArgumentParser()\n    parser.add_argument('file'"
    old = f"def main():{start})\n    print('starting')\n    return parser.parse_args()\n"
    option = "    parser.add_argument('--quiet')\n"
    written = f"):{start}, nargs='+')\n{option}    print('starting')\n    return 0"
    await guided(
        "Add a --quiet option", action("add_option", new="--quiet"), written, files={"b.py": old}
    )
    assert text(project, "b.py") == old.replace("    print", f"{option}    print")


async def test_a_rewrite_without_the_option_is_not_taken(guided, project):
    old = "def main():\n    parser = ArgumentParser()\n    return parser.parse_args()\n"
    right = old.replace("    return", "    parser.add_argument('--quiet')\n    return")
    wrong, right_body = (each.removeprefix("def main(") for each in (old, right))
    wrong = wrong.replace("Parser()", "Parser(add_help=False)")
    intent = action("add_option", new="--quiet")
    await guided("Add --quiet", intent, wrong, " add it.", right_body, files={"b.py": old})
    assert text(project, "b.py") == right


@pytest.mark.parametrize(
    ("prompt", "wrong", "right"),
    [
        ("In own.ini, also skip `*.tmp`.", "\nskip = .tmp", "\nskip = *.tmp"),
        ("Add a check that runs vet to own.ini", "\ncheck = vet\nvet = 2.1", "\ncheck = vet"),
    ],
)
async def test_a_setting_holds_what_the_prompt_spells_and_no_more(
    guided, project, prompt, wrong, right
):
    files = {"own.ini": "a = 1\n"}
    await guided(prompt, action("add_setting"), wrong, " add it.", right, files=files)
    assert text(project, "own.ini") == f"a = 1{right}\n"


async def test_a_refused_change_is_reported_as_refused(guided, project):
    result = await guided("Fix two()", FIX_TWO, "\n    return 2", yes=False)
    assert "the edits need approval" in result.result and text(project) == TWO
    assert result.outcome == "failed"


async def test_an_ignored_file_is_not_written_over_as_if_it_were_new(guided, server, project):
    server.otherwise = "\nlevel = 3"
    await guided(
        "Add level = 3 to own.ini",
        action("add_setting"),
        files={".gitignore": "own.*", "own.ini": "a = 1\n"},
    )
    assert text(project, "own.ini") == "a = 1\nlevel = 3\n"


@pytest.mark.parametrize("target", ["large.py", "denied.py"])
async def test_nothing_moves_to_where_it_cannot_be_written(guided, project, configure, target):
    configure('[permissions]\ndeny = ["Edit(denied.py)"]')
    files = {"large.py": "a = 1\n" * 200_000, "denied.py": "a = 1\n"}
    result = await guided(
        f"Move one() into {target}", action("move", "one", new=target), files=files
    )
    assert result.outcome == "failed" and target in result.result and text(project) == TWO


async def test_a_file_with_a_link_to_it_is_edited_once(guided, project):
    (project / "b.py").symlink_to("a.py")
    assert (await guided("Rename one to first", RENAME)).result == "Changed a.py."


async def test_a_missing_interpreter_makes_no_example_wrong(guided, server, project):
    (project / "venv/bin").mkdir(parents=True)
    (project / "venv/bin/python").write_text("#!/bin/sh\nexit 127\n")
    (project / "venv/bin/python").chmod(0o755)
    server.otherwise = "\n    return n * 2"
    await guided("Implement double in b.py", IMPLEMENT, files={"b.py": STUB})
    assert len(server.requests) == 1


async def test_a_denied_file_is_never_shown(guided, server, configure):
    configure('[permissions]\ndeny = ["Read(keys.ini)"]')
    await guided("What is the token?", action("question"), files={"keys.ini": "token = sesame\n"})
    assert "sesame" not in json.dumps(server.requests)


async def test_a_question_is_answered_from_the_code(guided, server, project):
    assert (await guided("What should two return?", action("question"), "Two.")).result == "Two."
    assert "1 + 2" in server.requests[0]["messages"][-1]["content"] and text(project) == TWO


async def test_a_command_is_run_and_its_output_reported(guided):
    assert (
        "a.py" in (await guided("Run ls", action("command"), json.dumps({"command": "ls"}))).result
    )


LINES = st.lists(st.sampled_from(["a\n", "b\n", "ab\n", "\n", "a"]), min_size=1).map("".join)


@given(LINES, LINES)
def test_the_span_of_a_change_is_found_once_and_makes_the_change(old, new):
    assume(old != new)
    was, now = code.span(old, new)
    assert old.find(was) == old.rfind(was) and old.replace(was, now) == new


def test_two_slashes_divide_in_python_and_begin_a_comment_elsewhere():
    one, other = "return total // 10", "return total // 11"
    assert code.essence("a.py", one) != code.essence("a.py", other)
    assert code.essence("a.js", one) == code.essence("a.js", other)
    assert code.essence("a.py", f"{one}  # tens") == code.essence("a.py", one)
