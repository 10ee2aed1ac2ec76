import os
import sys
from pathlib import Path

import pytest

from kthulu.core.replay import requests
from kthulu.models.openai import payload
from tests.support.solving import Ran, write


@pytest.fixture(autouse=True)
def own_python(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # ours would slow the projects' runs


@pytest.fixture
def solve(opened, server, project):
    """Runs one turn on the script. Whatever was rewound, the log must give back the requests."""

    async def run(prompt, *answers, files=None, **options):
        write(project, files or {})
        server.will(*answers)
        async with opened(**options) as session:
            result = await session.submit(prompt)
        assert [payload(*each) for each in requests(session.state.events)] == server.received
        return Ran(result, session.state.events)

    return run
