import pytest

from kthulu.boss.hardware import GIB, Machine
from kthulu.boss.install import builds, installer
from kthulu.runtime import programs
from tests.support import boss
from tests.support.engine_builds import mirror, processor  # noqa: F401


@pytest.fixture(autouse=True)
def plain_machine(home, monkeypatch):
    """No GPU, and no llama.cpp of the user's own."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setattr(programs, "_writable", set())
    monkeypatch.setattr(builds, "toolkit", lambda backend: None)
    monkeypatch.setattr(builds, "_driver_cuda_version", lambda: 13)
    yield
    boss.end()


@pytest.fixture
def install(mirror):  # noqa: F811
    """Its `events` and `questions` are those of all calls."""

    async def run(*gpus, backend=None, compile=False, agreed=True):
        async def agree(question):
            run.questions.append(question)
            return agreed

        machine = Machine(8 * GIB, 1, gpus)
        wanted = builds.candidates(machine, backend, compile=compile)
        return await installer.install(wanted, machine, run.events.append, agree)

    run.events, run.questions = [], []
    return run
