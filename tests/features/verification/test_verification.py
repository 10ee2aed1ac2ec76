import asyncio
import json

import pytest

from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Intent
from kthulu.workspace.checks.failures import ran_no_test
from tests.support.agents import command, git, repository, until
from tests.support.server import call
from tests.support.solving import CALC, GREEN, RED, TESTS, UNITTEST, Ran, edit, runs, write

HARMLESS = edit("a / 2", "a * 0.5")
READ = call("Read", file_path="calc.py")
BREAK = edit("a + b", "a * b")


@pytest.fixture(autouse=True)
def quick_runner(configure):
    configure(f'verify.commands = ["{UNITTEST}"]')


async def test_work_that_passes_costs_one_run_and_one_short_question(solve, server, project):
    ran = await solve("Tidy half", HARMLESS, "Done.", files=GREEN)
    assert (ran.result.outcome, ran.statuses) == ("done", ["passed"])
    assert (len(server.requests), ran.questions, len(runs(project))) == (2, ["tests_now"], 1)


async def test_a_new_failure_goes_back_to_the_model(solve, project):
    ran = await solve("Tidy add", BREAK, "Done.", edit("a * b", "b + a"), "Fixed.", files=GREEN)
    assert (ran.result.result, ran.statuses) == ("Fixed.", ["failing", "passed"])
    (note,) = ran.notes("verification")
    assert "test_add" in note and "6 != 5" in note and "test_half" not in note
    assert not ran.of(ev.Reflection)


async def test_giving_up_is_not_passing(solve):
    ran = await solve("Tidy add", BREAK, "Done.", edit("a * b", "a + b"), files=GREEN)
    assert (ran.result.outcome, "No file was changed" in ran.result.result) == ("failed", True)


def test_the_command_exits_1_and_says_what_is_worse(kthulu, server, project):
    write(project, GREEN)
    server.will(BREAK)
    done = kthulu("-p", "Tidy add", "-y", "--base-url", server.url, "--output-format", "json")
    assert done.returncode == 1 and json.loads(done.stdout)["is_error"]
    assert "Newly failing: test_calc.Calc.test_add" in done.stderr
    assert kthulu("undo").returncode == 0
    assert (project / "calc.py").read_text() == CALC


async def test_the_models_own_passing_run_is_not_repeated(solve, project):
    ran = await solve("Tidy half", HARMLESS, call("Bash", command=f"{UNITTEST} -v"), files=GREEN)
    assert (ran.statuses, len(runs(project))) == (["passed"], 1)


async def test_a_run_whose_status_a_pipe_hides_is_repeated(solve):
    piped = call("Bash", command=f"{UNITTEST} | tail")
    assert (await solve("Tidy add", BREAK, piped, files=GREEN)).result.outcome == "failed"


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
    statuses = {e.status for e in events if isinstance(e, ev.Verification)}
    assert statuses == {"passed" if allowed else "not_checked"}


async def test_a_deny_rule_holds_against_yes_and_spares_the_other_checks(solve, project):
    commands = ["test -f calc.py", UNITTEST]
    settings = {"permissions": {"deny": ["Bash(python3 *)"]}, "verify": {"commands": commands}}
    ran = await solve("Tidy", HARMLESS, files=GREEN, settings=settings)
    assert (runs(project), ran.statuses) == ([], ["not_checked"])
    assert "a permission rule denies it" in ran.summary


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
    assert (ran.result.outcome, ran.statuses) == ("done", ["not_checked"]) and said in ran.summary


async def test_an_endless_loop_is_a_new_failure(solve):
    settings = {"verify": {"commands": ["sh run.sh"], "seconds": 2}}
    change = edit("true", "sleep 60", "run.sh")
    ran = await solve("Tidy", change, files={"run.sh": "true\n"}, settings=settings)
    assert "did not finish" in ran.result.result


