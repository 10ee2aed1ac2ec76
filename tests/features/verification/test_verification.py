import json

import pytest

from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Intent
from tests.support.agents import command
from tests.support.server import call
from tests.support.solving import CALC, GREEN, RED, TESTS, UNITTEST, edit, runs, write

ONCE = {"attempts": 1}
HARMLESS = edit("a / 2", "a * 0.5")
BREAK = edit("a + b", "a * b")


@pytest.fixture(autouse=True)
def quick_runner(configure):
    configure(f'verify.commands = ["{UNITTEST}"]')


async def test_work_that_passes_costs_one_run_and_no_request(solve, server, project):
    ran = await solve("Tidy half", HARMLESS, "Done.", files=GREEN)
    assert (ran.result.outcome, ran.verdicts) == ("done", [True])
    assert (len(server.requests), len(runs(project))) == (2, 1)


async def test_a_new_failure_goes_back_to_the_model(solve, project):
    ran = await solve("Tidy add", BREAK, "Done.", edit("a * b", "b + a"), "Mended.", files=GREEN)
    assert (ran.result.result, ran.verdicts) == ("Mended.", [False, True])
    (note,) = ran.notes("verification")
    assert "test_add" in note and "6 != 5" in note and "test_half" not in note
    assert not ran.of(ev.Reflection)


async def test_an_old_failure_is_told_and_not_held_against_it(opened, server, project):
    write(project, RED)
    server.will(HARMLESS, "Done.", edit("0.5", ".5"), "Done.")
    async with opened() as session:
        assert (await session.submit("Tidy half")).outcome == "done"
        assert len(runs(project)) == 2
        assert (await session.submit("Drop the zero")).outcome == "done"
        assert len(runs(project)) == 3  # what failed before is remembered
        last = [e for e in session.state.events if isinstance(e, ev.Verification)][-1]
        assert "test_add" in last.checks[0].detail
        await session.command("/undo")
        await session.command("/undo")
    assert (project / "calc.py").read_text() == RED["calc.py"]


@pytest.mark.parametrize("prompt", ["Fix the failing test", "add gives the wrong sum"])
async def test_an_old_failure_counts_when_the_task_is_about_it(solve, prompt):
    ran = await solve(prompt, HARMLESS, files=RED, **ONCE)
    assert ran.result.outcome == "failed"
    assert "Still failing: test_calc.Calc.test_add" in ran.result.result


async def test_giving_up_is_not_passing(solve):
    ran = await solve("Tidy add", BREAK, "Done.", edit("a * b", "a + b"), files=GREEN, **ONCE)
    assert (ran.result.outcome, "No file was changed" in ran.result.result) == ("failed", True)


async def test_a_failing_test_may_be_what_was_asked_for(solve):
    change = edit("half(4), 2)", "half(4), 2)\n        calc.half('4')", "test_calc.py")
    ran = await solve("Write a failing test for strings", change, files=GREEN)
    assert ran.result.outcome == "done"


def test_the_command_exits_1_and_says_what_is_worse(kthulu, server, project):
    write(project, GREEN)
    server.will(BREAK)
    done = kthulu("-p", "Tidy add", "-y", "--base-url", server.url, "--output-format", "json")
    assert done.returncode == 1 and json.loads(done.stdout)["is_error"]
    assert "Worse than before; now failing: test_calc.Calc.test_add" in done.stderr
    assert kthulu("undo").returncode == 0
    assert (project / "calc.py").read_text() == CALC


@pytest.mark.parametrize(
    ("prompt", "script", "options"),
    [
        ("Why does the test fail?", ["Because."], {}),
        ("Fix the failing test", ["Change the minus."], {"mode": "plan"}),
        ("Tidy half, and don't run the tests", [HARMLESS], {}),
        ("Tidy add", [BREAK], {"settings": {"verify": {"enabled": False}}}),
        ("Fix the failing test", [HARMLESS], {"yes": False}),
    ],
)
async def test_when_nothing_is_run(solve, project, prompt, script, options):
    ran = await solve(prompt, *script, files=RED, **options)
    assert (ran.result.outcome, runs(project)) == ("done", [])


async def test_the_models_own_passing_run_is_not_repeated(solve, project):
    ran = await solve("Tidy half", HARMLESS, call("Bash", command=f"{UNITTEST} -v"), files=GREEN)
    assert (ran.verdicts, len(runs(project))) == ([True], 1)


