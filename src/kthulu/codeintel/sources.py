"""Decides which files are worth indexing, and reads their text."""

import os
import re
from pathlib import Path

from kthulu.codeintel.languages import language_of
from kthulu.codeintel.symbols import MAX_SOURCE_SIZE
from kthulu.workspace.files import read_text

MAX_PROSE_BYTES = 200_000
"""A larger file without a grammar is taken to be data."""
MAX_AVERAGE_LINE = 400
_GENERATED = re.compile(
    r"(?:^|/)(?:node_modules|site-packages)/|[.-]lock(?:\.json|\.yaml)?$|[\0-\x1f\ud800-\udfff]"
    r"|\.(?:min\.js|min\.css|map|sum|svg|png|jpe?g|gif|ico|pdf|woff2?|pyc|so|o|zip|gz|csv|log)$"
)
_SECONDARY = re.compile(
    r"(?:^|[/_.-])(?:tests?|specs?|testdata|fixtures|mocks?|examples?|vendor(?:ed)?|third_party"
    r"|generated|pb2?|conftest)(?:[/_.-])|[a-z]Tests?\."
)
_PACKAGE_FILES = ("__init__", "index", "mod", "lib")
_IMPORT = re.compile(
    r"^[ \t]*(?:(?:pub |export |\} )?(?:from|import|use|using|mod|require\w*|#include)\b"
    r"|(?:const|var|let) .{0,200}require\(|\"[\w./-]+\"$).{0,200}",
    re.MULTILINE,
)


def worth_indexing(name: str) -> bool:
    return not _GENERATED.search(name)


def is_secondary(name: str) -> bool:
    """Tell whether a file is a test, example or vendored code, which tasks seldom concern."""
    return bool(_SECONDARY.search(name))


def module_of(name: str) -> str:
    """Return the word by which other files import this one."""
    folder, _, file = name.rpartition("/")
    stem = file.partition(".")[0]
    by_folder = stem in _PACKAGE_FILES or file.endswith(".go")
    return (folder.rpartition("/")[2] if by_folder else stem).replace("-", "_")


def imported(text: str) -> set[str]:
    """Collect every word on the lines that import something."""
    return set(re.findall(r"\w+", " ".join(_IMPORT.findall(text)).replace("-", "_")))


def stamp(root: str, name: str) -> tuple[str, int]:
    """Return a value that changes whenever the file does, and the file's size."""
    try:
        found = os.lstat(f"{root}/{name}")
    except OSError:
        return "", 0
    return f"{found.st_mtime_ns} {found.st_ctime_ns} {found.st_size}", found.st_size


def max_size(name: str) -> int:
    """Return the size beyond which this file counts as empty."""
    return MAX_SOURCE_SIZE if language_of(name) else MAX_PROSE_BYTES


def text_of(root: str, name: str) -> str:
    """Read a file without following links, or return "" if it is binary, minified or gone."""
    path = os.path.join(root, name)
    text = (os.path.realpath(path) == path and read_text(Path(path), max_size(name))) or ""
    return text if len(text) <= MAX_AVERAGE_LINE * (text.count("\n") + 10) else ""
