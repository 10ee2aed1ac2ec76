"""Commands' build caches do not grow without bound, and none is taken from a running session."""

import os
import time

import pytest

from kthulu.workspace.sandbox import caches


@pytest.fixture
def start(home, tmp_path):
    return lambda name: caches.Caches(home / "projects" / name / "cache", tmp_path, ())


def fill(opened, days_ago, *, close=True):
    """Writes 1 MiB in a read-only folder, as Go does, and dates the store back."""
    (folder := opened.moved / "module").mkdir()
    (folder / "file").write_bytes(os.urandom(1 << 20))
    with (folder / "file").open("rb") as file:
        os.fsync(file.fileno())  # some file systems count its blocks only then
    folder.chmod(0o500)
    if close:
        opened.close()
    then = time.time() - days_ago * 86_400
    os.utime(opened.moved.parent / "used", (then, then))
    os.utime(opened.moved.parent / "size", (then - 1, then - 1))


def filled(home):
    return {file.relative_to(home).parts[1] for file in home.glob("projects/**/file")}


def test_caches_that_are_long_unused_go_unless_they_are_open(home, start):
    stores = {name: start(name) for name in ("old", "open", "recent", "returning")}
    for name, opened in stores.items():
        fill(opened, 29 if name == "recent" else 31, close=name != "open")
    (home / "projects/old/permissions.json").write_text("{}")
    start("returning").close()
    stores["open"].close()
    assert filled(home) == {"open", "recent", "returning"}
    assert (home / "projects/old/permissions.json").exists()


@pytest.mark.parametrize(("mib", "kept"), [(3.5, "abc"), (2.5, "ac"), (0.5, "")])
def test_beyond_the_limit_the_least_recently_used_go(home, start, monkeypatch, mib, kept):
    for days_ago, opened in enumerate([start(name) for name in "abc"], 2):
        fill(opened, days_ago)
    monkeypatch.setattr(caches, "MAX_BYTES", mib * 2**20)
    (opened := start("c")).close()
    assert filled(home) == set(kept) and opened.moved.is_dir()
