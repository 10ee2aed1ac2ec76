import pytest

from kthulu.protocol import answers
from kthulu.protocol import events as ev
from tests.support.server import call

WHICH = call("Ask", question="Which database?", options=["SQLite", "PostgreSQL"])


def of(session, kind):
    return [event for event in session.state.events if isinstance(event, kind)]


def typing(session, *lines):
    waiting = list(lines)

    def answer(event):
        if isinstance(event, ev.ApprovalRequest):
            given = answers.read(event, waiting.pop(0))
            session.answer(event.id, given.allowed, reason=given.reason)

    session.subscribe(answer)


@pytest.mark.parametrize(
    ("choices", "typed", "answer"),
    [
        (("Red", "Blue"), "2", "Blue"),
        (("Red", "Blue"), "1, 2.", "Red\nBlue"),
        (("Red", "Blue"), "3", "3"),
        (("Red", "Blue"), "1 but darker", "1 but darker"),
        (("4", "1"), "1", "1"),
        (("4", "1"), "A", "4"),
        ((), "no", "no"),
    ],
)
def test_what_a_typed_answer_means(choices, typed, answer):
    assert (
        answers.read(ev.ApprovalRequest("?", "question", choices=choices), typed).reason == answer
    )


async def test_a_person_answers_even_with_yes_and_in_plan_mode(opened, server):
    options = [{"label": "Tabs", "description": "As in Go"}, {"label": "Spaces"}]
    questions = [
        {"question": "Indent?", "header": "Style", "options": options},
        {"question": "Name?"},
    ]
    server.will(WHICH, call("AskUserQuestion", questions=questions), WHICH)
    async with opened(interactive=True, mode="plan") as session:
        typing(session, "2", "1", "quince", "")
        await session.submit("go")
    one, two, declined = server.results()
    assert one == "The user answered: PostgreSQL" and "chose nothing" in declined
    assert two == "Indent?\nThe user answered: Tabs: As in Go\n\nName?\nThe user answered: quince"


async def test_without_a_person_the_model_goes_on_and_the_user_is_told(opened, server):
    server.will(WHICH, call("Ask", options=["a"]))
    async with opened() as session:
        assert (await session.submit("go")).outcome == "done"
    assert server.results()[0].startswith("Nobody") and "Give the question" in server.results()[1]
    assert "Which database?" in of(session, ev.Notice)[-1].text and not of(session, ev.Approval)


async def test_a_list_needs_no_approval_in_any_agents_words(opened, server):
    theirs = [{"content": "Read", "status": "completed", "activeForm": "Reading"}, "Write"]
    plan = [{"step": "Read", "status": "in_progress"}, {"step": "Drop", "status": "cancelled"}]
    server.will(call("TodoWrite", todos=theirs), call("update_plan", plan=plan, explanation="Less"))
    server.will(call("Todo", todos=[{"content": "x", "status": "soon"}]))
    async with opened(yes=False, interactive=True, mode="plan") as session:
        await session.submit("go")
    shown = [[(step.text, step.status) for step in plan.steps] for plan in of(session, ev.Plan)]
    assert shown == [[("Read", "done"), ("Write", "pending")], [("Read", "in_progress")]]
    assert server.results()[0] == "1 of 2 done." and "needs content" in server.results()[2]
    assert session.state.mode == "plan" and len(server.requests) == 4


async def test_an_unfinished_list_outlasts_a_summary(opened, server):
    server.will(call("Todo", todos=["Peel the quince"]))
    async with opened() as session:
        await session.submit("go")
        session.emit(ev.Summary("All is forgotten."))
        await session.submit("go on")
        await session.submit("and on")
    assert str(server.requests[-1]["messages"]).count("[pending] Peel the quince") == 1
