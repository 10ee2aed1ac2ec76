"""A program that checks the calls which Landlock cannot judge: `SPEC COMMAND…`. No dependencies.

Landlock cannot grant a folder and withhold a secret inside it. So the command is granted only the
entries beside the secret, which leaves out whatever it would create there, and seccomp hands its
file calls to this program. One that stays clear of the hidden paths is made here, by descriptor,
so that it cannot be redirected after the check. Any other goes on to Landlock. If this program
fails, the command can therefore do less, and never more.

Landlock has no rule for modes and owners, nor for signals before its version 6. Those calls are
only looked at, which stops a mistake but not a program that races the check.
"""

import ctypes
import errno
import fcntl
import json
import os
import signal
import socket
import stat
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NoReturn

RECEIVE, SEND, ADD_DESCRIPTOR, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
CONTINUE, SEND_AS_RESULT, WAKE_AT_ONCE, NEW_LISTENER, WAIT_KILLABLE = 1, 2, 1, 8, 32
AT_CWD, AT_NOFOLLOW, AT_REMOVEDIR, PR_SET_CHILD_SUBREAPER = -100, 0x100, 0x200, 36
MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
"""The architecture as seccomp names it, and its `seccomp` call."""
# Each call's number on those two machines.
CHECKS = {
    "files": "open 2 - creat 85 - openat 257 56 truncate 76 45 mkdir 83 - mkdirat 258 34 "
    "rmdir 84 - unlink 87 - unlinkat 263 35 rename 82 - renameat 264 38 renameat2 316 276 "
    "link 86 - linkat 265 37 symlink 88 - symlinkat 266 36 openat2 437 437",
    "modes": "chmod 90 - fchmod 91 52 fchmodat 268 53 fchmodat2 452 452 "
    "chown 92 - fchown 93 55 lchown 94 - fchownat 260 54",
    "signals": "kill 62 129 rt_sigqueueinfo 129 138 pidfd_send_signal 424 424",
}
_OWN_FILES = {
    b"/proc/self/": b"",
    b"/dev/fd/": b"fd/",
    b"/dev/stdin": b"fd/0",
    b"/dev/stdout": b"fd/1",
    b"/dev/stderr": b"fd/2",
}
_libc = ctypes.CDLL(None, use_errno=True)


def _numbers(check: str) -> dict[str, int]:
    words, column = CHECKS[check].split(), 1 + list(MACHINES).index(os.uname().machine)
    return {k: int(n) for k, n in zip(words[::3], words[column::3], strict=True) if n != "-"}


class NotServedError(Exception):
    """The call is left to Landlock."""


class Paths:
    """Says which paths are served. They are compared without case, as some disks do."""

    def __init__(self, spec: dict[str, list[str]]) -> None:
        def folded(paths: list[str]) -> tuple[bytes, ...]:
            return tuple(os.fsencode(path).lower().rstrip(b"/") + b"/" for path in paths)

        self._served = folded(spec["served"])
        self._hidden = folded([*spec["hidden"], "/proc", "/sys"])
        self._writable = folded([*spec["writable"], "/dev/shm", "/dev/pts"])

    def is_writable(self, path: bytes) -> bool:
        path = path.lower() + b"/"
        holding = [each for each in (*self._writable, *self._hidden) if path.startswith(each)]
        return max(holding, key=len, default=None) in self._writable

    def require(self, *paths: bytes) -> None:
        """Raise unless a path is in a served folder, and none is hidden or holds what is."""
        folded = [path.lower() + b"/" for path in paths]
        if not any(path.startswith(self._served) for path in folded):
            raise NotServedError
        for path in folded:
            for hidden in self._hidden:
                if hidden.startswith(path) or (
                    path.startswith(hidden) and not self._is_reopened(path, hidden)
                ):
                    raise NotServedError

    def _is_reopened(self, path: bytes, hidden: bytes) -> bool:
        inner = (each for each in self._writable if each.startswith(hidden) and each != path)
        return path.startswith(tuple(inner))


