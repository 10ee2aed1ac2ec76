import os

import pytest

from kthulu.config.home import write_private
from kthulu.config.trust import Claims
from kthulu.runtime import locks


def test_a_durable_file_reaches_the_disk_before_it_replaces_the_old(tmp_path, monkeypatch):
    path, seen = tmp_path / ("n" * 255), []
    monkeypatch.setattr(os, "fsync", lambda fd: seen.append((os.fstat(fd).st_size, read())))
    read = path.read_bytes
    write_private(path, b"old")
    write_private(path, iter([b"ne", b"wer"]), durable=True)
    assert seen == [(5, b"old")]
    assert (read(), path.stat().st_mode & 0o777) == (b"newer", 0o600)


def test_a_write_that_fails_midway_leaves_only_the_old_file(tmp_path):
    def pieces():
        yield b"half"
        raise ValueError("torn")

    write_private(path := tmp_path / "state" / "file", b"old")
    with pytest.raises(ValueError, match="torn"):
        write_private(path, pieces())
    assert [(each, each.read_bytes()) for each in path.parent.iterdir()] == [(path, b"old")]


def test_a_lock_is_held_only_for_its_block(tmp_path):
    path = tmp_path / "lock"
    assert not locks.is_held(path)
    assert not path.exists()
    with locks.exclusive(path):
        assert locks.is_held(path)
        assert locks.take(path, shared=True) is None
    assert not locks.is_held(path)


def test_the_trust_question_hides_every_key_and_no_command():
    ours = {
        "api_key": "k1",
        "service": {"push_token": "k2"},
        "voice": {"server": {"api_key": "k3"}},
        "boss": {"upstreams": [{"url": "http://gpu", "api_key": "k4"}]},
        "hooks": {"events": {"api_key": "first"}},
    }
    theirs = {"mcpServers": {"s": {"env": {"api_key": "second"}}}}
    shown = Claims({".kthulu/config.toml": ours, ".mcp.json": theirs}).describe()
    assert not any(key in shown for key in ("k1", "k2", "k3", "k4"))
    assert all(text in shown for text in ("http://gpu", "first", "second"))
