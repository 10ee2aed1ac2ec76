import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from kthulu import KthuluError
from kthulu import events as ev
from kthulu.core.replay import requests
from kthulu.core.tokens import text_tokens
from kthulu.features.compaction.fitting import drop_middle, fit_all
from kthulu.models.openai import payload
from kthulu.protocol.extension import Extension
from kthulu.protocol.model import Reply
from kthulu.store import log, sessions
from tests.support.server import MODEL, Answer, call, calls, refuse, say
from tests.support.trees import put

NOTES = "Done: read many files. Learned: the culprit is in f3.txt. Next: read on."


class Strict:
    """The server, with side requests kept apart from its script and its overflows counted."""

    def __init__(self, server):
        self.server, self._answer = server, server.answer
        self.notes, self.usage, self.overflow, self.density = NOTES, True, None, 1
        self.overflows, self.answered, self.asides = 0, [], []
        server.window, server.answer = 8192, self.answer

    def claims(self, window):
        self.server.routes["/v1/models"] = {"data": [{"id": MODEL, "max_model_len": window}]}

    def answer(self, path, body):
        if path != "/v1/chat/completions":
            return self._answer(path, body)
        tokens = int(len(json.dumps(body["messages"] + body["tools"])) / 4 * self.density)
        if tokens + body.get("max_tokens", 0) > self.server.window:
            self.overflows += 1
            named = f"This model's maximum context length is {self.server.window} tokens."
            return refuse(400, self.overflow or named)
        if body.get("tool_choice") == "none":
            self.asides.append(body)
            self.server.script.insert(0, self.notes)
        answer = self._answer(path, body)
        if answer.status != 200:
            return answer
        self.answered.append(body)
        usage = {"choices": [], "usage": {"prompt_tokens": tokens, "completion_tokens": 9}}
        return Answer([*answer.parts[:-2], *[usage] * self.usage, answer.parts[-1]])

    @property
    def last(self):
        return "\n".join(message["content"] for message in self.answered[-1]["messages"])


@pytest.fixture
def strict(server, configure):
    configure("verify.enabled = false")  # its questions would be taken for requests for notes
    return Strict(server)


@pytest.fixture
def reads(project):
    def made(count, start=0):
        names = [f"f{n}.txt" for n in range(start, start + count)]
        for name in names:
            (project / name).write_text(f"a line of {name} with some words in it\n" * 90)
        return [call("Read", file_path=name) for name in names]

    return made


def of(kind, session):
    return [event for event in session.state.events if isinstance(event, kind)]


def assert_replays(session, strict):
    recorded = log.read(sessions.log_path(session.id))
    assert [payload(*each) for each in requests(recorded)] == strict.answered


@pytest.mark.parametrize(
    "notes",
    [
        NOTES,
        "OK.",
        refuse(400, "no"),
        refuse(400, "prompt is too long"),
        say("long " * 9000, size=900),
    ],
    ids=["good", "useless", "failed", "overflowed", "endless"],
)
async def test_what_matters_outlasts_many_compactions(opened, server, strict, reads, notes):
    strict.notes = notes
    server.will(call("Write", file_path="made.py", content="x = 1\n"), "Made.", *reads(24))
    async with opened() as session:
        await session.submit("Never rename the quince.")
        session.emit(ev.Plan((ev.PlanStep("Peel it", "done"), ev.PlanStep("Boil it"))))
        session.emit(ev.ModeChange("plan"))
        assert (await session.submit("Read them all.")).outcome == "done"
    summaries = of(ev.Summary, session)
    assert 3 <= len(summaries) <= 12 and strict.overflows == 0
    assert all(each.tokens_after < each.tokens_before * 0.8 for each in summaries)
    for kept in ("the quince.", "Read them all.", "2. [pending] Boil it", "Project folder:"):
        assert strict.last.count(kept) == 1
    assert "changed\nmade.py\n\n" in strict.last and "Plan mode is on" in strict.last
    assert "a line of f23.txt" in server.results()[-1]
    assert (NOTES in strict.last) == (notes == NOTES)
    assert_replays(session, strict)


