"""Runs a hook's command with all the user's access. It cannot hang on a pipe or flood memory."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kthulu.config.secret import inherited
from kthulu.runtime import processes, programs
from kthulu.workspace.capture import strip_terminal_codes

MAX_OUTPUT_BYTES = 4 << 20
_LINGER_SECONDS = 0.2


class _Streams(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.kept = {1: bytearray(), 2: bytearray()}
        self.exited, self.drained = asyncio.Event(), asyncio.Event()
        self._open = {1, 2}

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.kept[fd] += data[: MAX_OUTPUT_BYTES - len(self.kept[fd])]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open.discard(fd)
        if not self._open:
            self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()


async def run(
    command: str, given: bytes, folder: Path, variables: Mapping[str, str]
) -> tuple[int, str, str]:
    """Returns the exit status, stdout and stderr. Cancelling ends all that the hook started.

    What a finished hook leaves running, such as a sound that is still playing, is left alone.
    """
    mark = os.urandom(8).hex()
    transport, streams = await asyncio.get_running_loop().subprocess_exec(
        _Streams,
        *(programs.program("bash") or "/bin/sh", "-c", command),
        cwd=folder,
        env={**inherited(), **variables, "PWD": str(folder), processes.MARK_VARIABLE: mark},
        start_new_session=True,
    )
    stdin = transport.get_pipe_transport(0)
    assert isinstance(stdin, asyncio.WriteTransport)
    try:
        stdin.write(given)
        stdin.close()
        await streams.exited.wait()
        await _wait(streams.drained, _LINGER_SECONDS)  # a child may hold the pipes for ever
    finally:
        try:
            if not streams.exited.is_set():
                await asyncio.to_thread(processes.end, mark, [transport.get_pid()])
                await _wait(streams.exited, 2)
        finally:
            if stdin.get_write_buffer_size():
                stdin.abort()
            transport.close()
    out = streams.kept[1].decode("utf-8", "replace")
    out = out if out.lstrip("\ufeff \t\r\n")[:1] == "{" else strip_terminal_codes(streams.kept[1])
    return transport.get_returncode() or 0, out, strip_terminal_codes(streams.kept[2])


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
