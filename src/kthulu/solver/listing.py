"""Opens the project as a small model may see it: the text files that the path guard allows."""

from kthulu.codeintel.languages import language_of
from kthulu.config.rules import PathRules
from kthulu.protocol.errors import ToolError
from kthulu.solver.project import Project
from kthulu.workspace.files import is_read_only
from kthulu.workspace.guard import Guard
from kthulu.workspace.listing import files_under
from kthulu.workspace.text import Text, is_binary

MAX_SOURCE_BYTES, MAX_OTHER_BYTES = 1_000_000, 200_000
MAX_FILES = 5000


def open_project(guard: Guard, *, unasked: bool = False) -> Project:
    """With `unasked`, it leaves out the files that need the user's approval to be read."""
    asked = PathRules(guard.permissions.ask if unasked else (), "read", guard.bases)

    def read(name: str) -> str | None:
        try:
            if asked.covering(str(path := guard.readable(name))):
                return None
            limit = MAX_SOURCE_BYTES if language_of(name) else MAX_OTHER_BYTES
            is_plain = path.is_file() and path.stat().st_size <= limit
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
    files = sorted(files, key=lambda name: name.count("/"))[:MAX_FILES]
    # A file under two names would be edited twice.
    files = [name for name in files if not (guard.root / name).is_symlink()]
    return Project(files, read, locked)
