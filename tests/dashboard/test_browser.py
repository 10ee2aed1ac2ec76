"""The dashboard in Chromium, served by `kthulu serve`."""

import json
import re
import subprocess
import threading

from playwright.sync_api import expect

from kthulu.store import annotations, sessions
from tests.dashboard import stored
from tests.dashboard.helpers import DONE, USAGE, button, called, said, visit
from tests.support.machine import KTHULU
from tests.support.server import Answer, call, frame


def test_from_the_command_to_its_timeline_to_a_stored_rating(
    page, kthulu, server, project, complaints
):
    (project / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    server.will(
        call("Agent", prompt="Find where add is defined"),
        "It is in calc.py.",
        call("Read", file_path="calc.py"),
        call("Edit", file_path="calc.py", old_string="a - b", new_string="a + b"),
        "It **adds** now.",
    )
    done = kthulu("-y", "--base-url", server.url, "--output-format", "json", "-p", "Mend add")
    id = json.loads(done.stdout)["session_id"]

    visit(page, "Sessions")
    page.get_by_role("link", name="Mend add").click()
    expect(page.get_by_role("deletion")).to_have_text("    return a - b")
    expect(page.get_by_role("insertion")).to_have_text("    return a + b")
    expect(page.locator(".markdown strong")).to_have_text("adds")
    page.get_by_role("link", name="Open its timeline").click()
    expect(page.locator(".markdown")).to_have_text(["It is in calc.py."])
    expect(button(page, "Delete session")).to_have_count(0)
    page.get_by_role("link", name="Back to the session").click()

    given = {"Correctness": 5, "Completeness": 4, "Code quality": 3, "Efficiency": 2}
    for name, value in given.items():
        page.get_by_role("radiogroup", name=name).get_by_label(str(value)).check()
    page.get_by_label("Comment").fill("Tidy")
    button(page, "Save rating").click()
    expect(page.get_by_text("Saved just now")).to_be_visible()
    rating = annotations.read(sessions.log_path(id)).rating
    assert list(vars(rating).values())[:5] == [5, 4, 3, 2, "Tidy"]
    page.reload()
    expect(page.get_by_role("radiogroup", name="Efficiency").get_by_label("2")).to_be_checked()

    button(page, "Delete session").click()
    button(page, "Delete for good").click()
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    assert not sessions.log_path(id).exists()
    complaints[:] = [each for each in complaints if "404" not in each]  # a refresh may cross it


def test_the_models_question_takes_a_choice_or_words(page, server):
    where = call("Ask", question="Where?", options=["Here", "<b>There</b>"])
    server.will(call("Todo", todos=["Store it"]), where, call("Ask", question="Why?"))
    page.get_by_role("link", name="New session").click()
    page.get_by_label("Prompt").fill("Store it somewhere")
    page.keyboard.press("Enter")
    button(page, "<b>There</b>").click()
    expect(page.get_by_role("alert")).to_have_text("Why?")
    page.get_by_label("Your answer").fill("It is near")
    expect(button(page, "Answer")).to_be_enabled()
    page.keyboard.press("Enter")
    expect(page.locator(".rule")).to_contain_text("done")
    expect(page.locator(".head b", has_text="To do")).to_be_visible()
    assert [each.partition(": ")[2] for each in server.results()[1:]] == [
        "<b>There</b>",
        "It is near",
    ]


def test_a_live_session_streams_asks_and_is_cancelled(page, server, project):
    seen, cancelled = threading.Event(), threading.Event()
    first = Answer([frame(content="Half an "), lambda: seen.wait(60)])
    first.parts += [frame(content="answer."), *call("Write", file_path="a.txt", content="A").parts]
    server.will(
        first,
        call("Write", file_path="b.txt", content="B"),
        "As you wish.",
        Answer([frame(content="On and on"), lambda: cancelled.wait(60)]),
    )
    page.get_by_role("link", name="New session").click()
    page.get_by_label("Prompt").fill("Write two files")
    page.keyboard.press("Enter")
    expect(page.locator(".prompt")).to_contain_text("Write two files")
    expect(page.locator(".markdown")).to_have_text("Half an")
    page.reload()
    expect(page.locator(".markdown")).to_have_text("Half an")
    seen.set()

    question = page.get_by_role("region", name="Your approval is needed")
    expect(question.get_by_role("insertion")).to_have_text("A")
    page.reload()
    expect(page.locator(".question")).to_be_focused()
    expect(page.locator(".head").last).to_contain_text(re.compile("Write.*wait"))
    page.keyboard.press("Tab")
    expect(button(page, "Allow")).to_be_focused()
    page.keyboard.press("Enter")
    expect(question.get_by_role("insertion")).to_have_text("B")
    page.get_by_label("Reason for refusing").fill("One is enough")
    expect(button(page, "Refuse")).to_be_enabled()
    page.keyboard.press("Enter")
    expect(page.locator(".rule")).to_contain_text("done")
    expect(page.locator(".markdown")).to_have_text(["Half an answer.", "As you wish."])
    entries = ["Prompt", "Asked", "Write", "Asked", "Write", "Not checked"]
    expect(page.locator(".head b")).to_have_text(entries)
    assert [path.name for path in project.glob("*.txt")] == ["a.txt"]
    assert "One is enough" in server.results()[-1]

    page.get_by_label("Message").fill("Go on")
    button(page, "Send").click()
    expect(page.get_by_text("On and on")).to_be_visible()
    expect(page.get_by_label("Message")).to_be_empty()
    button(page, "Cancel the turn").click()
    expect(page.locator(".rule").last).to_contain_text("interrupted")
    expect(page.get_by_text("broken off")).to_be_visible()
    cancelled.set()


def test_it_resumes_after_a_dropped_connection(page, logged):
    url = logged("dropped", "One", said("Two"), said("Three"), DONE)
    lines = sessions.log_path("dropped").read_text().splitlines()
    torn = "".join(f"data: {line}\n\n" for line in lines[:4])[:-20]
    page.route("**/stream", lambda route: route.fulfill(body=torn), times=1)
    with page.expect_request("**/stream?after=3"):
        page.goto(url)
    expect(page.locator(".markdown")).to_have_text(["Two", "Three"])
    expect(page.get_by_role("alert")).to_have_count(0)


def test_markup_stays_text(page, logged):
    markup = '<img src="/x" onerror="alert(1)"><script>alert(2)</script>'
    links = "[bad](javascript:alert(3)) ![picture](/x.png) [good](https://example.invalid/)"
    diff = f"--- a/f\n+++ b/f\n@@ -1 +1 @@\n--- {markup}\n+{markup}\n"
    url = logged(
        "markup",
        markup,
        *called(markup, f"\x1b[31m{markup}\u202e", diff=diff, is_error=True),
        {"type": "plan", "steps": [{"text": markup}]},
        said(f"{markup}\n\n{links}"),
        DONE,
    )
    for path in ("/sessions", "/tools", url):
        page.goto(path)
        expect(page.get_by_text(markup[:10]).first).to_be_visible()
        expect(page.locator(".loading")).to_have_count(0)
        expect(page.locator("main :is(img, script)")).to_have_count(0)
    answer = page.locator(".markdown")
    expect(answer).to_contain_text(f"{markup}[bad](javascript:alert(3)) ![picture](/x.png) good")
    expect(answer.get_by_role("link")).to_have_attribute("href", "https://example.invalid/")
    expect(page.locator(".output.failed")).to_have_text(f"␛[31m{markup}⟨U+202E⟩")
    expect(page.get_by_role("deletion")).to_have_text(f"-- {markup}")
    expect(page.locator("main :is(img, script)")).to_have_count(0)


def test_each_kind_has_a_look_and_strange_ones_do_no_harm(page, logged, complaints):
    exchange = {"request": {"messages": [{"role": "user", "content": "Which?"}]}}
    url = logged(
        "kinds",
        "Try",
        said("A poor attempt"),
        {"type": "rewind", "to": 2},
        said("A guided step", "exchange") | exchange,
        {"type": "from_the_future", "news": "Flying cars"},
        said("The better one") | {"reasoning": "Second thoughts"},
        {"type": "verification", "checks": [{"name": "pytest", "passed": False, "detail": "1≠2"}]},
        {"type": "reflection", "assessment": "Nearly", "issues": ["Off by one"]},
        said("So far", "summary"),
        {"type": "plan", "steps": [{"text": "Look", "status": "done"}]},
        {"type": "verification", "checks": "broken"},
        DONE,
    )
    page.goto(url)
    expect(page.locator(".markdown")).to_have_text(["The better one", "Nearly"])
    for shown in ("Checks failed", "1≠2", "Off by one", '"checks": "broken"'):
        expect(page.locator(".timeline")).to_contain_text(shown)
    expect(page.get_by_role("region", name="Plan").get_by_label("done")).to_be_visible()
    folded = [
        ("Taken back", "A poor attempt"),
        ("side exchange", "A guided step"),
        ("thinking", "Second thoughts"),
        ("was compressed", "So far"),
    ]
    for summary, content in folded:
        expect(page.get_by_text(content, exact=True)).to_have_count(0)
        page.locator("summary", has_text=summary).click()
        expect(page.get_by_text(content, exact=True)).to_be_visible()
    expect(page.get_by_text("Flying cars")).to_be_visible()
    assert "is not a function" in complaints.pop()  # React reports the event that it set aside


def test_a_long_session_and_a_huge_output_show_in_parts(page, logged):
    output = "".join(f"line {n}\n" for n in range(300_000))
    steps = (said(f"Step {n}.") for n in range(3000))
    page.goto(logged("long", "Begin", *steps, *called("Bash", output), DONE))
    expect(page.locator(".entry")).to_have_count(200)
    expect(page.get_by_label("Message")).to_be_in_viewport()
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".output pre")).to_have_text(re.compile(r"line 504$"))
    with page.expect_download() as download:
        button(page, "Download all").click()
    assert download.value.path().read_text() == output
    button(page, "Beginning").click()
    expect(page.locator(".prompt")).to_contain_text("Begin")
    button(page, "Later").click()
    expect(page.locator(".markdown").first).to_have_text("Step 199.")


