"""A patched file among linked packages is copied, since a link would not survive a rewrite."""

import os
import time
from types import SimpleNamespace

import pytest

from kthulu.workspace.changes import packages, scan
from tests.support.trees import put

SITE = ".venv/lib/site-packages"
LONG_AGO = time.time() - 1000


def install(project, files):
    put(project, files)
    for name in files:
        os.utime(project / name, (LONG_AGO, LONG_AGO))


@pytest.mark.parametrize(
    ("folder", "record", "patched", "keeps_time"),
    [
        ("node_modules/p", "node_modules/.package-lock.json", ["a", "b", "c"], False),
        (f"{SITE}/p", f"{SITE}/p-1.dist-info/RECORD", ["a", "b", "c"], False),
        (f"{SITE}/p", f"{SITE}/p-1.dist-info/RECORD", ["a"], True),
        (f"{SITE}/p", f"{SITE}/p-1.dist-info/RECORD", ["../../../bin/tool"], False),
    ],
)
async def test_what_contradicts_the_installers_record_survives_a_rewrite(
    opened, turn, project, monkeypatch, folder, record, patched, keeps_time
):
    monkeypatch.setattr(scan, "MAX_GENERATED_FILES", 0)
    monkeypatch.setattr(packages, "_LARGE_TOOL_BYTES", 2)
    top = os.path.dirname(folder)
    rows = "".join(f"{n},sha256=x,3\n" for n in ("p/a", "p/b", "p/c", "../../bin/tool"))
    names = [f"{package}/{n}" for package in (folder, f"{top}/q") for n in "abc"]
    install(project, dict.fromkeys([*names, ".venv/bin/tool"], "old") | {record: rows})
    patches = {os.path.normpath(f"{folder}/{name}"): "patched" for name in patched}
    (install if keeps_time else put)(project, patches)
    async with opened() as session:
        await turn(session, "find . -type f -exec truncate -s1 {} +")
        assert (project / top / "q/a").stat().st_nlink == 2
        await session.command("/undo")
    assert {name: (project / name).read_text() for name in patches} == patches


@pytest.mark.parametrize(("links", "installed"), [(1, 3), (2, 4)])
def test_a_patch_that_kept_the_files_time_shows_in_its_ctime(links, installed):
    def status(seconds):
        return SimpleNamespace(
            st_size=1, st_mtime_ns=0, st_ctime_ns=seconds * 10**9, st_nlink=links
        )

    files = {b"/node_modules/p/%d" % n: status(when) for n, when in enumerate((5, 5, 6, 60))}
    assert sorted(packages.as_installed(files, [])) == sorted(files)[:installed]
