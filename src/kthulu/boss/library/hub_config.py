"""What the hub's own tools have set up on this machine: address, token and downloaded files."""

import os
from pathlib import Path

from kthulu.workspace.files import read_text


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def offline() -> bool:
    return _is_set("HF_HUB_OFFLINE")


def token() -> str:
    if _is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return ""
    given = _variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN").strip()
    return given or _line(_path("HF_TOKEN_PATH") or _home() / "token")


def snapshot(repository: str) -> Path | None:
    """Return the folder with the repository's files that the hub's own tools have fetched."""
    cache = _path("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or _home() / "hub"
    folder = cache / f"models--{repository.replace('/', '--')}"
    revision = _line(folder / "refs" / "main")
    return folder / "snapshots" / revision if revision else None


def _home() -> Path:
    return _path("HF_HOME") or (_path("XDG_CACHE_HOME") or Path.home() / ".cache") / "huggingface"


def _variable(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def _is_set(name: str) -> bool:
    return _variable(name).lower() in ("1", "true", "yes", "on")


def _path(*names: str) -> Path | None:
    written = _variable(*names)
    return Path(os.path.expandvars(os.path.expanduser(written))) if written else None


def _line(path: Path) -> str:
    return (read_text(path, 1 << 20) or "").strip()
