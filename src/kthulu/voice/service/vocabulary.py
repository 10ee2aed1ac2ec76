"""Restores the project's names in a transcript, such as `parse_config` for "parse config"."""

import re
from collections.abc import Sequence

MAX_PROMPT_NAMES = 60
MAX_NAME_WORDS = 10
_WORD = re.compile(r"[^\W_]+")
_PART = re.compile(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*")
_RUN_TOGETHER = re.compile(r"\b([^\W_]+?)(Class|Function|Method)\b")
_SPOKEN_MARKS = ("underscore", "dot", "slash", "dash", "hyphen")
_GAP = re.compile(r",? |[_./-]|__")
_STOP_WORDS = re.compile(
    r"a|all|an|and|as|at|by|do|for|from|has|if|in|is|it|no|not|of|on|or|out|the|to|up|with"
)
# Where two words are as likely to be English: "the file path", "Run tests.", "then load data".
_PROSE_BEFORE = re.compile(
    r"(^|[.!?]|\b(an?|the|this|that|these|those|my|our|your|its|each|every|any|some|no|then"
    r"|please|i|you|we|(want|need|have|how|like|going|try) to))\W*$"
)
_CODE_AFTER = re.compile(
    r" (function|method|class|variable|module|constant|type|field|argument|parameter|helper"
    r"|fixture|interface|struct|enum|component|hook|property|attribute|decorator)\b"
)


class Vocabulary:
    def __init__(self, names: Sequence[str] = ()) -> None:
        self.prompt = list(names[:MAX_PROMPT_NAMES])
        self._by_sound: dict[str, set[str]] = {}
        for name in names:
            self._by_sound.setdefault("".join(_WORD.findall(name.lower())), set()).add(name)

    def restored(self, text: str) -> str:
        text = _RUN_TOGETHER.sub(self._split_suffix, text)
        words, pieces, done = list(_WORD.finditer(text)), [], 0
        for index, first in enumerate(words):
            # It may follow a dot or a slash, but is never the tail of another name.
            if first.start() < done or text.endswith(("_", "'"), 0, first.start()):
                continue
            if found := self._longest_match(text, words[index : index + MAX_NAME_WORDS]):
                pieces += [text[done : first.start()], found[0]]
                done = found[1]
        return "".join(pieces) + text[done:]

    def _split_suffix(self, word: re.Match[str]) -> str:
        """Split a name from a word that Whisper joined to it, as in "the userStoreClass"."""
        has_tail = word[1].lower() in self._by_sound and word[0].lower() not in self._by_sound
        return f"{word[1]} {word[2].lower()}" if has_tail else word[0]

    def _longest_match(self, text: str, words: list[re.Match[str]]) -> tuple[str, int] | None:
        """Return the longest name that begins at the first word, and where it ends."""
        start, found = words[0].start(), None
        heard: list[str] = []
        last = words[0]
        for word in words:
            gap, spoken = text[last.end() : word.start()], word[0].lower()
            if heard and not _GAP.fullmatch(gap):
                break
            after_dot, last = gap == "." or last[0].lower() == "dot", word
            if heard and spoken in _SPOKEN_MARKS:
                continue
            heard.append("py" if after_dot and spoken in ("pi", "pie") else spoken)
            if not (names := self._by_sound.get("".join(heard))):
                continue
            before, said, after = text[:start], text[start : word.end()], text[word.end() :]
            if said in names:
                found = said, word.end()
            elif len(names) == 1 and _is_meant(name := min(names), before, said, after):
                found = name, word.end()
        return found


def _is_meant(name: str, before: str, said: str, after: str) -> bool:
    """Tell whether these words are the name, rather than English that sounds like it."""
    parts = [part.lower() for part in _PART.findall(name)]
    if len(parts) < 2 or after.startswith("_"):
        return False
    written_as_code = re.search(r"[_./]|[a-z\d][A-Z]", said)
    if written_as_code or set(_SPOKEN_MARKS) & set(said.lower().split()):
        return True
    if _CODE_AFTER.match(after.lower()):
        return True
    distinctive = [word for word in parts if not _STOP_WORDS.fullmatch(word)]
    return len(distinctive) > 2 or (
        len(distinctive) == 2 and not _PROSE_BEFORE.search(before[-40:].lower())
    )