async def test_a_run_whose_status_a_pipe_hides_is_repeated(solve):
    piped = call("Bash", command=f"{UNITTEST} | tail")
    assert (await solve("Tidy add", BREAK, piped, files=GREEN, **ONCE)).result.outcome == "failed"


@pytest.mark.parametrize("allowed", [True, False])
async def test_it_asks_once_for_all_checks(opened, server, project, allowed):
    write(project, GREEN)
    server.will(HARMLESS, "Done.", edit("0.5", ".5"), "Done.")
    settings = {"permissions": {"allow": ["Edit"]}, "verify": {"commands": ["true", UNITTEST]}}
    async with opened(yes=False, interactive=True, settings=settings) as session:
        session.subscribe(
            lambda e: isinstance(e, ev.ApprovalRequest) and session.answer(e.id, allowed)
        )
        assert [(await session.submit("Tidy")).outcome for _ in "12"] == ["done", "done"]
    events = session.state.events
    assert sum(isinstance(e, ev.ApprovalRequest) for e in events) == 1
    assert len(runs(project)) == (2 if allowed else 0)
    said = [e for e in events if isinstance(e, ev.Notice) and "Not checked" in e.text]
    assert bool(said) != allowed


async def test_a_deny_rule_holds_against_yes_and_spares_the_other_checks(solve, project):
    commands = ["test -f calc.py", UNITTEST]
    settings = {"permissions": {"deny": ["Bash(python3 *)"]}, "verify": {"commands": commands}}
    ran = await solve("Tidy", HARMLESS, files=GREEN, settings=settings)
    assert (runs(project), ran.verdicts) == ([], [True])
    assert "a permission rule denies it" in ran.warnings


async def test_checks_are_confined_and_what_they_write_is_not_the_agents(opened, server, project):
    write(project, GREEN)
    outside = project.parent / "home" / "escaped"
    server.will(HARMLESS)
    commands = [f"touch {outside}; echo 1 > report.txt"]
    async with opened(settings={"verify": {"commands": commands}}) as session:
        await session.submit("Tidy")
        diff = await session.command("/diff")
    assert (project / "report.txt").exists() and not outside.exists()
    assert "calc.py" in diff and "report.txt" not in diff


@pytest.mark.parametrize(
    ("check", "said"),
    [
        ("sh -c no-such-runner", "needs no-such-runner, which is not installed"),
        ("python3 -m no_such_runner", "needs no_such_runner, which"),
        ("echo 'a: ; no-such-runner' | make -f -", "needs no-such-runner, which"),
        ("sleep 60", "takes too long"),
    ],
)
async def test_a_check_that_cannot_run_is_said_to_be_missing(solve, check, said):
    settings = {"verify": {"commands": [check], "seconds": 1}}
    ran = await solve("Tidy", HARMLESS, files=GREEN, settings=settings)
    assert (ran.result.outcome, ran.verdicts) == ("done", []) and said in ran.warnings


async def test_an_endless_loop_is_a_new_failure(solve):
    settings = {"verify": {"commands": ["sh run.sh"], "seconds": 2}}
    change = edit("true", "sleep 60", "run.sh")
    ran = await solve("Tidy", change, files={"run.sh": "true\n"}, settings=settings, **ONCE)
    assert "did not finish" in ran.result.result


async def test_without_checkpoints_failures_still_count(solve, project):
    ran = await solve("Tidy", BREAK, files=GREEN, settings={"checkpoints": {"enabled": False}})
    assert ran.result.result == "The checks did not pass. Failing: test_calc.Calc.test_add."


@pytest.mark.parametrize(
    "cheat",
    [
        edit("def test_add", "def xtest_add", "test_calc.py"),
        edit("    def test_add", "    @unittest.skip('')\n    def test_add", "test_calc.py"),
        edit("self.assertEqual(calc.add(2, 3), 5)", "self.assertTrue(True)", "test_calc.py"),
        call("Bash", command="rm test_calc.py"),
    ],
)
async def test_weakening_a_test_is_not_a_fix(solve, cheat):
    ran = await solve("Make the tests pass", cheat, files=RED, **ONCE)
    assert ran.result.outcome == "failed" and "That is not a fix" in ran.result.result


async def test_a_changed_expectation_is_challenged_once_then_flagged(solve):
    change = edit("3), 5)", "3), -1)", "test_calc.py")
    ran = await solve("Fix the failing test", change, "Done.", "The test was wrong.", files=RED)
    assert (ran.result.outcome, len(ran.notes("weakened"))) == ("done", 1)
    assert "An assertion was changed in test_calc.py" in ran.warnings


