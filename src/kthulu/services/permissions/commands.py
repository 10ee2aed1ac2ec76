"""Matches rules against a command line: one match denies it, and to allow it every part must."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from pathlib import Path

from kthulu.config.project import repo_root
from kthulu.config.rules import Rule, wildcard
from kthulu.services.permissions.rules import Rules
from kthulu.workspace import read_only
from kthulu.workspace.guard import Guard
from kthulu.workspace.shell_syntax import CommandLine, SimpleCommand, Word, parse

MAX_NESTING = 8
_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "fish", "su"}
_TRANSPARENT = {"time", "timeout", "nice", "nohup", "stdbuf"}
_WRAPPERS = _TRANSPARENT | {"sudo", "doas", "env", "command", "builtin", "exec", "xargs", "setsid"}
_WRAPPERS |= {"watch", "ionice", "flock", "busybox", "strace", "parallel", "coproc", "npx", "uvx"}
_RUNNERS = {"uv", "poetry", "pdm", "pipenv", "bundle", "conda"}
_WITH_VERBS = _RUNNERS | {"git", "npm", "pnpm", "yarn", "bun", "cargo", "go", "pip", "docker"}
_WITH_VERBS |= {"gh", "kubectl", "dotnet", "mvn", "gradle", "./gradlew", "deno", "make", "npx"}
# "Always" covers these only word for word: any other arguments are another matter altogether.
_OPEN_ENDED = _SHELLS | _WRAPPERS | {"rm", "mv", "dd", "chmod", "chown", "kill", "pkill", "find"}
_OPEN_ENDED |= {"curl", "wget", "ssh", "eval", "source", ".", "node", "ruby", "perl", "awk", "sed"}
_DESTRUCTIVE_VERBS = {"push", "reset", "clean", "checkout", "restore", "publish", "rm"}
_CHANGING = {"rm", "rmdir", "mv", "touch", "tee", "truncate", "chmod", "chown", "unlink", "shred"}


def first_match(command: str, rules: Rules, guard: Guard) -> str:
    """Returns the text of the first rule that the command matches or may match, or ""."""
    for line in _lines(command):
        if line is None:
            return _unreadable(rules)
        folders = read_only.working_folders(line, guard.root)
        read, written = list(line.reads), list(line.writes)
        for part in line.parts:
            for words in _candidate_commands(part):
                unknown = _computed(words[0]) or _reads_script_from_stdin(words, part)
                if unknown and rules.commands:
                    return _unreadable(rules)
                for text in _spellings(words):
                    if rule := next((r for r in rules.commands if _covers(r, text)), None):
                        return rule.text
                written += _changed_by(words)
            if part.words and part.texts[0] not in read_only.FILELESS_PROGRAMS:
                read += part.words[1:]
        for paths, named in ((rules.read, read + written), (rules.edit, written)):
            for path in _paths(named, folders) if paths else ():
                real = paths is rules.edit or os.path.lexists(path)
                if real and (rule := paths.covering(path, folder=os.path.isdir(path))):
                    return rule.text
    return ""


def bypassed_read_rule(command: str, rules: Rules, guard: Guard, *, hidden: bool) -> str:
    """Returns the read rule that a search would bypass. `hidden` says the sandbox hides files."""
    from kthulu.workspace.git_commands import shows_only_changes
    from kthulu.workspace.git_index import unchanged
    from kthulu.workspace.listing import tracked
    from kthulu.workspace.sandbox.layout import covered

    for line in filter(None, _lines(command)):
        folders = read_only.working_folders(line, guard.root)
        for words in (each for part in line.parts for each in _candidate_commands(part)):
            name, rest = os.path.basename(words[0].text), [word.text for word in words[1:]]
            if name == "git" and _shows_content(rest):  # history is not covered
                denied = [p for p in tracked(guard.repository) if rules.read.covering(p)]
                if denied and shows_only_changes(command, rest):
                    denied = sorted(set(denied) - unchanged(guard.repository, denied))
            elif not hidden and _recursive(name, rest):
                denied = covered(rules.read, guard.readable_roots, whole=True)
            else:
                continue
            tops = list(filter(os.path.exists, _paths(_operands(words)[1:], folders)))
            for path in denied:
                rule = rules.read.covering(path, folder=path.is_dir())
                if rule and any(map(path.is_relative_to, tops or folders)):
                    return f"{rule.text}, which this could show; name the files that you need"
    return ""


def deletes_history(command: str, guard: Guard) -> bool:
    """Returns whether the command removes `.git`, which no checkpoint could bring back."""
    git = repo_root(guard.root) / ".git"
    for line in filter(None, _lines(command) if git.is_dir() else ()):
        folders = read_only.working_folders(line, guard.root)
        for first, *rest in (each for part in line.parts for each in _candidate_commands(part)):
            if os.path.basename(first.text) == "rm":
                # After a `cd`, `.git` more likely means another repository's.
                named = set(_paths(rest, folders[-1:]))
                if named & {git, git / "objects", git / "refs", git.parent}:
                    return True
    return False


def missing_allow_rules(command: str, allow: Rules, guard: Guard) -> tuple[str, ...] | None:
    """Returns the further allow rules that the command needs, or None if no rule could do."""
    line = parse(command)
    if any(rule.what.replace("\\*", "*") == command.strip() for rule in allow.commands):
        return ()
    folders = read_only.working_folders(line, guard.root)
    whole = (_exactly(command.strip()),) if len(command) < 300 else None
    if not line.sure or not line.parts or not read_only.all_inside(line.reads, folders, guard):
        return whole
    if not all(_may_write(word, folders, allow, guard) for word in line.writes):
        return whole
    needed = []
    for part in line.parts:
        if read_only.command_only_reads(part, folders, guard):
            continue
        texts = _without_transparent(part.texts)
        if not read_only.has_safe_variables(part):
            texts = [*part.variables, *texts]
        if not any(_covers(rule, _joined(texts)) for rule in allow.commands):
            if not (stem := _stem(texts) if read_only.has_safe_variables(part) else ""):
                return whole
            needed.append(f"Bash({stem} *)")
    return tuple(dict.fromkeys(needed))


def _covers(rule: Rule, text: str) -> bool:
    """Returns whether the rule matches: `ls:*` and `ls *` cover `ls -l`, and not `lsof`."""
    pattern = " ".join(rule.what.split()) or "*"
    if pattern.endswith(":*"):
        stem = pattern[:-2].rstrip()
        return any(wildcard(each, text) for each in (stem, f"{stem} *", f"{stem}:*"))
    return wildcard(pattern, text) or (pattern.endswith(" *") and wildcard(pattern[:-2], text))


def _lines(command: str) -> Iterator[CommandLine | None]:
    """Yields the line and those inside its `sh -c` or `eval`, then None if they nest too deep."""
    seen, level = {"", command}, [command]
    for _ in range(MAX_NESTING + 1):
        lines = list(map(parse, level))
        yield from lines
        inner = dict.fromkeys(each for line in lines for each in _inside(line))
        level = [each for each in inner if each not in seen]
        seen.update(level)
    if level:
        yield None


def _inside(line: CommandLine) -> Iterator[str]:
    for part in line.parts:
        for first, *rest in ([word.text for word in words] for words in _candidate_commands(part)):
            name = os.path.basename(first)
            if name in ("eval", "watch"):
                yield " ".join(rest)
            elif name in (*_SHELLS, "trap", "flock", "env"):
                yield from (*(each for each in rest if each[:1] != "-"), part.input or "")
                # A line that was read roughly has lost the quotes that made these one word.
                yield " ".join(dropwhile(lambda each: each.startswith(("-", "<")), rest))


def _candidate_commands(part: SimpleCommand) -> Iterator[Sequence[Word]]:
    """Yields each suffix of the words that may be the real command behind a wrapper."""
    words, texts = part.words, part.texts
    if words:
        yield words
        name = os.path.basename(texts[0])
        runs = name in _RUNNERS and texts[1:2] in (["run"], ["exec"])
        start = 2 if name in ("timeout", "flock") else 1  # later, `$X` is likely an argument
        for at in range(1, min(len(words), 64)):
            wrapped = (name in _WRAPPERS or runs) and (at == start or not _computed(words[at]))
            if wrapped or re.fullmatch(r"-(exec|ok)(dir)?", texts[at - 1]):
                yield words[at:]


def _operands(words: Sequence[Word]) -> list[Word]:
    return [word for word in words[1:] if not word.text.startswith("-")]


def _paths(words: Sequence[Word], folders: Sequence[Path]) -> Iterator[Path]:
    return (path for word in words for path in read_only.named_paths(word, folders))


def _spellings(words: Sequence[Word]) -> Iterator[str]:
    first, *rest = (word.text for word in words)
    name = os.path.basename(first)
    yield from (" ".join([first, *rest]), " ".join([name, *rest]), _joined([name, *rest]))
    if name in _WITH_VERBS:  # `git -C x push` is `git push`
        while rest and rest[0].startswith("-"):
            valued = re.fullmatch(r"-[Ccn]|--(git-dir|work-tree|prefix|context)", rest[0])
            rest = rest[2 if valued else 1 :]
        yield " ".join([name, *rest])


def _computed(word: Word) -> bool:
    """Returns whether a program's name is unknown: `$PYTHON` is, and `$HOME/bin/x` is not."""
    name = word.text.rpartition("/")[2]
    literal = "/" in word.text and re.fullmatch(r"[\w.+-]+", name)
    return (not word.known or word.glob) and not literal and not re.match(r"\w+=", word.text)