def test_the_end_of_a_long_reply_stays_in_view_as_it_streams(page, server):
    seen = threading.Event()
    prose = "".join(f"Paragraph {n}.\n\n" for n in range(300))
    code = "```\n" + "".join(f"x = {n}\n" for n in range(300))
    parts = [frame(content=prose), frame(content=f"{code}last = 2"), lambda: seen.wait(60)]
    server.will(Answer([*parts, frame(content="\n```\n\nThe end."), frame("stop")]))
    page.get_by_role("link", name="New session").click()
    page.get_by_label("Prompt").fill("Go on at length")
    page.keyboard.press("Enter")
    expect(page.locator(".markdown pre")).to_contain_text("last = 2")
    expect(page.get_by_text("Writing…")).to_be_in_viewport()
    seen.set()
    expect(page.locator(".rule")).to_contain_text("done")
    expect(page.get_by_text("The end.")).to_be_in_viewport()


def test_the_list_keeps_its_state_in_the_address(page, logged):
    for n in range(27):
        logged(f"listed-{n}", f"Mend the parser {n}", DONE)
    logged("other", "Draw a teapot & more", DONE | {"outcome": "failed"})
    rows = page.locator("tbody tr")
    visit(page, "Sessions")
    expect(page.get_by_role("heading", name="28 sessions")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("PARSER")
    expect(page.get_by_role("heading", name="27 sessions")).to_be_visible()
    button(page, "Older").click()
    expect(page).to_have_url("/sessions?q=PARSER&page=2")
    page.reload()
    expect(rows).to_have_count(2)
    expect(page.get_by_label("Search")).to_have_value("PARSER")
    page.get_by_label("Outcome").select_option("failed")
    expect(page.get_by_text("No session matches")).to_be_visible()
    page.get_by_label("Search").fill("& more")
    expect(rows).to_contain_text(["teapot"])


def test_every_page_says_what_to_do_while_it_is_empty(page):
    hints = {
        "Overview": "No sessions yet",
        "Devices": "kthulu boss serve",
        "Sessions": "No sessions yet",
        "Evaluation": "kthulu eval",
        "Tools": "No sessions yet",
        "Training": "kthulu train cycle",
    }
    for name, hint in hints.items():
        visit(page, name)
        expect(page.locator(".state")).to_contain_text(hint)
    assert not page.evaluate("performance.getEntries().some(e => e.name.includes('/Plot'))")


def test_every_page_shows_its_figures_and_fits_a_narrow_window(page, logged, kthulu):
    def shows(name, charts, *texts):
        visit(page, name)
        for text in texts:
            expect(page.locator("main")).to_contain_text(text)
        expect(page.locator(".chart .recharts-surface")).to_have_count(charts)
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")

    failing = called("Bash", "No such thing", is_error=True)
    logged("full", "Fill it", said("Yes") | {"usage": USAGE}, *failing, DONE)
    stored.evaluation("nightly", ["", "", "", "tests fail", "skipped"])
    stored.training("harmful", solved=4)
    stored.training("helpful", solved=22)
    page.set_viewport_size({"width": 380, "height": 800})
    shows("Sessions", 0, "1 session")
    shows("Overview", 4, "Fill it", "Tokens940", "Turns done100%")
    shows("Tools", 2, "Failed100%", "No such thing")
    shows("Evaluation", 2, "75%", "3 of 4", "tests fail")
    shows("Training", 1, "helpful on tiny/model", "Examples kept264", "22 of 40", "Gate: passed")
    expect(page.locator(".recharts-line-curve")).to_have_count(2)
    page.get_by_role("link", name="harmful").click()
    expect(page.get_by_role("region", name="Gate: refused")).to_contain_text("so it is worse")

    command = [KTHULU, "boss", "run", "--memory", "64M", "--priority", "low", "--", "cat"]
    try:
        with subprocess.Popen(command, stdin=subprocess.PIPE):
            shows("Devices", 0, "64 MiB leased", "lowheld")
    finally:
        kthulu("boss", "stop", "--force")


def test_signing_in_and_out_and_a_server_that_fails(page, api, complaints):
    expect(page).to_have_url("/")  # the token is out of the address
    button(page, "Sign out").click()
    page.reload()
    page.get_by_label("Link or token").fill("a-wrong-one")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not this server's token")
    page.get_by_label("Link or token").fill(api.link)
    page.keyboard.press("Enter")

    page.route("**/api/devices", lambda route: route.abort())
    visit(page, "Devices")
    expect(page.get_by_role("alert")).to_contain_text("Check that kthulu serve is running")
    page.unroute("**/api/devices")
    expect(page.get_by_text("The boss is not running")).to_be_visible()

    page.goto("/sessions/never")
    expect(page.get_by_role("alert")).to_contain_text("never")
    page.evaluate("localStorage.setItem('kthulu.token', 'an-old-one')")
    page.reload()
    expect(page.get_by_text("This browser is signed out")).to_be_visible()
    page.wait_for_load_state("networkidle")  # several requests were refused
    complaints[:] = [each for each in complaints if "Failed to load resource" not in each]


def test_passed_failing_and_unchecked_turns_look_different(page, logged):
    def verified(status, *results, summary=""):
        checks = [{"name": name, "passed": passed} for name, passed in results]
        return {"type": "verification", "status": status, "checks": checks, "summary": summary}

    green = page.locator('main [data-tone="green"]')
    unchecked = verified("not_checked", summary="No tests were found.")
    failing = verified("failing", ("ruff", True), ("pytest", False), summary="test_add fails.")
    for id, event, ending, summary in [
        ("unchecked", unchecked, "done, not checked", "No tests were found."),
        ("failing", failing, "done, checks failing", "test_add fails."),
    ]:
        page.goto(logged(id, "Go", said("Done."), event, DONE))
        expect(page.locator(".timeline")).to_contain_text(ending)
        expect(page.locator(".timeline")).to_contain_text(summary)
        expect(green).to_have_count(0)
    visit(page, "Sessions")
    expect(page.get_by_role("table")).to_contain_text("done, checks failing")
    expect(green).to_have_count(0)
    page.goto(logged("passed", "Go", said("Done."), verified("passed", ("pytest", True)), DONE))
    expect(green.filter(has_text="done, checks passed").first).to_be_visible()


def test_a_calls_time_leaves_out_the_wait_for_approval(page, logged):
    started, result = called("Bash", "Built", seconds=42)
    asked = {"type": "approval_request", "question": "Run it?", "id": "q"}
    allowed = {"type": "approval", "id": "q", "allowed": True, "time": 1.8e9 + 40}
    page.goto(logged("timed", "Go", started, asked, allowed, result, DONE))
    expect(page.locator(".head .end").last).to_have_text(re.compile(r"^2(\.0)? s"))


def test_the_solvers_candidates_are_shown_with_why_one_won(page, logged):
    def candidate(number, code, result):
        diff = f"--- a/calc.py\n+++ b/calc.py\n@@ -1 +1 @@\n-a - b\n+{code}\n"
        about = {"place": "calc.py: add", "diagnosis": f"It should be <{code}>.", "diff": diff}
        return {"type": "candidate", "number": number, "result": result} | about

    loser, winner = candidate(1, "a * b", "1 test fails."), candidate(2, "a + b", "All pass.")
    page.goto(logged("solved", "Fix add", loser, winner, winner | {"chosen": True}, DONE))
    entries = page.locator(".entry", has_text="calc.py: add")
    expect(entries.get_by_role("insertion")).to_have_text(["a * b", "a + b", "a + b"])
    expect(entries.first).to_contain_text(re.compile(r"It should be <a \* b>.*1 test fails"))
    expect(entries.filter(has_text="chosen")).to_have_text(re.compile("Why it won: All pass."))
