"""The store behaves alike on SQLite and PostgreSQL."""

import asyncio
import json
from dataclasses import replace
from datetime import date

import pytest

from kthulu.analytics.analyzer import Latency, analyze
from kthulu.protocol import events as ev
from kthulu.protocol.messages import Usage
from kthulu.store.database import queries
from kthulu.store.errors import ConflictError, UnknownSessionError
from kthulu.store.records import FailureKind, Filter, Marks, Query, Rating, Score, ToolUse
from kthulu.store.wire import Chunk, Position, Receipt, as_json
from tests.support.logs import FAILED, PASSED, USAGE, lines, log, opening, setup, step, turn, whole


async def stored(store, id, agent=""):
    found = []
    while more := await store.lines(id, agent=agent, after=len(found)):
        found += more
    assert [line.seq for line in found] == list(range(1, len(found) + 1))
    return b"".join(line.data + b"\n" for line in found)


async def ids(store, **query):
    return [each.id for each in (await store.sessions(Query(**query))).sessions]


def part(id, data, start, end):
    some = b"".join(data.splitlines(keepends=True)[start:end])
    return replace(whole(id, data), chunks=[Chunk(some, start)])


async def test_a_session_comes_back_with_its_summary(store):
    data = log("s1", turns=2)
    receipt = await store.ingest(whole("s1", data, "laptop"))
    last = len(data.splitlines()[-1]) + 1
    assert receipt == Receipt({"": Position(16, len(data), last)}, changed=True)
    assert await stored(store, "s1") == data
    assert [line.seq for line in await store.lines("s1", after=3, limit=2)] == [4, 5]
    found = await store.session("s1")
    assert (found.project, found.model, found.prompt) == ("/code/shop", "coder", "Fix the sum")
    assert (found.status, found.events, found.seconds) == ("done", 16, 10)
    assert (found.prompt_tokens, found.completion_tokens, found.cached_tokens) == (4000, 200, 3200)
    assert (found.host, found.local, found.updated - found.started) == ("laptop", False, 15)
    assert (found.score, found.rating) == (Score(5, 5, 5, 5), None)
    assert vars((await store.sessions()).sessions[0]).items() <= vars(found).items()


async def test_any_bytes_are_stored_whole(store, monkeypatch):
    monkeypatch.setattr(queries, "MAX_BYTES", 1 << 20)
    odd = "a\0b 検索"
    events = [*opening("s1", odd, f"/{odd}"), *turn(odd, *step(odd, odd, is_error=True))]
    events += turn("Big", *step("Bash", "x" * 3_000_000), usage=Usage(10**30, -5, 9, -1, 1e300))
    strange = [
        b'{"type":"from_the_future","seq":15,"deep":[[1]]}',
        b'{"type":"notice","text":"\xff\xfe","seq":16}',
        b'{"type":"notice","text":"\\ud800","seq":17}',
        b'{"type":"user_mess\x00\r',
        b"",
        b"[" * 50_000,
        b'{"type":"session_start","session_id":"s","cwd":"/","kthulu_version":"9","format":9}',
        b'{"type":"notice","text":"late","time":1e300,"seq":22}\r',
    ]
    data = lines(events) + b"\n".join(strange) + b"\n"
    await store.ingest(whole("s1", data))
    assert await stored(store, "s1") == data
    assert len(await store.lines("s1")) == 11
    shown = [json.loads(as_json(line).decode()) for line in await store.lines("s1", after=14)]
    assert [each["seq"] for each in shown] == list(range(15, 23))
    assert [each["type"] for each in shown[:4]] == [
        "from_the_future",
        "notice",
        "notice",
        "unreadable",
    ]
    assert await ids(store, words=odd, model=odd, project=f"/{odd}") == ["s1"]
    assert (await analyze(store)).total.prompt_tokens == 3000


async def test_pushes_that_repeat_overlap_or_skip_change_nothing(store):
    data = log("s1", turns=3)
    assert await store.ingest(part("s1", data, 5, 9)) == Receipt()
    for start, end, count, changed in [
        (0, 4, 4, True),
        (0, 4, 4, False),
        (9, 12, 4, False),
        (2, 12, 12, True),
        (12, 13, 13, True),
        (0, 23, 23, True),
        (7, 8, 23, False),
    ]:
        receipt = await store.ingest(part("s1", data, start, end))
        assert (receipt.logs[""].lines, receipt.changed) == (count, changed)
    assert await stored(store, "s1") == data
    await store.ingest(whole("s2", log("s2", cwd="/other", turns=3)))
    pieces, once = [await analyze(store, Filter(project=p)) for p in ("/code/shop", "/other")]
    assert (pieces.total, pieces.tools) == (once.total, once.tools)
    assert pieces.total.requests == 6


