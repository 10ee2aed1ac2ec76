"""A commit that takes the user's own edits along says so."""

import pytest

from kthulu.protocol import events as ev
from tests.support.agents import git, of, repository
from tests.support.server import call
from tests.support.trees import put

COMMIT = "git add -A && git -c user.name=T -c user.email=t@example.com commit -qm new"


def edit(old, new):
    return call("Edit", file_path="a", old_string=old, new_string=new)


def named(session):
    warnings = [each.text for each in of(session, ev.Notice) if "commit" in each.text]
    return [text.partition(": ")[2] for text in warnings]


@pytest.mark.parametrize("tool", [COMMIT, call("Git", action="commit", message="new")])
async def test_the_users_edit_in_the_agents_file(opened, turn, server, project, tool):
    repository(project, {"a": "1\n2\n"})
    git(project, "config", "user.name", "T")
    git(project, "config", "user.email", "t@example.com")
    put(project, {"a": "mine\n2\n"})
    async with opened() as session:
        await turn(session, edit("2", "3"))
        await turn(session, tool)
    assert named(session) == ["a."] and "you did not make: a." in server.results()[-1]


async def test_a_save_between_two_edits_and_a_file_of_the_users(opened, turn, project):
    repository(project, {"a": "1\n2\n"})
    async with opened() as session:
        await turn(session, edit("2", "3"))
        put(project, {"a": "mine\n3\n", "notes": "mine"})
        await turn(session, edit("3", "4"), "touch own", COMMIT)
    assert named(session) == ["a, notes."]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
async def test_the_agents_work_alone_or_the_users_alone_is_not_named(opened, turn, project, end):
    repository(project, {"a": f"1{end}2{end}", "b": "b", ".gitattributes": "a text\n"})
    async with opened() as session:
        await turn(session, edit("2", "3"), COMMIT, edit("3", "4"), "mv b c", COMMIT)
        put(project, {"notes": "mine"})
        await turn(session, COMMIT)
    assert git(project, "rev-list", "--count", "HEAD") == "4" and named(session) == []


async def test_a_merge_that_the_user_began_and_an_untracked_file_are_not_named(
    opened, turn, project
):
    repository(project, {"a": "1\n2\n", "b": "b"})
    git(project, "checkout", "-qb", "side")
    put(project, {"b": "theirs"})
    git(project, "-c", "user.name=T", "-c", "user.email=t@example.com", "commit", "-qam", "side")
    git(project, "checkout", "-q", "-")
    merge = ("merge", "--no-ff", "--no-commit", "side")
    git(project, "-c", "user.name=T", "-c", "user.email=t@example.com", *merge)
    async with opened() as session:
        await turn(session, edit("2", "3"), COMMIT)
        await turn(session, "echo b > .gitignore; git rm -q --cached b", COMMIT)
    assert git(project, "rev-list", "--count", "HEAD") == "4" and named(session) == []
