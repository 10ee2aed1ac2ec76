"""The pages that say why: evaluations, failures, outcomes and training."""

import re

from playwright.sync_api import expect

from kthulu.core.history import NOT_RUN
from kthulu.evaluation.results import EvalRun
from kthulu.protocol import events as ev
from kthulu.store import annotations, sessions
from kthulu.store.records import Rating
from kthulu.training import registry
from tests.dashboard import stored
from tests.dashboard.helpers import DONE, USAGE, button, called, rows, said, visit
from tests.support import history, logs
from tests.support.server import call


def node_error(error):
    output = f"{error}\n    at main (/app/a.js:1:1)\n\nNode.js v20.20.2\nExit code 1"
    return called("Bash", output, is_error=True)


def test_a_failed_task_opens_with_its_prompt_steps_diff_and_check(page, kthulu, server, project):
    history.fixes(project, double=2)
    server.will(
        "Hi",  # the model is warmed up first
        call("Agent", prompt="Look around"),
        "It is in double.py.",
        call("Read", file_path="double.py"),
        call("Edit", file_path="double.py", old_string="return number", new_string="return 3"),
        "It doubles now.",
    )
    kthulu("eval", "history", "--test", history.TEST, "--base-url", server.url)
    visit(page, "Evaluation")
    rows(page, "Tasks").get_by_role("link").first.click()
    page.reload()
    expect(page.get_by_role("region", name="Prompt")).to_contain_text("Make double really")
    expect(page.get_by_role("region", name="Check output")).to_contain_text("False is not true")
    expect(page.get_by_role("region", name="Changes").get_by_role("insertion")).to_have_text(
        "    return 3"
    )
    expect(page.get_by_role("region", name="Steps")).to_contain_text("Edited double.py")
    page.get_by_role("link", name="Open its timeline").click()
    expect(page.locator(".markdown")).to_have_text(["It is in double.py."])
    button(page, "← Back to the task").click()
    expect(page.get_by_role("region", name="Changes")).to_be_visible()


def test_two_runs_are_compared_as_the_command_compares_them(page, kthulu):
    stored.evaluation("good", [""] * 8)
    stored.evaluation("near", [""] * 6 + ["tests fail", "skipped"])
    stored.evaluation("poor", [""] + ["tests fail"] * 7)
    page.goto("/evaluation?run=good")
    for other, ending in (("near", "may be chance."), ("poor", "good is better.")):
        page.get_by_label("Compare good with").select_option(other)
        conclusion = " ".join(kthulu("eval", "compare", "good", other).stdout.splitlines()[-2:])
        assert conclusion.endswith(ending)
        expect(page.get_by_role("region", name="Comparison")).to_contain_text(conclusion)
    expect(rows(page, "Solve rates")).to_contain_text(["8 of 8", "1 of 8"])
    rows(page, "Task by task").first.get_by_role("link", name="tests fail").click()
    expect(page).to_have_url("/evaluation/poor/shop/task-1")
    expect(page.get_by_text("No file was changed")).to_be_visible()


def test_runs_on_the_repositorys_history_are_compared_too(page, kthulu, server, project):
    history.fixes(project, double=2)
    fix = call("Edit", file_path="double.py", old_string="n number", new_string="n number * 2")
    for name, steps in (("idle", []), ("able", [call("Read", file_path="double.py"), fix])):
        server.will("Hi", *steps)
        kthulu("eval", "history", "--test", history.TEST, "--base-url", server.url, "--name", name)
    page.goto("/evaluation?run=able")
    page.get_by_label("Compare able with").select_option("idle")
    expect(rows(page, "Solve rates")).to_contain_text(["1 of 1", "0 of 1"])
    expect(page.get_by_role("region", name="Comparison")).to_contain_text("chance")


def test_an_unfinished_run_has_no_rate_and_a_damaged_one_is_named(page):
    stored.evaluation("begun", [""], left=11)
    stored.evaluation("torn", [""])
    (EvalRun.folder_of("torn") / "run.json").write_text('{"name": "to')
    visit(page, "Evaluation")
    expect(rows(page, "Runs")).to_contain_text(["unfinished 11 of 12 left"])
    expect(rows(page, "Runs")).not_to_contain_text("%")
    expect(page.locator(".alert")).to_contain_text(["torn/run.json", "kthulu eval resume begun"])


def test_a_project_counts_its_killed_turns_subfolders_and_ratings(
    page, logged, kthulu, server, project
):
    (project / ".git").mkdir()
    (project / "api").mkdir()
    server.will("Hello.")
    kthulu("--base-url", server.url, "-p", "Greet", cwd=project / "api")
    logged("killed", "Go", said("Half"))
    annotations.rate(sessions.log_path("killed"), Rating(1, 2, 3, 4))
    page.reload()
    expect(page.locator(".stats")).to_contain_text("Turns done50%0 failed · 1 unfinished")
    expect(rows(page, "By project")).to_contain_text([re.compile(r"1 of 250%★ 2\.5 \(1\)")])