async def test_the_summary_request_extends_the_last_and_counts_as_spend(
    opened, server, strict, reads
):
    server.will(*reads(8))
    async with opened() as session:
        result = await session.submit("go")
    aside = strict.asides[0]
    before = strict.answered[strict.answered.index(aside) - 1]
    assert aside["messages"][: len(before["messages"])] == before["messages"]
    assert aside["tools"] == before["tools"]
    assert result.usage.completion_tokens == 9 * len(strict.answered)


async def test_earlier_notes_stay_when_the_model_writes_no_new_ones(opened, server, strict, reads):
    server.will(*reads(16))
    async with opened() as session:
        session.subscribe(lambda e: isinstance(e, ev.Summary) and setattr(strict, "notes", ""))
        await session.submit("go")
    assert len(of(ev.Summary, session)) > 1 and NOTES in strict.last


async def test_a_reply_that_goes_on_with_the_task_displaces_no_notes(opened, server, strict, reads):
    astray = "I will now read the next file, to see what it says about all this."
    server.will(*reads(16))
    async with opened() as session:
        session.subscribe(lambda e: isinstance(e, ev.Summary) and setattr(strict, "notes", astray))
        await session.submit("go")
    assert NOTES in strict.last and astray in strict.last


async def test_the_projects_facts_and_an_agents_role_outlast_it(opened, server, strict, reads):
    role, facts = "You are scout, and never guess.", "Checks: make quince"
    server.will("Hello.", *reads(12))
    async with opened() as session:
        await session.submit("hi")
        session.emit(ev.Note(role, "role"))
        session.emit(ev.Note(facts, "project"))
        await session.submit("go")
    summary = of(ev.Summary, session)[-1].text
    assert summary.count(role) == summary.count(facts) == 1


async def test_a_skill_in_use_is_named_again(opened, server, strict, reads, project):
    text = f"---\ndescription: Peels\n---\n{'Go slowly. ' * 20}Peel thinly."
    put(project, {".claude/skills/peel/SKILL.md": text})
    server.will(call("Skill", skill="peel"), *reads(10), "Done.", *reads(10, start=10))
    async with opened() as session:
        await session.submit("go")
        assert "Peel thinly." not in strict.last and "these skills: peel." in strict.last
        await session.submit("go on")
        assert "these skills" not in strict.last


async def test_files_that_a_command_changed_are_named_and_an_undo_is_not_forgotten(
    opened, server, strict, reads
):
    server.will(call("Bash", command="echo x > by_$((1+1)).txt"), "Made.")
    server.will(call("Bash", command="echo x > by_$((1+2)).txt"), "Made.", *reads(10))
    async with opened() as session:
        await session.submit("Make one.")
        await session.submit("Make another.")
        await session.command("/undo")
        await session.submit("Read.")
    text = of(ev.Summary, session)[-1].text
    assert "changed\nby_2.txt\n\n" in text
    assert next(n.text for n in of(ev.Note, session) if n.topic.startswith("undone")) in text


async def test_a_plan_given_in_prose_is_kept(opened, server, strict, reads):
    plan = "First peel. " + "Then wait a while. " * 40 + "Last, serve it cold."
    server.will(plan, *reads(12))
    async with opened(mode="plan") as session:
        await session.submit("Plan it.")
        session.emit(ev.ModeChange("act"))
        await session.submit("Do it.")
    assert plan in of(ev.Summary, session)[-1].text and "Plan mode is on" not in strict.last


async def test_a_file_out_of_view_is_read_again_before_it_is_replaced(
    opened, server, strict, reads, project
):
    server.will(*reads(10), *(call("Write", file_path=f"f{n}.txt", content="") for n in (9, 0)))
    async with opened() as session:
        await session.submit("go")
    assert "Read it before you replace it" in server.results()[-1]
    assert (project / "f0.txt").read_text() and not (project / "f9.txt").read_text()


