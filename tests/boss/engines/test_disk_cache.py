import os

from kthulu.boss.engines.disk_cache import CacheEntry, DiskCache
from kthulu.boss.engines.prefix_hashes import hash_request


def hashes(*texts, system="s", identity="", **body):
    messages = [{"role": "system", "content": system}]
    messages += ({"role": "user", "content": text} for text in texts)
    return hash_request(body | {"messages": messages}, identity)


def keep(disk, name, size, used):
    assert disk.has_room(0)
    with disk.draft() as draft:
        draft.write_bytes(b"x" * size)
        os.utime(draft, (used, used))
        disk.keep(draft, CacheEntry(name, hashes(name), 5))


def test_the_least_recently_used_go_first(tmp_path):
    disk = DiskCache(tmp_path / "saved", 250)
    keep(disk, "a", 100, used=1)
    keep(disk, "b", 100, used=2)
    assert disk.take(disk.entries["a"])
    keep(disk, "c", 100, used=3)
    keep(disk, "huge", 300, used=4)
    assert set(DiskCache(disk.folder, 250).entries) == {"a", "c"}
    assert len(list(disk.folder.iterdir())) == 4


def test_what_a_crash_or_another_release_left_is_removed(tmp_path):
    disk = DiskCache(tmp_path / "saved", 1 << 20)
    for name in ("whole", "zeroed", "newer", "torn"):
        keep(disk, name, 50_000, used=1)
    (disk.folder / "zeroed.cache").write_bytes(b"x" * 40_000 + bytes(10_000))
    note = disk.folder / "newer.json"
    note.write_text(note.read_text().replace('"format":1', '"format":2'))
    os.truncate(disk.folder / "torn.json", 20)
    (disk.folder / "left.part").write_text("x")
    disk = DiskCache(disk.folder, 1 << 20)
    disk.remove_leftovers()
    assert not disk.take(disk.entries["zeroed"]) and disk.take(disk.entries["whole"])
    assert {path.stem for path in disk.folder.iterdir()} == {"whole"}


def test_an_entry_written_by_the_first_release_is_read(tmp_path):
    (tmp_path / "a.json").write_text(
        '{"name":"a","trail":{"marks":["m"],"sizes":[7]},"tokens":5,"rendered":"","check":[1,2],'
        '"format":1}'
    )
    assert DiskCache(tmp_path, 250).entries["a"].hashes.size == 7


def test_a_model_that_cannot_rewind_gains_only_near_the_end_of_a_cache():
    long, other = hashes(*"abcdef"), hashes("z")
    assert long.reusable(other, rewinds=True) == long.prefix.reusable(other, rewinds=False) > 0
    assert long.reusable(other, rewinds=False) == long.reusable(hashes(*"abz"), rewinds=False) == 0
    assert long.reusable(hashes(*"abcdefg"), rewinds=False) == long.size
    assert long.reusable(hashes(*"abcdez"), rewinds=False) == long.sizes[-2]


def test_whatever_shapes_the_prefix_changes_every_hash():
    assert hashes("a").shared(hashes("a", temperature=1)) == 2
    for other in (hashes("a", system="t"), hashes("a", tools=[{}]), hashes("a", identity="lora")):
        assert hashes("a").shared(other) == 0
