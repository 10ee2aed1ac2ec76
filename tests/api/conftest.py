import logging
import threading

import pytest

from tests.support.api import worker
from tests.support.server import Answer, frame


@pytest.fixture(autouse=True)
def no_faults(caplog):
    yield
    logged = caplog.get_records("call")
    assert [each.getMessage() for each in logged if each.levelno >= logging.ERROR] == []


@pytest.fixture
async def api(project, server):
    async with worker(project, server.url) as started:
        yield started


@pytest.fixture
def paced():
    """`paced(*words)` is an answer of which `paced.next()` lets the next word through."""
    turnstile = threading.Semaphore(0)

    def answer(*words):
        parts = [part for word in words for part in (turnstile.acquire, frame(content=word))]
        return Answer([*parts, turnstile.acquire, frame("stop")])

    answer.next = turnstile.release
    yield answer
    turnstile.release(100)
