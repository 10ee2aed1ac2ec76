"""Recognises read-only commands. They run without a question, on a read-only project."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from kthulu.workspace.guard import Guard
from kthulu.workspace.shell_syntax import CommandLine, SimpleCommand, Word

MAX_MATCHES = 10_000
NULL_DEVICES = ("/dev/null", "/dev/stdout", "/dev/stderr")
FILELESS_PROGRAMS = """
    echo pwd true false whoami id uname nproc which type tr basename dirname seq printf date
""".split()  # noqa: SIM905
_READ_ONLY_PROGRAMS = """
    cat head tail wc ls stat du df cut nl tac rev od diff cmp comm paste column realpath readlink
    jq strings grep egrep fgrep md5sum sha1sum sha256sum cd
""".split()  # noqa: SIM905
_READ_ONLY_PROGRAMS += FILELESS_PROGRAMS
# An argument like this makes the program write or run something. GNU takes any unique prefix.
_UNSAFE_ARGUMENTS = {
    "find": r"-(exec|ok|delete|fprint|fls|files0)",
    "rg": r"--(pre|hostname-bin|search-zip)|-\w*z",
    "sort": r"--(o|co|files0|te)|-\w*[oT]",
    "tree": r"-\w*[oR]",
    "file": r"--c|-\w*C",
    "printf": r"-v",
    "date": r"--[sf]|-\w*[sf]|\d",
}
PROGRAMS = {*_READ_ONLY_PROGRAMS, *_UNSAFE_ARGUMENTS, "uniq", "sed", "git"}
"""A command may count as read-only if it runs only these."""
_READ_ONLY_GIT = """
    status log diff show blame grep shortlog describe rev-parse rev-list ls-files ls-tree cat-file
    merge-base show-ref check-ignore
""".split()  # noqa: SIM905
_GIT_LISTS = (
    r"(branch|tag|remote)( (-[arvl]+|--(all|list|remotes|verbose|show-current|merged|no-merged)))*"
    r"|(stash|worktree) list|reflog"
)
_SED_PRINTS = r"((\d+|\$|/[\w .:=()^*-]*/)(,(\+?\d+|\$|/[\w .:=()^*-]*/))?[pq];?)+"
_HARMLESS_VARIABLES = r"(CI|LANG|LC_\w+|TZ|NO_COLOR|FORCE_COLOR|NODE_ENV|RUST_(LOG|BACKTRACE))="


def only_reads(line: CommandLine, guard: Guard) -> bool:
    """Return whether the line changes nothing and names nothing outside the project."""
    if not line.plain or not line.parts or any(w.text not in NULL_DEVICES for w in line.writes):
        return False
    folders = working_folders(line, guard.root)
    return all_inside(line.reads, folders, guard) and all(
        command_only_reads(part, folders, guard) for part in line.parts
    )


def command_only_reads(part: SimpleCommand, folders: Sequence[Path], guard: Guard) -> bool:
    if not part.words or not all(word.known for word in part.words) or not has_safe_variables(part):
        return False
    name, *arguments = part.texts
    if name not in _READ_ONLY_PROGRAMS or name in _UNSAFE_ARGUMENTS:
        # A glob could expand to a file named like an option.
        found = (n for w in part.words if w.glob for f in folders for n in expand_glob(w.text, f))
        arguments += (name for name in found if name.startswith("-"))
    if not _reads(name, arguments):
        return False
    return name in FILELESS_PROGRAMS or all_inside(part.words[1:], folders, guard)


def only_sets_up_shell(part: SimpleCommand) -> bool:
    """Return whether it only sets variables or options, which can change what runs after it."""
    return not part.words or part.texts[0] in ("set", "export", "unset")


def has_safe_variables(part: SimpleCommand) -> bool:
    """Return whether no variable that it sets changes what runs, as PATH or LD_PRELOAD would."""
    return all(re.match(_HARMLESS_VARIABLES, each) for each in part.variables)


def working_folders(line: CommandLine, root: Path) -> list[Path]:
    """Return every folder that the line may be in at some point."""
    folders = [root]
    for name, *rest in (part.texts for part in line.parts if part.words):
        if name in ("cd", "pushd") or (name, *rest[:1]) == ("git", "-C"):
            to = os.path.expanduser(next((each for each in rest if each[:1] != "-"), "~"))
            folders = list(dict.fromkeys([*folders, *(f / to for f in folders)]))[:64]
    return folders


def named_paths(word: Word, folders: Sequence[Path]) -> Iterator[Path]:
    """Yield the paths that a word may mean, each as written and with its links resolved."""
    text = re.sub(r"^\$\{?HOME\b\}?", "~", re.sub(r"^\$\{?PWD\b\}?", ".", word.text))
    # Also `--file=x`, `-fx` and `HEAD:x`.
    texts = {text, text.partition("=")[2], text.partition(":")[2], re.sub(r"^-\w", "", text)}
    for each in (os.path.expanduser(t) for t in texts if 0 < len(t) < 4096):
        for folder in folders:
            for name in [each, *(expand_glob(each, folder) if word.glob else ())]:
                yield Path(os.path.normpath(folder / name))
                yield Path(os.path.realpath(folder / name))


def all_inside(words: Sequence[Word], folders: Sequence[Path], guard: Guard) -> bool:
    paths = (
        p for word in words if word.text not in NULL_DEVICES for p in named_paths(word, folders)
    )
    # What does not exist is a pattern, such as grep's "/api/", or an error.
    existing = (path for path in paths if os.path.lexists(path) or path.parts[1:2] == ("dev",))
    return all(word.known for word in words) and all(map(guard.within, existing))


def expand_glob(pattern: str, folder: Path) -> list[str]:
    """Expand a glob as the shell does. Past the limit, return the folders reached so far."""
    found, looked = [""], 0
    for piece in filter(None, re.split(r"(?<=/)", re.sub(r"\*+", "*", pattern))):
        looked += len(found) * glob.has_magic(piece)
        if looked > MAX_MATCHES:
            break
        deeper = (at + name for at in found for name in glob.iglob(piece, root_dir=folder / at))
        found = list(islice(deeper, MAX_MATCHES))
    return found


def _reads(name: str, arguments: list[str]) -> bool:
    if name in _UNSAFE_ARGUMENTS:
        return not any(re.match(_UNSAFE_ARGUMENTS[name], each) for each in arguments)
    options = [each for each in arguments if each.startswith("-")]
    others = [each for each in arguments if each not in options]
    match name:
        case "cd":
            return len(arguments) == 1 and not options
        case "uniq":  # a second file is written
            return len(others) <= 1 and "-" not in options and "--" not in options
        case "sed":
            return options == ["-n"] and bool(others and re.fullmatch(_SED_PRINTS, others[0]))
        case "git":
            return _git_reads(arguments)
    return name in _READ_ONLY_PROGRAMS


def _git_reads(arguments: list[str]) -> bool:
    while arguments[:1] in (["--no-pager"], ["-C"]):
        arguments = arguments[1 + (arguments[0] == "-C") :]
    if arguments and arguments[0] in _READ_ONLY_GIT:
        return not any(re.match(r"--(ou|op|ext-|textc|filters)|-\w*O", a) for a in arguments)
    return bool(re.fullmatch(_GIT_LISTS, " ".join(arguments)))
