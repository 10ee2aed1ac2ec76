"""From what was heard back to the project's names: "parse config" to `parse_config`."""

import re
from collections.abc import Sequence

PROMPTED = 60
LONGEST_NAME_WORDS = 10
_WORD = re.compile(r"[^\W_]+")
_PART = re.compile(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*")
_RUN_TOGETHER = re.compile(r"\b([^\W_]+?)(Class|Function|Method)\b")
_SPOKEN_MARKS = ("underscore", "dot", "slash", "dash", "hyphen")
_GAP = re.compile(r",? |[_./-]|__")
_PLAIN_WORDS = re.compile(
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


class Names:
    def __init__(self, names: Sequence[str] = ()) -> None:
        self.prompt = list(names[:PROMPTED])
        self._by_sound: dict[str, set[str]] = {}
        for name in names:
            self._by_sound.setdefault("".join(_WORD.findall(name.lower())), set()).add(name)

    def restored(self, text: str) -> str:
        text = _RUN_TOGETHER.sub(self._parted, text)
        words, pieces, done = list(_WORD.finditer(text)), [], 0
        for index, first in enumerate(words):
            # It may follow a dot or a slash, but is never the tail of another name.
            if first.start() < done or text.endswith(("_", "'"), 0, first.start()):
                continue
            if found := self._longest(text, words[index : index + LONGEST_NAME_WORDS]):
                pieces += [text[done : first.start()], found[0]]
                done = found[1]
        return "".join(pieces) + text[done:]

    def _parted(self, word: re.Match[str]) -> str:
        """Whisper may write "the userStoreClass"."""
        has_tail = word[1].lower() in self._by_sound and word[0].lower() not in self._by_sound
        return f"{word[1]} {word[2].lower()}" if has_tail else word[0]

    def _longest(self, text: str, words: list[re.Match[str]]) -> tuple[str, int] | None:
        """The name that begins with the first word, and where it ends."""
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
    """Whether these words are the name here, and not English that sounds like it."""
    parts = [part.lower() for part in _PART.findall(name)]
    if len(parts) < 2 or after.startswith("_"):
        return False
    written_as_code = re.search(r"[_./]|[a-z\d][A-Z]", said)
    if written_as_code or set(_SPOKEN_MARKS) & set(said.lower().split()):
        return True
    if _CODE_AFTER.match(after.lower()):
        return True
    telling = [word for word in parts if not _PLAIN_WORDS.fullmatch(word)]
    return len(telling) > 2 or (
        len(telling) == 2 and not _PROSE_BEFORE.search(before[-40:].lower())
    )