class Call(ExitStack):
    """One system call of a process. Its descriptors are closed when the call is answered."""

    def __init__(self, pid: int, paths: Paths) -> None:
        super().__init__()
        self._process, self._paths = b"/proc/%d/" % pid, paths

    def make(self, name: str, a: int, b: int, c: int, d: int, e: int) -> tuple[int, int] | None:
        """Make the call. If it opens a file, return the descriptor and the flags."""
        match name:
            case "openat2" | "pidfd_send_signal":  # programs fall back on the older calls
                raise OSError(errno.ENOSYS, "")
            case "kill" | "rt_sigqueueinfo":
                self._check_signal(ctypes.c_int(a).value)
            case "fchmod" | "fchown":
                self._check_mode(self._process + b"fd/%d" % ctypes.c_int(a).value, 0)
            case "chmod" | "chown" | "lchown":
                self._check_mode(self._path(AT_CWD, a), AT_NOFOLLOW * (name == "lchown"))
            case "fchmodat" | "fchmodat2" | "fchownat":
                self._check_mode(self._path(a, b), {"fchmodat2": d, "fchownat": e}.get(name, 0))
            case "openat":
                return self._open(a, b, c, d)
            case "open":
                return self._open(AT_CWD, a, b, c)
            case "creat":
                return self._open(AT_CWD, a, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, b)
            case "truncate":
                os.ftruncate(self._open(AT_CWD, a, os.O_WRONLY, 0)[0], ctypes.c_long(b).value)
            case "mkdirat" | "mkdir":
                at, path, mode = (a, b, c) if name == "mkdirat" else (AT_CWD, a, b)
                self._change(_libc.mkdirat, [(at, path)], [mode & 0o7777])
            case "unlinkat":
                self._change(_libc.unlinkat, [(a, b)], [c & AT_REMOVEDIR])
            case "unlink" | "rmdir":
                self._change(_libc.unlinkat, [(AT_CWD, a)], [AT_REMOVEDIR * (name == "rmdir")])
            case "renameat2" | "renameat" | "rename":
                ends = [(AT_CWD, a), (AT_CWD, b)] if name == "rename" else [(a, b), (c, d)]
                number, flags = _numbers("files")["renameat2"], e & 3 if name[-1] == "2" else 0
                self._change(lambda *rest: _libc.syscall(number, *rest), ends, [flags])
            case "linkat" | "link":
                if name == "linkat" and e & 0xFFFFFFFF:  # it would follow a link
                    raise NotServedError
                ends = [(AT_CWD, a), (AT_CWD, b)] if name == "link" else [(a, b), (c, d)]
                self._change(_libc.linkat, ends, [0])
            case _:
                target, end = self._text(a), (b, c) if name == "symlinkat" else (AT_CWD, b)
                self._change(lambda *rest: _libc.symlinkat(target, *rest), [end], [])
        return None

    def _check_mode(self, path: bytes, flags: int) -> NoReturn:
        found = self._look(path, os.O_PATH | os.O_NOFOLLOW * bool(flags & AT_NOFOLLOW))
        is_named = (real := _real(found)).startswith(b"/") and os.fstat(found).st_nlink
        raise PermissionError if is_named and not self._paths.is_writable(real) else NotServedError

    def _check_signal(self, target: int) -> NoReturn:
        """Allow a signal to the command's own processes and group, as later kernels do."""
        pid = abs(target)
        with suppress(OSError):  # there is no such process
            while target not in (0, -os.getpgrp()) and pid != os.getpid():
                if pid <= 1:
                    break
                with open(f"/proc/{pid}/stat", "rb") as file:
                    pid = int(file.read().rpartition(b")")[2].split()[1])
            else:
                raise NotServedError
        raise OSError(errno.ESRCH if target > 0 and pid > 1 else errno.EPERM, "")

    def _open(self, at: int, address: int, flags: int, mode: int) -> tuple[int, int]:
        path, flags = self._path(at, address), flags & 0x7FFFFFFF
        try:
            found = self._kept(os.open(path, os.O_PATH | flags & os.O_NOFOLLOW))
        except OSError:
            if not flags & os.O_CREAT:
                raise NotServedError from None
            parent, name, real = self._entry(path)
            self._paths.require(real)
            self._take_umask()
            try:
                made = os.open(name, flags | os.O_EXCL, mode & 0o7777, dir_fd=parent)
            except FileExistsError:  # a link that leads nowhere
                raise NotServedError from None
            return self._kept(made), flags
        self._paths.require(_real(found))
        status = os.fstat(found)
        if not (stat.S_ISREG(status.st_mode) and status.st_nlink):
            raise NotServedError
        return self._kept(os.open(f"/proc/self/fd/{found}", flags & ~os.O_NOFOLLOW)), flags

    def _change(
        self, function: Callable[..., int], ends: list[tuple[int, int]], after: list[int]
    ) -> None:
        entries = [self._entry(self._path(*end)) for end in ends]
        self._paths.require(*(real for _, _, real in entries))
        self._take_umask()
        if function(*(each for entry in entries for each in entry[:2]), *after) < 0:
            raise OSError(ctypes.get_errno(), "")

    def _entry(self, path: bytes) -> tuple[int, bytes, bytes]:
        """Return the descriptor of a path's folder, its name there, and its real path."""
        folder, _, name = path.rstrip(b"/").rpartition(b"/")
        if name in (b"", b".", b".."):
            raise NotServedError
        parent = self._look(folder + b"/", os.O_PATH)
        return parent, path[len(folder) + 1 :], os.path.join(_real(parent), name)

    def _path(self, at: int, address: int) -> bytes:
        """Return a path argument, spelled so that it means the same in this process."""
        path, at = self._text(address), ctypes.c_int(at).value
        if not path.startswith(b"/"):
            return self._process + (b"cwd/" if at == AT_CWD else b"fd/%d/" % at) + path
        start = next(filter(path.startswith, _OWN_FILES), None)
        return self._process + _OWN_FILES[start] + path[len(start) :] if start else path

    def _text(self, address: int) -> bytes:
        with suppress(OSError, OverflowError):
            memory = self._look(self._process + b"mem", os.O_RDONLY)
            text, ended, _ = os.pread(memory, 4096, address).partition(b"\0")
            if text and ended:
                return text
        raise NotServedError

    def _take_umask(self) -> None:
        status = os.read(self._look(self._process + b"status", os.O_RDONLY), 256)
        os.umask(int(status.partition(b"\nUmask:")[2][:5], 8))

    def _look(self, path: bytes, flags: int) -> int:
        try:
            return self._kept(os.open(path, flags))
        except OSError:
            raise NotServedError from None

    def _kept(self, descriptor: int) -> int:
        self.callback(os.close, descriptor)
        return descriptor


