import asyncio
import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from kthulu.runtime import children, processes
from tests.support.boss import gone
from tests.support.machine import eventually

PARENT = """\
import asyncio, sys
from kthulu.runtime.children import spawn
async def main():
    child = await spawn(sys.executable, "-S", "-c", sys.argv[1], mark=eval(sys.argv[2]))
    await child.wait()
asyncio.run(main())
"""
CHILD = """\
import os, signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
unmarked = subprocess.Popen(["/bin/sleep", "60"], env={}, process_group=0)
daemon = subprocess.Popen(["/bin/sleep", "60"], start_new_session=True)
print(os.getpid(), unmarked.pid, daemon.pid, flush=True)
time.sleep(60)
"""


@pytest.mark.parametrize("mark", [None, ""])
def test_a_child_and_what_it_started_end_when_the_parent_is_killed(mark):
    command = [sys.executable, "-c", PARENT, CHILD, repr(mark)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        try:
            started = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
            child, unmarked, daemon = started
            (watchdog,) = set(psutil.Process(parent.pid).children()) - {child}
            assert not any(map(gone, started))
        finally:
            parent.kill()
    try:
        eventually(lambda: gone(watchdog), 30)
        assert gone(child) and gone(unmarked)
        assert gone(daemon) == (mark is None)
    finally:
        for each in started:
            with suppress(psutil.Error):
                each.kill()


async def test_no_watchdog_is_left_after_a_child_ends_or_cannot_start(tmp_path):
    before = set(psutil.Process().children())
    with pytest.raises(FileNotFoundError):
        await children.spawn(str(tmp_path / "missing"))
    child = await children.spawn("/bin/sh", "-c", "exit 3")
    assert await child.wait() == 3
    await asyncio.to_thread(eventually, lambda: set(psutil.Process().children()) <= before)


def test_only_processes_with_the_mark_are_ended():
    mark = os.urandom(8).hex()
    marked, other = (
        subprocess.Popen(
            ["sleep", "60"], env=os.environ | {processes.MARK_VARIABLE: f"{mark}-{n}."}
        )
        for n in (1, 12)
    )
    try:
        processes.end(f"{mark}-1.", [])
        eventually(lambda: marked.poll() is not None)
        assert other.poll() is None
    finally:
        other.kill()
        other.wait()
