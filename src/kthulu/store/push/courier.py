"""Sends the outbox's entries. Run with a URL, it stays until none is left and no session runs."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kthulu.protocol.errors import KthuluError
from kthulu.runtime import locks
from kthulu.store import outbox, session_files, sidecar
from kthulu.store.errors import ConflictError
from kthulu.store.outbox import QueuedPush
from kthulu.store.push.server import OutageError, PushRefusedError, TeamServer
from kthulu.store.sessions import log_path
from kthulu.store.wire import Push, Receipt

RETRY_SECONDS, MAX_RETRY_SECONDS = 0.3, 10
MAX_OUTAGE_SECONDS = 600
"""After an outage this long with no session running, the entries wait for the next session."""


class Courier:
    def __init__(self, server: TeamServer) -> None:
        self._server = server
        self._sent: dict[str, str] = {}
        """Each session had this fingerprint when it was last pushed."""
        self.rejected: dict[Path, str] = {}
        """The server rejected these entries for these reasons; the next courier retries."""

    def push(self, id: str) -> Receipt:
        log, url = log_path(id), self._server.url
        name = outbox.servers(log).get(url, id)
        try:
            return self._push(log, name)
        except ConflictError:
            if name != id:
                raise
            return self._push(log, session_files.alias(id))

    def round(self) -> None:
        """Tries each entry once, and raises OutageError or PushRefusedError."""
        for path in self._waiting():
            try:
                self._run(path)
            except (OutageError, PushRefusedError) as error:
                self._note(str(error), refused=isinstance(error, PushRefusedError))
                raise
            except (KthuluError, OSError) as error:
                self.rejected[path] = f"Session {path.name.partition('.')[0]}: {error}"
        self._note(next(iter(self.rejected.values()), ""))

    def work(self, sleep: Callable[[float], object] = time.sleep) -> bool:
        """Sends until nothing is queued, and returns False if it gave up."""
        pause, waited = RETRY_SECONDS, 0.0
        while self._waiting():
            try:
                self.round()
                pause, waited = RETRY_SECONDS, 0.0
            except PushRefusedError:
                return False
            except OutageError:
                running = any(map(locks.is_held, self._waiting()))
                pause, waited = min(pause * 2, MAX_RETRY_SECONDS), 0 if running else waited + pause
                if waited > MAX_OUTAGE_SECONDS:
                    return False
            if self._waiting():
                sleep(pause)
        return True

    def serve(self) -> None:
        """Sends under the outbox's lock, so that one courier works at a time."""
        tries = 0
        while self._waiting() and tries < 10:
            if (lock := locks.take(outbox.lock_path(self._server.url))) is None:
                tries += 1  # it may only have been someone looking
                time.sleep(0.02)
                continue
            with os.fdopen(lock):
                if not self.work():
                    return

    def _waiting(self) -> list[Path]:
        return [path for path in outbox.entries(self._server.url) if path not in self.rejected]

    def _run(self, path: Path) -> None:
        is_last = not locks.is_held(path)  # asked first: after that, nothing more is written
        entry = sidecar.read(path, QueuedPush)
        if entry is None and path.exists():
            raise KthuluError(f"Cannot read {path}. Upgrade Kthulu, or remove the file.")
        if entry and entry.deleted_head:
            push = Push(entry.session, entry.deleted_head, session_files.machine_id(), delete=True)
            with suppress(ConflictError):  # what has that id there was never ours
                self._server.send(push)
        elif entry and (log := log_path(entry.session)).exists():
            stamp = session_files.fingerprint(log)
            if self._sent.get(entry.session) != stamp:
                self.push(entry.session)
                self._sent[entry.session] = stamp
        if is_last:
            path.unlink(missing_ok=True)

    def _push(self, log: Path, name: str) -> Receipt:
        outbox.record_server(log, self._server.url, name)  # first, so that a deletion knows of it
        return session_files.push_session(log, name, self._server.send)

    def _note(self, text: str, *, refused: bool = False) -> None:
        with suppress(OSError, KthuluError):
            outbox.set_failure(self._server.url, text, self._server.token if refused else None)


if __name__ == "__main__":
    os.nice(5)
    Courier(TeamServer(sys.argv[1], os.environ["KTHULU_PUSH_TOKEN"])).serve()
