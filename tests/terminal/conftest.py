import os
import time

import pexpect
import pyte
import pytest

from tests.support.machine import KTHULU


class Terminal:
    """The installed command in a pseudo-terminal, and the screen that its output makes."""

    def __init__(self, command, folder, columns, environment):
        self.screen = pyte.Screen(columns, 200)
        self.raw = b""
        self._painted = 0
        self._stream = pyte.ByteStream(self.screen)
        inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        self.child = pexpect.spawn(
            command[0],
            command[1:],
            cwd=folder,
            env=inherited | {"TERM": "xterm-256color", "SHELL": "/bin/sh"} | environment,
            dimensions=(200, columns),
        )
        self.child.delaybeforesend = None

    @property
    def text(self):
        rows = ("".join(row[x].data for x in range(self.screen.columns)) for row in self._rows())
        return "\n".join(row.rstrip() for row in rows)

    def sees(self, wanted, times=1):
        self.until(lambda: self.text.count(wanted) >= times, repr(wanted))
        return self

    def until(self, condition, what="that", seconds=40):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, f"never saw {what} in:\n{self.text}"
            if not self._read():
                assert condition(), f"it ended without {what}:\n{self.text}"

    def press(self, keys):
        self.child.send(keys)
        return self

    def send(self, line):
        return self.press(f"{line}\r")

    def idle(self, turns=1):
        """Waits until this many turns have ended and the input is free."""
        self.sees("\n── ", turns)
        self.until(lambda: "Ask for anything" in self.text.rpartition("\n── ")[2], "the prompt")
        return self

    def color_of(self, wanted):
        y = next(y for y, row in enumerate(self.text.split("\n")) if wanted in row)
        return self.screen.buffer[y][self.text.split("\n")[y].index(wanted)].fg

    def resize(self, columns):
        self.screen.resize(200, columns)
        self.child.setwinsize(200, columns)

    def ended(self):
        self.until(lambda: not self._read(), "its end")
        self.child.close()
        assert b"Traceback" not in self.raw
        return self.child.exitstatus

    def _rows(self):
        return (self.screen.buffer[y] for y in range(self.screen.cursor.y + 12))

    def _read(self):
        try:
            data = self.child.read_nonblocking(1 << 16, 0.05)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.raw += data
        # As a terminal does, paint a frame only once all of it has come.
        begun, ended = self.raw.rfind(b"\x1b[?2026h"), self.raw.rfind(b"\x1b[?2026l")
        whole = begun if begun > ended else len(self.raw)
        self._stream.feed(self.raw[self._painted : whole])
        self._painted = max(self._painted, whole)
        return True


@pytest.fixture
def warmups(server):
    """The requests that only have the prefix read. They use up nothing of the script."""
    found, answer = [], server.answer

    def diverting(path, body):
        if body and body.get("max_tokens") == 1:
            found.append(body)
            server.script.insert(0, ".")
            reply = answer(path, body)
            server.requests.pop()
            return reply
        return answer(path, body)

    server.answer = diverting
    return found


@pytest.fixture
def terminal(project, server, warmups):
    started = []

    def start(*arguments, columns=100, before=(), **environment):
        command = [*before, KTHULU, "--base-url", server.url, *arguments]
        started.append(Terminal(command, project, columns, environment))
        return started[-1]

    yield start
    for each in started:
        each.child.close(force=True)
