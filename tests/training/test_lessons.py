"""What real commits and the solver's winners teach."""

import json
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from kthulu.config.settings import Settings
from kthulu.evaluation.history import examine
from kthulu.evaluation.history.build import HistoryOptions
from kthulu.protocol import events as ev
from kthulu.protocol.messages import Message, ToolCall
from kthulu.protocol.model import Profile, Request
from kthulu.training.collect.collector import collect
from kthulu.training.practice import store
from kthulu.training.practice.commits import older_commits
from kthulu.training.practice.prompts import prompt_for
from kthulu.training.practice.run import PracticeOptions, practise
from tests.support.history import TEST, fixes
from tests.support.server import call
from tests.support.small_model import action, solving
from tests.support.solving import RED, write
from tests.training.test_collect import FAILED, FAILING, NOT_CHECKED, PASSED, logged, step, turn


async def test_an_older_commit_is_practised_and_the_latest_teach_nothing(project, server):
    def answer(body):
        if "response_format" in body:
            return json.dumps({"request": "double should really multiply, but it does not."})
        if "really multiply" not in str(body["messages"][-1]):
            return "Done."
        return call("Bash", command="sed -i 's/n number/n 2 * number/' double.py")

    fixes(project, double=2, triple=3, tenfold=10)
    server.otherwise = answer
    options = PracticeOptions(count=2, test=TEST, kinds=("commit",))
    done = await practise(project, {"base_url": server.url}, options, print)
    assert (done.attempted, done.solved, done.held_out) == (1, 1, "2 real commits")
    assert [task.sources for task in store.held_out_tasks()] == [("tenfold.py",), ("triple.py",)]
    (example,) = collect(Settings()).examples
    assert "2 * number" in str(example.messages)

    options = PracticeOptions(count=9, test=TEST, kinds=("blank",), teacher="original", held_out=0)
    done = await practise(project, {"base_url": server.url}, options, print)
    assert [each.function for each in done.practice.exercises.values()] == ["double"]

    for id, folder in (("here", project), ("elsewhere", "/other")):
        log = logged(*turn(id, *step(new_string="    return number * 3")), id=id)
        log.write_text(log.read_text().replace('"/project"', json.dumps(str(folder))))
    sessions = {each.session for each in collect(Settings()).examples}
    assert "elsewhere" in sessions and "here" not in sessions


async def test_the_split_moves_forward_and_a_practised_commit_is_never_held_out(
    project, monkeypatch
):
    monkeypatch.setattr(examine, "examine", AsyncMock(side_effect=lambda found, *_: found))
    practice = store.load(project)

    async def split(held_out):
        options = HistoryOptions(tasks=9)
        older = await older_commits(practice, Settings(), options, held_out, print, lambda: True)
        return [[each.id for each in part.commits] for part in (practice.held_out_commits, older)]

    a, b, c = fixes(project, a=2, b=3, c=4)
    assert await split(1) == [[c], [b, a]]
    practice.commits["b"] = b
    (d,) = fixes(project, d=5)
    assert await split(30) == [[d, c], [b, a]]
    assert await split(1) == [[d], [c, b, a]]


def test_prompts_vary_and_name_the_file_where_the_teacher_needs_it():
    free, located = (
        {prompt_for("break", "add", "calc.py", str(n), needs_path=needs) for n in range(50)}
        for needs in (False, True)
    )
    assert len(located) > 2 and all("calc.py" in each for each in located)
    assert any("calc.py" not in each and "add" not in each for each in free)


async def test_the_solvers_winner_is_learnt_as_it_was_asked_for(opened, server, project, configure):
    configure('agents.parallel = 1\n[models."*"]\ndriver = "guided"')
    write(project, RED)
    code, causes = solving("    return a * b", "    return a + b", name="add"), iter(range(99))

    def answer(body):
        is_first = body["messages"][-1]["content"] == "The bug is that"
        return f" of cause {next(causes)}" if is_first else code(body)

    server.action, server.otherwise = action("fix_tests"), answer
    async with opened() as session:
        await session.submit("Fix the tests")
    (winner,) = (e for e in session.state.events if isinstance(e, ev.Candidate) and e.chosen)
    examples = collect(Settings()).examples
    answers = [each.messages[-1] for each in examples]
    assert winner.number == 2 and not any("a * b" in each["content"] for each in answers)
    assert answers[0]["content"] == winner.diagnosis.partition(" To fix")[0]
    assert answers[-1]["content"].startswith(winner.diagnosis)
    assert "return a + b" in answers[-1]["content"][answers[-1]["prefilled"] :]
    sent = [[m["content"] for m in each["messages"]] for each in server.requests]
    for each in examples:
        *prompt, last = each.messages
        assert [*(m["content"] for m in prompt), last["content"][: last["prefilled"]]] in sent


@pytest.mark.parametrize(
    ("before", "after", "kept"),
    [(FAILED, PASSED, 1), (PASSED, PASSED, 0), (FAILED, FAILING, 0), (FAILED, NOT_CHECKED, 0)],
)
def test_a_winner_is_learnt_only_if_it_made_failing_tests_pass(before, after, kept):
    def wrote(diagnosis):
        asked = Message("user", "Fix it."), Message("assistant", f"{diagnosis}\n```python\n")
        return ev.Exchange(Request(asked, stop=("\n```",)), "x = 2")

    edit = ToolCall("Edit", {"old_string": "x = 1", "new_string": "x = 2"}, "id")
    chosen = ev.Candidate(1, "a.py", "Right.", "", "", chosen=True)
    search = replace(before, before=True), wrote("Right."), wrote("Wrong."), chosen
    applied = ev.AssistantMessage(calls=(edit,)), ev.ToolResult("id", "Edit", "ok", diff="+x\n")
    guided = Profile(name="small", window=8192, driver="guided")
    logged(*turn("Fix it.", *search, *applied, checks=after), profile=guided)
    answers = [each.messages[-1]["content"] for each in collect(Settings()).examples]
    assert answers == ["Right.\n```python\nx = 2\n```"] * kept
