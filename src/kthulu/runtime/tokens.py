"""The token that Kthulu's HTTP services ask for."""

import os
from contextlib import suppress
from pathlib import Path

from kthulu.config.home import home, write_private
from kthulu.protocol.errors import UsageError

VARIABLE = "KTHULU_API_TOKEN"


def token_file() -> Path:
    return home() / "token"


def api_token() -> str:
    return token_from(VARIABLE, token_file())


def token_from(variable: str, path: Path) -> str:
    """Return the token in the variable, or else in the file, which is made on first use."""
    if token := os.environ.get(variable, "").strip():
        return _usable(token, variable)
    if not path.exists():
        mine = path.with_name(f"token.{os.getpid()}")
        write_private(mine, f"{os.urandom(32).hex()}\n".encode())
        with suppress(FileExistsError):  # of two that start together, the first wins
            os.link(mine, path)
        mine.unlink()
    return _usable(path.read_text("utf-8-sig", "replace").strip(), str(path))


def _usable(token: str, source: str) -> str:
    if not (token and token.isascii() and token.isprintable()):
        raise UsageError(f"{source} must be one line of ASCII. Correct it, or remove it.")
    return token