async def test_an_agents_report_on_failing_tests_owes_no_fix(opened, server, project):
    write(project, RED)
    server.will("The minus in add.")
    async with opened() as session:
        result = await command(session, "/agents run explore The tests are failing")
    assert (result.outcome, result.result, runs(project)) == ("done", "The minus in add.", [])


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("Tidy half", "I've updated calc.py."),
        ("Change half to round", "Open calc.py and wrap the result in round()."),
        ("half soll runden", "```python\nreturn round(a / 2)\n```"),
    ],
)
async def test_a_change_that_is_described_and_never_made_fails(solve, server, prompt, answer):
    server.otherwise, server.intent["why_unchanged"] = answer, "not_made"
    ran = await solve(prompt, files=GREEN)
    assert ran.result.outcome == "failed" and "No file was changed" in ran.result.result
    assert [each.get("tool_choice") for each in server.requests] == [None, *["required"] * 2]


async def test_the_model_may_say_that_no_change_is_needed(solve):
    ran = await solve("Make add add", READ, "It does.", files=GREEN)
    assert (ran.result.outcome, ran.result.result, ran.warnings) == ("done", "It does.", "")
    assert [each.answer for each in ran.of(Intent)] == ["not_needed"]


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


async def test_what_one_turn_fixed_the_next_may_not_break(opened, server, project):
    write(project, RED | {"calc.py": RED["calc.py"].replace("/ 2", "/ 3")})
    server.will(edit("a - b", "a + b"), "Done.", BREAK)
    async with opened() as session:
        assert (await session.submit("Fix test_add")).outcome == "done"
        assert "Newly failing: test_calc.Calc.test_add." in (await session.submit("Tidy")).result


async def test_an_old_failure_is_named_and_does_not_fail_the_turn(solve):
    ran = await solve("Tidy half", HARMLESS, files=RED)
    assert (ran.result.outcome, ran.statuses, ran.notes("verification")) == (
        "done",
        ["failing"],
        [],
    )
    assert ran.summary == "Failing as before: test_calc.Calc.test_add."
    assert not ran.of(ev.Verification)[0].checks[0].passed


@pytest.mark.parametrize(("user_fixes_it", "second"), [(False, "done"), (True, "failed")])
async def test_old_failures_are_remembered_until_a_file_changes(
    opened, server, project, user_fixes_it, second
):
    write(project, RED)
    server.will(HARMLESS, "Done.", call("Bash", command="sed -i '2s/a . b/0/' calc.py"))
    labels = []
    async with opened(on_event=lambda e: labels.append(getattr(e, "activity", ""))) as session:
        await session.submit("Tidy half")
        if user_fixes_it:
            write(project, GREEN)
        labels.clear()
        assert (await session.submit("Tidy add")).outcome == second
    assert any(each.endswith("without the change") for each in labels) == user_fixes_it


async def test_an_old_failure_counts_when_the_model_says_that_it_is_the_task(solve, server):
    server.intent["fix_requested"] = "yes"
    ran = await solve("Die Summe stimmt nicht", HARMLESS, files=RED)
    assert ran.result.outcome == "failed" and len(ran.notes("verification")) == 1
    assert "Still failing: test_calc.Calc.test_add" in ran.result.result
    assert ran.questions == ["tests_now", "fix_requested"]


def test_without_the_models_word_an_old_failure_is_still_named(kthulu, server, project):
    write(project, RED)
    server.will(HARMLESS).intent["fix_requested"] = "perhaps"
    done = kthulu("-p", "Tidy half", "-y", "--base-url", server.url)
    assert done.returncode == 0 and "Failing as before: test_calc.Calc.test_add" in done.stderr


@pytest.mark.parametrize(
    ("answer", "outcome"), [("yes", "done"), ("no", "failed"), ("?", "failed")]
)
async def test_a_failing_test_stays_and_may_be_what_was_asked_for(
    solve, server, project, answer, outcome
):
    server.intent["failure_requested"] = answer
    red = TESTS.replace("half(4), 2", "half('4'), 2")
    ran = await solve("Go on", call("Write", file_path="test_text.py", content=red), files=GREEN)
    assert (ran.result.outcome, ran.statuses) == (outcome, ["failing"])
    assert (project / "test_text.py").read_text() == red and len(server.requests) == 3


