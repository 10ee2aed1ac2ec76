import pytest

from tests.boss.engines.conftest import running  # noqa: F401
from tests.boss.test_library import hub  # noqa: F401
from tests.real.conftest import small_gguf  # noqa: F401
from tests.support import boss


@pytest.fixture(autouse=True)
def _no_gpu_and_no_boss_left(home, configure, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "")
    configure('engine.program = "xllamacpp"\nengine.threads = 1')
    yield
    boss.end()
