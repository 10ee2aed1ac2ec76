"""Reads from a command line's text what it asks of git."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence

from kthulu.workspace import read_only
from kthulu.workspace.guard import Guard
from kthulu.workspace.shell_syntax import parse

_RECORDING = {"status", "diff", "add", "commit", "log", "branch"}
_EVERYDAY = _RECORDING | {"stash", "checkout", "switch", "restore", "reset", "merge", "rebase"}
_EVERYDAY |= {"pull", "push", "fetch", "cherry-pick", "revert"}
_HARMLESS = r"(echo|cd)\b.*|true|pwd|cat|(head|tail|wc)( -\w+| \d+)*"
_RUNS_OR_READS = r"--(no-ind|ex|upload|receive|pathspec-f)|-\w*x$"
_PLAIN_DIFF = r"HEAD|--(cached|staged|no-color|word-diff|unified=\d+|patch|)|-(U\d+|[pwb])"


def git_calls(command: str) -> Iterator[list[str]]:
    """Yield the arguments of each git command in a line, from its verb on."""
    for part in parse(command).parts if "git" in command else ():
        if part.words and os.path.basename(part.texts[0]) == "git":
            rest = part.texts[1:]
            while rest and rest[0].startswith("-"):
                rest = rest[2 if rest[0] in ("-c", "-C") else 1 :]
            yield from filter(None, [rest])


def commits(command: str) -> bool:
    return "commit" in command and any(verb == "commit" for verb, *_ in git_calls(command))


def changes_before_commit(command: str, guard: Guard, is_harmless: Callable[[str], bool]) -> bool:
    """Return whether a line runs, ahead of its commit, what may change the project's files.

    Git does not count, nor a simple command for which `is_harmless` holds.
    """
    line = parse(command)
    folders = read_only.working_folders(line, guard.root)
    may_change = any(word.text not in read_only.NULL_DEVICES for word in line.writes)
    for part in (each for each in line.parts if not read_only.only_sets_up_shell(each)):
        text = shlex.join(part.texts).removeprefix("xargs ")
        if commits(text):
            return may_change
        is_known = any(git_calls(text)) or is_harmless(text)
        may_change |= not (is_known or read_only.command_only_reads(part, folders, guard))
    return False


def stages_all(command: str) -> bool:
    for verb, *rest in git_calls(command):
        wide = {
            "commit": r"--all|-[a-ln-z]*a\w*|\.",
            "add": r"--(all|update)|-\w*[Au]\w*|[.*]|[.:]/",
        }
        chooses = any(word.startswith((":!", ":^", ":(exclude")) for word in rest)
        if verb in wide and not chooses and any(re.fullmatch(wide[verb], each) for each in rest):
            return True
    return False


def is_everyday(command: str, verbs: Collection[str] = _EVERYDAY) -> bool:
    """Return whether the line runs only git, in ways that print no unchanged file."""
    line = parse(command)
    if "git" not in command or not line.plain or not line.sure or line.reads:
        return False
    for part in line.parts:
        if part.variables or any(word.glob or not word.known for word in part.words):
            return False
        words = [word for word in part.texts if word != "--no-pager"]
        if words[:1] == ["git"] and words[1:2] and words[1] in verbs:
            if any(re.match(_RUNS_OR_READS, word) for word in words):
                return False
        elif not re.fullmatch(_HARMLESS, " ".join(words)):
            return False
    return True


def shows_only_changes(command: str, arguments: Sequence[str]) -> bool:
    """Return whether these git arguments compare nothing older than the last commit."""
    verb, *rest = [word for word in arguments if word != "--no-pager"] or [""]
    plain = all(re.fullmatch(_PLAIN_DIFF, word) or word == "." for word in rest)
    return verb == "diff" and plain and is_everyday(command, _RECORDING)