@pytest.mark.parametrize(("usage", "density"), [(False, 1), (True, 1.8)])
async def test_no_overflow_without_usage_or_with_a_dense_tokenizer(
    opened, server, strict, reads, usage, density
):
    strict.usage, strict.density = usage, density
    server.will(*reads(15))
    async with opened() as session:
        assert (await session.submit("go")).outcome == "done"
    assert of(ev.Summary, session) and strict.overflows == 0


async def test_a_miscount_that_no_usage_corrects_is_learned_from_the_refusal(
    opened, server, strict, reads
):
    strict.usage, strict.density = False, 1.8
    server.will(*reads(15))
    async with opened() as session:
        assert (await session.submit("go")).outcome == "done"
    assert 1 <= strict.overflows <= 4 and session.state.profile.window == 8192


@pytest.mark.parametrize("claimed", [None, 131_072])
@pytest.mark.parametrize("overflow", [None, "prompt is too long"], ids=["named", "unnamed"])
async def test_the_real_window_is_learned_and_remembered(
    opened, server, strict, reads, claimed, overflow
):
    strict.claims(claimed)
    strict.overflow = overflow
    server.will(*reads(15))
    async with opened() as session:
        assert (await session.submit("Mind the quince.")).outcome == "done"
    assert 4096 < session.state.profile.window <= 8192 * (1.25 if overflow else 1)
    assert 1 <= strict.overflows <= (6 if overflow else 1)
    strict.overflows = 0
    server.will(*reads(10, start=15))
    async with opened(continue_latest=True) as session:
        assert (await session.submit("More.")).outcome == "done"
    assert strict.overflows == 0 and "Mind the quince." in strict.last
    assert_replays(session, strict)

    server.window = 16_384
    async with opened(continue_latest=True, context_window=16_384) as session:
        await session.submit("It is larger now.")
    assert session.state.profile.window == 16_384


async def test_a_server_that_always_overflows_is_given_up_on(opened, server):
    server.otherwise = refuse(400, "prompt is too long")
    async with opened() as session:
        result = await session.submit("go")
    assert result.outcome == "failed" and "window" in result.result
    assert len(server.requests) < 10


async def test_a_window_too_small_for_the_prefix_is_an_error(opened, server):
    async with opened(context_window=1024) as session:
        result = await session.submit("word " * 2000)
    assert "too small" in result.result and not server.requests


@pytest.mark.parametrize("first", [True, False])
async def test_a_prompt_larger_than_the_window_keeps_its_ends_and_a_way_to_the_rest(
    opened, server, strict, reads, first
):
    prompt = "Review this.\n" + "+ a changed line\n" * 20_000 + "Be brief."
    async with opened() as session:
        if not first:
            await session.submit("Mind the quince.")
        server.will(*reads(6))
        assert (await session.submit(prompt)).outcome == "done"
        path = re.search(r"Read (\S+) for all", strict.last)[1]
        server.will(call("Read", file_path=path, limit=1))
        await session.submit("Look.")
    assert strict.overflows == 0 and Path(path).read_text() == prompt
    assert "Review this." in server.results()[-1]
    assert "Be brief." in strict.last and ("Mind the quince." in strict.last) != first
    assert sum("too long" in notice.text for notice in of(ev.Notice, session)) == 1


@pytest.mark.parametrize("count", [12, 60])
async def test_one_batch_larger_than_the_window(opened, server, strict, reads, count):
    server.will(*reads(4), calls(*(("Read", {"file_path": f"f{n}.txt"}) for n in range(count))))
    reads(count)
    async with opened() as session:
        assert (await session.submit("go")).outcome == "done"
    assert strict.overflows == 0
    if count == 12:
        assert all("Go on with offset" in text for text in server.results()[-12:])
    else:
        assert "too large for the window" in strict.last


async def test_a_call_larger_than_the_window(opened, server, strict):
    server.will(call("Write", file_path="big.txt", content="some words\n" * 9000))
    async with opened() as session:
        assert (await session.submit("go")).outcome == "done"
    assert strict.overflows == 0 and "Created big.txt" in strict.last


