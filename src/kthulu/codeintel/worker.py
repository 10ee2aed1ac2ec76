"""Runs slow indexing in a child process, which can be killed at once to free its memory."""

import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from kthulu.codeintel.index import IndexDatabase
from kthulu.protocol.errors import ToolError
from kthulu.protocol.text import one_line
from kthulu.runtime.children import Watchdog, python_module


class IndexWorkers:
    def __init__(self, index: Path, root: Path) -> None:
        self._index, self._root = index, root
        self._started: list[Popen[bytes]] = []
        self._closed = False

    def run(self, names: Sequence[str], chunked: bool, model: Sequence[Path] = ()) -> None:
        """Index these files and, given a model's weights and tokenizer, fill in the vectors."""
        job = pickle.dumps((self._index, self._root, names, chunked, model))
        command, folder = python_module(__name__), self._index.parent
        process = Popen(
            command, cwd=folder, stdin=PIPE, stdout=DEVNULL, stderr=PIPE, start_new_session=True
        )
        self._started.append(process)
        with closing(Watchdog("", grace_seconds=0)) as watchdog, process:
            try:
                watchdog.watch([process.pid])
                if self._closed:
                    raise ToolError("The session has ended.")
                stderr = process.communicate(job)[1].decode(errors="replace").strip()
            finally:
                process.kill()
        if status := process.returncode:
            cause = one_line(stderr.rpartition("\n")[2], 300) or f"status {status}"
            raise ToolError(f"Indexing stopped: {cause}")

    def close(self) -> None:
        self._closed = True
        for process in tuple(self._started):
            process.kill()
            process.wait()


def _main(path: Path, root: Path, names: list[str], chunked: bool, model: Sequence[Path]) -> None:
    with closing(IndexDatabase(path, root)) as index:
        index.update(names, chunked=chunked)
        if model:
            from kthulu.codeintel.embeddings import Embedder

            os.nice(10)
            Embedder(*model).fill(index.db)


if __name__ == "__main__":
    try:
        _main(*pickle.load(sys.stdin.buffer))
    except Exception as error:
        sys.exit(str(error))
