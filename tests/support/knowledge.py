"""For tests of instructions, memory and skills."""

from itertools import pairwise

from kthulu import events
from kthulu.protocol.events import FollowUp


def sent(server, number=-1):
    return "\n".join(m["content"] or "" for m in server.requests[number]["messages"][1:])


def warnings(session):
    found = (e for e in session.state.events if isinstance(e, events.Notice))
    return "\n".join(each.text for each in found if each.level == "warning")


def only_grew(server):
    pairs = pairwise(each["messages"] for each in server.requests)
    return all(later[: len(earlier)] == earlier for earlier, later in pairs)


async def slash(session, line):
    """As a front end runs a command that starts a turn."""
    prompts = []
    end = session.subscribe(lambda e: isinstance(e, FollowUp) and prompts.append(e.prompt))
    await session.command(line)
    end()
    return await session.submit(*prompts)
