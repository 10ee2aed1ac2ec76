"""What one scan remembers of a folder for the next."""

from enum import Enum, auto

from msgspec import Struct


class Zone(Enum):
    """Says what a folder is inside of, where that is not the project's own source."""

    GIT = auto()
    GIT_OBJECTS = auto()
    IGNORED = auto()
    GENERATED = auto()
    LINKED_PACKAGES = auto()


class CachedFolder(Struct, array_like=True, gc=False):
    """A folder as the last snapshot found it, packed so that a new process loads it quickly."""

    names: bytes = b""
    stamps: bytes = b""
    rules: int = 0
    ignored: tuple[bytes, ...] = ()
    folders: tuple[tuple[bytes, int, str], ...] = ()
    tree: str = ""
    generated: tuple[bytes, ...] = ()
    uncopied: frozenset[bytes] = frozenset()
    stamp: int = 0
    """The folder's own stamp. Without a `tree`, it is from when the folder was found too large."""
    has_copies: bool = False
    """Among linked packages, a file was copied. So no link would keep a save that went unseen."""

    @property
    def holds_linked_packages(self) -> bool:
        return self.rules == -Zone.LINKED_PACKAGES.value

    @property
    def is_generated(self) -> bool:
        return self.holds_linked_packages or self.rules == -Zone.GENERATED.value

    @property
    def holds_own_files(self) -> bool:
        """Returns whether the folder was saved, and is neither git's nor generated."""
        return bool(self.tree) and (self.rules >= 0 or self.rules == -Zone.IGNORED.value)
