"""Scripts for a lead and its sub-agents, and repositories for their worktrees."""

import asyncio
import re
import subprocess
import time


class Cast:
    """Answers each agent from a script of its own, in whatever order they ask."""

    def __init__(self, server, *lead, **scripts):
        self._server = server
        self._scripts = {name.replace("_", "-"): list(each) for name, each in scripts.items()}
        self._scripts["lead"] = list(lead)
        server.otherwise = self._answer

    def requests(self, name):
        return [body for body in self._server.requests if _asker(body) == name]

    def heard(self, name):
        return "\n".join(each.get("content") or "" for each in self.requests(name)[-1]["messages"])

    def results(self, name="lead"):
        return [m["content"] for m in self.requests(name)[-1]["messages"] if m["role"] == "tool"]

    def _answer(self, body):
        script = self._scripts.get(name := _asker(body))
        answer = script.pop(0) if script else f"{name} is done."
        return answer(body) if callable(answer) else answer


def _asker(body):
    found = re.search(r"You are (\S+), a sub-agent", body["messages"][1]["content"])
    return found[1] if found else "lead"


def define(project, name, fields="", body="Do your part."):
    path = project / ".claude/agents" / f"{name}.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"---\nname: {name}\ndescription: The {name}\n{fields}\n---\n{body}\n")
    return path


def git(folder, *arguments):
    who = ("-c", "user.name=T", "-c", "user.email=t@example.com")
    done = subprocess.run(["git", *who, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def repository(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "First")


def kept(home):
    return [path for path in home.glob("worktrees/*") if path.suffix != ".state"]


def of(session, kind):
    return [event for event in session.state.events if isinstance(event, kind)]


def answering(session, *answers):
    """Answers the questions in turn, and collects them."""
    from kthulu import events

    asked, waiting = [], list(answers)

    def listen(event):
        if isinstance(event, events.ApprovalRequest):
            asked.append(event)
            session.answer(event.id, waiting.pop(0))

    session.subscribe(listen)
    return asked


async def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        await asyncio.sleep(0.01)


async def command(session, line):
    """As a front end runs it: the turn's result if it starts one, else what it says."""
    from kthulu.protocol.events import FollowUp

    prompts = []
    stop = session.subscribe(lambda e: isinstance(e, FollowUp) and prompts.append(e.prompt))
    said = await session.command(line)
    stop()
    return await session.submit(prompts[0]) if prompts else said
