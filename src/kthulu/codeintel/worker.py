"""Slow indexing, in a process of its own: it can be ended at once, and its memory goes with it."""

import json
import os
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from kthulu.protocol.errors import ToolError
from kthulu.protocol.text import one_line
from kthulu.runtime.children import Watchdog, python_module


class Job(Struct, frozen=True):
    index: str
    root: str
    names: tuple[str, ...] = ()
    chunked: bool = False
    model: tuple[str, str] | None = None
    """Weights and tokenizer, to fill in vectors with."""


class Worker:
    def __init__(self, job: Job) -> None:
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
        process = self._process
        assert process.stdin and process.stderr
        try:
            with suppress(BrokenPipeError):
                process.stdin.write(self._job)
                process.stdin.flush()
            said = process.stderr.read().decode(errors="replace").strip()
            status = process.wait()
        finally:
            self.end()
            self._watchdog.close()
            process.stderr.close()
            with suppress(BrokenPipeError):
                process.stdin.close()
        if status:
            cause = one_line(said.rpartition("\n")[2], 300) or f"status {status}"
            raise ToolError(f"Indexing stopped: {cause}")

    def end(self) -> None:
        self._process.kill()
        self._process.wait()


def _main() -> None:
    from kthulu.codeintel.index import Index

    job = Job(**json.loads(sys.stdin.buffer.readline()))
    with closing(Index(Path(job.index), Path(job.root))) as index:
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
