"""Names, lists and finds the session logs."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kthulu.config.home import home, write_private
from kthulu.config.project import repo_root
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Queued, SessionStart, Setup, UserMessage
from kthulu.protocol.model import MCP_CLIENT
from kthulu.store.log import parse


class SessionListing(Struct, frozen=True):
    id: str
    cwd: str
    model: str
    prompt: str
    """This is the session's first prompt."""
    updated: float


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


def log_path(session_id: str) -> Path:
    return home() / "sessions" / f"{session_id}.jsonl"


def fork(session_id: str) -> str:
    """Copies a session's log to a new session, and returns the new id."""
    path, id = log_path(session_id), new_id()
    lines = []
    with suppress(FileNotFoundError), path.open("rb") as file:
        lines = file.readlines()
    start = next(parse(lines[:1], path), None)
    if not isinstance(start, SessionStart):
        raise UsageError("There is nothing to fork yet. Send a prompt first.")
    inherited = max(event.seq for event in parse(lines, path))
    start = replace(start, session_id=id, forked_from=session_id, inherited=inherited)
    write_private(log_path(id), b"".join([encoded(start), b"\n", *lines[1:]]))
    return id


def project_of(folder: str) -> str:
    """Returns the repository that a folder of this machine is in, or else the folder."""
    if not (os.path.isabs(folder) and os.path.isdir(folder)):
        return folder
    root = repo_root(Path(folder))
    return folder if root == Path.home() else str(root)  # one for dotfiles holds every folder


def title_mark(start: SessionStart) -> str:
    """Returns what sets a fork apart in a list, where it has its original's first prompt."""
    return "(fork) " if start.forked_from else ""


def child_log_path(parent: Path, child_id: str) -> Path:
    """Places a sub-agent's log beneath its parent's, where no listing looks."""
    return parent.with_suffix("") / "agents" / f"{child_id}.jsonl"


def database_path() -> Path:
    return home() / "flight.sqlite"


def database_url() -> str:
    """Returns the URL of the database in which `kthulu serve` indexes the logs."""
    return os.environ.get("KTHULU_DATABASE_URL", "").strip() or f"sqlite:///{database_path()}"


def listings(folder: Path | None = None) -> Iterator[SessionListing]:
    """Yields the latest sessions first, reading only the opening lines of each log."""
    for updated, path in _logs():
        listing = _listing(path, updated)
        if listing and (folder is None or listing.cwd == str(folder)):
            yield listing


def latest(folder: Path) -> str:
    """Returns the id of the session that `--continue` resumes."""
    if listing := next((each for each in listings(folder) if each.model != MCP_CLIENT), None):
        return listing.id
    raise KthuluError(
        f"There is no session to continue in {folder}. `kthulu sessions --all` lists the others."
    )


def find(wanted: str) -> str:
    """Returns the one id that is, starts with or ends with `wanted`."""
    wanted = wanted.strip().lower()
    if "/" not in wanted and os.path.isfile(log_path(wanted)):
        return wanted
    ids = [path.stem for _, path in _logs()]
    found = [each for each in ids if wanted and (each.startswith(wanted) or each.endswith(wanted))]
    if len(found) == 1:
        return found[0]
    problem = f"{len(found)} sessions match" if found else "No session matches"
    raise UsageError(f"{problem} {wanted!r}. `kthulu sessions --all` lists their ids.")


def _logs() -> list[tuple[float, Path]]:
    logs = [path for path in (home() / "sessions").glob("*.jsonl") if path.is_file()]
    return sorted(((path.stat().st_mtime, path) for path in logs), reverse=True)


def _listing(path: Path, updated: float) -> SessionListing | None:
    cwd = model = mark = unsent = ""
    try:
        with path.open("rb") as lines:
            for event in parse(lines, path):
                if isinstance(event, SessionStart):
                    cwd, mark = event.cwd, title_mark(event)
                elif isinstance(event, Setup):
                    model = event.profile.name
                elif isinstance(event, Queued):
                    unsent = unsent or event.text
                elif isinstance(event, UserMessage):
                    return SessionListing(path.stem, cwd, model, mark + event.text, updated)
    except (OSError, KthuluError):
        return None
    return SessionListing(path.stem, cwd, model, unsent, updated) if cwd else None