def _real(descriptor: int) -> bytes:
    return os.readlink(b"/proc/self/fd/%d" % descriptor)


def serve(listener: int, names: dict[int, str], paths: Paths) -> None:
    with suppress(OSError):  # it is faster, from Linux 6.6
        fcntl.ioctl(listener, SET_FLAGS, WAKE_AT_ONCE)
    while True:
        with suppress(OSError):  # the process has ended
            fcntl.ioctl(listener, RECEIVE, request := bytearray(80))
            key, pid, number, *arguments = struct.unpack_from("=QI4xi12x5Q", request)
            error = flags = 0
            with Call(pid, paths) as call:
                try:
                    if opened := call.make(names[number], *arguments):
                        added = (key, SEND_AS_RESULT, opened[0], 0, opened[1] & os.O_CLOEXEC)
                        fcntl.ioctl(listener, ADD_DESCRIPTOR, bytearray(struct.pack("Q4I", *added)))
                        continue
                except (NotServedError, ValueError):
                    flags = CONTINUE
                except OSError as failure:
                    error = -(failure.errno or errno.EACCES)
            fcntl.ioctl(listener, SEND, bytearray(struct.pack("QqiI", key, 0, error, flags)))


def listen(names: dict[int, str]) -> int:
    """Have this process's calls reported to the descriptor returned, or return -1."""
    load, equal, has, done = 0x20, 0x15, 0x45, 0x06
    allow, report = (done, 0, 0, 0x7FFF0000), (done, 0, 0, 0x7FC00000)
    machine, seccomp = MACHINES[os.uname().machine]
    steps = [(load, 0, 0, 4), (equal, 1, 0, machine), allow, (load, 0, 0, 0)]
    for number, name in names.items():
        then = [report]
        if flags := {"open": 24, "openat": 32}.get(name):  # any folder may be listed
            then = [(load, 0, 0, flags), (has, 0, 1, os.O_DIRECTORY | os.O_PATH), allow, report]
        steps += [(equal, 0, len(then), number), *then]
    steps.append(allow)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    return int(_libc.syscall(seccomp, 1, NEW_LISTENER | WAIT_KILLABLE, program))


def supervise(spec: dict[str, list[str]], command: list[str], report: int) -> NoReturn:
    """Run the command, and serve it and all that it starts until the last has ended."""
    _libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Yama lets it read only its descendants
    names = {number: name for each in spec["checks"] for name, number in _numbers(each).items()}
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        if (listener := listen(names)) >= 0:
            # Nobody serves file calls yet, and `send_fds` imports a module in Python 3.14.
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener)
            theirs.sendmsg([b"."], [rights])
        os.execv(command[0], command)
    theirs.close()
    _step_aside()
    for listener in socket.recv_fds(ours, 1, 1)[1]:
        threading.Thread(target=serve, args=(listener, names, Paths(spec)), daemon=True).start()
    code = 1
    with suppress(ChildProcessError):
        while (ended := os.wait())[0] != child:
            pass
        code = _exit_code(ended[1])
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
        with suppress(BrokenPipeError):
            os.write(report, bytes([code]))
        while True:
            os.wait()
    os._exit(code)


def _step_aside() -> None:
    """Leave the streams to the command, and outlast a signal after which it may clean up."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)


def _exit_code(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def main(spec: dict[str, list[str]], command: list[str]) -> None:
    """End when the command does. The broker is a child, since a daemon may still need it."""
    reading, writing = os.pipe()
    if not os.fork():
        supervise(spec, command, writing)
    os.close(writing)
    _step_aside()
    early = os.read(reading, 1)
    os._exit(early[0] if early else _exit_code(os.wait()[1]))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), sys.argv[2:])
