"""A user's prompt, with the names and paths that stand in it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

WORD = re.compile(r"(?:[^\W\u2e80-\ud7ff]|\$)+")
"""Chinese, Japanese and Korean letters end a word, since no space parts them from a name."""
PATH = re.compile(r"[\w./+-]*\w", re.ASCII)
_FILE_NAME = re.compile(
    r"[\w./-]*\w\.[A-Za-z]\w{0,7}|(?:[\w.-]+/)*(?:\.\w{3,}|[A-Z][a-z]+file|[A-Z]{6,})"
)


@dataclass(frozen=True)
class Prompt:
    text: str
    recent: Sequence[str] = ()
    """The files of the last calls before the prompt, which "it" may mean."""

    @cached_property
    def words(self) -> list[str]:
        return WORD.findall(self.text)

    def has_identifier(self, name: str) -> bool:
        """Whether the name stands in the prompt, spelled or marked as no ordinary word is."""
        if name not in self.words:
            return False
        word = re.escape(name)
        capitalised = name[0].isupper() and name != self.words[0]
        marked = re.search(rf"`{word}\b|\b{word}\(|\w\.{word}\b", self.text)
        return bool(marked or capitalised or is_compound(name))

    def named_files(self, existing: Sequence[str]) -> list[str]:
        """Returns the existing files whose path, or the end of it, stands in the prompt."""
        words = dict.fromkeys(PATH.findall(self.text))
        return [path for word in words for path in files_called(word, existing)]

    def new_files(self, existing: Sequence[str]) -> list[str]:
        """Returns the words of the prompt that look like the path of a file that is not there."""
        words = dict.fromkeys(word.removeprefix("./") for word in PATH.findall(self.text))
        return [w for w in words if _FILE_NAME.fullmatch(w) and not files_called(w, existing)]


def files_called(word: str, existing: Sequence[str]) -> list[str]:
    word = word.removeprefix("./")
    if word in existing:
        return [word]
    return [f for f in existing if f.endswith(f"/{word}")][:2] if _FILE_NAME.fullmatch(word) else []


def is_compound(word: str) -> bool:
    return bool(re.search(r"_|[a-z][A-Z]", word))