async def test_a_rewind_takes_a_compaction_back(opened, server, strict, reads):
    server.will(*reads(1), "One.", *reads(10, start=1))
    async with opened() as session:
        await session.submit("Mind the quince.")
        mark = session.state.events[-1].seq
        await session.submit("A wrong turn.")
        session.emit(ev.Rewind(mark))
        await session.submit("Again.")
        assert "a line of f0.txt" in server.results()[0] and NOTES not in strict.last
        server.will(*reads(10, start=20))
        await session.submit("More.")
    assert "quince" in strict.last and "wrong turn" not in strict.last
    assert_replays(session, strict)


@pytest.mark.parametrize("driver", ["guided", "native"])
async def test_compaction_without_the_model(opened, server, strict, reads, configure, driver):
    if driver == "native":
        configure("context.summarize = false")
    server.will(*reads(2), "Read.", *reads(2, start=2))
    async with opened() as session:
        await session.submit("Mind the quince.")
        await session.submit("And the plum.")

        class Mute:
            profile = replace(session.state.profile, driver=driver)

            async def stream(self, request):
                pytest.fail("the model was asked")
                yield Reply()

        async def connect(context):
            return Mute()

        await session.connect(connect)
        await session.command("/compact")
    messages = session.state.request().messages
    assert of(ev.Summary, session) and "Mind the quince." in messages[1].content
    assert [m.prompt for m in messages if m.prompt][-1] == "And the plum."
    assert all(m.content.endswith(m.prompt) for m in messages)
    assert not any(m.role == "tool" for m in messages)


async def test_the_commands(opened, server, strict, reads):
    async with opened() as session:
        assert "too short" in await session.command("/compact")
        assert "of 8,192 tokens" in await session.command("/context")
        await session.submit("Hello.")
        assert "too short" in await session.command("/compact") and not strict.asides
        server.will(*reads(3))
        await session.submit("go")
        assert "Results of Read" in (await session.command("/context")).splitlines()[1]
        await session.command("/compact the {failing} test")
        (summary,) = of(ev.Summary, session)
        assert f"About {summary.tokens_after // 1000}," in await session.command("/context")
        await session.submit("And now?")
    assert "the {failing} test" in strict.asides[0]["messages"][-1]["content"]
    assert NOTES in strict.last
    assert_replays(session, strict)


async def test_a_note_that_travels_with_a_result_is_counted_as_a_note(opened, server):
    server.will(call("Glob", pattern="*"))
    async with opened() as session:
        note = ev.Note("a long map " * 2000, "map")
        session.subscribe(lambda e: isinstance(e, ev.ToolResult) and session.emit(note))
        await session.submit("go")
        assert "Notes and summary" in (await session.command("/context")).splitlines()[1]


async def test_compact_is_refused_during_a_turn(opened, server, strict):
    refusals = []

    class Impatient(Extension):
        async def before_model(self, context):
            with pytest.raises(KthuluError) as refusal:
                await session.command("/compact")
            refusals.append(str(refusal.value))

    async with opened(extensions=[Impatient()]) as session:
        await session.submit("go")
    assert "A turn is running" in refusals[0]


@given(
    st.lists(st.tuples(st.sampled_from(["word ", "12", "漢"]), st.integers(1, 3000)), max_size=60),
    st.integers(600, 5000),
)
def test_any_texts_fit_and_what_is_cut_is_saved(recipes, tokens):
    texts, saved = [f"<{n}>{unit * times}" for n, (unit, times) in enumerate(recipes)], []

    def save(text):
        saved.append(text)
        return "see the file"

    fitted = fit_all(drop_middle(texts, tokens, save), tokens, save)
    assert sum(map(text_tokens, fitted)) <= tokens
    assert all(text in fitted or any(text in each for each in saved) for text in texts)
    assert not texts or (fitted[0][:3], fitted[-1][:3]) == (texts[0][:3], texts[-1][:3])
