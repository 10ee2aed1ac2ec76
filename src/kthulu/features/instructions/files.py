"""Finds instruction files and follows their imports. A file is read again only once it changes."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from glob import glob
from pathlib import Path

from msgspec import Struct

from kthulu.config.front_matter import Document
from kthulu.config.home import home
from kthulu.config.project import folders_to_repo_root, read_text
from kthulu.config.rules import PathRules
from kthulu.config.search_path import SearchFolder, claude_home, markdown_files, search_folders
from kthulu.protocol.errors import UsageError
from kthulu.workspace.prompt_files import PromptFilePolicy

MAX_IMPORT_DEPTH, MAX_FILES, MAX_PATTERNS = 4, 200, 256
NAMES = (
    *("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", ".kthulu/AGENTS.md"),
    *("AGENTS.local.md", "CLAUDE.local.md"),
)
_LINK_AS_TEXT = re.compile(r"[^\s@]+\.md")
"""Git checks a link out like this where it cannot make one, as on Windows."""
_CODE = (
    r"^[ \t>]*(?:[-*+] +|\d+\. +)?(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+).*?"
    r"(?:^[ \t>]*(?P=fence)|\Z)"
    r"|(?<!`)(?P<span>`{1,9}+)(?:(?!\n\n).){1,1000}?(?P=span)"
)
_COMMENT = r"(?P<comment>^[ \t]*<!--(?>(?:(?!-->|<!--).)*)-->[ \t]*$\n?)"
_IMPORT = r"""(?<![^\s(\[*_])@(?:"(?P<quoted>[^"\n]{1,1024})"|(?P<bare>(?:\\ |\S){1,1024}))"""


class InstructionFile(Struct, frozen=True):
    path: Path
    real: Path
    repository: Path | None
    """This is the repository that names the file, or None if it is the user's."""
    text: str
    imports: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    """A rule with patterns applies only once a file that matches one is touched."""
    unsupported: tuple[str, ...] = ()


class InstructionFiles:
    def __init__(self, file_policy: PromptFilePolicy) -> None:
        self._file_policy, self._root = file_policy, file_policy.guard.root
        self._chain = folders_to_repo_root(self._root)
        self._cache: dict[Path, tuple[object, InstructionFile]] = {}
        self.waiting: dict[InstructionFile, PathRules] = {}
        """These are the rules with `paths`, as of the last call of `always_applying`."""
        self.problems: dict[str, None] = {}
        """These are all the problems met so far, in order."""

    def always_applying(self) -> list[InstructionFile]:
        """Returns the user's files, and then the project's from its root down."""
        paths = (claude_home() / "CLAUDE.md", home() / "AGENTS.md")
        rules, self.waiting = search_folders(self._root, "rules")[::-1], {}
        found = [self._read(path, None) for path in paths]
        found += (file for place in rules if not place.repository for file in self._rules(place))
        for folder in reversed(self._chain):
            found += self._named(folder, self._chain[-1], any_case=True)
            here = (p for p in rules if p.repository and p.path.parents[1] == folder)
            found += (file for place in here for file in self._rules(place))
        if self._file_policy.origin != self._root:  # git leaves these out of a worktree
            chain = folders_to_repo_root(self._file_policy.origin)
            local = (folder / n for folder in reversed(chain) for n in NAMES if ".local." in n)
            found += (self._read(path, chain[-1]) for path in local)
        return self._with_imports(filter(None, found))

    def applying_to(self, touched: Iterable[Path]) -> list[InstructionFile]:
        """Returns the files of the touched subfolders, and the rules whose `paths` match."""
        found: list[InstructionFile] = []
        folders: dict[Path, Path] = {}
        for path in touched:
            if root := next(filter(path.is_relative_to, self._file_policy.guard.roots), None):
                top = self._chain[-1] if root == self._root else root
                inside = (each for each in reversed(path.parents) if each.is_relative_to(root))
                folders |= {folder: top for folder in inside if folder != self._root}
                found += (file for file, rules in self.waiting.items() if rules.covering(path))
        for folder, top in folders.items():
            found += self._named(folder, top, any_case=False)
        return self._with_imports(found)

    def _named(self, folder: Path, top: Path, *, any_case: bool) -> Iterator[InstructionFile]:
        """Yields a folder's files. Case counts in subfolders, where `agents.md` may be a doc."""
        for path in (folder / name for name in NAMES):
            listed = any_case or os.path.lexists(path)
            for name in sorted(glob("*.[mM][dD]", root_dir=path.parent)) if listed else ():
                same = name.lower() == path.name.lower() if any_case else name == path.name
                if same and (file := self._read(path.parent / name, top)):
                    yield file

    def _rules(self, place: SearchFolder) -> Iterator[InstructionFile]:
        base = place.path.parents[1] if place.repository else self._root
        for path in markdown_files(place):
            file = self._read(path, place.repository, rule=True)
            if file and file.patterns:
                rules = [f"Read({each})" for each in file.patterns]
                self.waiting[file] = PathRules(rules, "read", [base])
            elif file:
                yield file

    def _with_imports(self, first: Iterable[InstructionFile]) -> list[InstructionFile]:
        """Returns each file followed by what it imports, with no file twice."""
        found: dict[Path, InstructionFile] = {}
        for start in first:
            queue = deque([(start, 0)])
            while queue and len(found) < MAX_FILES:
                file, hops = queue.popleft()
                if found.setdefault(file.real, file) is not file:
                    continue
                paths = filter(None, (self._imported(file, each) for each in file.imports))
                for path in (p for p in paths if Path(os.path.realpath(p)) not in found):
                    if hops == MAX_IMPORT_DEPTH:
                        self._problem(path, f"it is more than {MAX_IMPORT_DEPTH} imports away.")
                    elif imported := self._read(path, start.repository):
                        queue.append((imported, hops + 1))
            if queue:
                self._problem(start.path, f"the most is {MAX_FILES} instruction files.")
                break
        return [file for file in found.values() if file.text]

    def _imported(self, file: InstructionFile, written: str) -> Path | None:
        """Returns the imported file if it exists, so `@alice` and `@types/node` stay words."""
        trimmed = written.partition("#")[0].rstrip(".,;:!?)]}'\"*_")
        for name in dict.fromkeys((written, trimmed, trimmed.replace("\\", "/"))):
            for folder in dict.fromkeys((file.path.parent, file.real.parent)):
                if os.path.isfile(path := folder / os.path.expanduser(name)):
                    return Path(os.path.realpath(path) if ".." in path.parts else path)
        if trimmed.lower().endswith(".md") and not trimmed.startswith("~"):
            self.problems[f"{file.path} imports @{trimmed}, which does not exist."] = None
        return None

    def _read(self, path: Path, top: Path | None, *, rule: bool = False) -> InstructionFile | None:
        try:
            status = path.stat()
        except OSError:
            if os.path.islink(path):
                self._problem(path, "it is a link that leads nowhere.")
            return None
        if refusal := self._file_policy.refusal(path, top):
            self._problem(path, f"{refusal}.")
            return None
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, rule, top)
        if path not in self._cache or self._cache[path][0] != stamp:
            try:
                self._cache[path] = stamp, _parsed(path, top, rule)
            except UsageError as error:
                self.problems[f"Skipped: {error}"] = None
                return None
        return self._cache[path][1]

    def _problem(self, path: Path, why: str) -> None:
        self.problems[f"{path} is left out of the instructions: {why}"] = None


