import asyncio
import os

import pytest

from tests.support.agents import repository
from tests.support.server import call


@pytest.mark.parametrize("is_repository", [True, False])
async def test_pipes_under_well_known_names_hang_nothing(project, turn, is_repository):
    (project / "s").mkdir()
    (project / "s/x.py").write_text("quince = 1\n")
    if is_repository:
        repository(project, {"a.txt": "a\n"})
    names = ".gitignore .gitattributes .env .ignore AGENTS.md package.json pyproject.toml Makefile"
    for name in names.split():
        os.mkfifo(project / name)
        os.mkfifo(project / "s" / name)
    steps = [call("Glob", pattern="**/*"), call("Grep", pattern="quince")]
    steps += [
        call("Write", file_path="s/x2.py", content="a = 1\n"),
        call("Bash", command="touch y"),
    ]
    steps += [call("Git", action="status"), call("Bash", command="git status -s")] * is_repository
    async with asyncio.timeout(50):  # git used to be given up on after 60 s
        results = await turn(*steps)
    assert "s/x.py" in results[0] and "s/x.py:1" in results[1]
    assert not is_repository or all("x2.py" in status for status in results[4:6])
