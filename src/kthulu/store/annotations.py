"""Stores a session's rating and its undone turns, each in a file beside its log."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import well_formed
from kthulu.store import outbox, sessions, sidecar
from kthulu.store.records import Marks, Rating


def read(log: Path) -> Marks:
    return Marks(sidecar.read(sidecar.path_for(log, "rating"), Rating), _undone(log))


def rate(log: Path, rating: Rating) -> Rating:
    rating = timestamped(rating, read(log).rating)
    sidecar.write(sidecar.path_for(log, "rating"), rating)
    outbox.enqueue_update(log)
    return rating


def timestamped(rating: Rating, before: Rating | None) -> Rating:
    """Dates a rating now, or just after the one before if another clock was ahead."""
    now = max(time.time(), before.time + 0.001 if before else 0)
    return replace(rating, comment=well_formed(rating.comment), time=now)


def merge(stored: Marks, pushed: Marks | None) -> Marks:
    """Keeps the later rating, and the pushed undos since only their machine can undo."""
    if pushed is None:
        return stored
    ratings = filter(None, (stored.rating, pushed.rating))
    return Marks(max(ratings, key=lambda each: each.time, default=None), pushed.undone)


def set_undone(session: str, prompt: int, undone: bool) -> None:
    """Records an undo or a redo with the session, because checkpoints are pruned."""
    log = sessions.log_path(session)
    with suppress(OSError, KthuluError):  # the files are back all the same
        if log.exists():
            others = set(_undone(log)) - {prompt}
            prompts = others | {prompt} if undone else others
            sidecar.write(sidecar.path_for(log, "undone"), sorted(prompts))
            outbox.enqueue_update(log)


def _undone(log: Path) -> list[int]:
    return sidecar.read(sidecar.path_for(log, "undone"), list[int]) or []