def _parsed(path: Path, top: Path | None, rule: bool) -> InstructionFile:
    patterns, unsupported = list[str](), tuple[str, ...]()
    if rule:
        document = Document(path)
        for written in document.items("paths", "path", "globs", spaces=False) or ():
            patterns += _expand_braces(written)
        if len(patterns) > MAX_PATTERNS or any(len(each) > 1000 for each in patterns):
            raise document.error(["paths"], f"the most is {MAX_PATTERNS} short patterns.")
        if document.flag("alwaysApply") or {"*", "**", "**/*"} & set(patterns):
            patterns.clear()
        text, unsupported = document.body, tuple(document.unread("name", "description").values())
    else:
        text = read_text(path)
    if "<!--" in text:  # written for people, and it would cost tokens
        text = re.sub(f"(?ms){_CODE}|{_COMMENT}", lambda m: "" if m["comment"] else m[0], text)
    marks = re.finditer(f"(?ms){_CODE}|{_IMPORT}", text) if "@" in text else ()
    named = (each["quoted"] or (each["bare"] or "").replace("\\ ", " ") for each in marks)
    imports = tuple(dict.fromkeys(filter(None, named)))[:MAX_FILES]
    if _LINK_AS_TEXT.fullmatch(text) and os.path.isfile(path.parent / text):
        imports, text = (text,), ""
    elif imports and all(word[0] == "@" for word in text.split()):
        text = ""
    real = Path(os.path.realpath(path))
    return InstructionFile(path, real, top, text.strip(), imports, tuple(patterns), unsupported)


def _expand_braces(pattern: str) -> list[str]:
    """Expands braces, so that `*.{ts,tsx}` is two patterns."""
    done, waiting = list[str](), [pattern]
    while waiting and len(done) <= MAX_PATTERNS:
        each = waiting.pop()
        if found := re.search(r"\{([^{}]*)\}", each):
            before, after = each[: found.start()], each[found.end() :]
            waiting += (before + part.strip() + after for part in found[1].split(",")[::-1])
        else:
            done.append(each)
    return done
