import asyncio
import json
import os
import signal
import sys

import msgspec
import psutil
import pytest

from kthulu import KthuluError
from kthulu.boss import local
from kthulu.boss.client import lease
from kthulu.cli import boss as cli
from tests.support import boss
from tests.support.machine import KTHULU

STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: print("told", flush=True))
if os.fork():
    os._exit(7)
os.setsid()
print(os.getpid(), flush=True)
time.sleep(100)
"""


@pytest.fixture(autouse=True)
def _budget(configure):
    configure("boss.memory = 1000\nboss.grace_seconds = 2")


def ask(http, mib, **more):
    return asyncio.ensure_future(http.post("/v1/leases", json={"memory_mib": mib} | more))


async def run(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    command = KTHULU, "boss", "run", *arguments
    return await asyncio.create_subprocess_exec(*command, start_new_session=True, **pipes)


async def test_waiters_are_served_by_priority_and_leave_when_they_go():
    async with await boss.client() as http:
        first = (await ask(http, 800, priority="urgent")).json()
        late = await ask(http, 800, wait_s=0.05)
        assert late.status_code == 409 and "a client (800 MiB, urgent)" in late.text
        never = await ask(http, 1001, wait_s=600)
        assert never.status_code == 422 and "1001 MiB" in never.text and "1000 MiB" in never.text
        low, gone, high = (
            ask(http, 800, priority=each, wait_s=60, ttl_s=ttl)
            for each, ttl in (("low", 600), ("urgent", 600), ("high", 2))
        )
        await boss.until(lambda status: len(status["queue"]) == 3)
        gone.cancel()
        await boss.until(lambda status: [e["priority"] for e in status["queue"]] == ["high", "low"])
        assert (await http.delete(f"/v1/leases/{first['id']}")).is_success
        assert (await low).is_success  # once the silent one has run out
        assert [each["priority"] for each in (await boss.status())["leases"]] == ["low"]
        assert not (await boss.status())["queue"] and (await high).is_success
        assert (
            await http.post(f"/v1/leases/{high.result().json()['id']}/renew")
        ).status_code == 404


async def test_bad_requests_are_refused_with_the_cause():
    async with await boss.client() as http:
        for body, status, words in [
            (b"", 400, "memory_mib"),
            (b"{", 400, "truncated"),
            (b"[]", 400, "object"),
            (b'{"memory_mib": 0}', 400, ">= 1"),
            (b'{"memory_mib": "1"}', 400, "int"),
            (b'{"memory_mib": 1, "priority": "now"}', 400, "urgent, high, normal"),
            (b'{"memory_mib": 1, "ttl_s": -1}', 400, "ttl_s"),
            (b'{"memory_mib": 1, "wait_s": 1e999}', 400, "range"),
            (b'{"memory_mib": 1, "holder": "\xff"}', 400, "UTF-8"),
            (b'{"memory_mib": 1, "devices": ["gpu9"]}', 400, "one of: cpu"),
            (b'{"x": ' + b"[" * 100_000, 400, "nested"),
            (b" " * 300_000, 413, "256"),
        ]:
            answer = await http.post("/v1/leases", content=body)
            assert answer.status_code == status and words in answer.json()["error"]["message"]
        for headers, status in [
            ({"Authorization": "Bearer wrong"}, 401),
            ({"Host": "rebound.example"}, 403),
            ({"Origin": "http://page.example"}, 403),
        ]:
            assert (await http.get("/v1/status", headers=headers)).status_code == status
        assert (await http.get("/health", headers={"Authorization": ""})).is_success
        assert (await http.get("/v1/leases")).status_code == 404
        assert 'kthulu_device_bytes{device="cpu",part="free"}' in (await http.get("/metrics")).text


async def test_the_client_hears_its_place_and_its_notice():
    heard = []

    async def urgent():
        async with lease(600, holder="speech", priority="high", on_wait=heard.append):
            return await boss.status()

    async with lease(600, holder="training", priority="low") as held:
        waiting = asyncio.create_task(urgent())
        await held.preempted.wait()
        assert held.reason == "speech needs the memory"
    assert [each["holder"] for each in (await waiting)["leases"]] == ["speech"]
    assert heard == ["Waiting for 600 MiB, 1 of 1 in line; held by training (600 MiB, leaving)"]
    assert not (await boss.status())["leases"]


async def test_a_command_gets_its_input_and_signals_and_gives_its_status():
    script = "trap 'exit 5' TERM; head -1; while :; do sleep 0.05; done"
    job = await run("--memory", "0.5G", "--", "sh", "-c", script)
    job.stdin.write(b"hello\n")
    assert await job.stdout.readline() == b"hello\n"
    assert (await boss.status())["devices"][0]["leased_mib"] == 512
    job.terminate()
    assert await job.wait() == 5 and not (await boss.status())["leases"]


async def test_preemption_ends_all_that_a_command_started_before_the_memory_moves_on():
    job = await run("--memory", "800", "--priority", "low", sys.executable, "-c", STUBBORN)
    daemon = int(await job.stdout.readline())
    async with lease(800, holder="chat"):
        assert not psutil.pid_exists(daemon)
    output, errors = await job.communicate()
    assert (job.returncode, output) == (7, b"told\n") and b"chat needs the memory" in errors


async def test_a_job_outlives_the_boss_and_its_own_keeper_with_its_lease(kthulu, home):
    job = await run("--memory", "800", "sh", "-c", "echo $$; exec sleep 100")
    sleeper = (await job.stdout.readline()).decode().strip()
    try:
        await boss.until(lambda _: f'"{sleeper}"' in (home / "boss/leases.json").read_text())
        assert json.loads((home / "boss/leases.json").read_text()).keys() >= {"jobs", "strangers"}
        assert "in use by: sh" in kthulu("boss", "stop").stderr
        await boss.crash()
        job.kill()
        (kept,) = json.loads(kthulu("boss", "status", "--json").stdout)["leases"]
        async with await boss.client() as http:
            assert kept["memory_mib"] == {"cpu": 800} and (await ask(http, 800)).status_code == 409
    finally:
        os.kill(int(sleeper), signal.SIGKILL)
    await job.wait()
    await boss.until(lambda status: not status["leases"])


async def test_there_is_one_boss_and_an_older_one_is_replaced(home):
    one, two = await asyncio.gather(local.started(), local.started())
    assert one == two and (await boss.status())["pid"] == one.pid
    assert (home / "boss/state.json").stat().st_mode & 0o077 == 0
    older = msgspec.structs.replace(one, version="0.0.9")
    (home / "boss/state.json").write_bytes(msgspec.json.encode(older))
    assert (await boss.status())["pid"] != one.pid


def test_a_suspended_boss_is_named_and_can_be_stopped(monkeypatch):
    monkeypatch.setattr(cli, "STATUS_SECONDS", 0.05)
    os.kill(asyncio.run(boss.status())["pid"], signal.SIGSTOP)
    with pytest.raises(KthuluError, match=r"does not answer.*--force"):
        cli.stop.callback(force=False)
    cli.stop.callback(force=True)
    assert not local.is_alive()


async def test_a_boss_that_cannot_start_says_why(home):
    (home / "config.toml").write_text('boss.memory = "lots"')
    with pytest.raises(KthuluError, match=r"cannot run: memory under .* not 'lots'"):
        async with lease(1, holder="anyone"):
            pass


@pytest.mark.parametrize(
    "script",
    [
        "kill -9 $PPID; echo $$; exec env -i sleep 100",
        "kill -9 $PPID; sleep 0.5; sleep 100 & echo $!",
    ],
)
async def test_a_job_keeps_its_lease_when_its_keeper_is_killed_at_once(script):
    job = await run("--memory", "800", "sh", "-c", script)
    sleeper = int(await job.stdout.readline())
    try:
        await asyncio.sleep(0.2)
        async with await boss.client() as http:
            assert (await ask(http, 800)).status_code == 409
    finally:
        os.kill(sleeper, signal.SIGKILL)
    await job.wait()
    await boss.until(lambda status: not status["leases"])
