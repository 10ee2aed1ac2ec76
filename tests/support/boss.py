"""A real boss in the test's KTHULU_HOME, and ways to look at it."""

import asyncio
import os
import signal
import time

import httpx2
import psutil
import pytest

from kthulu.boss import local
from kthulu.runtime.tokens import api_token

HELLO = [{"role": "user", "content": "Hello"}]


async def client():
    """It has the token, as anyone may whom the owner gave it to."""
    boss = await local.started()
    headers = {"Authorization": f"Bearer {api_token()}"}
    limits = httpx2.Limits(max_connections=None)
    options = {"trust_env": False, "timeout": 90, "limits": limits, "verify": False}
    return httpx2.AsyncClient(base_url=boss.url.removesuffix("/v1"), headers=headers, **options)


async def status():
    from kthulu.boss import rpc

    return await rpc.call(rpc.endpoint(await local.started()), "GET", "status")


async def until(condition, seconds=60):
    """`condition` is given the status."""
    deadline = time.monotonic() + seconds
    while not (result := condition(seen := await status())):
        assert time.monotonic() < deadline, seen
        await asyncio.sleep(0.02)
    return result


async def crash():
    os.kill(local.running().pid, signal.SIGKILL)
    while local.is_alive():
        await asyncio.sleep(0.01)


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def arguments(process):
    """A process that has only just been forked still has its parent's."""
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


def end():
    asyncio.run(local.stop())


@pytest.fixture(autouse=True)
def no_gpu_and_no_boss_left(home, configure, monkeypatch):
    """For a conftest.py to import."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "")
    configure('engine.program = "xllamacpp"\nengine.threads = 1')
    yield
    end()