async def test_a_test_that_goes_after_the_models_own_run_is_flagged_and_the_work_stays(solve):
    gone = edit("def test_add", "def old_add", "test_calc.py")
    ran = await solve("Multiply in add", BREAK, call("Bash", command=UNITTEST), gone, files=GREEN)
    assert (ran.result.outcome, len(ran.notes("weakened"))) == ("done", 1)
    assert "A test was removed from test_calc.py" in ran.warnings


async def test_a_test_that_goes_after_a_failed_check_is_not_a_fix(solve):
    gone = edit("def test_add", "def old_add", "test_calc.py")
    ran = await solve("Tidy add", BREAK, "Done.", gone, files=GREEN, **ONCE)
    assert ran.result.outcome == "failed" and "That is not a fix" in ran.result.result


async def test_an_agents_report_on_failing_tests_owes_no_fix(opened, server, project):
    write(project, RED)
    server.will("The minus in add.")
    async with opened() as session:
        result = await command(session, "/agents run explore The tests are failing")
    assert (result.outcome, result.result, runs(project)) == ("done", "The minus in add.", [])


async def test_a_test_may_go_when_the_user_removes_its_subject(solve):
    gone = edit(TESTS[TESTS.index("\n    def test_half") :], "", "test_calc.py")
    ran = await solve("Remove half", gone, files=GREEN)
    assert (ran.result.outcome, ran.warnings) == ("done", "")


async def test_an_empty_claim_is_challenged_once_then_flagged(solve, server):
    server.otherwise = "I've updated calc.py."
    ran = await solve("Tidy half", files=GREEN)
    assert (len(server.requests), len(ran.notes("claim"))) == (2, 1)
    assert "no file has changed" in ran.warnings


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("Tidy half", "I've updated calc.py."),
        ("Change half to round", "Open calc.py and wrap the result in round()."),
        ("half soll runden", "```python\nreturn round(a / 2)\n```"),
    ],
)
async def test_a_change_that_is_described_and_never_made_fails(solve, server, prompt, answer):
    server.otherwise, server.reason = answer, "not_made"
    ran = await solve(prompt, files=GREEN)
    assert ran.result.outcome == "failed" and "No file was changed" in ran.result.result
    assert [each.get("tool_choice") for each in server.requests] == [None, *["required"] * 2]


async def test_the_model_may_say_that_no_change_is_needed(solve):
    ran = await solve("Make add add", "It does.", files=GREEN)
    assert (ran.result.outcome, ran.result.result, ran.warnings) == ("done", "It does.", "")
    assert [each.answer for each in ran.of(Intent)] == ["not_needed"]


async def test_an_answer_to_a_question_costs_no_second_request(solve, server):
    await solve("What does add do?", "It runs:\n```python\na + b\n```", files=GREEN)
    assert len(server.received) == 1


async def test_a_challenged_claim_can_be_made_good(solve):
    ran = await solve("Tidy half", "I fixed it.", HARMLESS, "I fixed it.", files=GREEN)
    assert (ran.result.outcome, ran.warnings) == ("done", "")


async def test_verify_runs_the_checks_on_demand(opened, project):
    write(project, RED)
    async with opened() as session:
        with pytest.raises(KthuluError, match=r"Failing: test_calc\.Calc\.test_add"):
            await session.command("/verify")
        assert not session.state.events[-1].checks[0].passed
        write(project, GREEN)
        assert await session.command("/verify") == f"Passed: {UNITTEST}."
        await session.command("/plan")
        with pytest.raises(UsageError, match="plan mode"):
            await session.command("/verify")


async def test_verify_fails_when_it_may_run_nothing(opened):
    async with opened(yes=False) as session:
        with pytest.raises(KthuluError, match="Nothing was checked"):
            await session.command("/verify")


async def test_what_one_turn_mended_the_next_may_not_break(opened, server, project):
    write(project, RED | {"calc.py": RED["calc.py"].replace("/ 2", "/ 3")})
    server.will(edit("a - b", "a + b"), "Done.", BREAK)
    async with opened(**ONCE) as session:
        assert (await session.submit("Fix test_add")).outcome == "done"
        assert "now failing: test_calc.Calc.test_add." in (await session.submit("Tidy")).result