async def test_a_change_that_the_model_stands_by_stays_and_is_checked_once(solve, server, project):
    server.intent["failure_requested"] = "yes"
    failing_run = call("Bash", command=f"{UNITTEST} 2>/dev/null")
    ran = await solve("Multiply", BREAK, "Done.", failing_run, "As you asked.", files=GREEN)
    assert (ran.result.outcome, ran.statuses) == ("failed", ["failing"])
    assert "a * b" in (project / "calc.py").read_text() and not ran.of(ev.Rewind)
    assert "If it is intended" in ran.notes("verification")[0]


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"settings": {"verify": {"enabled": False}}}, "checks are turned off"),
        ({"max_turns": 1}, "the turn ended first"),
        ({"yes": False, "settings": {"permissions": {"allow": ["Edit"]}}}, "needs your approval"),
    ],
)
async def test_changes_that_are_not_checked_say_why(solve, project, options, why):
    ran = await solve("Tidy add", BREAK, files=GREEN, **options)
    assert (ran.statuses, runs(project)) == (["not_checked"], []) and why in ran.summary
    assert ran.of(ev.Verification)[0].seq < ran.of(ev.TurnComplete)[0].seq


@pytest.mark.parametrize(("answer", "status"), [("skip", "not_checked"), ("run", "passed")])
async def test_the_model_says_whether_the_user_forbade_the_tests(solve, server, answer, status):
    server.intent["tests_now"] = answer
    ran = await solve("Ordena el codigo, sin ejecutar las pruebas", HARMLESS, files=GREEN)
    assert ran.statuses == [status]


async def test_a_command_that_names_a_test_file_does_not_lift_the_ban(solve, server, project):
    server.intent["tests_now"] = "skip"
    comment = call("Bash", command="echo '#' >> test_calc.py")
    ran = await solve("Add a comment, and do not run anything", comment, files=GREEN)
    assert (ran.statuses, runs(project)) == (["not_checked"], [])


@pytest.mark.parametrize(("answer", "asked", "ran"), [("skip", 2, 0), ("run", 2, 2)])
async def test_a_ban_on_tests_outlasts_its_turn(opened, server, project, answer, asked, ran):
    write(project, GREEN)
    server.intent["tests_now"] = answer
    server.will("Understood.", HARMLESS, "Done.", edit("a + b", "b + a"), "Done.")
    async with opened() as session:
        for prompt in ("Never run the tests", "Tidy half", "Tidy add"):
            await session.submit(prompt)
    questions = Ran(None, session.state.events).questions
    assert (questions.count("tests_now"), len(runs(project))) == (asked, ran)


@pytest.mark.parametrize("own_run", [[], [call("Bash", command=UNITTEST)]])
async def test_a_suite_that_skips_every_test_checks_nothing(solve, own_run):
    skipped = TESTS.replace("class Calc", "@unittest.skip('no database')\nclass Calc")
    ran = await solve("Tidy", BREAK, *own_run, files=GREEN | {"test_calc.py": skipped})
    assert ran.statuses == ["not_checked"] and "skipped them all" in ran.summary


@pytest.mark.parametrize(
    ("output", "none"),
    [
        ("=== 2 skipped, 1 warning in 0.01s ===", True),
        ("ss\n2 skipped in 0.01s", True),
        ("1 passed, 1 skipped in 0.01s", False),
        ("2 skipped in 0.01s\n3 passed in 0.02s", False),
        ("Ran 2 tests in 0.0s\n\nOK (skipped=1)", False),
        ("ok 1 - adds # SKIP\n# pass 0\n# skipped 1", True),
    ],
)
def test_a_run_of_no_test_is_read_from_the_output(output, none):
    assert ran_no_test(output) == none


async def test_a_check_that_undo_cannot_cover_is_not_run_and_fails_nothing(solve, project):
    ran = await solve("Tidy", HARMLESS, files=GREEN, settings={"checkpoints": {"most_files": 1}})
    assert (ran.result.outcome, ran.statuses, runs(project)) == ("done", ["not_checked"], [])
    assert "most_files" in ran.summary


