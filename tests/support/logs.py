"""Session logs, written without running a session."""

from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from kthulu.protocol import events as ev
from kthulu.protocol.messages import ToolCall, Usage
from kthulu.protocol.model import Profile
from kthulu.store.wire import Chunk, Push, digest

USAGE = Usage(1000, 50, 800, 0.5, 2.0)
PASSED = ev.Verification((ev.Check("tests", True),))
FAILED = ev.Verification((ev.Check("tests", False, "test_add failed"),))


def lines(events, day="2026-03-01", after=0):
    """A second apart, from noon of that day."""
    noon = datetime.fromisoformat(day).replace(hour=12, tzinfo=UTC).timestamp()
    numbered = enumerate(events, after + 1)
    return b"".join(
        msgspec.json.encode(replace(e, seq=n, time=noon + n)) + b"\n" for n, e in numbered
    )


def opening(id, model="coder", cwd="/code/shop", parent=""):
    return [ev.SessionStart(id, cwd, "0.1", parent=parent), setup(model)]


def setup(model):
    return ev.Setup(Profile(name=model, window=8192), "You are a coding agent.", ())


def step(name="Edit", content="Edited.", usage=USAGE, repaired=False, **result):
    arguments = {"file_path": "add.py"}
    if name == "Edit" and not result:
        result["diff"] = "--- a/add.py\n+++ b/add.py\n@@ -1 +1 @@\n-a - b\n+a + b\n"
    return [
        ev.AssistantMessage(calls=(ToolCall(name, arguments, "c1", "", repaired),), usage=usage),
        ev.ToolStarted("c1", name, arguments, "add.py"),
        ev.ToolResult("c1", name, content, seconds=0.25, **result),
    ]


def turn(prompt="Fix the sum", *middle, answer="Done.", outcome="done", seconds=5.0, usage=USAGE):
    error = [ev.Error("The checks did not pass. 2 fail.")] if outcome == "failed" else []
    end = [ev.AssistantMessage(answer, usage=usage), *error]
    return [ev.UserMessage(prompt), *middle, *end, ev.TurnComplete(outcome, 1, usage, seconds)]


def log(id, prompt="Fix the sum", model="coder", cwd="/code/shop", day="2026-03-01", turns=1):
    """Two lines, then seven a turn: each has an edit, passing checks and two requests."""
    return lines([*opening(id, model, cwd), *turn(prompt, *step(), PASSED) * turns], day)


def whole(id, data, machine="test", agents=None):
    """The push of a whole log, with those of its sub-agents."""
    chunks = [Chunk(data), *(Chunk(each, 0, agent) for agent, each in (agents or {}).items())]
    return Push(id, digest(data), machine, machine, chunks)
