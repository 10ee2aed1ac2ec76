import pytest

from kthulu.protocol import events as ev
from tests.support.knowledge import slash
from tests.support.server import call
from tests.support.trees import put

HARD = "Refactor the storage layer to use async transactions across all modules, then add tests"
STEPS = [{"text": "Write a", "tools": ["Write"], "check": "test -f a.txt"}, "Say so"]
PROPOSE = call(
    "Plan", task="Need a", options=["By hand", "By script"], decision="Hand", steps=STEPS
)
WRITE = call("Write", file_path="a.txt", content="a")


def done(step):
    return call("Plan", step=step, status="done")


def of(session, kind):
    return [event for event in session.state.events if isinstance(event, kind)]


def statuses(session):
    return [[step.status for step in plan.steps] for plan in of(session, ev.Plan)]


def answering(session, *answers):
    """True approves, False refuses, and text refuses with that reason."""
    waiting = list(answers)

    def answer(event):
        if isinstance(event, ev.ApprovalRequest):
            given = waiting.pop(0) if event.kind == "plan" else True
            session.answer(event.id, given is True, reason=given if isinstance(given, str) else "")

    session.subscribe(answer)


@pytest.mark.parametrize(
    ("prompt", "options", "asked"),
    [
        ("Fix the typo", {}, False),
        (HARD, {}, False),
        ("Fix the typo", {"settings": {"solve": {"plan": "always"}}}, True),
        ("Fix the typo", {"mode": "plan"}, True),
        (HARD, {"mode": "plan", "settings": {"solve": {"plan": "never"}}}, False),
        (HARD, {"mode": "plan", "settings": {"models": {"*": {"driver": "guided"}}}}, False),
    ],
)
async def test_when_a_plan_is_asked_for(opened, server, prompt, options, asked):
    async with opened(**options) as session:
        await session.submit(prompt)
    assert ("Plan before you change" in str(server.requests)) == asked
    assert len(server.requests) == 1 or "models" in options["settings"]


@pytest.mark.parametrize(("when", "asked"), [("auto", False), ("always", True)])
async def test_a_skill_says_itself_how_to_go_about_it(opened, server, project, when, asked):
    put(project, {".claude/commands/hard.md": HARD})
    async with opened(mode="plan", settings={"solve": {"plan": when}}) as session:
        await slash(session, "/hard")
        assert ("Plan before you change" in str(server.requests)) == asked
        await session.submit(HARD)
    assert "Plan before you change" in server.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("listing", ["core", "full"])
async def test_the_model_is_told_when_to_plan_by_itself(opened, server, listing):
    async with opened(settings={"tool_listing": listing}) as session:
        await session.submit(HARD)
    assert "Use before a large change" in str(server.requests)


async def test_a_step_is_done_only_when_its_check_passes(opened, server):
    server.will(PROPOSE, done(1), WRITE, done(1), done(2))
    async with opened() as session:
        assert (await session.submit(HARD)).outcome == "done"
    assert statuses(session) == [
        ["pending", "pending"],
        ["failed", "pending"],
        ["done", "in_progress"],
        ["done", "done"],
    ]
    checks = [check for each in of(session, ev.Verification) for check in each.checks]
    assert [check.passed for check in checks] == [False, True]
    assert of(session, ev.Plan)[0].steps[0].text == "Write a (Write; check: test -f a.txt)"
    assert len(server.requests) == 6


@pytest.mark.parametrize("rule", ["Bash(touch *)", "Bash"])
async def test_a_check_obeys_the_rules_for_commands(opened, server, project, rule):
    server.will(call("Plan", steps=[{"text": "x", "check": "touch b"}]), done(1))
    async with opened(settings={"permissions": {"deny": [rule]}}) as session:
        await session.submit("go")
    assert "denies" in server.results()[-1] and not (project / "b").exists()


