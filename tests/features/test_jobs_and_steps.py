import asyncio

import pytest

from kthulu.protocol import events as ev
from kthulu.protocol.errors import UsageError
from tests.support.server import call


async def test_jobs_are_listed_read_stopped_and_announced(opened, server, project):
    ends = "echo up; until test -e go; do sleep 0.05; done; exit 3"
    started = (call("Bash", command=each, background=True) for each in (ends, "sleep 100"))
    server.will(call("Bash", command="true"), *started, call("Job", id=2))
    running = asyncio.Queue()

    async def announced(*jobs):
        while await asyncio.wait_for(running.get(), 30) != jobs:
            pass

    def follow(event):
        if isinstance(event, ev.RunningJobs):
            running.put_nowait(event.jobs)

    async with opened(on_event=follow) as session:
        assert await session.command("/jobs") == "No job has run in the background."
        await session.submit("go")
        await announced(2, 3)
        assert (await session.command("/jobs 2")).endswith("\nup")  # although the model read it
        (project / "go").touch()
        await announced(3)
        listed = (await session.command("/jobs")).splitlines()
        assert listed[0].startswith("2  exit 3 ") and listed[1] == "3  running   sleep 100"
        with pytest.raises(UsageError, match="no job 1"):
            await session.command("/jobs stop 1")
        assert await session.command("/jobs stop all") == "Stopped job 3."
        await announced()
        await session.submit("again")
    assert "The user stopped job 3." in server.requests[-1]["messages"][-1]["content"]


async def test_a_sub_agents_steps_are_listed_and_opened_also_after_a_resume(
    opened, server, project
):
    (project / "a.txt").write_text("".join(f"line {n}\n" for n in range(9)))
    server.will(call("Agent", subagent_type="explore", prompt="Look at a.txt"))
    server.will(call("Read", file_path="a.txt"), call("Read", file_path="b.txt"), "Nine lines.")
    async with opened() as session:
        with pytest.raises(UsageError, match="No sub-agent"):
            await session.command("/steps")
        await session.submit("go")
    async with opened(resume=session.id) as session:
        listed = await session.command("/steps")
        assert listed.startswith("explore: Look at a.txt\n1. Read a.txt\n")
        assert "2. Read b.txt ✗" in listed and "│ Nine lines." in listed and "line 8" not in listed
        assert "line 8" in await session.command("/steps explore 1")
        for wrong in ("/steps 3", "/steps review"):
            with pytest.raises(UsageError, match=r"no (step 3|agent 'review')"):
                await session.command(wrong)
