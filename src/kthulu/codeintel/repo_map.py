"""Builds the repo map: the definitions that bear on a prompt, or without one the most used."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from sqlite3 import Connection

from kthulu.codeintel.words import identifiers, terms, tokens

MAX_PROMPT_LENGTH = 4000
MAX_TERMS = 16
FOCUS_FILES = 4
"""References are followed from this many files, of those that the prompt names."""
SAME_FILE_DECAY = 0.8
"""Each further definition of a file is discounted by this, so that no file takes all."""
MIN_SHARE = 0.1
"""A match by words that scores less than this share of the best one is left out."""
RARE_IN_FILES = 3
"""A word that so few files have points to them by itself."""
_TASK_WORDS = re.compile(
    r"\b(?:fix(?:es|ed)?|bugs?|fail(?:s|ed|ing)?|wrong|broken|implement|make|code|function|method"
    r"|explain|instead|works?)\b(?![.(`]\S)",
    re.IGNORECASE,
)
"""These words say what to do rather than where, so they are not searched for."""

# Names are matched without types, so a name that many use counts only as far as they also import
# the file: a project's own `append` is not what every list means.
_BY_REFERENCES = """
SELECT d.id, d.file, d.weight * (1 - 0.95 * f.aside) * min(
    n.users * 1.0 / n.definers + 0.1, 2 * m.users * 1.0 / m.definers + 2
) AS score
FROM files f CROSS JOIN names m ON m.name = f.module CROSS JOIN definitions d ON d.file = f.id
CROSS JOIN names n ON n.name = d.name WHERE d.weight > 0.06 ORDER BY score DESC, f.path LIMIT ?
"""
_BY_WORDS = """
SELECT d.id, d.file, -w.score * (1 - 0.6 * f.aside) FROM (
    SELECT rowid, bm25(definition_words, 2, 1) AS score FROM definition_words
    WHERE definition_words MATCH ? ORDER BY score LIMIT 200
) w JOIN definitions d ON d.id = w.rowid JOIN files f ON f.id = d.file
"""
_BY_NAME = """
SELECT d.id, d.file, d.weight, n.definers FROM json_each(?) j
CROSS JOIN names n ON n.name = j.value CROSS JOIN definitions d ON d.name = n.name
WHERE n.definers <= 10
"""
_WITH_PARENTS = """
SELECT o.line, o.depth, o.signature FROM definitions d JOIN definitions o USING (file)
WHERE d.id = ? AND (o.id = d.id OR o.depth < d.depth AND d.line BETWEEN o.line AND o.last)
"""

Scores = defaultdict[int, Counter[int]]
"""Scores are keyed by file id and then by definition id."""


def repo_map(db: Connection, allowed: Collection[str], prompt: str, budget: int) -> str:
    paths = {id: path for id, path in db.execute("SELECT id, path FROM files") if path in allowed}
    scores = _scores(db, paths, prompt[:MAX_PROMPT_LENGTH], budget)
    ranked = sorted(
        (-score * SAME_FILE_DECAY**place, paths[file], id)
        for file in scores.keys() & paths.keys()
        for place, (id, score) in enumerate(scores[file].most_common())
    )
    shown: dict[str, dict[int, str]] = {}
    misses = 0
    for _, path, id in ranked:
        lines = {at: line for at, line in _with_parents(db, id) if at not in shown.get(path, ())}
        new = [*lines.values(), *(() if path in shown else (path,))]
        if (cost := sum(tokens(f"{line}\n") for line in new)) <= budget:
            shown.setdefault(path, {}).update(lines)
            budget -= cost
        elif (misses := misses + 1) == 10:
            break
    files = ([path, *(lines[at] for at in sorted(lines))] for path, lines in shown.items())
    return "\n".join(line for lines in files for line in lines)


def _scores(db: Connection, paths: dict[int, str], prompt: str, budget: int) -> Scores:
    """Score the definitions that the prompt points to. References add up to 1 to each."""
    scores = Scores(Counter)

    def add(file: int, id: int, amount: float) -> None:
        scores[file][id] += round(1000 * amount) + 1

    focus = defaultdict[int, float](float)
    for (file, id), share in _by_words(db, _TASK_WORDS.sub("", prompt)).items():
        add(file, id, 4 * share)
    for id, file, _, definers in db.execute(_BY_NAME, (json.dumps(identifiers(prompt)),)):
        add(file, id, 8 / definers)
        focus[file] += 2 / definers
    for file in islice(_named_files(paths, prompt), FOCUS_FILES):
        focus[file] += 3
        for id, weight in db.execute("SELECT id, weight FROM definitions WHERE file = ?", (file,)):
            add(file, id, 5 + 2 * weight)
    for near in sorted(focus, key=lambda file: -focus[file])[:FOCUS_FILES]:
        (uses,) = db.execute("SELECT uses FROM files WHERE id = ?", (near,)).fetchone()
        for id, file, weight, definers in db.execute(_BY_NAME, (json.dumps(uses.split()),)):
            if definers == 1:  # a name that several define may mean any of them
                add(file, id, 0.5 * min(focus[near], 1) * weight)
    used = db.execute(_BY_REFERENCES, (budget,)).fetchall()
    for id, file, score in used:
        if not prompt or id in scores[file]:
            add(file, id, math.sqrt(score / used[0][2]))
    return scores


def _by_words(db: Connection, prompt: str) -> dict[tuple[int, int], float]:
    """Score up to 1, counting a word for more in a file that has the other words too.

    In a large project almost any word is part of some name. Nothing is therefore scored unless
    some file has two of the prompt's words, its only word, or a rare one.
    """
    own, files = defaultdict[tuple[int, int], float](float), defaultdict[int, float](float)
    wanted, evidence = terms(prompt)[:MAX_TERMS], Counter[int]()
    for term in wanted:
        best = defaultdict[int, float](float)
        for id, file, score in db.execute(_BY_WORDS, (term,)):
            own[file, id] += score
            best[file] = max(best[file], score)
        for file, score in best.items():
            files[file] += score
            evidence[file] += 2 if len(best) <= RARE_IN_FILES or len(wanted) == 1 else 1
    if max(evidence.values(), default=0) < 2:
        return {}
    scores = {key: score**1.5 * files[key[0]] ** 0.5 for key, score in own.items()}
    top = max(scores.values()) or 1
    return {key: score / top for key, score in scores.items() if score / top >= MIN_SHARE}


def _named_files(paths: dict[int, str], prompt: str) -> Iterator[int]:
    endings = tuple(f"/{w.lstrip('./')}" for w in re.findall(r"[\w./-]+\.\w+", prompt)[:20])
    return (id for id, path in paths.items() if f"/{path}".endswith(endings))


def _with_parents(db: Connection, id: int) -> Iterator[tuple[int, str]]:
    rows = db.execute(_WITH_PARENTS, (id,))
    return ((line, f"{' ' * (depth + 1)}{line}: {signature}") for line, depth, signature in rows)
