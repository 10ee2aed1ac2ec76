import time

import pytest

from kthulu import events
from kthulu.core.replay import requests
from kthulu.features import reasoning
from kthulu.features.reasoning import budget
from kthulu.models.openai import BUDGET_SPENT, payload
from tests.support.server import Answer, call, frame

GLOB = call("Glob", pattern="*")


def thinking(words, then=GLOB):
    """No faster than 200 tokens a second, as the scripted server counts them."""
    thought = [frame(reasoning_content="hmm "), lambda: time.sleep(0.01)] * words
    return Answer([*thought, *then.parts])


@pytest.fixture
def llama(server):
    server.routes["/v1/models"] = {"data": [{"id": "m", "owned_by": "llamacpp"}]}


@pytest.mark.parametrize(
    ("speed", "failures", "level", "tokens"),
    [
        (100, 0, "auto", 4500),
        (100, 1, "auto", 9000),
        (10, 0, "auto", 0),
        (10, 2, "auto", 400),
        (10, 9, "auto", 600),
        (10, 0, "on", 450),
    ],
)
def test_the_budget_follows_the_speed_and_the_failures(speed, failures, level, tokens):
    assert budget(speed, failures, level) == tokens


async def test_llama_server_is_given_the_budget_and_a_closing_sentence(
    opened, server, llama, monkeypatch
):
    monkeypatch.setattr(reasoning, "MIN_TOKENS", 1)
    server.will(thinking(10))
    async with opened() as session:
        await session.submit("Go.")
    first, second = server.requests
    assert "thinking_budget_tokens" not in first
    assert 0 < second["thinking_budget_tokens"] < 12_000
    assert second["reasoning_budget_message"] == BUDGET_SPENT
    assert [payload(*each) for each in requests(session.state.events)] == server.received


async def test_a_failure_lifts_the_budget_for_the_next_reply(opened, server, llama, monkeypatch):
    monkeypatch.setattr(reasoning, "MIN_TOKENS", 10**6)
    server.will(*[thinking(10)] * 3, call("Glob", pattern="other"))  # the third is a loop
    async with opened() as session:
        await session.submit("Go.")
    given = [each["thinking_budget_tokens"] for each in server.requests[1:]]
    assert list(map(bool, given)) == [False, False, True, False]


async def test_elsewhere_it_is_broken_off_kept_and_handed_back(opened, server, monkeypatch):
    monkeypatch.setattr(reasoning, "SAMPLE_SECONDS", 0.05)
    monkeypatch.setattr(reasoning, "MIN_TOKENS", 10**6)
    server.will(thinking(900))
    async with opened() as session:
        assert (await session.submit("Go.")).outcome == "done"
    broken = next(e for e in session.state.events if isinstance(e, events.AssistantMessage))
    assert broken.cut_off and broken.reasoning.startswith("hmm hmm")
    assert broken.reasoning in server.requests[1]["messages"][-1]["content"]
    assert server.requests[1]["chat_template_kwargs"]["enable_thinking"] is False


async def test_a_level_that_the_user_chose_has_no_budget(opened, server, llama, configure):
    configure('[models."*"]\nreasoning = "high"')
    server.will(thinking(10))
    async with opened() as session:
        await session.submit("Go.")
    assert "thinking_budget_tokens" not in server.requests[1]


async def test_reasoning_that_the_user_interrupts_is_in_the_log(opened, server):
    server.will(thinking(900))
    async with opened() as session:
        session.subscribe(lambda event: isinstance(event, events.Thinking) and session.cancel())
        await session.submit("Go.")
    (kept,) = (e for e in session.state.events if isinstance(e, events.AssistantMessage))
    assert kept.reasoning.startswith("hmm")
