"""The solver, in a session with a scripted small model and the project's real tests."""

import os
import shutil
import sys
import threading
import time
from functools import partial

import pytest

from kthulu import events
from kthulu.core.replay import requests
from kthulu.models.openai import payload
from kthulu.solver import tracing
from kthulu.solver.project import Project
from kthulu.solver.suspects import suspects_by_words
from kthulu.solver.tracing import Call, Trace
from tests.support import small_model
from tests.support.machine import need
from tests.support.server import call
from tests.support.small_model import action
from tests.support.solving import Ran, write

SHOP = '''\
def total(prices):
    return round(add_up(prices), 2)


def add_up(prices):
    """Adds the prices."""
    result = 0  # in euros
    for at in range(1, len(prices)):
        result += prices[at]
    return result


def label(name):
    return name.title()
'''
TESTS = """\
from shop import label, total


def test_label():
    assert label("a") == "A"


def test_nothing_to_pay():
    assert total([]) == 0 and total([0, 4]) == 4
"""
FAILING = "\n\ndef test_basket():\n    assert total([3, 4]) == 7\n"
RIGHT, WRONG = "    return sum(prices)", "    return 2 * sum(prices)"
REPRODUCTION = "    assert total([5, 6]) == 11"
solving = partial(small_model.solving, name="add_up")


@pytest.fixture
def run(opened, server, configure, project, checkout_in_view):
    configure('agents.parallel = 1\n[models."*"]\ndriver = "guided"')
    write(project, {"shop.py": SHOP, "test_shop.py": TESTS + FAILING})
    python = f'#!/bin/sh\nPYTEST_DISABLE_PLUGIN_AUTOLOAD=1 exec {sys.executable} "$@"\n'
    write(project, {".venv/bin/python": python})
    (project / ".venv/bin/python").chmod(0o755)

    async def turn(answer, prompt="Fix the tests", intent=None, is_complaint=True, **options):
        server.action, server.otherwise = action("fix_tests"), answer
        if prompt != "Fix the tests" and is_complaint:
            write(project, {"test_shop.py": TESTS})
            server.action, server.kind = intent or action("edit"), "bug"
        async with opened(**options) as turn.session:
            result = await turn.session.submit(prompt)
        return Ran(result, turn.session.state.events)

    return turn


def shop(project):
    return (project / "shop.py").read_text()


def asked(server):
    return [r["messages"][1]["content"] for r in server.requests if r["messages"][2:]]


def last_notice(ran):
    return ran.of(events.Notice)[-1].text


async def test_the_function_that_ran_is_shown_with_its_values(run, server, project):
    ran = await run(solving(RIGHT))
    assert "add_up(prices=[3, 4]) gave 4 at `return result`" in asked(server)[0]
    assert f'"""Adds the prices."""\n{RIGHT}\n\n\ndef label' in shop(project)
    assert (ran.result.outcome, len(server.requests)) == ("done", 1)
    assert [payload(*each) for each in requests(ran.events)] == server.received


@pytest.mark.parametrize(
    ("prompt", "first"),
    [
        ("The tests fail, I think it is `total`", "total"),
        ("The tests fail, I think it is total in shop.py", "total"),
        ("The tests fail in total", "add_up"),
        ("The tests fail, I think it is `label`", "add_up"),  # the failing test does not run it
    ],
)
async def test_the_function_that_the_user_suspects_is_tried_first(run, server, prompt, first):
    await run(solving(RIGHT), prompt, is_complaint=False)
    assert f"fix `{first}`" in asked(server)[0]


async def test_no_change_is_tried_twice_and_a_copy_of_the_code_never(run, project):
    copied = SHOP.split('"""\n')[1].split("\n\n")[0].replace("in euros", "fixed")
    ran = await run(solving(copied, WRONG, WRONG + "  # again", RIGHT))
    tried = [(each.number, "2 * sum" in each.diff) for each in ran.of(events.Candidate)]
    assert tried == [(1, True), (2, False), (2, False)] and RIGHT in shop(project)


async def test_lines_that_the_model_copies_are_then_hidden_from_it(run, server, project):
    line = "for at in range(1, len(prices)):"

    def answer(request):
        begun = request["messages"][-1]["content"]
        if "the missing code is" in begun:
            assert line not in str(request["messages"])
            return "for at in range(len(prices)):"
        return line if "Replace this code" in begun else "?"

    await run(answer)
    assert shop(project) == SHOP.replace("range(1, ", "range(")


