"""Idle time on real engines. The toy models take one token for each byte, and say nonsense."""

import asyncio

import pytest
from msgspec.structs import replace

from kthulu.boss import local
from kthulu.boss.client import lease
from kthulu.core.replay import requests
from kthulu.models.openai import payload
from kthulu.protocol import events as ev
from kthulu.protocol.messages import Message, ToolCall
from kthulu.protocol.model import Reply, Request
from tests.support import boss, toy_gguf

RULES = "Name things plainly. " * 60
CALLS = "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}"
TEMPLATE = toy_gguf.TEMPLATE.replace("<|e|>", f"{CALLS}<|e|>")


@pytest.fixture
def embedded(opened, configure, project, tmp_path):
    (project / "AGENTS.md").write_text(RULES)
    configure('context_window = 8192\nboss.memory = "1G"')

    def open_on(kind="llama", **options):
        if not (path := tmp_path / "toy.gguf").exists():
            toy_gguf.model(path, kind, template=TEMPLATE)
        own = {"driver": "native", "max_output_tokens": 1}
        return opened(base_url=None, model=str(path), settings={"models": {"*": own}}, **options)

    return open_on


async def tokens_left(session, prompt):
    """Returns how many tokens the engine has to read for the first reply to the prompt."""
    await session.open()
    session.emit(ev.UserMessage(prompt))
    return await tokens_read(session, session.state.request())


async def tokens_read(session, request):
    usage = (await session.aside(replace(request, max_tokens=1))).usage
    return usage.prompt_tokens - usage.cached_tokens


@pytest.mark.parametrize(("kind", "slots"), [("llama", 2), ("qwen3next", 1)])
async def test_the_opening_is_read_before_the_prompt(embedded, configure, kind, slots):
    configure(f"engine.slots = {slots}")
    async with embedded(kind) as session:
        await session.warm()
        assert not [e for e in session.state.events if isinstance(e, ev.Note | ev.Exchange)]
        assert await tokens_left(session, "Go on.") < 30


async def test_an_opening_that_changed_meanwhile_is_sent_as_it_is_now(embedded, project):
    async with embedded("qwen3next") as session:
        await session.warm()
        (project / "AGENTS.md").write_text("Use tabs.")
        await session.submit("Go on.")
        first = session.state.request().messages[1].content
        assert "Use tabs." in first and "plainly" not in first
        reply = next(e for e in session.state.events if isinstance(e, ev.AssistantMessage))
        assert reply.usage.cached_tokens > 2000  # the fixed prefix is not read again


async def test_the_opening_outlasts_a_side_request_in_the_only_slot(embedded):
    async with embedded() as session:
        await session.warm()
        await tokens_read(session, Request((Message("user", "Which kind of prompt is it?"),)))
        assert await tokens_left(session, "Go on.") < 30


@pytest.mark.parametrize("kind", ["llama", "qwen3next"])
async def test_the_reply_and_earlier_results_are_read_while_a_question_waits(
    embedded, project, home, kind
):
    (project / "AGENTS.md").unlink()
    (project / "a.txt").write_text("line\n" * 50)
    calls = (
        ToolCall("Read", {"file_path": "a.txt"}, "a"),
        ToolCall("Write", {"file_path": "b.txt", "content": "b"}, "b"),
    )
    seen = asyncio.Queue()

    async def next_event(wanted):
        while not isinstance(event := await seen.get(), wanted):
            pass
        return event

    async def unread_reply():
        return Reply("Why. " * 50, calls=calls)

    def reads():
        return "".join(log.read_text() for log in home.glob("engines/logs/*")).count("total time")

    async with embedded(kind, yes=False, interactive=True, on_event=seen.put_nowait) as session:
        await session.warm()
        session.reply_with(unread_reply)
        turn = asyncio.create_task(session.submit("Go."))
        question, before = await next_event(ev.ApprovalRequest), reads()
        await boss.until(lambda _: reads() > before, 20)
        session.answer(question.id, True)
        usage = (await next_event(ev.AssistantMessage)).usage
        session.cancel()
        await turn
    assert usage.prompt_tokens > 4000 and usage.prompt_tokens - usage.cached_tokens < 100


async def test_another_sessions_cache_stays_in_its_slot(embedded):
    asked = Request((Message("user", "word " * 300),))
    async with embedded() as other, embedded(on_event=(seen := []).append) as session:
        await other.connect()
        await tokens_read(other, asked)
        await session.warm()
        assert not [e for e in seen if isinstance(e, ev.Progress) and e.unit == "tokens"]
        assert await tokens_read(other, asked) < 10


async def test_nothing_is_loaded_or_started_to_read_ahead(embedded, configure):
    configure("boss.model_memory = 900")
    async with embedded() as session:
        await session.connect()
        async with lease(500, holder="images", priority="batch"):
            await session.warm()
            status = await boss.status()
            assert not status["models"] and not status["queue"]
        await local.stop()
        await session.warm()
        assert not local.is_alive()


async def test_another_server_gets_the_opening_in_a_request_that_is_logged(opened, server, project):
    (project / "AGENTS.md").write_text(RULES * 100)
    async with opened() as session:
        await session.warm()
        await session.submit("Go.")
        events = session.state.events
    warm, real = (each["messages"][1]["content"] for each in server.requests)
    assert "plainly" in warm and warm.removesuffix("Hello") == real.removesuffix("Go.")
    assert [payload(*each) for each in requests(events)] == server.requests
    assert sum("Shorten them" in e.text for e in events if isinstance(e, ev.Notice)) == 1
