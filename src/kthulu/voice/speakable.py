"""Turns Markdown, as it streams, into sentences that sound right when read aloud."""

import html
import re
import unicodedata
from typing import Literal

MAX_SENTENCE_LENGTH = 400
"""A longer sentence is cut here, so that speech does not wait for its end."""
MAX_WORD_LENGTH = 40

_MARKS = re.compile(r"[\s>]*(?:(?P<item>[-*+•]|\d{1,9}[.)])\s+(?:\[[ xX]\]\s+)?)?(?P<head>#+\s+)?")
_FENCE = re.compile(r"(`{3,})[^`]*$|(~{3,})")
_LATE_FENCE = re.compile(r"(?:(?:^|(?<=:))\s*(`{3,})|(`{3,})[\w+#-]+)\s*$")
"""Models also open a block at the end of a line of prose."""
_DEFINITION = re.compile(r"\[[^]]+\]:\s+\w+://")
_END = re.compile(r"""[.!?…]+["'”’)\]*_~]*\s+(?=(\S))|[。！？]++[」』”）]*+(?=(\S))""")
_ABBREVIATION = re.compile(
    r"(?:^|[\s(*_])(?:e\.g|i\.e|vs|cf|approx|incl|fig|eq|mrs?|ms|dr|prof|(?-i:[A-Z](?:\.[A-Z])+))\Z",
    re.IGNORECASE,
)
_CODE = re.compile(r"(`+)(.+?)(?<!`)\1(?!`)")
_LINK = re.compile(r"!?\[([^][]*)\](?:\((?:[^()]|\([^()]*\))*\)?|\[\d+\])")
_URL = re.compile(r"<?\b[a-z]+://(?:[^\s/@]*@)?(?:www\.)?([\w.-]*\w)?\S*?(?=[.,;:!?)*]*(?:\s|$))")
_TAG = re.compile(
    r"</?(?:br|b|i|p|a|em|strong|code|kbd|sub|sup|details|summary|div|span|img|h[1-6r]|[uo]l|li)"
    r'(?: [\w-]+="[^"]*")* ?/?>|<!--.*?-->'
)
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|nbsp|#39);")
_SIGNS = (
    (re.compile(r"(?<=\d)(?:\*\*| \*\* )(?=\d)"), " to the power of "),
    (re.compile(r"(?<=\d)(?:\*| \* )(?=\d)"), " times "),
    (re.compile(r"\s*(?:!==?|≠)\s*"), " is not "),
    (re.compile(r"^\[!([A-Z]+)\]"), r"\1"),
)
"""These symbols are put in words, since dropping them would change the meaning."""
_NOISE = re.compile(
    r"(?<! )\*+|\*+(?! )|\*\*+|~~|[`\\]|(?<!\w)#+$|\[\^\w+\]|\(\)|\b(?!\d+\b)[0-9a-f]{12,}\b"
)


class SentenceSplitter:
    """Yields the same sentences however the text is split into chunks."""

    def __init__(self) -> None:
        self._line = ""
        self._kind: Literal["prose", "row", "code"] | None = None
        """The current line's kind is None until enough of the line has arrived."""
        self._unfinished = ""
        """The current line may continue this sentence from the previous line."""
        self._fence, self._fence_in_item = "", False
        self._after_blank, self._in_list = True, False
        self._ready: list[str] = []

    def feed(self, text: str) -> list[str]:
        *whole, last = text.replace("\r", "").split("\n")
        for piece in whole:
            self._line += piece
            self._end_line()
        self._line += last
        if self._kind is None and not self._fence and self._is_prose():
            self._classify()
        if self._kind == "prose":
            self._cut()
        ready, self._ready = self._ready, []
        return ready

    def close(self) -> list[str]:
        return self.feed("\n\n")

    def _is_prose(self) -> bool:
        """Tell whether the line is prose whatever the rest of it turns out to be."""
        body = self._line[_marks(self._line).end() :]
        if body.startswith(("```", "~~~")) or (body.startswith("[") and "]" not in body[:-12]):
            return False
        return len(body) > 12 and not re.match(r"\[[^]]+\]:", body)

    def _classify(self) -> None:
        line, marks = self._line, _marks(self._line)
        body, indented = line[marks.end() :], line.startswith(("    ", "\t"))
        is_code = indented and self._after_blank and not self._in_list and not marks["item"]
        if marks["item"] or (body and not line[0].isspace()):
            self._in_list = bool(marks["item"])
        self._after_blank = is_code or not body or bool(marks["head"])
        unfinished, self._unfinished = self._unfinished, ""
        if body[:1].islower() and not (marks["item"] or marks["head"]):
            body = f"{unfinished} {body}"
        else:
            self._say(unfinished)
        if fence := _FENCE.match(body):
            self._fence = fence[1] or fence[2]
            self._fence_in_item = self._in_list and bool(marks[0])
        if fence or is_code or _DEFINITION.match(body):
            self._kind = "code"
        else:
            self._line, self._kind = body, "row" if body[:1] == "|" or marks["head"] else "prose"

    def _end_line(self) -> None:
        if self._fence_in_item and self._kind is None and re.match(r"\d{1,2}\. ", self._line):
            self._fence = ""  # it was never closed, and the list goes on
        if self._fence and self._kind is None:
            if _closes(self._line, self._fence):
                self._fence = ""
        else:
            if self._kind is None:
                self._classify()
            if self._kind != "code":
                self._cut()
                late = _LATE_FENCE.search(self._line)
                if late and "```" not in self._line[: late.start()]:
                    self._fence, self._fence_in_item = late[1] or late[2], False
                    self._say(self._line[: late.start()])
                elif self._kind == "prose" and re.search(r"[\w,`]\Z", self._line):
                    self._unfinished = self._line
                else:
                    self._say(self._line)
        self._line, self._kind = "", None

    def _cut(self) -> None:
        while at := _first_end(self._line[: MAX_SENTENCE_LENGTH + 1]):
            self._say(self._line[:at])
            self._line = self._line[at:]

    def _say(self, markdown: str) -> None:
        if words := spoken(markdown):
            self._ready.append(words)


