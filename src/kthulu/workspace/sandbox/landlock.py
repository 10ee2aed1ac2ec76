"""A program that confines itself with Landlock and becomes the command: `SPEC COMMAND…`.

It makes the system calls itself, since the `landlock` package has no rules for ports, sockets or
signals, and since it starts before each command and so should import nothing from site-packages.
"""

import ctypes
import errno
import json
import os
import signal
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

CREATE, ADD_RULE, RESTRICT = 444, 445, 446
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, MAKE_CHAR, MAKE_BLOCK = 1, 2, 4, 8, 1 << 6, 1 << 11
REFER, TRUNCATE, RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 16
ON_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | RESOLVE_UNIX
CONNECT_TCP, SCOPE_ABSTRACT_SOCKETS, SCOPE_SIGNALS = 2, 1, 2
MIN_VERSION = 3
"""Before this version, of Linux 6.2, any file could still be truncated."""
# The architecture as seccomp names it, and its `socket`, `sendto`, `sendmsg` and `sendmmsg`.
MACHINES = {"x86_64": (0xC000003E, 41, 44, 46, 307), "aarch64": (0xC00000B7, 198, 206, 211, 269)}
FAST_OPEN = 0x20000000
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "dri", "kfd", "dxg")
_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: Any, *arguments: int | bytes | None) -> int:
    result = int(function(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def version() -> int:
    with suppress(OSError):
        return _call(_libc.syscall, CREATE, None, 0, 1)
    return 0


def paths_except(path: str, hidden: list[str]) -> Iterator[str]:
    """Yield all that lies beside the hidden paths, since Landlock can only grant."""
    within = [each for each in hidden if each.startswith(path.rstrip("/") + "/")]
    if path in hidden or os.path.islink(path):
        return
    if not within:
        yield path
        return
    with suppress(OSError):
        for name in os.listdir(path):
            yield from paths_except(os.path.join(path, name), within)


def restrict(spec: dict[str, Any], abi: int) -> None:
    handled = (1 << 13) - 1 | REFER | TRUNCATE | (RESOLVE_UNIX if abi >= 9 else 0)
    by_port = spec["ports"] is not None and abi >= 4
    scopes = 0 if spec["namespaces"] or abi < 6 else SCOPE_SIGNALS
    scopes |= SCOPE_ABSTRACT_SOCKETS if abi >= 6 else 0
    attributes = struct.pack("QQQ", handled, CONNECT_TCP * by_port, scopes)
    ruleset = _call(_libc.syscall, CREATE, attributes, len(attributes), 0)

    def allow(path: str, rights: int) -> None:
        with suppress(OSError):
            at = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            rights &= handled if os.path.isdir(path) else handled & ON_FILES
            try:
                _call(_libc.syscall, ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, at), 0)
            finally:
                os.close(at)

    allow("/", READ_DIR)
    for top in ("/", *spec["readable"]):
        for path in paths_except(top, [*spec["hidden"], "/dev"]):
            allow(path, EXECUTE | READ_FILE)
    for path in spec["sockets"]:
        allow(path, RESOLVE_UNIX)
    for top in (*spec["writable"], "/dev/shm"):
        for path in paths_except(top, spec["withheld"]):
            allow(path, ~(MAKE_CHAR | MAKE_BLOCK))
    for name in (*_DEVICES, "pts", *(n for n in os.listdir("/dev") if n.startswith("nvidia"))):
        allow(f"/dev/{name}", READ_FILE | WRITE_FILE | TRUNCATE)
    for port in spec["ports"] if by_port else ():
        _call(_libc.syscall, ADD_RULE, ruleset, 2, struct.pack("QQ", CONNECT_TCP, port), 0)
    _call(_libc.prctl, 38, 1, 0, 0, 0)  # no new privileges
    _call(_libc.syscall, RESTRICT, ruleset, 0)


def filter_sockets(*, unix: bool, tcp: bool, rest: bool) -> None:
    """Refuse, with seccomp, the kinds of socket that Landlock cannot judge. True allows a kind."""
    load, equal, at_least, mask, has, done = 0x20, 0x15, 0x35, 0x54, 0x45, 0x06
    yes, no = (done, 0, 0, 0x7FFF0000), (done, 0, 0, 0x50000 | errno.EACCES)
    machine, socket_call, *sends = MACHINES[os.uname().machine]
    other = yes if rest else no
    # TCP Fast Open connects while it sends, which Landlock's rule for ports may not see.
    fast_open = [
        step
        for send, flags in zip(sends, (40, 32, 40), strict=True)
        for step in ((equal, 0, 4, send), (load, 0, 0, flags), (has, 0, 1, FAST_OPEN), other, yes)
    ]
    steps = [
        *((load, 0, 0, 4), (equal, 1, 0, machine), no),
        *((load, 0, 0, 0), (at_least, 0, 1, 0x40000000), no),  # x32 has its own numbers
        *((equal, 0, 1, 425), no),  # io_uring makes sockets without this call
        *fast_open,
        *((equal, 1, 0, socket_call), yes),
        *((load, 0, 0, 16), (equal, 0, 1, 1), yes if unix else no),
        *((equal, 0, 1, 16), yes),  # netlink, which lists interfaces
        *((equal, 2, 0, 2), (equal, 1, 0, 10), other),  # IPv4, IPv6
        *((load, 0, 0, 24), (mask, 0, 0, 0xF), (equal, 1, 0, 1), other),  # a stream
        *((load, 0, 0, 32), (equal, 2, 0, 0), (equal, 1, 0, 6), other),  # of TCP
        yes if tcp else no,
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    _call(_libc.prctl, 22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)


def main(spec: dict[str, Any], command: list[str]) -> None:
    abi, open_network = version(), spec["ports"] is None
    os.chdir(spec["folder"])
    restrict(spec, abi)
    if not open_network or abi < 9:
        filter_sockets(unix=abi >= 9, tcp=open_network or abi >= 4, rest=open_network)
    kept = 0 if os.getuid() else 0b1011  # root keeps only its rights over others' files
    _call(_libc.capset, struct.pack("Ii", 0x20080522, 0), struct.pack("6I", kept, kept, 0, 0, 0, 0))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]), sys.argv[2:])
    except OSError as error:
        sys.exit(f"Cannot start {sys.argv[2]} under Landlock: {error.strerror}")
