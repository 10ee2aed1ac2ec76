"""Defines the options of `kthulu serve`, which all workers share."""

import hmac
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, field

from kthulu.config.home import home
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import one_line
from kthulu.runtime.http_errors import HttpError

HOW_TO_ALLOW = "Start `kthulu serve` with --folder, or add to folders under [service]."
_BROAD = ("/home", "/Users", "/etc", "/usr", "/var", "/opt", "/srv", "/mnt", "/media", "/tmp")


class ServeOptions(Struct, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    folders: tuple[str, ...] = ()
    """Symbolic links in these paths are resolved."""
    model: str | None = None
    base_url: str | None = None
    name: str = field(default_factory=lambda: os.urandom(8).hex())
    """The name lets the service notice a request that it sent to itself."""

    def allows(self, resolved: Path) -> bool:
        return any(map(resolved.is_relative_to, self.folders))

    def folder(self, written: str) -> Path:
        """Resolves a session's folder, relative to the first allowed one, or refuses it."""
        if not self.folders:
            raise HttpError(403, f"Sessions may not start in any folder. {HOW_TO_ALLOW}")
        try:
            path = Path(os.path.realpath(Path(self.folders[0], os.path.expanduser(written))))
        except ValueError:
            raise UsageError("That is not a folder's name. Correct it.") from None
        if not self.allows(path):
            text = f"Sessions may not work in {one_line(written, 200)}."
            raise HttpError(403, f"{text} {HOW_TO_ALLOW}")
        if not os.path.isdir(path):
            raise UsageError(f"{one_line(str(path), 200)} is not a folder. Name a project's.")
        return path


def push_token(token: str) -> str:
    """Derives the token for teammates, which opens only the push route."""
    return f"push-{hmac.new(token.encode(), b'kthulu push 1', 'sha256').hexdigest()}"


def allowed_folders(named: Sequence[str], here: Path) -> tuple[str, ...]:
    """Returns the named folders, or `here` if none is named and it is not too broad."""
    paths = [Path(os.path.realpath(here / os.path.expanduser(each))) for each in named]
    for path in paths:
        if not os.path.isdir(path):
            raise UsageError(f"{path} is not a folder. Correct --folder, or service.folders.")
    if not paths and not _is_broad(here):
        paths = [here]
    return tuple(dict.fromkeys(map(str, paths)))


def _is_broad(folder: Path) -> bool:
    broad = (Path.home(), tempfile.gettempdir(), *_BROAD)
    holds_one = any(Path(each).resolve().is_relative_to(folder) for each in broad)
    return holds_one or folder.is_relative_to(home().resolve())
