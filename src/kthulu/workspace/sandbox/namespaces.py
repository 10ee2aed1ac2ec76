"""A session's own network and process table on Linux, kept alive by `namespace_holder.py`."""

import json
import os
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kthulu.runtime import programs

TIMEOUT_SECONDS = 20
_KINDS = {"user": "--user", "mnt": "--mount", "pid": "--pid", "net": "--net"}


class UnavailableError(Exception):
    """This machine cannot run a backend. The text says why."""


class Namespaces:
    def __init__(
        self, *, network: bool, overlays: Sequence[Sequence[Path]] = (), bwrap: str | None = None
    ) -> None:
        """If given, `bwrap` makes the namespaces, since AppArmor may allow only it to."""
        nsenter = programs.program("nsenter")
        if nsenter is None:
            raise UnavailableError("nsenter, of util-linux, is not installed")
        spec = {"network": network, "overlays": overlays, "kinds": list(_KINDS)}
        command = programs.script(Path(__file__).with_name("namespace_holder.py"))
        command.append(json.dumps(spec, default=str))
        if bwrap:
            own = ["--unshare-pid", "--as-pid-1", *([] if network else ["--unshare-net"])]
            command = [bwrap, "--dev-bind", "/", "/", "--proc", "/proc", *own, "--", *command]
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel.settimeout(TIMEOUT_SECONDS)
        with theirs:
            self._process = subprocess.Popen(
                command,
                cwd="/",
                env={k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        reply, self._spaces = self._receive()
        assert self._process.stderr is not None
        with self._process.stderr as errors:
            if not reply:
                self.close()
                os.set_blocking(errors.fileno(), False)
                said = (errors.read() or b"").decode(errors="replace").strip()
                raise UnavailableError(said.rpartition("\n")[2] or "namespaces could not be made")
        self.overlaid = {Path(each) for each in json.loads(reply)}
        self.enter = [nsenter, "--preserve-credentials"]
        """Put these words before a command to run it in the namespaces."""
        for (kind, option), space in zip(_KINDS.items(), self._spaces, strict=True):
            if os.fstat(space).st_ino != os.stat(f"/proc/self/ns/{kind}").st_ino:
                self.enter.append(f"{option}=/proc/{os.getpid()}/fd/{space}")
        self.enter.append("--")

    @property
    def alive(self) -> bool:
        with suppress(ConnectionError), self.socket(socket.AF_INET):
            return True
        return False

    def socket(self, family: int) -> socket.socket:
        made = self._ask(str(int(family)))
        if made is None:
            raise ConnectionError("The sandbox has ended.")
        return socket.socket(fileno=made)

    def tables(self) -> str:
        """Return the text of `/proc/net/tcp` and `tcp6` inside the namespaces."""
        text = ""
        for table in (self._ask("tcp"), self._ask("tcp6")):
            if table is not None:
                with open(table) as file:
                    text += file.read()
        return text

    def close(self) -> None:
        self._channel.close()
        while self._spaces:
            os.close(self._spaces.pop())
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.1)

    def _ask(self, request: str) -> int | None:
        with suppress(OSError):
            self._channel.send(request.encode())
            return next(iter(self._receive()[1]), None)
        return None

    def _receive(self) -> tuple[bytes, list[int]]:
        try:
            reply, descriptors, _, _ = socket.recv_fds(self._channel, 1 << 16, len(_KINDS))
        except OSError:
            return b"", []
        for each in descriptors:
            os.set_inheritable(each, False)
        return reply, descriptors
