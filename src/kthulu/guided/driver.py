"""A guided model, with its view of the project: what the path guard lets it read."""

from kthulu.config.rules import PathRules
from kthulu.guided.model import Guided
from kthulu.guided.project import Project
from kthulu.protocol.errors import ToolError
from kthulu.protocol.model import Model
from kthulu.protocol.trial import OpenTrials
from kthulu.workspace.files import is_read_only
from kthulu.workspace.guard import Guard
from kthulu.workspace.listing import files_under
from kthulu.workspace.text import Text, is_binary

LARGEST_FILE = 200_000
MOST_FILES = 5000


def guided(model: Model, guard: Guard, trials: OpenTrials) -> Model:
    return Guided(model, lambda: project(guard), trials)


def project(guard: Guard, *, unasked: bool = False) -> Project:
    """With `unasked`, only what may be read without a question."""
    asked = PathRules(guard.permissions.ask if unasked else (), "read", guard.bases)

    def read(name: str) -> str | None:
        try:
            if asked.covering(str(path := guard.readable(name))):
                return None
            is_plain = path.is_file() and path.stat().st_size <= LARGEST_FILE
            data = path.read_bytes() if is_plain else b"\0"
        except (OSError, ToolError):
            return None
        return None if is_binary(data) else guard.masker.file(path, Text(data).content)[0]

    def locked(name: str) -> bool:
        try:
            path = guard.writable(name)
            return path.exists() and (is_read_only(path) or read(name) is None)
        except (OSError, ToolError):
            return True

    if guard.masker.search_is_due:
        guard.masker.search()
    try:
        files = files_under(guard.root, guard)
    except ToolError:  # too many to list
        files = []
    files = sorted(files, key=lambda name: name.count("/"))[:MOST_FILES]
    # A file under two names would be edited twice.
    files = [name for name in files if not (guard.root / name).is_symlink()]
    return Project(files, read, locked)
