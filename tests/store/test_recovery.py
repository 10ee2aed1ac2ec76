"""Whatever ends a session, the next run goes on from its log and runs nothing twice."""

import errno
import os
import signal
import subprocess

import pytest

from kthulu import events as ev
from kthulu.core.replay import requests
from kthulu.models.openai import payload
from kthulu.store import log, sessions
from tests.support.machine import KTHULU, eventually
from tests.support.server import call, calls

COUNT = "echo x >> count"


def assert_well_formed(messages):
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting
            waiting = [each["id"] for each in message.get("tool_calls", [])]
    assert not waiting and messages[1]["role"] == messages[-1]["role"] == "user"


async def test_a_log_cut_at_any_line_or_inside_it_resumes(opened, server, project):
    (project / "a.txt").write_text("é and more\n" * 400)
    server.will(
        calls(("Read", {"file_path": "a.txt"}), ("Bash", {"command": COUNT}), text="Looking."),
        call("Write", file_path="b.txt", content="b"),
        "First.",
        "Done: read a.txt, counted once and wrote b.txt.",
        call("Bash", command=COUNT),
    )
    async with opened() as session:
        await session.submit("Remember the quince.")
        await session.command("/compact")
        mark = session.state.events[-1].seq
        await session.submit("A wrong turn.")
        session.emit(ev.Rewind(mark))
        await session.submit("Über the plum.")
    assert {"summary", "exchange", "rewind"} <= {event.type for event in session.state.events}
    path = sessions.log_path(session.id)
    whole, cuts = path.read_bytes(), [0]
    for line in whole.splitlines(keepends=True):
        cuts += [cuts[-1] + part for part in (len(line) // 2, len(line) - 1, len(line))]
    (project / "b.txt").unlink()

    for cut in cuts:
        path.write_bytes(whole[:cut])
        survived = log.read(path)
        options = {"continue_latest": True} if survived else {"resume": session.id}
        async with opened(**options) as resumed:
            assert (await resumed.submit("Go on.")).result == "Done."
        sent, recorded = server.requests[-1], log.read(path)
        assert_well_formed(sent["messages"])
        assert str(sent).count("Project folder:") == 1
        heard = any(isinstance(event, ev.UserMessage) for event in survived)
        assert ("Remember the quince." in str(sent)) == heard
        assert path.read_bytes().startswith(whole[:cut])
        assert recorded == list(resumed.state.events)
        assert payload(*list(requests(recorded))[-1]) == sent
    assert (project / "count").read_text() == "x\nx\n"
    assert not (project / "b.txt").exists()


@pytest.mark.parametrize("same_process", [True, False])
async def test_a_full_disk_stops_the_turn_and_loses_no_result(
    opened, server, project, monkeypatch, same_process
):
    write = os.write

    def full(descriptor, data):
        if b'"type":"tool_result"' in data:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data)

    server.will(calls(("Bash", {"command": f"{COUNT}; echo ran"}), ("Bash", {"command": COUNT})))
    async with opened() as session:
        with monkeypatch.context() as patch:
            patch.setattr(os, "write", full)
            result = await session.submit("go")
        assert result.outcome == "failed" and "No space left" in result.result
        if same_process:
            await session.submit("Go on.")
    if not same_process:
        async with opened(continue_latest=True) as session:
            await session.submit("Go on.")
    assert server.results()[0] == "ran"
    assert (project / "count").read_text() == "x\n"
    recorded = log.read(sessions.log_path(session.id))
    assert [payload(*each) for each in requests(recorded)] == server.received


@pytest.mark.parametrize(("how", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_signal_during_a_command(kthulu, server, project, how, status):
    flags = ["--yes", "--base-url", server.url]
    server.will(call("Bash", command=f"{COUNT}; sleep 100"))
    command = [KTHULU, "-p", "Remember the quince.", *flags]
    with subprocess.Popen(command, cwd=project, stdin=subprocess.DEVNULL) as first:
        try:
            eventually((project / "count").exists)
            assert "open in another" in kthulu("-c", "-p", "Me too.", *flags).stderr
        finally:
            first.send_signal(how)
        assert first.wait(30) == status
    assert kthulu("-c", "-p", "Go on.", *flags).returncode == 0
    assert "quince" in str(server.requests[-1]) and "Me too" not in str(server.requests[-1])
    assert (project / "count").read_text() == "x\n"
