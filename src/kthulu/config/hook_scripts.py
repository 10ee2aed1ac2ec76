"""Finds the project files that hooks run, which a model could edit to escape the sandbox."""

import hashlib
import os
import re
import shlex
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path

PROJECT_DIR = r"\$(?:\{(?:CLAUDE|KTHULU)_PROJECT_DIR\}|(?:CLAUDE|KTHULU)_PROJECT_DIR\b)"
MAX_HOOK_FILES = 500
_SCRIPT = re.compile(r".+\.(?:sh|bash|zsh|fish|py|[cm]?[jt]s|rb|pl|php|lua|jq|awk)")
_INTERPRETER = re.compile(
    r"(?:.*/)?(?:(?:ba|z|da|fi)?sh|source|\.|python[\d.]*|node|bun|deno|tsx|ts-node|ruby|perl|php"
    r"|lua|run)"
)
_BEFORE_A_PROGRAM = re.compile(
    r"|[;&|(){!]+|\w+=.*|[\d.]+[sm]?|if|then|else|elif|do|while|exec|env|nohup|time|xargs|command"
)


def scripts(command: str, folder: Path) -> list[Path]:
    """List the scripts that a command runs, existing or not, but not files that it only reads."""
    try:
        lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        words = list(lexer)
    except ValueError:
        words = command.split()
    found: list[Path] = []
    previous = ""  # the last word that is no option
    for word in (each for each in words if not each.startswith("-")):
        written = re.sub(PROJECT_DIR + r"|^\$PWD\b", ".", word)
        path = Path(os.path.normpath(folder / os.path.expanduser(written)))
        runs = _INTERPRETER.fullmatch(previous) or (
            "/" in word and _BEFORE_A_PROGRAM.fullmatch(previous)
        )
        in_project = "\0" not in word and path.is_relative_to(folder)
        if runs and in_project and (os.path.isfile(path) or _SCRIPT.fullmatch(path.name)):
            found.append(path)
        previous = word
    if re.search(r"(?<!~/)(?<!HOME/)\.claude/hooks", command):
        hook_files = chain(*(folder.glob(f".claude/hooks/{depth}") for depth in ("*", "*/*")))
        found += sorted(p for p in islice(hook_files, MAX_HOOK_FILES) if _SCRIPT.fullmatch(p.name))
    return list(dict.fromkeys(found))


def fingerprint(path: Path) -> str:
    """Hash a file, or return an empty string if it cannot be read."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return ""


def pinned(hooks: object, folder: Path) -> dict[str, str]:
    """Map each script that the hooks run to its hash, so that trust covers its content."""
    commands = strings_in(hooks, skipping=("prompt", "protect", "matcher", "if"))
    paths = (path for command in commands for path in scripts(command, folder))
    found = {str(path.relative_to(folder)): fingerprint(path) for path in dict.fromkeys(paths)}
    return {name: digest for name, digest in found.items() if digest}


def strings_in(value: object, skipping: Collection[str]) -> Iterator[str]:
    """Yield the strings in nested tables and lists, except under the keys in `skipping`."""
    queue = [value]
    for each in queue:
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict):
            queue += (inner for key, inner in each.items() if key.strip().lower() not in skipping)
        elif isinstance(each, list):
            queue += each