async def test_a_fix_that_only_fits_the_test_loses(run, project):
    cheat = "    if prices == [3, 4]:\n        return 7\n    return sum(prices[1:])"
    ran = await run(solving(cheat, RIGHT))
    assert "may fit only the test" in ran.of(events.Candidate)[0].result
    assert "[3, 4]" not in shop(project) and ran.result.outcome == "done"


async def test_a_fix_that_breaks_a_test_in_another_file_loses(run, project):
    other = "import shop\n\n\ndef test_int():\n    assert type(shop.total([1])) is int\n"
    write(project, {"test_other.py": other})
    ran = await run(solving("    return float(sum(prices))", RIGHT))
    assert ran.of(events.Candidate)[0].result == "It breaks test_other.py::test_int."
    assert "float" not in shop(project) and ran.result.outcome == "done"


async def test_a_complaint_is_reproduced_and_the_test_is_offered(run, server, project):
    mistaken = "    assert total(1, 2, 3) == 6"
    ran = await run(solving(RIGHT, tests=[mistaken, REPRODUCTION]), "The total is too low")
    assert RIGHT in shop(project) and (project / "test_shop.py").read_text() == TESTS
    assert "(prices=[5, 6]) gave 6" in asked(server)[-1]
    assert last_notice(ran).endswith(f"test_shop.py:\ndef test_reported_bug():\n{REPRODUCTION}")


async def test_a_wrong_reproduction_vetoes_nothing(run, project):
    ran = await run(solving(RIGHT, tests=["    assert total([5, 6]) == 99"]), "The total is low")
    assert RIGHT in shop(project) and "not checked that this fixes" in last_notice(ran)


async def test_of_fixes_that_pass_a_reproduction_those_that_agree_win(run, project):
    by_chance = "    return prices[0] + prices[-1] if prices else 0"
    loop = "    result = 0\n    for price in prices:\n        result += price\n    return result"
    answers = solving(by_chance, RIGHT, loop, tests=[REPRODUCTION])
    ran = await run(answers, "add_up leaves out a price")
    assert "prices[-1]" not in shop(project) and "samples agree" in last_notice(ran)


async def test_skipping_keeps_the_best_fix_so_far(run, project):
    answer, waiting = solving("    return 7 if prices == [3, 4] else sum(prices[1:])"), []

    def stall(request):
        if waiting:
            time.sleep(1)
        return answer(request)

    def on_event(event):
        if isinstance(event, events.Candidate):
            waiting.append(event)
        elif isinstance(event, events.Progress) and event.activity == "Writing fix 2":
            assert event.skippable and run.session.skip()

    ran = await run(stall, on_event=on_event)
    assert "return 7 if" in shop(project) and "may fit only the test" in last_notice(ran)


async def test_fixes_are_written_side_by_side_where_the_server_has_slots(
    run, server, project, home
):
    config = home / "config.toml"
    config.write_text(config.read_text().replace("agents.parallel = 1", ""))
    both, answer = threading.Barrier(2, timeout=20), solving(RIGHT)

    def together(request):
        if len(server.requests) <= 2:
            both.wait()
        return answer(request)

    await run(together)
    assert RIGHT in shop(project) and not both.broken


async def test_a_secret_in_a_value_is_masked(run, server, project):
    secret = "sk-live-4f9a8b7c6d5e4f3a2b1c0d9e"
    loading = 'key = open(".env").read().split("=")[1].strip()\n    result = 0'
    write(project, {".env": f"API_KEY={secret}\n", "shop.py": SHOP.replace("result = 0", loading)})
    await run(solving(RIGHT))
    assert "key=" in asked(server)[0] and secret not in str(server.received)


async def test_a_capable_model_gets_the_places_from_a_tool(run, server, home):
    config = home / "config.toml"
    config.write_text(config.read_text().replace('"guided"', '"native"'))
    server.will(call("Locate", test_file="test_shop.py::test_basket"))
    await run("Done.")
    rows = server.results()[0].splitlines()
    first = rows[rows.index(next(row for row in rows if "likeliest" in row)) + 1]
    assert (rows[0], first) == ("test_shop.py::test_basket", "shop.py:5 add_up")


