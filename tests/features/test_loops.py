import itertools

import pytest

from kthulu.features.loops.repetition import Repetition
from tests.support.server import Answer, call, calls, frame, say


def read(name):
    return call("Read", file_path=name)


def edit(old, new):
    return call("Edit", file_path="a", old_string=str(old), new_string=str(new))


@pytest.fixture(autouse=True)
def files(project):
    for name in "abcdefg":
        (project / name).write_text("0\n")


@pytest.mark.parametrize(
    ("cycle", "most"),
    [
        ([read("a")], 5),
        ([read("missing")], 5),
        ([call("Nope")], 5),
        ([read(name) for name in "abacb"], 12),
        ([read(name) for name in "abcdefg"], 29),
        ([edit(0, 1), edit(1, 0)], 9),
        ([calls(("Read", {"file_path": "a"}), ("Glob", {"pattern": "*"}))], 5),
        ([call("Bash", command="echo 1 failed in 0.$RANDOM's'")], 5),
    ],
    ids=["same", "error", "no tool", "irregular", "long", "to and fro", "batch", "timings differ"],
)
async def test_a_cycle_is_warned_of_once_then_stopped(opened, server, cycle, most):
    server.will(*cycle * 20)
    async with opened() as session:
        result = await session.submit("go")
        assert result.outcome == "stopped" and "loop" in result.result
        assert len(server.requests) <= most
        assert str(server.requests[-1]).count("same result each time") == 1
        server.script[:] = cycle
        assert (await session.submit("Once more.")).outcome == "done"


async def test_the_same_failing_test_after_each_new_edit_is_progress(opened, server):
    for n in range(8):
        server.will(edit(n, n + 1), call("Bash", command="echo failed; false"), read("b"))
    async with opened() as session:
        assert (await session.submit("go")).outcome == "done"
    assert "same result" not in str(server.requests[-1])


async def test_the_same_call_with_new_results_is_progress(opened, server):
    server.will(*[call("Bash", command="echo x >> n; wc -l < n")] * 8)
    async with opened() as session:
        assert (await session.submit("go")).outcome == "done"


@pytest.mark.parametrize(("polls", "outcome"), [(15, "done"), (80, "stopped")])
async def test_polling_a_job_is_allowed_but_not_for_ever(opened, server, polls, outcome):
    server.will(call("Bash", command="sleep 100", background=True), *[call("Job", id=1)] * polls)
    async with opened() as session:
        assert (await session.submit("go")).outcome == outcome
    assert "Still running." in server.results()[-1]


async def test_starting_the_same_job_again_and_again_is_a_loop(opened, server):
    server.will(*[call("Bash", command="tail -f /dev/null", background=True)] * 8)
    async with opened() as session:
        assert "Stopped a loop" in (await session.submit("go")).result


async def test_polling_with_sleep_is_allowed(opened, server):
    server.will(*[call("Bash", command="sleep 0.01; cat a"), read("b")] * 7)
    async with opened() as session:
        assert (await session.submit("go")).outcome == "done"


async def test_it_can_be_turned_off(opened, server, configure):
    configure("budget.stop_loops = false")
    server.will(*[read("a")] * 10)
    async with opened() as session:
        assert (await session.submit("go")).outcome == "done"


def endless(kind):
    return Answer([frame(**{kind: "Wait, let me check that again. "})] * 2000)  # it never finishes


@pytest.mark.parametrize("kind", ["content", "reasoning_content"])
@pytest.mark.parametrize(("times", "outcome"), [(1, "done"), (2, "stopped")])
async def test_endless_text_is_broken_off_and_tried_once_more(opened, server, kind, times, outcome):
    server.will(*[endless(kind)] * times)
    shown = []
    async with opened(on_event=shown.append) as session:
        assert (await session.submit("go")).outcome == outcome
    assert len(shown) < 500 and len(server.requests) == 2
    assert str(server.requests[1]).count("check that again") < 12
    assert "repeating itself" in server.requests[1]["messages"][-1]["content"]


async def test_a_long_regular_answer_is_not_a_loop(opened, server):
    table = "-" * 300 + "".join(f"\n| row {n} | yes | no | no | no |" for n in range(600))
    server.will(say(table, size=50))
    async with opened() as session:
        assert (await session.submit("go")).result == table


@pytest.mark.parametrize("period", [1, 7, 500, 3000, 7000])
def test_a_passage_of_any_length_is_caught_whatever_came_before(period):
    numbers = " ".join(map(str, range(3000)))
    watch, text = Repetition(), itertools.cycle(numbers[-period:])
    assert not watch.feed(numbers)
    assert any(watch.feed(next(text)) for _ in range(max(period * 5, 4000 + period) + 250))
