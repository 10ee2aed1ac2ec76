"""Finds the skills that share rare words with a text, for when they cannot all be described."""

import math
import re
from collections import Counter
from collections.abc import Mapping

MAX_QUERY_CHARACTERS = 2000


def matching(descriptions: Mapping[str, str], query: str, *, strict: bool = False) -> list[str]:
    """Returns the names that match, the best first. A word in a name counts twice.

    With `strict`, one word of a description is not enough.
    """
    wanted = _stems(query[:MAX_QUERY_CHARACTERS])
    shared = {name: wanted & _stems(f"{name} {text}") for name, text in descriptions.items()}
    counts = Counter(word for words in shared.values() for word in words)
    common = max(len(descriptions) / 10, 3)
    weights = {word: math.log(1 + common / n) for word, n in counts.items() if n <= common}
    scores = {}
    for name, words in shared.items():
        hits = [weights[word] for word in (*words, *(words & _stems(name))) if word in weights]
        if len(hits) > strict:
            scores[name] = sum(hits)
    return sorted(scores, key=lambda name: -scores[name])


def _stems(text: str) -> set[str]:
    words = re.findall(r"[^\W_]{3,}", text.lower())
    return {re.sub(r"(?<=...)(?:ing|ed|es|s|e)$", "", word) for word in words}
