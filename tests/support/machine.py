"""What tests need from the machine."""

import os
import random
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache"
KTHULU = str(Path(sys.executable).with_name("kthulu"))


def need(present, what):
    """What is missing fails a test in CI, and skips it elsewhere."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}; see .ci/run")
    return present


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return result


def free_port():
    """It lies below the ports that the system hands out, so it stays free while a server starts."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