def _reads_script_from_stdin(words: Sequence[Word], part: SimpleCommand) -> bool:
    shell = os.path.basename(words[0].text) in _SHELLS and part.input is None
    return shell and all(re.fullmatch(r"-\w*", word.text) for word in words[1:])


def _unreadable(rules: Rules) -> str:
    first = next(iter(rules.commands), None)
    return f"{first.text}, and what this runs cannot be read from it; write it out" if first else ""


def _changed_by(words: Sequence[Word]) -> Sequence[Word]:
    name = os.path.basename(words[0].text)
    in_place = name in ("sed", "perl") and any(re.match(r"-\w*i|--in-p", w.text) for w in words)
    if name in ("cp", "ln", "install"):
        return _operands(words)[-1:]
    return _operands(words) if name in _CHANGING or in_place else ()


def _recursive(name: str, arguments: list[str]) -> bool:
    flag = r"-\w*[rR]|--(recursive|dereference-rec|directories)"
    deep = any(re.match(flag, each) for each in arguments)
    return name in ("rg", "ag", "ack") or (name in ("grep", "egrep", "fgrep", "diff") and deep)


def _shows_content(arguments: list[str]) -> bool:
    patch = any(re.match(r"-[puUL]|--(patch|cc|unified|word-diff)", each) for each in arguments)
    brief = any(re.match(r"--(\w*stat|name-|quiet|no-patch)", each) for each in arguments)
    content = {"show", "diff", "grep", "cat-file", "archive", "format-patch"} & set(arguments)
    return bool((content and not brief) or (patch and (content or "log" in arguments)))


