"""A user saves files at any moment of real sessions, and no saved line goes missing.

The exception is an undo that the user asked for. It must name the file, and keep the line.
"""

import asyncio
import itertools
import random
import re
from contextlib import asynccontextmanager, nullcontext, suppress
from subprocess import DEVNULL, Popen

import pytest

from kthulu import KthuluError
from tests.features.checkpoints.test_saves_during_commands import copies
from tests.support.machine import KTHULU
from tests.support.server import call, calls
from tests.support.trees import put

FILES = ("notes.txt", "plan.txt", "ignored/labels.txt")
ROUNDS = 7


class User:
    def __init__(self, project, chance):
        self.project, self.chance = project, chance
        self.lines = {}
        """The file that each saved line must be in."""
        self.destroyed = ""
        """A file that the agent has destroyed, and that the next undo must bring back."""
        self.is_away = False
        self._numbers = itertools.count()

    def save(self):
        """Adds a line to most of the user's files, and now and then to a new one."""
        names = [name for name in FILES if name != self.destroyed and self.chance.random() < 0.7]
        names += [f"new{next(self._numbers)}.txt"] * (self.chance.random() < 0.3)
        for name in () if self.is_away else names:
            self._append(name, next(self._numbers))

    def _append(self, name, number):
        path, line = self.project / name, f"saved {number}.\n"
        text = (path.read_text() if path.exists() else "") + line
        if self.chance.random() < 0.5:  # as editors do: some write in place, some rename
            path.write_text(text)
        else:
            put(self.project.parent, {"swap": text})
            (self.project.parent / "swap").replace(path)
        self.lines[line] = name

    def missing(self):
        paths = {line: self.project / name for line, name in self.lines.items()}
        gone = (line for line, p in paths.items() if not (p.exists() and line in p.read_text()))
        return {line: self.lines[line] for line in gone}

    def check(self):
        assert not {line: name for line, name in self.missing().items() if name != self.destroyed}


class Story:
    """Plays the model and the user. Commands and checks stop at a gate while the user saves."""

    def __init__(self, seed, project, server, gate):
        self.chance = random.Random(seed)
        self.user, self._project, self._server = User(project, self.chance), project, server
        self._gate = gate
        self.wait = f"touch {gate}; until [ ! -e {gate} ]; do sleep 0.01; done"
        self._numbers = itertools.count()

    def _will(self, *answers):
        def thinking(answer):
            def reply(_):
                if self.chance.random() < 0.4:
                    self.user.save()
                return answer() if callable(answer) else answer

            return reply

        self._server.will(*map(thinking, answers))

    def _edit(self, name):
        new = f"TOP\nagent {next(self._numbers)}"
        edit = {"file_path": name, "old_string": "TOP", "new_string": new}
        return calls(("Read", {"file_path": name}), ("Edit", edit))

    def _work(self, *, passes):
        """Edits of the user's files, commands of both kinds, and what decides the check."""
        number = next(self._numbers)
        steps = [self._edit(name) for name in self.chance.sample(FILES, 2)]
        steps.append(call("Bash", command=f"echo made > made{number}; {self.wait}"))
        steps.append(call("Bash", command=f"sh -c 'echo > built{number}'; {self.wait}"))
        steps = self.chance.sample(steps, self.chance.randint(2, 4))
        state = {"file_path": "state.py", "content": f"# {'ok' if passes else 'bad'} {number}\n"}
        return [*steps, calls(("Read", {"file_path": "state.py"}), ("Write", state))]

    def _leave(self):
        self.user.is_away = True  # a save during the last check would leave no failure to retry
        return "Done."

    def _destroy(self):
        name = self.user.destroyed = self.chance.choice(FILES)
        command = self.chance.choice([f"rm {name}", f"find . -path ./{name} -delete"])
        return call("Bash", command=command)

    @asynccontextmanager
    async def _at_each_gate(self, act):
        async def attend():
            while True:
                if self._gate.exists():
                    act()
                    self._gate.unlink()
                await asyncio.sleep(0.01)

        attending = asyncio.create_task(attend())
        try:
            yield
        finally:
            assert attending.cancel(), attending.exception()
            self._server.script.clear()

    async def turn(self, session, kind):
        put(self._project, {"state.py": "# ok\n"})
        self._will(*self._work(passes=kind in ("pass", "destroy")))
        self._will(
            self._destroy if kind == "destroy" else self._leave if "retry" in kind else "Done."
        )
        async with self._at_each_gate(self.user.save):
            await session.submit("Work.")
            self.user.check()
            if kind.startswith("retry"):
                self._will(*self._work(passes=True), "Done.")
                self.user.is_away = kind == "retry"
                # The attempt is applied unless the user has saved one of its files meanwhile.
                with nullcontext() if self.user.is_away else suppress(KthuluError):
                    await session.command("/retry")
                self.user.is_away = False
        self.user.check()

    async def killed_turn(self):
        self._will(*self._work(passes=False), "Done.")
        gates_left = self.chance.randint(1, 2)  # the check and its comparison are two
        put(self._project, {"state.py": "# ok\n"})
        arguments = ("-c", "-p", "Work.", "--yes", "--base-url", self._server.url)
        with Popen([KTHULU, *arguments], cwd=self._project, stdin=DEVNULL) as run:

            def act():
                nonlocal gates_left
                self.user.save()
                if not (gates_left := gates_left - 1):
                    run.kill()

            async with self._at_each_gate(act):
                assert await asyncio.to_thread(run.wait) == -9
        self.user.save()
        self.user.check()

    async def undo(self, session):
        user = self.user
        try:
            report = await session.command("/undo")
        except KthuluError as error:
            assert "nothing to undo" in str(error)
            return
        missing, was_destroyed, user.destroyed = user.missing(), user.destroyed, ""
        named = re.search(r"possibly by you: (.*)\. Redo", report)
        kept = b"".join(copies(report)).decode()
        taken = {name for line, name in missing.items() if line not in kept}
        names = named[1].split(", ") if named else []
        if "all of the above" in names:
            names = re.findall(r"(?m)^  (?:restored|removed ) (.*)", report)
        assert taken <= set(names), report
        if was_destroyed or self.chance.random() < 0.4:
            user.lines = {line: name for line, name in user.lines.items() if line not in missing}
        else:
            await session.command("/redo")
        user.check()


@pytest.mark.parametrize("seed", range(3))
async def test_no_saved_line_goes_missing(seed, project, server, opened, configure, tmp_path):
    (gates := tmp_path / "gates").mkdir()
    story = Story(seed, project, server, gates / "open")
    configure(f'sandbox.writable = ["{gates}"]\nlsp.diagnostics = false')
    configure(f"verify.commands = ['{story.wait}; grep -q ok state.py']")
    server.intent["attempt_complete"] = "yes"
    put(project, dict.fromkeys(FILES, "TOP\n\n\n") | {".gitignore": "ignored/\n"})
    kinds = ["fail", "retry", "retry beside the user", "destroy", "kill"]
    kinds += story.chance.choices(["pass", *kinds], k=ROUNDS - len(kinds))
    story.chance.shuffle(kinds)
    for number, kind in enumerate(["pass", *kinds]):
        if kind == "kill":
            await story.killed_turn()
        async with opened(continue_latest=number > 0) as session:
            if kind != "kill":
                await story.turn(session, kind)
            story.user.save()
            if kind in ("destroy", "kill") or story.chance.random() < 0.5:
                await story.undo(session)
        story.user.check()