@pytest.mark.parametrize("kind", ["cjs", "mjs"])
async def test_javascript_is_traced_where_no_name_leads_to_the_fault(opened, server, project, kind):
    need(shutil.which("node"), "node")
    source = "function up(n) {\n  return n - 1;\n}\nfunction down(n) {\n  return n - 1;\n}\n"
    source += "const table = [up, down];\nfunction step(at, n) {\n  return table[at](n);\n}\n"
    tests = "test('one', () => {\n  equal(step(1, 5), 4);\n});\n"
    tests += "test('other', () => {\n  equal(step(0, 5), 6);\n});\n"
    names = {"test": "node:test", "equal": "node:assert", "step": f"./steps.{kind}"}
    line = "import {{ {} }} from '{}';\n" if kind == "mjs" else "const {{ {} }} = require('{}');\n"
    source += "export { step };\n" if kind == "mjs" else "module.exports = { step };\n"
    header = "".join(line.format(*each) for each in names.items())
    write(project, {f"steps.{kind}": source, f"steps.test.{kind}": header + tests})
    server.will(call("Locate", test_file=f"steps.test.{kind}"))
    async with opened() as session:
        await session.submit("Why does it fail?")
    places = server.results()[0].partition("passing tests ran:\n")[2].split("\n")
    assert f"steps.{kind}:1 up" in places[:2] and f"steps.{kind}:4 down" not in places


@pytest.mark.parametrize("answer", [action("fix_bug"), action("fix_tests")])
async def test_a_complaint_is_solved_whatever_the_model_calls_it(run, server, project, answer):
    await run(solving(RIGHT, tests=[REPRODUCTION]), "add_up([5, 6]) is 6", intent=answer)
    assert RIGHT in shop(project)


async def test_a_long_test_file_is_traced_too(run, server, project):
    write(project, {"test_shop.py": TESTS + "# A remark on what follows.\n" * 10_000 + FAILING})
    ran = await run(solving(WRONG, RIGHT))
    assert "add_up(prices=[3, 4]) gave 4" in asked(server)[0]
    assert RIGHT in shop(project) and ran.result.outcome == "done"


async def test_the_model_begins_at_the_functions_body(run, server):
    await run(solving(RIGHT))
    begun = server.requests[-1]["messages"][-1]["content"]
    assert begun.endswith('def add_up(prices):\n    """Adds the prices."""\n')


@pytest.mark.parametrize(
    ("prompt", "is_unchecked"), [("Fix the tests", False), ("add_up is too low", True)]
)
async def test_a_pass_says_when_no_test_is_about_the_change(run, prompt, is_unchecked):
    result = (await run(solving(RIGHT), prompt)).of(events.Verification)[-1]
    assert (result.status, result.needs_review) == ("passed", is_unchecked)
    assert ("No test was written" in result.summary) == is_unchecked


async def test_once_a_fix_passes_no_other_function_is_tried(run, server):
    await run(solving(RIGHT, WRONG, tests=[REPRODUCTION]), "add_up is low")
    fixes = [each for each in asked(server) if "The bug is probably in" in each]
    assert fixes and all("probably in `add_up`" in each for each in fixes)


async def test_a_branch_that_only_the_failing_test_takes_comes_first(run, server, project):
    steps = "".join(f"def {name}(n):\n    n += 1\n    return n\n\n\n" for name in ("a", "z"))
    faulty = "def m(n):\n    if n > 9:\n        n -= 1\n    return n\n\n\n"
    entry = "def total(n):\n    for step in STEPS:\n        n = step(n)\n    return n\n"
    tests = "".join(f"def test_{n}():\n    assert total({n}) == {n + 2}\n" for n in (1, 2, 3, 20))
    shop = f"{steps}{faulty}STEPS = a, m, z\n\n\n{entry}"
    write(project, {"shop.py": shop, "test_shop.py": f"from shop import total\n{tests}"})
    await run(solving("    return n", name="m"))
    assert "The bug is probably in `m`" in str(server.requests[0])


def test_what_a_similar_test_runs_breaks_a_tie_between_words():
    project = Project(["shop.py"], {"shop.py": SHOP}.get)
    total, add_up, label = project.pieces("shop.py")
    similar = Trace(failing=[tracing.TestRun("t", functions=[Call("shop.py", add_up.start + 1)])])
    found = suspects_by_words({label: 1, add_up: 0.9, total: 0.8}, project, similar)
    assert [each.piece for each in found] == [add_up, label, total]


@pytest.mark.parametrize(("body", "outcome"), [(RIGHT, "done"), (WRONG, "failed")])
async def test_a_failing_test_that_a_bug_report_names_is_the_task(
    run, opened, server, body, outcome
):
    server.action, server.kind, server.otherwise = action("fix_bug"), "bug", solving(body)
    async with opened() as session:
        result = await session.submit("test_shop.py::test_basket fails. Fix the code.")
    assert result.outcome == outcome and "This test fails" in str(server.requests[0])


CART = """\
def tax(amount):
    return amount + 10


def total(amount):
    gross = amount + tax(amount)
    return gross
"""
CART_TEST = "from shop import total\n\n\ndef test_total():\n    assert total(200) == 220\n"


def by_function(**bodies):
    answers = [small_model.solving(body, name=name) for name, body in bodies.items()]
    return lambda request: max((answer(request) for answer in answers), key=len)


