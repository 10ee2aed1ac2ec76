"""Chooses which files to index first for a query. Reading a file is far quicker than parsing it."""

import math
import os
import re
import time
from collections import Counter
from collections.abc import Mapping

from kthulu.codeintel import sources
from kthulu.codeintel.search import SECONDARY_WEIGHT
from kthulu.codeintel.words import identifiers, keywords

MAX_SECONDS = 5
"""Files that cannot be read in this time, as on a slow disk, are judged by their names."""
MAX_STEMS, MAX_NAMES = 10, 4
FILE_COST = 1000
"""Indexing a file costs as much as this many more bytes in it."""
_DEFINING = rb"(?:def|class|fn|func|function|struct|enum|interface|trait|type|module|\)) %b\b"


def cost(size: int) -> int:
    return size + FILE_COST


def best_files(root: str, sizes: Mapping[str, int], query: str, budget: int) -> list[str]:
    """Return the files that fit the query best, as many as `budget` bytes pay for."""
    scores, chosen = _scores(root, sizes, query), []
    for name in sorted(sizes, key=lambda name: -scores.get(name, 0)):
        if cost(sizes[name]) <= budget:
            chosen.append(name)
            budget -= cost(sizes[name])
    return chosen


def _scores(root: str, sizes: Mapping[str, int], query: str) -> dict[str, float]:
    """Score by BM25. A word in the path, and a name that seems defined, are terms of their own."""
    words = sorted(keywords(query), key=len, reverse=True)[:MAX_STEMS]
    stems = {word[: max(4, len(word) - 3)].encode() for word in words}
    names = {name.encode().lower() for name in identifiers(query)[:MAX_NAMES]}
    defining = {name: re.compile(_DEFINING % re.escape(name)) for name in names}
    needles = list(stems | names)
    usual_size = max(sum(sizes.values()) / len(sizes), 1)
    deadline = time.monotonic() + MAX_SECONDS
    found, holders = dict[str, dict[bytes, float]](), Counter[bytes]()
    for name, size in sizes.items():
        data = _read(f"{root}/{name}", size).lower() if time.monotonic() < deadline else b""
        damping, path = 0.3 + 0.9 * size / usual_size, os.fsencode(name).lower()
        terms = {each: n / (n + damping) for each in needles if (n := data.count(each))}
        terms |= {
            b" " + each: 3.0 for each in names if each in terms and defining[each].search(data)
        }
        terms |= {b"/" + each: 1.0 for each in needles if each in path}
        if terms:
            found[name] = terms
            holders.update(terms.keys())
    rarity = {term: math.log(1 + len(sizes) / count) for term, count in holders.items()}
    return {
        name: sum(rarity[term] * weight for term, weight in terms.items())
        * (SECONDARY_WEIGHT if sources.is_secondary(name) else 1)
        for name, terms in found.items()
    }


def _read(path: str, size: int) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
