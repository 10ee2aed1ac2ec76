"""Driving a session from the dashboard loses no work and allows nothing unseen."""

import threading

import pytest
from playwright.sync_api import expect

from kthulu.store import sessions
from tests.dashboard.helpers import button, visit
from tests.support.server import Answer, call, frame


def start(page, prompt="Go"):
    page.get_by_role("link", name="New session").click()
    page.get_by_label("Prompt").fill(prompt)
    page.keyboard.press("Enter")
    page.wait_for_url("**/sessions/*")
    return page.url.rpartition("/")[2]


def say(page, text):
    page.get_by_label("Message").fill(text)
    button(page, "Send").click()
    expect(page.get_by_label("Message")).to_be_empty()


def write(name, content="text\n"):
    return call("Write", file_path=name, content=content)


def prompts(server):
    """Returns the last line of each of the user's messages in the latest request."""
    messages = server.requests[-1]["messages"]
    return [each["content"].splitlines()[-1] for each in messages if each["role"] == "user"]


@pytest.fixture
def refusals(page, complaints):
    """The test expects requests to fail, which the browser reports."""
    yield
    complaints[:] = [each for each in complaints if "Failed to load resource" not in each]


@pytest.fixture
def held(server):
    """The model's next reply does not end until this is set."""
    release = threading.Event()
    server.will(Answer([frame(content="Busy"), lambda: release.wait(60), frame("stop")]))
    yield release
    release.set()


def test_a_double_tap_answers_one_question(page, server, project):
    server.will(write("a.txt"), write("b.txt"))
    start(page)
    expect(button(page, "Allow")).to_be_enabled()
    page.evaluate("""async () => {
        const tap = () => document.querySelector(".question .primary").click();
        tap();
        while (!document.querySelector(".question")?.textContent.includes("b.txt"))
            await new Promise((resolve) => setTimeout(resolve));
        tap();
    }""")
    button(page, "Refuse").click()
    expect(page.locator(".rule")).to_contain_text("done")
    assert [path.name for path in project.glob("*.txt")] == ["a.txt"]


def test_steering_is_listed_as_waiting_and_delivered_once(page, server, held):
    start(page)
    expect(page.get_by_text("Busy")).to_be_visible()
    say(page, "Use tabs")
    say(page, "Use tabs")
    page.get_by_label("Message").fill("Half a thought")
    page.reload()
    expect(page.locator(".undelivered")).to_contain_text("waiting")
    expect(page.get_by_label("Message")).to_have_value("Half a thought")
    held.set()
    expect(page.locator(".rule")).to_contain_text("done")
    expect(page.locator(".undelivered")).to_have_count(0)
    assert prompts(server) == ["Go", "Use tabs"]


@pytest.mark.parametrize("then", ["Go on", "Use tabs"])
def test_steering_outlives_a_killed_server(page, server, held, then):
    id = start(page)
    expect(page.get_by_text("Busy")).to_be_visible()
    say(page, "Use tabs")
    # A kill at this moment would leave exactly this log.
    sessions.log_path("killed").write_bytes(sessions.log_path(id).read_bytes())
    page.goto("/sessions/killed")
    expect(page.locator(".undelivered")).to_contain_text("goes with your next message")
    say(page, then)
    expect(page.locator(".rule")).to_contain_text("done")
    expect(page.locator(".undelivered")).to_have_count(0)
    assert prompts(server) == list(dict.fromkeys(["Go", "Use tabs", then]))


def test_a_prompt_that_found_no_model_is_found_and_sent_again(page, server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(server.routes, "/v1/models", {"data": []})
        start(page, "Paint the shed")
        expect(page.locator(".undelivered")).to_contain_text("not sent")
    visit(page, "Sessions")
    page.get_by_label("Search").fill("shed")
    page.wait_for_url("**?q=shed")
    page.get_by_role("link", name="Paint the shed").click()
    button(page, "Send again").click()
    expect(page.locator(".rule").last).to_contain_text("done")
    expect(page.locator(".undelivered")).to_have_count(0)
    assert prompts(server) == ["Paint the shed"]
    page.get_by_role("link", name="New session").click()
    expect(page.get_by_label("Prompt")).to_be_empty()


def test_an_old_link_signs_nobody_out(page, refusals):
    other = page.context.new_page()
    other.goto("/#token=an-old-one")
    expect(other.get_by_text("No sessions yet")).to_be_visible()
    page.reload()
    expect(page.get_by_text("No sessions yet")).to_be_visible()


def test_the_error_of_a_failed_cancel_ends_with_the_turn(page, held, refusals):
    start(page)
    page.route("**/cancel", lambda route: route.abort())
    button(page, "Cancel the turn").click()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    held.set()
    expect(page.locator(".rule")).to_contain_text("done")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_always_allow_is_explained_listed_and_withdrawn(page, server, project):
    server.will(write("a.txt"), "Written.", write("b.txt"))
    start(page)
    expect(page.locator(".question")).to_contain_text("every session of this project")
    button(page, "Always allow").click()
    rules = page.get_by_role("region", name="Always allowed")
    rules.get_by_role("button", name="Withdraw").click()
    expect(rules).to_have_count(0)
    expect(page.locator(".rule")).to_contain_text("done")
    say(page, "Another")
    expect(page.locator(".question")).to_contain_text("b.txt")
    assert not (project / "b.txt").exists()


def test_a_sub_agents_page_cannot_delete_its_parent(page, server):
    server.will(call("Agent", prompt="Look around"), "Nothing here.")
    start(page)
    expect(page.locator(".rule").last).to_contain_text("done")
    expect(button(page, "Delete session")).to_be_visible()
    page.get_by_role("link", name="Open its timeline").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Sub-agent: Look around")
    expect(button(page, "Delete session")).to_have_count(0)


def test_a_question_with_a_long_diff_is_seen_guarded_and_cancelled(page, api, server, refusals):
    server.will(write("long.txt", "".join(f"line {n}\n" for n in range(500))))
    id = start(page)
    expect(button(page, "Allow")).to_be_in_viewport()
    expect(page.locator(".question").get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(page.locator(".question header")).to_contain_text("503 lines to read")

    expect(button(page, "Delete session")).to_have_count(0)
    assert api.http.delete(f"/api/sessions/{id}").status_code == 409
    page.get_by_label("Reason for refusing").fill("No. " * 20_000)
    button(page, "Refuse").click()
    expect(page.locator(".question .alert")).to_contain_text("Correct the reason: ")

    button(page, "Cancel the turn").click()
    expect(page.locator(".output.failed")).to_contain_text("It did not run.")
    page.goto(f"/sessions/{id}?agent=nobody")
    expect(page.locator(".state")).to_contain_text("This session has no sub-agent nobody")
