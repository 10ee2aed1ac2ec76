"""Splits code and queries into plain words, so that `parseHTTPDate` matches "parse a date"."""

import re
import unicodedata

MAX_WORDS = 40
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+|\d+")
_UNSPACED = "[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]+"
_IDENTIFIER = re.compile(r"[^\W\d]\w*")
_FILLER = (
    "a about all also an and any are as at be been but by can could do does for from has have how "
    "i if in into is it its me my no not of on or our please should so some than that the their "
    "them then there these they this to us was we what when where which while who why will with "
    "would you your"
)
_STOP_WORDS = frozenset(_FILLER.split())
_TOKEN = re.compile(r"[A-Z]?[a-z]{1,6}|[A-Z]{1,2}|[ -/:-@\[-`{-~]{2}|[^ ]")


def unaccented(text: str) -> str:
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", bare)


def _bigrams(run: re.Match[str]) -> str:
    """Split Chinese, Japanese or Korean text into bigrams, since it has no word spacing."""
    return "".join(f" {run[0][at : at + 2]} " for at in range(max(len(run[0]) - 1, 1)))


def split(text: str) -> str:
    if not text.isascii():
        text = re.sub(_UNSPACED, _bigrams, unaccented(text))
    return " ".join(_WORD.findall(text)).lower()


def keywords(text: str) -> list[str]:
    words = dict.fromkeys(split(text).split())
    return ([word for word in words if word not in _STOP_WORDS] or list(words))[:MAX_WORDS]


def identifiers(text: str) -> list[str]:
    """List the words written like code: `a_b`, `aB`, `a()`, `a.b`, or in backticks."""
    found = [
        each[0]
        for each in _IDENTIFIER.finditer(text)
        if re.search(r"_|.[A-Z]", each[0])
        or text[each.end() : each.end() + 1] in ("(", "`")
        or text[max(each.start() - 1, 0) : each.start()] in (".", ":")
        or (each[0][0].isupper() and each.start() > 0)
        or each[0] == text.strip()
    ]
    return list(dict.fromkeys(found))[:MAX_WORDS]


def terms(text: str) -> list[str]:
    """Build quoted FTS5 terms from words and names, so that no input acts as an operator."""
    phrases = [each for each in map(split, identifiers(text)) if " " in each]
    scraps = {word for each in phrases for word in each.split() if len(word) < 3}
    words = (word for word in keywords(text) if word not in scraps)
    return [f'"{term}"' for term in dict.fromkeys([*phrases, *words])]


def any_of(text: str) -> str:
    return " OR ".join(terms(text)) or '""'


def tokens(text: str) -> int:
    """Estimate the tokens in signatures and paths, erring slightly high."""
    return len(_TOKEN.findall(text))
