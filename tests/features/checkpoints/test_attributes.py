"""Owners, extended attributes and hard links come back with the files."""

import os

import pytest

from tests.support.trees import put


def mark(path, value):
    try:
        os.setxattr(path, "user.origin", value)
    except (OSError, AttributeError):
        pytest.skip("this file system has no extended attributes")


@pytest.mark.parametrize("command", ["rm -rf d", "mv d e", "echo new > x; mv -f x d/a"])
async def test_extended_attributes(opened, turn, project, kthulu, command):
    put(project, {"d/a": "a", "d/plain": "a"})
    mark(project / "d/a", b"\xff\0file")
    mark(project / "d", b"folder")
    (project / "d/a").chmod(0o444)
    async with opened() as session:
        await turn(session, command)
    kthulu("undo")
    values = [os.getxattr(project / name, "user.origin") for name in ("d", "d/a")]
    assert values == [b"folder", b"\xff\0file"]
    assert "user.origin" not in os.listxattr(project / "d/plain")


async def test_an_attribute_that_the_user_removed_stays_away(opened, turn, project):
    put(project, {"a": "a"})
    mark(project / "a", b"old")
    async with opened() as session:
        await turn(session, "touch b")
        os.removexattr(project / "a", "user.origin")
        await turn(session, "rm a")
        await session.command("/undo")
    assert "user.origin" not in os.listxattr(project / "a")


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
async def test_owners(opened, turn, project):
    mine, other = (0, os.getgid()), (1234, 4321)
    put(project, {"d/a": "a", "d/b": "b", "c": "c"})
    (project / "d").chmod(0o777)
    owners = {"d": other, "d/a": other, "d/b": mine, "c": other}
    for name, owner in owners.items():
        os.chown(project / name, *owner)
    async with opened() as session:
        await turn(session, "rm -rf c d")
        assert os.listdir(project) == []
        await session.command("/undo")
    assert {n: ((project / n).stat().st_uid, (project / n).stat().st_gid) for n in owners} == owners


@pytest.mark.parametrize("command", ["rm -r a d", "rm a", "rm -r d"])
async def test_hard_links(opened, turn, project, command):
    put(project, {"a": "same", "d/twin": "same"})
    os.link(project / "a", project / "d/b")
    async with opened() as session:
        await turn(session, command)
        await session.command("/undo")
    assert (project / "a").samefile(project / "d/b") and (project / "a").stat().st_nlink == 2


async def test_no_link_is_made_to_a_file_that_has_changed(opened, turn, project):
    put(project, {"a": "same"})
    os.link(project / "a", project / "b")
    async with opened() as session:
        await turn(session, "rm a")
        put(project, {"b": "mine"})
        await session.command("/undo")
    assert [(project / name).read_text() for name in "ab"] == ["same", "mine"]
