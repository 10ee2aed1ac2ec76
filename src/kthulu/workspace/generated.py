"""The folders that tools generate, which a search of a project's files skips."""

import os

CACHE_FOLDERS = frozenset(("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"))
PACKAGE_FOLDERS = frozenset(("node_modules", ".venv", ".tox"))
SKIPPED_FOLDERS = frozenset((".git", ".hg", ".svn", *PACKAGE_FOLDERS, *CACHE_FOLDERS))


def holds_packages(folder: str | os.PathLike[str]) -> bool:
    """Return whether a folder is a virtual environment, by any name, or a `node_modules`."""
    is_venv = os.path.isfile(os.path.join(folder, "pyvenv.cfg"))
    return is_venv or os.path.basename(folder) == "node_modules"
