"""A real server of the test's own, on a free port."""

import os
import subprocess
from contextlib import contextmanager, suppress

import httpx2

from tests.support.machine import eventually, free_port


@contextmanager
def serving(command, health, **environment):
    port = str(free_port())
    url = f"http://127.0.0.1:{port}"
    environment = os.environ | {"OMP_WAIT_POLICY": "PASSIVE", "OLLAMA_HOST": url} | environment

    def up():
        with suppress(httpx2.HTTPError):
            return httpx2.get(url + health, trust_env=False).is_success
        return False

    command = [port if part == "PORT" else part for part in command]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(up, 90)
            yield url, environment, process
        finally:
            process.terminate()


def llama_server(folder, model):
    """The command for `serving`: one slot of 4,096 tokens."""
    return [folder / "llama-server", "-m", model, "--port", "PORT", "-c", "4096", "-np", "1"]
