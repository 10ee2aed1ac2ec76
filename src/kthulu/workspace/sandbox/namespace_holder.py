"""A program that holds the namespaces which a session's commands share. No dependencies.

Sharing them lets one command reach the server of another, or kill it. It is process 1 there, so
when its socket closes, even by a SIGKILL to Kthulu, the kernel ends all that is left.
"""

import ctypes
import fcntl
import json
import os
import signal
import socket
import struct
import sys
from contextlib import suppress

NEW_MOUNT, NEW_USER, NEW_PID, NEW_NET = 0x20000, 0x10000000, 0x20000000, 0x40000000
MS_REC_SLAVE, MS_NO_SUID_DEV, MS_NOEXEC = 0x84000, 0x6, 0x8
SIOCSIFFLAGS, IFF_UP, PR_SET_DUMPABLE = 0x8914, 0x1, 4
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mount(kind: str, target: str, flags: int, options: str = "") -> None:
    name, data = kind.encode(), options.encode() or None
    _checked(_libc.mount(name, os.fsencode(target), name, ctypes.c_ulong(flags), data))


def unshare(network: bool) -> None:
    user, group = os.getuid(), os.getgid()
    kinds = NEW_MOUNT | NEW_PID | (0 if network else NEW_NET)
    if _libc.unshare(kinds) < 0:  # only root needs no user namespace
        _checked(_libc.unshare(kinds | NEW_USER))
        maps = {"uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in ({"setgroups": "deny"} | maps).items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    if os.fork():
        os._exit(0)
    _mount("none", "/", MS_REC_SLAVE)
    _mount("proc", "/proc", MS_NO_SUID_DEV | MS_NOEXEC)
    if not network:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def overlay(lower: str, upper: str, work: str, target: str) -> bool:
    # By descriptor, since a comma or a colon in a path would be read as syntax.
    with suppress(OSError):
        at = [f"/proc/self/fd/{os.open(each, os.O_PATH)}" for each in (lower, upper, work)]
        options = f"lowerdir={at[0]},upperdir={at[1]},workdir={at[2]},index=off,userxattr"
        _mount("overlay", target, MS_NO_SUID_DEV, options)
        return True
    return False


def serve(channel: socket.socket) -> None:
    """Hand out sockets of this network, and its tables of listeners."""
    while request := channel.recv(16).decode():
        try:
            if request.isdigit():
                made = socket.socket(int(request)).detach()
            else:
                made = os.open(f"/proc/net/{request}", os.O_RDONLY)
        except OSError:
            channel.send(b"no")
        else:
            socket.send_fds(channel, [b"ok"], [made])
            os.close(made)


def main(channel: socket.socket, wanted: str) -> None:
    spec = json.loads(wanted)
    try:
        if os.getpid() != 1:  # else bubblewrap made them
            unshare(spec["network"])
    except OSError as error:
        sys.exit(f"namespaces are not allowed here ({error.strerror})")
    mounted = [each[3] for each in spec["overlays"] if overlay(*each)]
    spaces = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in spec["kinds"]]
    _libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # or /proc/1/root would be a way out
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reaps orphans
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    socket.send_fds(channel, [json.dumps(mounted).encode()], spaces)
    serve(channel)


if __name__ == "__main__":
    main(socket.socket(fileno=0), sys.argv[1])
