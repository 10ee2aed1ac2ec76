"""Finds instruction files and follows their imports. A file is read again only once it changes."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from glob import glob
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kthulu.config.front_matter import Document
from kthulu.config.home import claude_home, home
from kthulu.config.project import folders_to_repo_root, read_text
from kthulu.config.rules import PathRules
from kthulu.config.search_path import EDITOR_FOLDERS, SearchFolder, markdown_files, search_folders
from kthulu.protocol.errors import UsageError
from kthulu.workspace.prompt_files import PromptFilePolicy

MAX_IMPORT_DEPTH, MAX_FILES, MAX_PATTERNS = 4, 200, 256
NAMES = (
    *("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", ".kthulu/AGENTS.md"),
    *("AGENTS.local.md", "CLAUDE.local.md"),
)
EDITOR_NAMES = (".github/copilot-instructions.md", ".cursorrules")
_EDITOR_RULES = {".github/instructions": (".md",), ".cursor/rules": (".mdc", ".md")}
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
    for_editor: bool = False
    """It was written for Cursor or Copilot, and gives way to the other files."""
    on_request: bool = False
    """It applies only when the model, going by its description, or the user asks for it."""
    description: str = ""


class InstructionFiles:
    def __init__(self, file_policy: PromptFilePolicy, *, editors: bool) -> None:
        self._editors = editors
        self._file_policy, self._root = file_policy, file_policy.guard.root
        self._chain = folders_to_repo_root(self._root)
        self._cache: dict[Path, tuple[object, InstructionFile]] = {}
        self.waiting: dict[InstructionFile, PathRules] = {}
        """These are the rules with `paths`, as of the last call of `always_applying`."""
        self.on_request: dict[Path, InstructionFile] = {}
        self.problems: dict[str, None] = {}
        """These are all the problems met so far, in order."""

    def always_applying(self) -> list[InstructionFile]:
        """Returns the user's files, and then the project's from its root down."""
        paths = (claude_home() / "CLAUDE.md", home() / "AGENTS.md")
        places = search_folders(self._root, "rules")[::-1]
        rules = [each for each in places if each.path.parent.name not in EDITOR_FOLDERS]
        self.waiting, self.on_request = {}, {}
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
        for folder in reversed(self._chain):
            found += self._for_editors(folder, self._chain[-1])
        return self._with_imports(filter(None, found))

    def applying_to(self, touched: Sequence[Path]) -> list[InstructionFile]:
        """Returns the files of the touched subfolders, and the rules whose `paths` match."""
        found: list[InstructionFile] = []
        folders: dict[Path, Path] = {}
        for path in touched:
            if root := next(filter(path.is_relative_to, self._file_policy.guard.roots), None):
                top = self._chain[-1] if root == self._root else root
                inside = (each for each in reversed(path.parents) if each.is_relative_to(root))
                folders |= {folder: top for folder in inside if folder != self._root}
        for folder, top in folders.items():
            found += self._named(folder, top, any_case=False)
            found += self._for_editors(folder, top)
        found += (file for file, rules in self.waiting.items() if any(map(rules.covering, touched)))
        return self._with_imports(found)

    def _named(self, folder: Path, top: Path, *, any_case: bool) -> Iterator[InstructionFile]:
        """Yields a folder's files. Case counts in subfolders, where `agents.md` may be a doc."""
        for path in (folder / name for name in NAMES):
            listed = any_case or os.path.lexists(path)
            for name in sorted(glob("*.[mM][dD]", root_dir=path.parent)) if listed else ():
                same = name.lower() == path.name.lower() if any_case else name == path.name
                if same and (file := self._read(path.parent / name, top)):
                    yield file

    def _for_editors(self, folder: Path, top: Path) -> Iterator[InstructionFile]:
        if self._editors:
            named = (self._read(folder / name, top, for_editor=True) for name in EDITOR_NAMES)
            yield from filter(None, named)
            for name, suffixes in _EDITOR_RULES.items():
                yield from self._rules(SearchFolder(folder / name, top), suffixes)

    def _rules(
        self, place: SearchFolder, suffixes: tuple[str, ...] = (".md",)
    ) -> Iterator[InstructionFile]:
        """Yields the rules that always apply, and sets the others aside."""
        bases = [place.path.parents[1] if place.repository else self._root]
        if for_editor := place.path.parent.name in EDITOR_FOLDERS:
            bases.append(self._chain[-1])
        for path in markdown_files(place, suffixes):
            file = self._read(path, place.repository, rule=True, for_editor=for_editor)
            if file and file.patterns:
                rules = [f"Read({each})" for each in file.patterns]
                self.waiting[file] = PathRules(rules, "read", bases)
            elif file and file.on_request:
                self.on_request[file.real] = file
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

    def _read(
        self, path: Path, top: Path | None, *, rule: bool = False, for_editor: bool = False
    ) -> InstructionFile | None:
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
                self._cache[path] = stamp, _parsed(path, top, rule, for_editor)
            except UsageError as error:
                self.problems[f"Skipped: {error}"] = None
                return None
        return self._cache[path][1]

    def _problem(self, path: Path, why: str) -> None:
        self.problems[f"{path} is left out of the instructions: {why}"] = None


def _parsed(path: Path, top: Path | None, rule: bool, for_editor: bool) -> InstructionFile:
    file = InstructionFile(path, Path(os.path.realpath(path)), top, "", for_editor=for_editor)
    file = _as_rule(file) if rule else replace(file, text=read_text(path))
    text = file.text
    if "<!--" in text:  # written for people, and it would cost tokens
        text = re.sub(f"(?ms){_CODE}|{_COMMENT}", lambda m: "" if m["comment"] else m[0], text)
    marks = re.finditer(f"(?ms){_CODE}|{_IMPORT}", text) if "@" in text else ()
    named = (each["quoted"] or (each["bare"] or "").replace("\\ ", " ") for each in marks)
    imports = tuple(dict.fromkeys(filter(None, named)))[:MAX_FILES]
    if _LINK_AS_TEXT.fullmatch(text) and os.path.isfile(path.parent / text):
        imports, text = (text,), ""
    elif imports and all(word[0] == "@" for word in text.split()):
        text = ""
    elif for_editor:  # there `@` marks a file to look at, which the model can read
        imports = ()
    return replace(file, text=text.strip(), imports=imports)


def _as_rule(file: InstructionFile) -> InstructionFile:
    """Reads when a rule applies. With nothing said, ours always do, and an editor's on request."""
    document, keys = Document(file.path), ("paths", "path", "globs", "applyTo")
    written = document.items(*keys, spaces=False) or ()
    patterns = tuple(pattern for each in written for pattern in _expand_braces(each))
    if len(patterns) > MAX_PATTERNS or any(len(each) > 1000 for each in patterns):
        raise document.error(keys, f"the most is {MAX_PATTERNS} short patterns.")
    always = document.flag("alwaysApply") or not {"*", "**", "**/*"}.isdisjoint(patterns)
    return replace(
        file,
        text=document.body,
        patterns=() if always else patterns,
        on_request=file.for_editor and not always,
        description=document.text("description"),
        unsupported=tuple(document.unread("name", "title").values()),
    )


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