async def test_the_user_edits_a_plan_and_nothing_changes_until_they_approve(opened, server):
    revised = call("Plan", steps=[STEPS[0]])
    server.will(PROPOSE, WRITE, revised, WRITE, done(1))
    async with opened(yes=False, interactive=True) as session:
        answering(session, "Drop the second step", True)
        await session.submit(HARD)
    asked, early, approved, written, _ = server.results()
    assert "Drop the second step" in asked and early.startswith("Not run")
    assert approved.startswith("Go ahead") and not written.startswith("Not run")
    detail = of(session, ev.ApprovalRequest)[0].detail
    assert detail.startswith("Task: Need a\nOption: By hand\nOption: By script\nDecision: Hand")
    assert detail.endswith("\nRuns unasked: test -f a.txt")


async def test_refining_keeps_progress_approval_and_the_check(opened, server):
    split = call("Plan", step=1, steps=["Draft a", "Save a"])
    more = call("Plan", steps=["Draft a", {"text": "Save a", "check": "test -f a.txt"}, "Tidy"])
    server.will(PROPOSE, split, done(1), more)
    async with opened(yes=False, interactive=True) as session:
        answering(session, True)
        await session.submit(HARD)
    assert of(session, ev.Plan)[1].steps[1].text == "Save a (check: test -f a.txt)"
    assert statuses(session)[-1] == ["done", "in_progress", "pending"]
    assert len(of(session, ev.ApprovalRequest)) == 1


@pytest.mark.parametrize(("present", "mode"), [(True, "act"), (False, "plan")])
async def test_only_a_person_ends_plan_mode(opened, server, project, present, mode):
    server.will(PROPOSE, WRITE)
    async with opened(mode="plan", interactive=present) as session:
        answering(session, True)
        await session.submit(HARD)
    assert (session.state.mode, (project / "a.txt").exists()) == (mode, present)


async def test_open_steps_are_recalled_once_then_told_and_outlast_the_session(opened, server):
    server.will(PROPOSE, "Done.", "Done.", done(2))
    async with opened() as session:
        await session.submit(HARD)
    assert len(server.requests) == 3 and "2 of the plan's 2" in of(session, ev.Notice)[-1].text
    async with opened(resume=session.id) as session:
        await session.submit("go on")
    assert statuses(session)[-1] == ["in_progress", "done"]


async def test_always_means_no_change_without_a_plan(opened, server, project):
    server.will(WRITE)
    async with opened(settings={"solve": {"plan": "always"}}) as session:
        await session.submit("Write a")
    assert not (project / "a.txt").exists()


async def test_bad_calls_are_explained(opened, server):
    bad = (
        call("Plan", steps=[{"text": ""}]),
        call("Plan", steps=["x"] * 31),
        done(1),
        PROPOSE,
        done(3),
    )
    server.will(*bad)
    async with opened() as session:
        await session.submit("go")
    expected = ("needs a text", "at most 30", "Give steps", "Go ahead", "from 1 to 2")
    for part, said in zip(expected, server.results(), strict=True):
        assert part in said


async def test_approving_a_plan_approves_the_checks_that_it_showed(opened, server, project):
    first, later = {"text": "One", "check": "touch a"}, {"text": "Two", "check": "touch b"}
    by_hand, longer = call("Bash", command="touch a"), call("Bash", command="touch a && touch c")
    server.will(call("Plan", steps=[first, "Two"]), by_hand, longer, done(1))
    server.will(call("Plan", steps=[first, later]), done(2), "Done.", by_hand)
    async with opened(yes=False, interactive=True) as session:
        answering(session, True)
        await session.submit("go")
        await session.submit("again, now that the plan is over")
    asked = [each.detail for each in of(session, ev.ApprovalRequest)]
    assert asked == ["Runs unasked: touch a", "touch a && touch c", "touch b", "touch a"]


@pytest.mark.parametrize("why", ["nobody", "refused", "ask rule"])
async def test_checks_that_no_approval_covers(opened, server, project, why):
    server.will(call("Plan", steps=[{"text": "One", "check": "touch a"}]), "Done.", "Done.")
    settings = {"permissions": {"ask": ["Bash(touch *)"] * (why == "ask rule")}}
    async with opened(yes=False, interactive=why != "nobody", settings=settings) as session:
        answering(session, why == "ask rule")
        await session.submit("go")
        server.script[:] = [call("Bash", command="touch a")]
        await session.submit("go on")
    assert len(of(session, ev.Approval)) == (1 if why == "nobody" else 2)
