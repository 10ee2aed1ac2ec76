"""The path guard: which files a model may read and change. Links are judged by where they lead."""

import os
import re
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from pathlib import Path

from kthulu.config.home import home
from kthulu.config.project import folders_to_repo_root, repo_root
from kthulu.config.rules import PathRules
from kthulu.config.settings import Settings
from kthulu.protocol.errors import OffLimitsError, ToolError, UsageError
from kthulu.runtime import programs
from kthulu.workspace.look_alike import existing_spelling
from kthulu.workspace.secrets.masking import Masker

# Whoever writes these decides what runs later, outside any sandbox and without a question.
PROTECTED_NAMES = (".git", ".kthulu", ".mcp.json")
PROTECTED_PAIRS = ((".claude", "settings.json"), (".claude", "settings.local.json"))
_TMPDIR = re.compile(r"^\$(?:TMPDIR|\{TMPDIR\})(?=/|$)")


class Guard:
    def __init__(self, root: Path, add_dirs: Iterable[str], output: Path) -> None:
        self.root = root.resolve()
        self.output = output.resolve()
        self.state: Path | None = None
        """Where the sandbox keeps its caches, if not with the project's other state."""
        self.temporary: Path | None = None
        """The commands' private temporary folder, once there is one."""
        self.extra_readable: list[Path] = []
        """Paths outside the project that may be read, such as a skill's folder."""
        self.masker = Masker()
        self.uncopied: list[Path] = []
        """What checkpoints hold no copy of, which the sandbox therefore makes read-only."""
        self.git_settings: list[Path] = []
        """The hooks and config of the repositories that a checkpoint found, however deep."""
        self._home = home().resolve()
        self._added: list[Path] = []
        self.configure(Settings(add_dirs=tuple(add_dirs)))

    def configure(self, settings: Settings) -> None:
        """Apply the settings. This is called again when the user trusts the repository."""
        self.settings, self.sandbox = settings, settings.sandbox
        self.permissions = settings.permissions
        self.repository = repository_of(self.root) if self.sandbox.siblings else self.root
        """All of it may be read. Changing it outside `roots` takes the user's answer."""
        self._configured = tuple(map(self._folder, settings.add_dirs))
        self._set_roots()

    def add_root(self, resolved: Path) -> None:
        """Open another folder for the rest of the session, as `--add-dir` does at its start."""
        self._added.append(resolved)
        self._set_roots()

    def _set_roots(self) -> None:
        self.roots = tuple(dict.fromkeys((self.root, *self._configured, *self._added)))
        self.readable_roots = tuple(dict.fromkeys((*self.roots, self.repository)))
        self.bases = tuple(dict.fromkeys((*self.roots, *folders_to_repo_root(self.root))))
        """The relative patterns of rules start from these folders."""
        self.no_read = PathRules(self.permissions.deny, "read", self.bases)
        self.no_edit = PathRules(self.permissions.deny, "edit", self.bases)
        self.masker.configure(self.readable_roots, self.settings)
        self.__dict__.pop("_secrets_within", None)
        programs.distrust((*self.readable_roots, *self.paths(self.sandbox.writable)))

    def is_sibling(self, resolved: Path) -> bool:
        """Return whether a path is in the repository, but in no folder that is open to changes."""
        is_open = any(map(resolved.is_relative_to, self.roots))
        return resolved.is_relative_to(self.repository) and not is_open

    def readable(self, written: str) -> Path:
        path = self._resolved(written)
        if self.temporary and path.is_relative_to("/tmp") and not self.within(path):
            private = Path(os.path.realpath(self.temporary / path.relative_to("/tmp")))
            path = private if os.path.exists(private) else path  # as commands see it
        if not self.within(path):
            raise self._outside(written, path)
        self._refuse(written, path, self.no_read)
        return path

    def within(self, resolved: Path) -> bool:
        own = (folder for folder in (self.output, self.temporary, *self.extra_readable) if folder)
        return self._root_of(resolved) is not None or any(map(resolved.is_relative_to, own))

    def may_read(self, resolved: Path) -> bool:
        return self.within(resolved) and not self.withholds(str(resolved))

    def withholds(self, name: str) -> bool:
        """Return whether a path is a credential or is denied. It takes a string, for speed."""
        return self._is_secret(name) or self.no_read.covering(name) is not None

    def writable(self, written: str) -> Path:
        return self._writable(written, self._linked)

    def all_writable(self, written: Iterable[str]) -> list[Path]:
        """Judge paths that are to be written together, looking up the protected files once."""
        linked = cache(self._linked)
        return [self._writable(each, linked) for each in written]

    def _writable(self, written: str, linked: Callable[[Path], tuple[str, ...]]) -> Path:
        path = self._resolved(written)
        if self.temporary and not self.within(path) and self.names_temporary(written):
            path = self._resolved(re.sub("^/tmp/", "$TMPDIR/", written))
        if self.is_temporary(path):
            return path
        root = self._root_of(path)
        if root is None:
            raise self._outside(written, path)
        # What may not be read may not be edited: the errors of Edit quote the file.
        self._refuse(written, path, self.no_read, self.no_edit)
        spelled = Path(os.path.normpath(self.root / written))
        relative = [each.relative_to(root) for each in (path, spelled) if each.is_relative_to(root)]
        if any(map(_protected, relative)) or f"{path}/".startswith(linked(root)):
            raise OffLimitsError(
                f"{written} is protected: it controls what git, the shell or the agent runs. "
                "Tell the user what to change there."
            )
        return path

    def names_temporary(self, written: str) -> bool:
        """Return whether a path is in `$TMPDIR`, or in /tmp but in nothing of the user's."""
        inside = re.match(r"/tmp/[^/\0]+", os.path.normpath(written))
        return bool(_TMPDIR.match(written) or (inside and not os.path.lexists(inside[0])))

    def is_temporary(self, resolved: Path) -> bool:
        return self.temporary is not None and resolved.is_relative_to(self.temporary)

    def secrets(self) -> list[Path]:
        """Return the paths that are hidden from commands and file tools alike."""
        from kthulu.workspace.secrets.credential_files import credential_files

        shown = self.paths(self.sandbox.readable)
        found = [p for p in credential_files() if not any(map(p.is_relative_to, shown))]
        return [p for p in (*found, *self.paths(self.sandbox.hidden)) if p not in self.roots]

    def paths(self, written: Iterable[str]) -> list[Path]:
        """Resolve paths as they are written in settings."""
        expanded = (os.path.expanduser(each) for each in written if each and "\0" not in each)
        return [Path(os.path.realpath(self.root / each)) for each in expanded]

    def show(self, path: Path) -> str:
        """Return the path relative to the project if it is inside, and else in full."""
        if self.temporary and self.is_temporary(path):
            return str("$TMPDIR" / path.relative_to(self.temporary))
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    @cached_property
    def _secrets_within(self) -> tuple[str, ...]:
        roots = self.readable_roots
        return tuple(f"{p}/" for p in self.secrets() if any(map(p.is_relative_to, roots)))

    def _is_secret(self, name: str) -> bool:
        return f"{name}/".startswith(self._secrets_within)

    def _refuse(self, written: str, path: Path, *denying: PathRules) -> None:
        if self._is_secret(str(path)):
            raise OffLimitsError(f"{written} is hidden because it may hold credentials.")
        for rules in filter(None, denying):
            for each in (path, os.path.normpath(self.root / written)):
                if rule := rules.covering(each, folder=path.is_dir()):
                    # The user reads this too, after an @mention.
                    raise OffLimitsError(f"The deny rule {rule.text} puts {written} off limits.")

    def _linked(self, root: Path) -> tuple[str, ...]:
        """Return the real paths of protected files, such as hooks kept among the sources."""
        from kthulu.workspace.protected import protected_in

        found = (Path(os.path.realpath(path)) for path in protected_in(root, nested=False))
        return tuple(f"{path}/" for path in found if not root.is_relative_to(path))

    def _root_of(self, path: Path) -> Path | None:
        for root in self.readable_roots:
            # Other sessions and keys stay private even when the project is the home folder.
            hidden = path.is_relative_to(self._home) and not root.is_relative_to(self._home)
            if path.is_relative_to(root) and not hidden:
                return root
        return None

    def _resolved(self, written: str) -> Path:
        if "\0" in written or len(written) > 4096:
            raise ToolError("That is not a path: it is too long or holds a NUL character.")
        if not os.path.lexists(self.root / written):
            written = _TMPDIR.sub(lambda _: str(self.temporary or "/tmp"), written.strip())
            written = str(existing_spelling(self.root / os.path.expanduser(written)))
        return Path(os.path.realpath(self.root / written))

    def _outside(self, written: str, path: Path) -> ToolError:
        if path.is_relative_to(self._home):
            return ToolError(f"{written} is part of Kthulu's private state.")
        return ToolError(
            f"{written} is outside the project, which is {self.root}. Use a path inside it; "
            "the user can add a folder with /add-dir or --add-dir."
        )

    def _folder(self, written: str) -> Path:
        path = Path(os.path.realpath(self.root / os.path.expanduser(written)))
        if not path.is_dir():
            raise UsageError(
                f"Cannot add {written}: it is not a folder. Check --add-dir and add_dirs."
            )
        return path


def repository_of(root: Path) -> Path:
    """Return the top of a folder's repository or, if that is one of dotfiles, the folder."""
    top = repo_root(root)
    return root if Path.home().resolve().is_relative_to(top) else top


def _protected(relative: Path) -> bool:
    parts = tuple(part.lower() for part in relative.parts)  # macOS ignores case
    return any(part in PROTECTED_NAMES for part in parts) or parts[-2:] in PROTECTED_PAIRS
