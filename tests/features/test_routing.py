import json

import pytest

from kthulu.protocol import events as ev
from tests.support.server import Server, call, refuse, say

HARD = "Refactor the storage layer to use async transactions across all modules, then add tests"


SCORES = {HARD: "5", "go on": "4", "Refactor the parser": "3", "Mumble": "many"}


@pytest.fixture(autouse=True)
def ratings(monkeypatch):
    """Every server answers the question for a score by itself, and notes the question here."""
    answer, questions = Server.answer, []

    def rating(self, path, body):
        if '"score"' not in json.dumps((body or {}).get("response_format")):
            return answer(self, path, body)
        questions.append(body["messages"])
        prompt = body["messages"][-1]["content"].rpartition("\n")[2]
        return say(json.dumps({"score": SCORES.get(prompt, "1")}))

    monkeypatch.setattr(Server, "answer", rating)
    return questions


@pytest.fixture
def routed(opened, server):
    server.routes["/v1/models"] = {"data": [{"id": name} for name in ("usual", "small", "large")]}

    def session(**settings):
        solve = {"simple": {"model": "small"}, "complex": {"model": "large"}}
        settings = {"model": "usual", "solve": solve} | settings
        return opened(settings=settings)

    return session


def asked(server):
    return [request["model"] for request in server.requests]


async def test_each_request_goes_to_its_tier(routed, server, ratings):
    async with routed() as session:
        for prompt in ("hi", HARD, "go on", "Refactor the parser", "hi"):
            await session.submit(prompt)
    assert asked(server) == ["small", "large", "large", "usual", "small"]
    scores = [e.score for e in session.state.events if isinstance(e, ev.Complexity)]
    assert scores == [1, 5, 4, 3, 1]
    assert [m["role"] for m in ratings[0]] == ["system", "user"]
    assert ratings[2][:-2] == server.requests[1]["messages"]  # "go on" is rated with its history


async def test_without_a_usable_score_the_model_stays(routed, server):
    async with routed() as session:
        for prompt in ("Mumble", HARD, "Mumble"):
            await session.submit(prompt)
    assert asked(server) == ["usual", "large", "large"]


async def test_without_tiers_nothing_is_asked_or_switched(routed, server, ratings):
    server.will(refuse(400, "no"))
    async with routed(solve={}) as session:
        assert (await session.submit(HARD)).outcome == "failed"
        await session.submit("hi")
    assert asked(server) == ["usual", "usual"] and not ratings


async def test_failed_checks_go_to_a_stronger_model(routed, server, project):
    (project / "state").write_text("good")
    bad, good = (call("Bash", command=f"echo {word} > state") for word in ("bad", "good enough"))
    server.will(bad, "Done.", good, "Done.")
    async with routed(verify={"commands": ["grep good state"]}) as session:
        assert (await session.submit("Tidy")).outcome == "done"
        await session.submit("hi")
    assert asked(server) == ["small", "small", "usual", "usual", "small"]


async def test_so_does_a_request_that_fails_and_the_prompt_after_it(routed, server):
    server.will(*[refuse(400, "no")] * 3)
    async with routed() as session:
        assert (await session.submit("hi")).outcome == "failed"
        await session.submit("hi")
    assert asked(server) == ["small", "usual", "large", "large"]


async def test_the_users_own_choice_ends_routing(routed, server):
    async with routed() as session:
        await session.submit("hi")
        await session.command("/model usual")
        await session.submit(HARD)
    assert asked(server) == ["small", "usual"]


async def test_a_tier_that_is_not_there_costs_a_warning(routed, server):
    server.routes["/locked/v1/models"] = refuse(401, "no key")
    locked = {"base_url": server.url.replace("/v1", "/locked/v1")}
    async with routed(solve={"simple": locked}) as session:
        assert (await session.submit("hi")).outcome == "done"
    assert asked(server) == ["usual"]
    assert any(isinstance(e, ev.Notice) and "solve.simple" in e.text for e in session.state.events)


async def test_a_tier_on_another_server_does_not_get_this_ones_key(routed, server):
    other = Server()
    try:
        async with routed(api_key="secret", solve={"complex": {"base_url": other.url}}) as session:
            await session.submit(HARD)
            await session.submit("hi")
    finally:
        other.close()
    assert (len(other.requests), asked(server)) == (1, ["usual"])
    assert "secret" not in str(other.headers) and "secret" in str(server.headers[-1])


async def test_a_model_named_by_a_flag_is_not_routed_away_from(opened, routed, server):
    async with opened(model="usual", settings={"solve": {"simple": {"model": "small"}}}) as session:
        await session.submit("hi")
    assert asked(server) == ["usual"]