async def test_code_that_ends_the_process_does_not_pass_nodes_tests(solve):
    tests = 'const { test } = require("node:test");\nrequire("./a");\ntest("a", () => {});\n'
    exits = edit("1;", "1;\nprocess.exit(0);", "a.js")
    files = {"a.js": "exports.a = 1;\n", "a.test.js": tests}
    ran = await solve("Tidy", exits, files=files, settings={"verify": {"commands": []}})
    assert ran.summary == "Newly failing: a.test.js ended before it reported any test."


async def test_the_lines_shown_are_those_of_the_new_failure(solve):
    ran = await solve("Tidy", edit("a / 2", "a / 4"), files=RED)
    (check,) = ran.of(ev.Verification)[0].checks
    assert "test_half" in check.detail and "test_add" not in check.detail
    assert len(check.failures) == 2


async def test_without_checkpoints_it_is_not_known_whether_a_failure_is_new(solve):
    ran = await solve("Tidy", BREAK, files=GREEN, settings={"checkpoints": {"enabled": False}})
    assert ran.result.outcome == "failed"
    assert ran.result.result.startswith("Failing: test_calc.Calc.test_add. It is not known whether")


async def test_the_code_without_the_change_runs_in_a_copy(solve, project):
    seen = []
    check = f"echo $PWD > where; {UNITTEST}"

    def watch(event):
        if isinstance(event, ev.Progress) and event.activity.endswith("without the change"):
            seen.append((project / "calc.py").read_text())

    settings = {"verify": {"commands": [check]}}
    ran = await solve("Tidy", BREAK, files=GREEN, settings=settings, on_event=watch)
    assert "Newly failing" in ran.summary and seen and all("a * b" in each for each in seen)
    assert (project / "where").read_text() == f"{project}\n"


async def test_a_failure_that_only_a_copy_causes_does_not_make_a_new_one_old(solve, project):
    here = (
        f"assert os.getcwd() == {str(project)!r}, 'wrong folder'\n        self.assertEqual(calc.add"
    )
    files = GREEN | {"test_calc.py": TESTS.replace("self.assertEqual(calc.add", here)}
    ran = await solve("Tidy", BREAK, files=files)
    assert ran.result.outcome == "failed" and "another reason in a copy" in ran.summary


async def test_small_talk_costs_no_second_request(solve, server):
    await solve("Hello", "Hello. What shall we do?", files=GREEN)
    assert len(server.received) == 1


async def test_a_model_that_has_edited_is_trusted_to_read_and_answer(opened, server, project):
    write(project, GREEN)
    server.will(HARMLESS, "Done.", READ, "It adds.")
    async with opened() as session:
        await session.submit("Tidy half")
        asked = len(server.received)
        await session.submit("What does add do?")
    assert len(server.received) == asked + 2


async def test_a_model_that_gives_up_fails_the_turn_and_is_not_forced(solve, server):
    server.intent["why_unchanged"] = "unable"
    ran = await solve("Make it faster", READ, "I see no way.", files=GREEN)
    assert (ran.result.outcome, len(server.requests)) == ("failed", 2)


async def test_checks_can_be_turned_off_for_the_session(opened, server, project):
    write(project, GREEN)
    server.will(BREAK, "Done.", HARMLESS)
    async with opened() as session:
        await session.command("/verify off")
        assert ((await session.submit("Tidy")).outcome, runs(project)) == ("done", [])
        await session.command("/verify on")
        await session.submit("Tidy")
    assert runs(project)


@pytest.mark.parametrize("how", ["skip", "steer"])
async def test_checks_do_not_hold_up_the_user(opened, server, project, how):
    write(project, GREEN)
    server.will(HARMLESS, "Done.", "Heard.")
    check = "[ -e begun ] || { touch begun; sleep 100; }"
    async with opened(settings={"verify": {"commands": [check]}}) as session:
        turn = asyncio.create_task(session.submit("Tidy"))
        await until((project / "begun").exists)
        session.skip() if how == "skip" else session.steer("And what is add for?")
        ran = Ran(await turn, session.state.events)
    expected = {"skip": ("Done.", ["not_checked"]), "steer": ("Heard.", ["not_checked", "passed"])}
    assert (ran.result.result, ran.statuses) == expected[how]