def _may_write(word: Word, folders: Sequence[Path], allow: Rules, guard: Guard) -> bool:
    if word.text in read_only.NULL_DEVICES:
        return True
    anywhere = any(rule.tool in ("edit", "write") and not rule.what for rule in allow.all)
    paths = (Path(os.path.realpath(f / os.path.expanduser(word.text))) for f in folders)
    allowed = (guard.within(path) and (anywhere or allow.edit.covering(path)) for path in paths)
    return word.known and not word.glob and all(allowed)


def _without_transparent(texts: list[str]) -> list[str]:
    while len(texts) > 1 and texts[0] in _TRANSPARENT:
        at = next((n for n, t in enumerate(texts) if n and not re.match(r"[-\d]", t)), len(texts))
        texts = texts[at:]
    return texts


def _stem(texts: list[str]) -> str:
    """Returns the program and its verb, as `npm run build`, or "" if that allows too much."""
    if not texts:
        return ""
    name, second = os.path.basename(texts[0]), "".join(texts[1:2])
    length = 1
    if re.fullmatch(r"python[\d.]*", name):
        length = 3 if second == "-m" else 2
    elif texts[0] in _WITH_VERBS:
        length = 3 if second in ("run", "exec", "compose") else 2
    elif name in _OPEN_ENDED:
        return ""
    stem = texts[:length]
    plain = all(re.fullmatch(r"[\w./:@+-]+", each) for each in stem) and stem[-1][0] != "-"
    fit = len(stem) == length and plain and not (length > 1 and second in _DESTRUCTIVE_VERBS)
    return " ".join(stem) if fit else ""


def _joined(texts: Sequence[str]) -> str:
    """Joins words, quoting any with a space so that it cannot pass for two."""
    return " ".join(shlex.quote(each) if " " in each or not each else each for each in texts)


def _exactly(command: str) -> str:
    return "Bash({})".format(command.replace("*", "\\*"))
