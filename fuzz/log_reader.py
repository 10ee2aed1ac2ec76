"""A session log, however damaged, opens: it folds to a valid history, and to figures."""

import json
import re
import tempfile
from itertools import pairwise
from pathlib import Path

import msgspec

from kthulu.core import replay
from kthulu.core.history import History
from kthulu.protocol import events as ev
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.messages import Message
from kthulu.protocol.model import Request
from kthulu.store import log
from kthulu.store.metrics import LogMetrics
from kthulu.store.records import LogLine, Marks
from kthulu.store.wire import as_json
from tests.support import logs

_RARER = [
    ev.Note("Mind the tests.", "opening"),
    ev.Summary("So far, so good.", kept=2),
    ev.Rewind(4),
    ev.Exchange(Request((Message("user", "Which file?"),)), "add.py", shared=1, usage=logs.USAGE),
    ev.ApprovalRequest("Run it?", id="q"),
    ev.Approval("q", True),
    ev.ChildSpend("child", logs.USAGE),
    ev.Retry("The server is busy.", 1, 0.5),
]
SEEDS = [
    logs.log("one", turns=2),
    b"\xef\xbb\xbf" + logs.log("saved").replace(b"\n", b"\r\n")[:-20],
    logs.log("joined").replace(b"\n", b"\r", 1),
    logs.lines(
        [*logs.opening("rare"), *logs.turn("Go", *logs.step("Bash", is_error=True), *_RARER)]
    ),
]
_VALUE = re.compile(rb'(?<=":)(?:"[^"]*"|[-\d.e]+|true|false|\[\]|\{\})')
_ODD = rb'0 -1 2 9223372036854775807 99999999999999999999 1e308 1e999 "" "\ud800" "\u0000" [] {}'
_folder = tempfile.TemporaryDirectory()


def check(data):
    path = Path(_folder.name, "session.jsonl")
    path.write_bytes(data)
    try:
        events = log.read(path)
    except KthuluError as error:
        assert "newer Kthulu" in str(error)
        return
    _resumes(path, events)
    history = History(events)
    if history.setup:
        history.apply(ev.UserMessage("And now?", seq=history.events[-1].seq + 1))
        _suits_strict_templates(history.request().messages)
    for _, request in replay.requests(events):
        encoded(request)
    lines = data.split(b"\n")
    assert _figures([lines]) == _figures([lines[: len(lines) // 2], lines[len(lines) // 2 :]])
    for seq, line in enumerate(lines, 1):
        assert json.loads(as_json(LogLine(seq, line)))["seq"] == seq


def mutate(data, chance):
    """Drop a line, insert one from elsewhere, or corrupt one of its values."""
    lines = data.split(b"\n")
    at = chance.randrange(len(lines))
    values = list(_VALUE.finditer(lines[at]))
    if values and chance.random() < 0.5:
        start, end = chance.choice(values).span()
        lines[at] = lines[at][:start] + chance.choice(_ODD.split()) + lines[at][end:]
    elif chance.random() < 0.5:
        del lines[at]
    else:
        lines.insert(at, chance.choice(chance.choice([data, *SEEDS]).split(b"\n")))
    return b"\n".join(lines)


def _resumes(path, events):
    """The writer sees what a reader does, and adds to it without harming any of it."""
    writer = log.Log(path)
    try:
        assert writer.past == events
        added = writer.append(ev.UserMessage("Go on"))
    finally:
        writer.close()
    assert log.read(path) == [*events, added]
    assert all(event.seq < added.seq for event in events)


def _suits_strict_templates(messages):
    assert [message.role for message in messages[:2]] == ["system", "user"]
    waiting = set()
    for before, message in pairwise(messages[1:]):
        if message.role == "tool":
            assert message.call_id in waiting or before.call_id == message.call_id
            waiting.discard(message.call_id)
            continue
        assert not waiting
        assert (message.role == "user") == (before.role == "assistant")
        assert message.role == "user" or message.content.strip() or message.calls
        waiting = {call.id for call in message.calls}


def _figures(pushes):
    """The tally is stored between one push and the next."""
    tally = LogMetrics()
    for lines in pushes:
        tally.add(lines)
        tally = msgspec.json.decode(msgspec.json.encode(tally), type=LogMetrics)
    cells = [each.cell("id", "project") for each in tally.slices.values()]
    return encoded(tally.summary("id", 0, "host", Marks(), local=True)), cells