COMMIT = call("Bash", command="git -c user.name=T -c user.email=t@example.com commit -qam new")


async def test_checks_come_before_a_commit_and_do_not_run_again_after_it(solve, project):
    repository(project, GREEN | {".gitignore": "__pycache__\n"})
    ran = await solve("Tidy and commit", HARMLESS, COMMIT)
    assert (ran.statuses, len(runs(project))) == (["passed"], 1)
    assert ran.of(ev.Verification)[0].seq < ran.of(ev.ToolResult)[-1].seq
    assert "new" in git(project, "log", "-1", "--format=%s")


@pytest.mark.parametrize("insists", [False, True])
async def test_a_commit_of_failing_work_is_held_back_once(solve, project, insists):
    repository(project, GREEN | {".gitignore": "__pycache__\n"})
    ran = await solve("Multiply and commit", BREAK, *[COMMIT] * (1 + insists))
    assert "6 != 5" in ran.of(ev.ToolResult)[1].content and ran.result.outcome == "failed"
    assert ("new" in git(project, "log", "-1", "--format=%s")) == insists


@pytest.mark.parametrize(
    ("first", "held"),
    [
        ("sed -i 's/a + b/a * b/' calc.py", True),
        ("echo 'add = max' >> calc.py", True),
        ("python3 -c \"open('calc.py', 'a').write('add = max')\"", True),
        (f"git add -A && ls > /dev/null && {UNITTEST}", False),
        ("set -e; export A=b; git diff --name-only | xargs git add", False),
    ],
)
async def test_a_command_that_edits_and_commits_is_split(solve, project, first, held):
    repository(project, GREEN | {".gitignore": "__pycache__\n"})
    commit = "git -c user.name=T -c user.email=t@example.com commit --allow-empty -qam new"
    ran = await solve("Change it and commit", call("Bash", command=f"{first} && {commit}"))
    assert ("call of its own" in ran.of(ev.ToolResult)[0].content) == held
    assert ("new" in git(project, "log", "-1", "--format=%s")) != held


async def test_each_command_that_edits_and_commits_is_held_back_once(solve, project):
    repository(project, GREEN | {".gitignore": "__pycache__\n"})
    commit = "git -c user.name=T -c user.email=t@example.com commit -qam new"
    one, two = (call("Bash", command=f"echo '#{n}' >> calc.py && {commit}") for n in (1, 2))
    ran = await solve("Comment and commit", one, two, two)
    assert [bool(each.refused) for each in ran.of(ev.ToolResult)] == [True, True, False]


async def test_repairs_and_reflections_are_bounded(solve, server):
    count = iter(range(6, 99))
    review = "**Assessment:** It multiplies.\nIssues:\n- `*` in add\nCorrection: Use +.\n"

    def answer(body):
        if body.get("tool_choice") == "none":
            return review
        if body["messages"][-1]["role"] == "tool":
            return "Done."
        return call("Bash", command=f"echo 'add = lambda a, b: {next(count)}' >> calc.py")

    server.otherwise = answer
    ran = await solve("Tidy add", files=GREEN)
    assert ran.result.outcome == "failed"
    assert (len(ran.notes("verification")), len(ran.of(ev.Reflection))) == (3, 2)
    reflection = ran.of(ev.Reflection)[0]
    assert (reflection.issues, reflection.corrections) == (("`*` in add",), ("Use +.",))
    assert "Use +." in ran.notes("verification")[1]


async def test_a_save_during_each_check_is_not_taken_for_the_models_answer(solve, project):
    def save(event):
        if isinstance(event, ev.Progress) and event.finished and UNITTEST in event.activity:
            with (project / "calc.py").open("a") as file:
                file.write("\n\n# mine\n")

    ran = await solve("Tidy add", BREAK, files=GREEN, on_event=save)
    assert (ran.result.outcome, ran.statuses[-1]) == ("failed", "failing")
    assert len(ran.notes("verification")) == 1
