import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from kthulu.codeintel import project_index
from kthulu.codeintel.index import FILE_NAME
from kthulu.codeintel.search import coverage
from kthulu.config import extras
from kthulu.config.project_state import project_state
from kthulu.features.code_search.embedding_model import REPOSITORY, TOKENIZER, WEIGHTS
from kthulu.protocol import events as ev
from tests.support.machine import CACHE, need
from tests.support.server import Answer, call
from tests.support.shop import write_shop

MODEL = CACHE / "all-MiniLM-L6-v2"
OTHER_WORDS = "discount voucher"


@pytest.fixture(autouse=True)
def shop(project):
    return write_shop(project)


@pytest.fixture
def hub(server, monkeypatch):
    """The scripted server as a hub, with the real model on it. It lists what it was asked."""
    need((MODEL / WEIGHTS[0]).exists(), "the embedding model")
    asked, names = [], (TOKENIZER, WEIGHTS[0])
    listing = [{"path": name, "size": (MODEL / name).stat().st_size} for name in names]
    tree = f"/api/models/{REPOSITORY}/tree/main"
    server.routes[tree] = lambda: asked.append(tree) or listing
    for name in names:
        server.routes[f"/{REPOSITORY}/resolve/main/{name}"] = Answer([(MODEL / name).read_bytes()])
    monkeypatch.setenv("HF_ENDPOINT", server.url.removesuffix("/v1"))
    monkeypatch.delenv("HF_HUB_OFFLINE")
    return asked


async def search(session, server, query):
    server.will(call("Search", query=query))
    await session.submit("Go on.")
    return server.results()[-1]


async def test_it_sees_the_agents_changes_without_the_extra(opened, server, monkeypatch, hub):
    monkeypatch.setattr(extras, "has", lambda extra: extra != "search")
    server.will(
        call("Search", query="refund"),
        call("Write", file_path="refunds.py", content="def issueRefund():\n    pass\n"),
        call("Search", query="refund"),
        call("Search", query=" "),
    )
    async with opened(settings={"verify": {"enabled": False}}) as session:
        await session.submit("Go on.")
    before, _, after, empty = server.results()
    assert before.startswith("Nothing found") and after.startswith("refunds.py:1-2 issueRefund")
    assert "1 to 2,000 characters" in empty and not hub


@pytest.mark.real
async def test_embeddings_fill_in_behind_the_first_search(opened, server, shop, hub):
    async with opened() as session:
        assert (await search(session, server, OTHER_WORDS)).startswith("Nothing found")
        with closing(sqlite3.connect(project_state(shop) / FILE_NAME)) as db:
            while coverage(db) < 1:
                assert not any(isinstance(e, ev.Notice) for e in session.state.events[-3:])
                await asyncio.sleep(0.1)
        assert (await search(session, server, OTHER_WORDS)).startswith("shop/cart.py:4-5")


async def test_the_question_waits_for_a_prompt_and_a_refusal_lasts(opened, server, hub):
    questions = []
    for _ in range(2):
        async with opened(yes=False, interactive=True) as session:

            def refuse(event, session=session):
                if isinstance(event, ev.ApprovalRequest):
                    questions.append((event.kind, len(server.requests)))
                    session.answer(event.id, False)

            session.subscribe(refuse)
            for _ in range(3):
                assert "send_email" in await search(session, server, "email")
    assert questions == [("download", 2)] and not hub


async def test_nothing_is_downloaded_unasked_or_offline(opened, server, hub, monkeypatch):
    for yes in (False, True):
        monkeypatch.setenv("HF_HUB_OFFLINE", str(int(yes)))
        async with opened(yes=yes) as session:
            assert "send_email" in await search(session, server, "email")
            assert not any(isinstance(e, ev.Approval) for e in session.state.events)
    assert not hub


@pytest.mark.parametrize("files", [(), (TOKENIZER, "model.onnx")])
async def test_a_broken_model_is_named_and_search_goes_on(opened, server, tmp_path, files):
    for name in files:
        (tmp_path / name).write_text("junk")
    async with opened(settings={"search": {"model": str(tmp_path)}}) as session:
        assert "send_email" in await search(session, server, "email")
        while not (notices := [e for e in session.state.events if isinstance(e, ev.Notice)]):
            await asyncio.sleep(0.1)
        assert "send_email" in await search(session, server, "email")
    assert "search.model" in notices[0].text


@pytest.mark.real
def test_the_command_embeds_when_told_to(kthulu, hub):
    assert "Add --yes" in kthulu("search", "--embed", OTHER_WORDS).stderr and not hub
    assert kthulu("search", "--embed", "--yes").returncode == 0
    assert kthulu("search", OTHER_WORDS).stdout.startswith("shop/cart.py:4-5")


async def test_a_partial_answer_says_so_and_the_rest_is_indexed(opened, server, monkeypatch):
    monkeypatch.setattr(project_index, "MAX_AWAITED_BYTES", 1500)
    done, real = threading.Event(), project_index.ProjectIndex.complete
    monkeypatch.setattr(project_index.ProjectIndex, "complete", lambda x: (real(x), done.set()))
    async with opened() as session:
        first = await search(session, server, "email")
        assert first.startswith("shop/mail.py") and "This answer is partial" in first
        assert await asyncio.to_thread(done.wait, 60)
        second = await search(session, server, "email")
        assert second.startswith("shop/mail.py") and "partial" not in second
