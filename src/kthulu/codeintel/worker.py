"""Runs slow indexing in a child process, which can be killed at once to free its memory."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import Struct

from kthulu.protocol.errors import ToolError
from kthulu.protocol.text import one_line
from kthulu.runtime.children import Watchdog, python_module


class IndexJob(Struct, frozen=True):
    index: str
    root: str
    names: tuple[str, ...] = ()
    chunked: bool = False
    model: tuple[str, str] | None = None
    """If given, these weights and this tokenizer are used to fill in the vectors."""


class IndexWorker:
    def __init__(self, job: IndexJob) -> None:
        # Not msgspec's encoder, which refuses a path that is not UTF-8.
        self._job = json.dumps(msgspec.structs.asdict(job)).encode() + b"\n"
        self._process = subprocess.Popen(
            python_module(__name__),
            cwd=os.path.dirname(job.index),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self._watchdog = Watchdog("", grace_seconds=0)
        self._watchdog.watch([self._process.pid])

    def wait(self) -> None:
        try:
            stderr = self._process.communicate(self._job)[1].decode(errors="replace").strip()
        finally:
            self.end()
            self._watchdog.close()
        if status := self._process.returncode:
            cause = one_line(stderr.rpartition("\n")[2], 300) or f"status {status}"
            raise ToolError(f"Indexing stopped: {cause}")

    def end(self) -> None:
        self._process.kill()
        self._process.wait()


def _main() -> None:
    from kthulu.codeintel.index import IndexDatabase

    job = IndexJob(**json.loads(sys.stdin.buffer.readline()))
    with closing(IndexDatabase(Path(job.index), Path(job.root))) as index:
        index.update(job.names, chunked=job.chunked)
        if job.model:
            from kthulu.codeintel.embeddings import Embedder

            os.nice(10)
            Embedder(*map(Path, job.model)).fill(index.db)


if __name__ == "__main__":
    try:
        _main()
    except Exception as error:
        sys.exit(str(error))
