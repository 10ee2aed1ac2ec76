import shutil
import subprocess

import pytest

from tests.support.machine import need
from tests.support.server import calls

SEARCHES = [
    ("Grep", {"pattern": r"need\w+"}),
    ("Grep", {"pattern": "NEEDLE", "ignore_case": True, "glob": "*.py"}),
    ("Grep", {"pattern": "needle("}),
    ("Grep", {"pattern": "--files"}),
    ("Glob", {"pattern": "*.{py,md}"}),
    ("Glob", {"pattern": "src/*"}),
]


@pytest.mark.parametrize("in_git", [True, False])
@pytest.mark.parametrize("with_rg", [True, False])
async def test_the_same_is_found_everywhere(opened, server, project, monkeypatch, in_git, with_rg):
    files = {"src/a.py": "x\r\nneedle()\r\n", "-b.md": "needles\n", "out/c.py": "needle\n"}
    for name, text in (files | {".gitignore": "out/\n", "d.bin": "\0needle"}).items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_bytes(text.encode())
    if in_git:
        subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    which = shutil.which
    if with_rg:
        need(which("rg"), "ripgrep")
    else:
        monkeypatch.setattr(shutil, "which", lambda n, **k: None if n == "rg" else which(n, **k))
    server.will(calls(*SEARCHES))
    async with opened() as session:
        await session.submit("go")
    assert server.results() == [
        "-b.md:1:needles\nsrc/a.py:2:needle()",
        "src/a.py:2:needle()",
        "[Not a valid regular expression; searched as plain text.]\nsrc/a.py:2:needle()",
        "No matches.\n[Left out: ignored (out/). To look in one, give it as path.]",
        "-b.md\nsrc/a.py",
        "src/a.py",
    ]


@pytest.fixture
def tree(project):
    files = {"src/a.py": "one\ntwo\nneedle\nthree\nneedle\nfour\n", "src/test_a.py": "needle\n"}
    files |= {"src/[id]/b.ts": "needle\n", "c.md": "needle\n", "out/d.py": "hidden\n"}
    for name, text in (files | {".gitignore": "out/\n*.ini\n", "local.ini": "hidden\n"}).items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    (project / "old.c").write_bytes("int a;\n// 计算订单的总价\n".encode("gbk"))
    (project / "src/shared").symlink_to("../out")


async def test_context_modes_and_lists_of_globs(turn, tree):
    asked = {
        "src/a.py-2-two\nsrc/a.py:3:needle\nsrc/a.py-4-three\nsrc/a.py:5:needle\nsrc/a.py-6-four": {
            "path": "src/a.py",
            "-C": "1",
        },
        "src/test_a.py:1:needle": {"path": "src", "glob": "src/test_*.py", "-A": 2},
        "c.md\nsrc/a.py": {"glob": ["*.py", "*.md", "!test_*"], "files_only": True},
        "c.md\nsrc/[id]/b.ts": {
            "glob": "*.{md,txt} **/[id]/*",
            "output_mode": "files_with_matches",
        },
        "src/a.py:2": {"type": "python", "exclude": "test_*", "output_mode": "count", "-n": True},
        "c.md:1:needle\n[There are more matches. Narrow the pattern, path or glob.]": {"limit": 1},
        "old.c:2:// 计算订单的总价": {"pattern": "订单"},
    }
    searches = (("Grep", {"pattern": "needle"} | more) for more in asked.values())
    listed = ("Glob", {"pattern": ["*.ts", "*.md"]})
    assert await turn(calls(*searches, listed)) == [*asked, "c.md\nsrc/[id]/b.ts"]


async def test_an_empty_result_says_what_was_left_out(turn, tree):
    grep, glob, inside = await turn(
        calls(
            ("Grep", {"pattern": "hidden"}),
            ("Glob", {"pattern": "*.py?"}),
            ("Grep", {"pattern": "hidden", "path": "src/shared"}),
        )
    )
    assert "ignored (local.ini, out/) and links (src/shared/)" in grep
    assert "ignored (out/)" in glob and inside == "out/d.py:1:hidden"