def test_a_failure_leads_to_itself_in_every_session_that_has_it(page, logged):
    steps = [said(f"Step {n}.") for n in range(450)]
    failing = node_error("Error: Cannot find module 'left'")
    logged("lengthy", "A long one", *steps, *failing, *steps, *node_error("TypeError: no"), DONE)
    logged("parent", "Delegate", DONE)
    child = sessions.child_log_path(sessions.log_path("parent"), "kid")
    child.parent.mkdir(parents=True)
    missing = logs.step("Bash", "Error: Cannot find module 'right'\nNode.js v22.1.0", is_error=True)
    events = [*logs.opening("kid", parent="parent"), *logs.turn("Look", *missing), ev.Rewind(2)]
    child.write_bytes(logs.lines(events, "2030-01-01"))
    marked = page.locator(".entry[aria-current]")
    visit(page, "Tools")
    failures = rows(page, "Commonest failures")
    expect(failures).to_contain_text(["Cannot find module 'right'", "TypeError: no"])
    failures.first.get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Sub-agent: Look")
    expect(marked).to_contain_text("'right'")
    page.go_back()
    page.get_by_text("in 2 sessions").click()
    page.get_by_role("link", name="A long one").click()
    expect(marked).to_contain_text("'left'")
    expect(marked).to_be_in_viewport()


def test_tools_have_counts_refusals_by_rule_and_interrupted_calls(page, logged):
    cause = "The user's rule denies Bash(rm *)"
    refused = called("Bash", "Not run.", is_error=True, refused="rule", cause=f"{cause}.")
    cancelled = called("Bash", NOT_RUN, is_error=True)
    logged("mixed", "Go", *called("Bash", "Fine"), *node_error("Error: no"), *refused, *cancelled)
    visit(page, "Tools")
    cells = rows(page, "Each tool").get_by_role("cell")
    expect(cells).to_contain_text(["Bash", "4", "1 of 425%", "0 of 4", "1", "1"])
    expect(rows(page, "Commonest refusals")).to_contain_text([f"{cause}Bash refused by a rule"])
    page.get_by_role("figure", name="Calls by tool").locator(".recharts-rectangle").first.hover()
    expect(page.locator(".tip").first).to_contain_text("worked: 1failed: 1refused: 1interrupted: 1")


def test_training_says_what_was_rolled_back_and_why_one_was_refused(page):
    stored.training("older", solved=22)
    stored.training("harmful", solved=4)
    registry.roll_back(None)
    visit(page, "Training")
    expect(rows(page, "Runs")).to_contain_text(
        [re.compile("so it is worse.*refused"), "rolled back"]
    )


def test_filters_last_between_pages_and_old_figures_do_not(page, logged):
    logged("filtered", "Go", *called("Bash", "Fine"), DONE)
    page.goto("/sessions?q=go")
    page.get_by_label("Period").select_option("90")
    visit(page, "Devices")
    visit(page, "Tools")
    expect(page).to_have_url("/tools?days=90")
    expect(page.locator(".stats")).to_be_visible()
    held = []
    page.route("**/api/analytics?*", lambda route: held.append(route))
    page.get_by_label("Period").select_option("7")
    expect(page.locator(".stats")).to_have_count(0)
    expect(page.get_by_text("Loading…")).to_be_visible()
    held.pop().continue_()
    expect(page.locator(".stats")).to_be_visible()


def test_a_line_breaks_at_idle_days(page, logged):
    for day in (0, 1, 5, 6):
        at = {"time": 1.8e9 + day * 86_400}
        logged(f"day-{day}", "Go", said("Yes") | {"usage": USAGE} | at, DONE | at)
    page.reload()
    line = page.get_by_role("figure", name="Length of a turn").locator(".recharts-line-curve")
    expect(line.first).to_have_attribute("d", re.compile("^(M[^ML]+L[^ML]+){2}$"))


def test_no_column_is_off_a_phones_screen(page, logged):
    logged("narrow", "A prompt that goes on for some time " * 3, *node_error("Error: no"), DONE)
    stored.evaluation("nightly", ["", "tests fail"])
    stored.training("harmful", solved=4)
    page.set_viewport_size({"width": 360, "height": 740})
    edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    for path in ("/", "/sessions", "/tools", "/evaluation", "/training"):
        page.goto(path)
        expect(page.locator("td").first).to_be_visible()
        expect(page.locator(".loading")).to_have_count(0)
        assert max(page.locator("td, td *").evaluate_all(edges)) <= 360, path


def test_the_page_says_while_sessions_are_being_indexed(page, api):
    about = api.http.get("/api/service").json()
    page.route("**/api/service", lambda route: route.fulfill(json=about | {"indexing": 9000}))
    page.reload()
    expect(page.get_by_text("Still indexing 9,000 older sessions")).to_be_visible()
