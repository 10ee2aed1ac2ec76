import os
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from kthulu import open_session
from tests.support.machine import KTHULU, ROOT
from tests.support.server import Server

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
RUSTUP = os.path.expanduser("~/.rustup")


@pytest.fixture(autouse=True)
def home(tmp_path, tmp_path_factory, monkeypatch):
    """An empty KTHULU_HOME, from which neither the hub nor anyone's own server is reached."""
    for name in [name for name in os.environ if name.startswith("KTHULU_")]:
        monkeypatch.delenv(name)
    folder = tmp_path / "home"
    folder.mkdir(mode=0o700)
    (folder / "config.toml").write_text("server.discover = []\n")
    monkeypatch.setenv("KTHULU_HOME", str(folder))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))  # nobody's own hooks
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", RUSTUP))
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("person")))  # nor their skills
    monkeypatch.setenv("KTHULU_ENGINE_OFFER", "0")  # whether it is made depends on the processor
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    return folder


@pytest.fixture
def configure(home):
    """Adds to the user's settings. Write keys of [server] as `server.key = …`."""

    def add(text):
        path = home / "config.toml"
        path.write_text(f"{path.read_text()}{text}\n")

    return add


@pytest.fixture
def checkout_in_view(configure):
    """For servers that run from the checkout, which the sandbox hides if it lies in /tmp."""
    configure(f'sandbox.readable = ["{ROOT}"]')


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    return folder.resolve()


@pytest.fixture
def server():
    started = Server()
    yield started
    started.close()


@pytest.fixture
def opened(project, server):
    """`async with opened(**options) as session`, on the scripted server, with `yes`."""
    return lambda **options: open_session(
        project, **{"base_url": server.url, "yes": True} | options
    )


@pytest.fixture
def turn(opened, server):
    """Runs one turn in which the model gives these answers, and returns the tools' results."""

    async def run(*answers, **options):
        server.will(*answers)
        async with opened(**options) as session:
            await session.submit("Go.")
        return server.results()

    return run


@pytest.fixture
def kthulu(project):
    """Runs the installed command in the project."""

    def run(*arguments, stdin="", timeout=100, cwd=project):
        done = subprocess.run(
            [KTHULU, *map(str, arguments)],
            cwd=cwd,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
