import os
import signal
import subprocess

import psutil
import pytest

from kthulu.protocol.events import Notice, Printed
from tests.support import confined
from tests.support.machine import KTHULU, eventually
from tests.support.server import call

user = confined.user
either = pytest.mark.parametrize("no_sandbox", [False, True])


def naps(word):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", word]]


@pytest.fixture
def nap():
    return f"61.{int.from_bytes(os.urandom(4))}"


@either
async def test_status_streams_and_no_input(turn, project, no_sandbox, monkeypatch):
    monkeypatch.setenv("KTHULU_API_KEY", "made-up")
    commands = ("echo a; echo b >&2; exit 7", "cat; pwd", "kill -9 $$", "echo $KTHULU_API_KEY")
    got = await turn(*(call("Bash", command=c) for c in commands), no_sandbox=no_sandbox)
    assert got == ["a\nb\nExit code 7", str(project), "Exit code 137", "Done, with no output."]


async def test_a_running_command_shows_what_it_prints(turn, project, monkeypatch):
    monkeypatch.setattr("kthulu.tools.shell.PROGRESS_SECONDS", 0.01)
    shown = []

    def watch(event):
        if isinstance(event, Printed):
            shown.append(event.text.strip())
            (project / "seen").touch()

    command = "echo early; until [ -e seen ]; do sleep .01; done; sleep .1"
    got = await turn(call("Bash", command=command, timeout=30), on_event=watch)
    assert shown == got == ["early"]


async def test_an_interrupted_command_leaves_what_it_printed(opened, server, nap, monkeypatch):
    monkeypatch.setattr("kthulu.tools.shell.PROGRESS_SECONDS", 0.01)
    server.will(call("Bash", command=f"echo $((6 * 7)) passed; sleep {nap}"))
    async with opened() as session:
        session.subscribe(lambda event: isinstance(event, Printed) and session.cancel())
        assert (await session.submit("Go.")).outcome == "interrupted"
        assert "42 passed" in [e.text for e in session.state.events if isinstance(e, Notice)][-1]
        await session.submit("What happened?")
    assert "42 passed" in str(server.requests[-1]["messages"]) and not naps(nap)


async def test_commands_that_cannot_run(turn, server):
    server.window = 200_000  # or the long one has the results compacted away
    got = await turn(*(call("Bash", command=c) for c in (" ", "a\0b", "x" * 100_001)))
    assert ["empty" in got[0], "NUL" in got[1], "100 kB" in got[2]] == [True] * 3


@either
async def test_a_timeout_ends_even_what_ignores_it(turn, nap, no_sandbox):
    command = f"echo early; trap '' TERM; sleep {nap} & wait"
    (got,) = await turn(call("Bash", command=command, timeout=0.5), no_sandbox=no_sandbox)
    assert got.startswith("early\nTimed out")  # so it had started
    assert not naps(nap)


async def test_a_background_job_is_read_and_stopped(turn, nap):
    got = await turn(
        call(
            "Bash", command="until [ -e go ]; do sleep .01; done; echo hi; exit 3", background=True
        ),
        call("Bash", command=f"touch go; sleep {nap} &"),
        call("Job", id=1, wait=30),
        call("Job", id=2, action="stop"),
        call("Job", id=9),
    )
    assert "job 1" in got[0] and "job 2" in got[1]
    assert got[2:] == ["hi\nExit code 3", "Stopped.", "There is no job 9. Running: none."]


@either
async def test_daemons_end_with_the_session(opened, server, nap, no_sandbox):
    server.will(call("Bash", command=f"setsid sleep {nap} >/dev/null 2>&1 &"))
    async with opened(no_sandbox=no_sandbox) as session:
        await session.submit("go")
        eventually(lambda: naps(nap))
    assert not naps(nap)


@pytest.mark.parametrize("flags", [(), ("--no-sandbox",)])
def test_nothing_outlives_a_killed_agent(server, project, tmp_path, nap, flags):
    (tmp_path / "tmp").mkdir()
    server.will(call("Bash", command=f"setsid sleep {nap} & sleep {nap}"))
    agent = subprocess.Popen(
        [KTHULU, "-yp", "go", "--base-url", server.url, *flags],
        cwd=project,
        stdin=subprocess.DEVNULL,
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
    )
    eventually(lambda: len(naps(nap)) == 2)
    agent.send_signal(signal.SIGKILL)
    agent.wait()
    eventually(lambda: not naps(nap) and not list((tmp_path / "tmp").iterdir()))


async def test_the_file_tools_read_what_a_command_left_in_tmp(turn):
    got = await turn(
        call("Bash", command="echo kept > /tmp/note; ln -s ~/.ssh/id /tmp/key"),
        call("Read", file_path="/tmp/note"),
        call("Read", file_path="/tmp/key"),
    )
    assert got[1] == "1\tkept" and "outside the project" in got[2]