def read_aloud(markdown: str) -> str:
    """Convert a whole text, with one sentence on each line."""
    sentences = SentenceSplitter()
    return "\n".join([*sentences.feed(markdown), *sentences.close()])


def spoken(markdown: str) -> str:
    """Strip one line's markup, returning an empty string if it has no word to say."""
    text = _CODE.sub(lambda found: _code(found[2].strip()), markdown)
    text = _URL.sub(lambda found: found[1] or "", _LINK.sub(r"\1", _TAG.sub(" ", text)))
    text = _ENTITY.sub(lambda found: html.unescape(found[0]), text)
    for sign, words in _SIGNS:
        text = sign.sub(words, text)
    text = _NOISE.sub("", text).replace("_", " ")
    text = re.sub(r"\s*\|[\s|]*", ", ", text.strip(" \t|"))
    text = re.sub(r"\s*(?:→|[-=]>)\s*", " to ", text)
    # Synthesizers read an emoji by its name.
    text = "".join(" " if _is_mute(each) else each for each in text)
    text = " ".join(filter(None, map(_word, text.split())))
    return re.sub(r" ([.,;:!?])(?= |$)", r"\1", text) if re.search(r"\w", text) else ""


def _marks(line: str) -> re.Match[str]:
    found = _MARKS.match(line)
    assert found is not None  # every part of it is optional
    return found


def _closes(line: str, fence: str) -> bool:
    """Tell whether a line closes the fence, which backticks may do right after code."""
    bare = line.strip(" \t>")
    code = bare.rstrip(fence[0])
    is_joined = fence[0] == "`" and "`" not in code and not code.endswith((" ", '"', "'"))
    return bare.endswith(fence) and (not code or is_joined)


def _first_end(text: str) -> int:
    """Return where the first sentence ends, or 0 if that is not known yet."""
    for end in _END.finditer(text):
        before = text[: end.start()]
        closed = _CODE.sub("", before)
        inside = "`" in closed or closed.count("[") > text[: end.end()].count("]")
        if not (inside or (end[1] or "").islower() or _ABBREVIATION.search(before)):
            return end.end()
    if len(text) <= MAX_SENTENCE_LENGTH:
        return 0
    return text.rfind(", ") + 1 or text.rfind(" ", 1) + 1 or MAX_SENTENCE_LENGTH


def _code(code: str) -> str:
    is_name = " " not in code
    symbols = len(re.findall(r"[^\w\s./:-]", code.replace("()", "")))
    if symbols > 4 or (len(code) > MAX_WORD_LENGTH and not is_name):
        return "the code shown"
    return re.sub(r"[][()]", " ", code.replace("()", ""))


def _word(word: str) -> str:
    if len(word) > MAX_WORD_LENGTH:  # of a path, the file's name is enough
        word = word.rstrip("/").rpartition("/")[2]
    return "" if len(word) > MAX_WORD_LENGTH and word.isascii() else word


def _is_mute(character: str) -> bool:
    kind = unicodedata.category(character)
    return (kind in ("So", "Cc", "Cf", "Cs") and character != "°") or character == "\ufe0f"