async def test_a_fix_at_the_cause_beats_one_that_makes_up_for_it(run, server, project):
    write(project, {"shop.py": CART, "test_shop.py": CART_TEST})
    making_up = "    return amount + (tax(amount) - 10) / 10"
    ran = await run(by_function(total=making_up, tax="    return amount / 10"))
    assert ran.of(events.Candidate)[0].place == "shop.py: total"
    assert shop(project) == CART.replace("+ 10", "/ 10")


async def test_a_fix_that_drops_a_call_is_in_doubt(run, project):
    write(project, {"shop.py": CART, "test_shop.py": CART_TEST})
    ran = await run(by_function(total="    return amount + amount // 10"))
    assert "It no longer calls tax." in last_notice(ran)
    assert ran.of(events.Notice)[-1].level == "warning"


async def test_without_a_test_the_smallest_change_does_not_win_by_its_size(run, project):
    careful = "    if not prices:\n        return 0\n    return sum(prices)"
    await run(solving(careful, "    return sum(prices[-1:])", ""), "add_up is too low")
    assert "if not prices" in shop(project)


async def test_a_wrong_reproduction_still_shows_which_fixes_agree(run, server, project):
    same = "    return sum(prices[1:])"
    loop = "    result = 0\n    for price in prices:\n        result += price\n    return result"
    wrong = "    assert total([5, 6]) == 99"
    odd = "    return max(prices, default=0) + (5 in prices)"
    answers = solving(same, odd, RIGHT, loop, "", tests=[wrong])
    ran = await run(answers, "add_up is too low")
    assert RIGHT in shop(project) and "samples agree" in last_notice(ran)
    assert not any("99" in each for each in asked(server) if "probably in" in each)


async def test_trials_use_unittest_where_pytest_turns_out_to_be_missing(run, project):
    suite = "import shop, unittest\nclass T(unittest.TestCase):\n    def test_last(self):\n"
    suite += "        self.assertEqual(shop.total([0, 4]), 4)\n"
    python = f'#!/bin/sh\nexec {os.path.realpath(sys.executable)} -S "$@"\n'
    write(project, {"test_more.py": suite, "pytest.ini": "[pytest]", ".venv/bin/python": python})
    ran = await run(solving(WRONG, RIGHT), "add_up is too low")
    assert "It breaks" in ran.of(events.Candidate)[0].result
    assert "test_last" in ran.of(events.Candidate)[0].result and RIGHT in shop(project)


async def test_a_bug_report_that_names_the_check_is_about_its_failures(run, opened, server):
    server.action, server.kind, server.otherwise = action("fix_bug"), "bug", solving(RIGHT)
    async with opened() as session:
        result = await session.submit("pytest is red. Find the bug.")
    assert result.outcome == "done" and "This test fails" in str(server.requests[0])


async def test_a_quotation_of_the_whole_function_gives_way_to_the_line_that_failed(run, project):
    filler = "".join(f"    step_{n} = {n}\n" for n in range(30))
    long = SHOP.replace("    result = 0", f"{filler}    result = 0")
    write(project, {"shop.py": long})

    def answer(request):
        begun = request["messages"][-1]["content"]
        if begun.endswith("Replace this code:\n```python\n"):
            assert "def add_up(prices):" in request["stop"]
        return "return result + sum(prices[:1])" if "return result\n```\n\nwith" in begun else ""

    await run(answer, "The tests fail in `add_up`", is_complaint=False)
    assert shop(project) == long.replace("return result", "return result + sum(prices[:1])")


async def test_an_error_that_the_code_caught_does_not_excuse_a_mistaken_test(run, project):
    catching = "def number(text):\n    return int(text)\n\n\ndef label(name):\n    try:\n"
    catching += "        return number(name)\n    except ValueError:\n        return name.title()\n"
    write(project, {"shop.py": SHOP.partition("def label")[0] + catching})
    mistaken = '    assert label("a").no_such_method()'
    ran = await run(solving(RIGHT, tests=[mistaken, REPRODUCTION]), "add_up is too low")
    assert last_notice(ran).endswith(REPRODUCTION)


async def test_a_functions_values_are_not_those_of_a_lambda_in_it(run, server, project):
    maker = "def scaler(n):\n    return lambda x: x + n\n"
    test = "import shop\n\n\ndef test_it():\n    f = shop.scaler(3)\n    assert f(2) == 6\n"
    write(project, {"shop.py": maker, "test_shop.py": test})
    await run(solving("    return lambda x: x * n", name="scaler"))
    assert "scaler(n=3)" in asked(server)[0]