async def test_many_push_one_session_at_once(store):
    data = log("s1", turns=3)
    await asyncio.gather(*(store.ingest(part("s1", data, 0, end)) for end in [*range(1, 24)] * 2))
    assert await stored(store, "s1") == data
    assert (await analyze(store)).total.turns == 3


async def test_another_session_of_the_same_id_is_refused_whole(store):
    data = log("s1")
    await store.ingest(whole("s1", data))
    other, fork = log("s1", cwd="/elsewhere", turns=2), log("s1", "Other words", turns=2)
    late = replace(whole("s1", data), chunks=[Chunk(log("a1"), 0, "a1"), Chunk(fork)])
    for push in (whole("s1", other), replace(whole("s1", other), chunks=[], delete=True), late):
        with pytest.raises(ConflictError):
            await store.ingest(push)
    assert await stored(store, "s1") == data
    assert (await store.session("s1")).agents == []


async def test_search_filters_and_pages(store):
    await store.ingest(whole("a", log("a", "Fix the Straße 100%", day="2026-03-01")))
    await store.ingest(whole("b", log("b", "Fix [the] 検索*", "tiny", day="2026-03-02")))
    failed = lines([*opening("c-9f", cwd="/blog"), *turn("Go", outcome="failed")], "2026-03-03")
    await store.ingest(whole("c-9f", failed))
    running = lines(turn(answer="Walruses.")[:-1], "2026-03-05", 6)
    await store.ingest(whole("c-9f", failed + running))
    await store.rate("b", Rating(1, 2, 3, 4))
    for query, expected in [
        ({}, ["c-9f", "b", "a"]),
        ({"words": "STRASSE fix"}, ["a"]),
        ({"words": "%"}, ["a"]),
        ({"words": "* [the]"}, ["b"]),
        ({"words": "索"}, ["b"]),
        ({"words": "walrus go -9F"}, ["c-9f"]),
        ({"words": "_"}, []),
        ({"words": "?"}, []),
        ({"words": "' OR 1=1 \0 \ud800"}, []),
        ({"words": "fix", "limit": 1, "offset": 1}, ["b"]),
        ({"model": "tiny"}, ["b"]),
        ({"project": "/blog"}, ["c-9f"]),
        ({"status": "unfinished"}, ["c-9f"]),
        ({"rated": False}, ["c-9f", "a"]),
        ({"since": date(2026, 3, 2), "until": date(2026, 3, 3)}, ["c-9f", "b"]),
        ({"since": date(2026, 3, 4), "until": date(2026, 3, 4)}, []),
        ({"limit": 2, "offset": 2}, ["a"]),
        ({"limit": 10**30, "offset": 10**30}, []),
    ]:
        assert await ids(store, **query) == expected, query
    assert (await store.sessions(Query(limit=1))).total == 3
    assert (await store.sessions(Query(words="the", project="/code/shop", offset=9))).total == 2


async def test_work_counts_for_its_own_day_and_model(store):
    missing = [step("Read", f"No such file: src/{n}.py. Try Glob.", is_error=True) for n in "ab"]
    denied = step("Bash", "The user said no.", is_error=True, refused="user")
    first = [
        *opening("s1"),
        *turn("One", FAILED, *missing[0], *denied, *step(repaired=True), PASSED),
    ]
    second = [setup("tiny"), *turn("Two", *missing[1], FAILED, outcome="failed", seconds=60)]
    await store.ingest(whole("s1", lines(first) + lines(second, "2026-03-04", len(first))))
    report = await analyze(store)
    total = report.total
    assert (total.sessions, total.turns, total.done, total.failed, total.requests) == (
        1,
        2,
        1,
        1,
        6,
    )
    assert (total.cache_hit_rate, total.tokens_per_second) == (0.8, 25)
    assert (total.calls, total.failure_rate, total.repair_rate) == (4, 0.5, 0.25)
    assert (total.first_token.p50, total.reply.p99) == (0.5, 2.5)
    assert total.turn == Latency(5, 60, 60, 60)
    by = [[(f.key, f.sessions, f.requests) for f in g] for g in (report.by_day, report.by_model)]
    assert by == [[("2026-03-01", 1, 4), ("2026-03-04", 1, 2)], [("coder", 1, 4), ("tiny", 1, 2)]]
    assert report.by_project == [replace(total, key="/code/shop")]
    assert report.tools == [
        ToolUse("Read", 2, 2, 0, 0, 0, 0.5, 1, 0),
        ToolUse("Bash", 1, 0, 1, 0, 0, 0.25, 0, 0),
        ToolUse("Edit", 1, 0, 0, 1, 0, 0.25, 0, 1),
    ]
    assert [(f.source, f.message, f.count, f.sessions, f.latest.seq) for f in report.failures] == [
        ("Read", "No such file: …", 2, 1, 21),
        ("check", "tests", 1, 1, 22),
        ("turn", "The checks did not pass", 1, 1, 24),
    ]
    assert [(f.refused, f.message) for f in report.refusals] == [("user", "The user said no")]
    places = await store.occurrences(FailureKind("", "Read", "No such file: …"), Filter(), 5)
    assert [(each.session, each.seq, each.prompt, each.text) for each in places] == [
        ("s1", 21, "One", "No such file: src/b.py"),
        ("s1", 7, "One", "No such file: src/a.py"),
    ]
    later = await analyze(store, Filter(since=date(2026, 3, 2), model="tiny"))
    assert (later.total.turns, len(later.tools), later.failures[0].count) == (1, 1, 1)
    nothing = await analyze(store, Filter(until=date(2026, 3, 1), model="tiny"))
    assert (nothing.total.sessions, nothing.total.turn, nothing.by_day) == (0, None, [])


