"""The peers call their makers' servers by default, so they run where there is only loopback."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable

import psutil

# The namespace of processes ends whatever an agent leaves running. The shell stays to reap orphans.
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
INIT = ["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && "$@"; exit', "-"]
SCRATCH = "PEERS_SCRATCH"
REFUSAL = "The agents run only in a network namespace that has nothing but loopback"


def enter(command: list[str]) -> int:
    """Runs the command in a new namespace, and returns its status."""
    try:
        subprocess.run([*UNSHARE, *INIT, "true"], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = str(getattr(error, "stderr", None) or error).strip()
        sys.exit(
            f"{REFUSAL}, and none could be made: {cause}\n"
            "It takes Linux with user namespaces, `unshare` (util-linux) and `ip` (iproute2)."
        )
    return subprocess.run([*UNSHARE, *INIT, *command]).returncode


def run(prepare: Callable[[], object], main: Callable[[], object]) -> None:
    """Calls `prepare` with the network, and then runs this program again to call `main` without."""
    if scratch := os.environ.get(SCRATCH):
        require()
        tempfile.tempdir = scratch
        main()
        return
    prepare()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(enter(["env", f"{SCRATCH}={scratch}", sys.executable, *sys.orig_argv[1:]]))


def require() -> None:
    is_ours = os.getppid() == 1 and psutil.Process(1).cmdline()[:4] == INIT
    if not is_ours or [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit(f"{REFUSAL}. `python -m benchmarks.peers` makes one.")