async def test_a_sub_agent_is_kept_and_its_spend_counts_once(store):
    child = lines([*opening("a1", "tiny", "/worktree", "s1"), *turn("Look", *step("Grep"))])
    spent = [ev.ChildSpend("a1", USAGE)] * 2
    ended = ev.ChildEnded("a1", "explore", "done", "Found.", 2, USAGE + USAGE, 3)
    parent = lines([*opening("s1"), *turn("Go", *spent, ended)])
    await store.ingest(whole("s1", parent, agents={"a1": child}))
    assert await stored(store, "s1", "a1") == child
    found, report = await store.session("s1"), await analyze(store)
    assert [(a.id, a.parent, a.prompt, a.events) for a in found.agents] == [("a1", "s1", "Look", 8)]
    assert found.prompt_tokens == report.total.prompt_tokens == 3000
    assert (report.total.sessions, report.total.turns, await ids(store)) == (1, 1, ["s1"])
    assert {f.key: f.prompt_tokens for f in report.by_model} == {"coder": 1000, "tiny": 2000}
    assert [f.key for f in report.by_project] == ["/code/shop"]


async def test_the_later_rating_stands_and_the_score_stays_apart(store):
    push = whole("s1", log("s1"))
    await store.ingest(replace(push, marks=Marks(Rating(1, 1, 1, 1, time=4e9))))
    given = await store.rate("s1", Rating(2, 3, 4, 5, "a\0b"))
    receipt = await store.ingest(replace(push, marks=Marks(Rating(1, 1, 1, 1, time=4e9))))
    found = await store.session("s1")
    assert (found.rating, found.score, receipt.changed) == (given, Score(5, 5, 5, 5), False)
    await store.ingest(replace(push, chunks=[], marks=Marks(None, [3])))
    found = await store.session("s1")
    assert (found.rating, found.undone, found.score.correctness) == (given, [3], 1)


async def test_a_deleted_session_stays_deleted(store):
    failing = lines([*opening("s1"), *turn("Go", *step("Read", "Gone.", is_error=True))])
    push = whole("s1", failing, agents={"a1": log("a1")})
    await store.ingest(push)
    await store.delete("s1")
    assert await store.ingest(push) == Receipt(deleted=True)
    early = whole("s2", log("s2"))
    await store.ingest(replace(early, chunks=[], delete=True))
    assert await store.ingest(early) == Receipt(deleted=True)
    report = await analyze(store)
    assert (await ids(store), report.by_day, report.tools, report.failures) == ([], [], [], [])
    await store.ingest(whole("s1", log("s1", cwd="/another/machine")))
    assert await ids(store, words="sum") == ["s1"]


async def test_what_is_not_there(store):
    await store.ingest(whole("s1", log("s1")))
    for id in ("s2", "", "../logs/s1", "s1\0", "\ud800", "x" * 5000):
        asked = [store.session(id), store.lines(id), store.rate(id, Rating(1, 1, 1, 1))]
        for each in [*asked, store.delete(id), store.lines("s1", agent=f"{id}x")]:
            with pytest.raises(UnknownSessionError):
                await each
    assert await store.lines("s1", after=10**30) == await store.lines("s1", limit=0) == []
