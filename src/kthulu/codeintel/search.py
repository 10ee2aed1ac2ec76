"""Searches by symbol, text and embedding, and fuses the three rankings of chunks."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from sqlite3 import Connection
from typing import TYPE_CHECKING

from msgspec import Struct

from kthulu.codeintel.sources import text_of
from kthulu.codeintel.words import any_of, identifiers, keywords, split, unaccented

if TYPE_CHECKING:
    from kthulu.codeintel.embeddings import Embedder

MAX_CANDIDATES = 100
MIN_COSINE = 0.2
"""A chunk less similar than this is unrelated, even if it is the nearest."""
WEIGHTS = {"symbols": 0.5, "text": 1.0, "embeddings": 1.5}
SECONDARY_WEIGHT = 0.4
"""A test or example is discounted by this, unless the query asks for one."""
MAX_LINE_WIDTH = 160

_CHUNK_OF = "JOIN chunks c ON c.file = d.file AND d.line BETWEEN c.first AND c.last"

Ranking = list[tuple[int, float]]
"""A ranking lists chunk ids with their scores, the best first."""


class Hit(Struct, frozen=True):
    path: str
    start: int
    end: int
    title: str


def rankings(db: Connection, query: str, embedder: "Embedder | None") -> dict[str, Ranking]:
    symbols = db.execute(
        "SELECT c.id, max(-w.score) AS best FROM (SELECT rowid, bm25(definition_words, 2, 1) AS "
        "score FROM definition_words WHERE definition_words MATCH ? ORDER BY score LIMIT ?) w "
        f"JOIN definitions d ON d.id = w.rowid {_CHUNK_OF} GROUP BY c.id ORDER BY best DESC",
        (any_of(query), MAX_CANDIDATES),
    ).fetchall()
    text = db.execute(
        "SELECT rowid, -bm25(chunk_words, 4, 1, 1) AS score FROM chunk_words "
        "WHERE chunk_words MATCH ? ORDER BY score DESC LIMIT ?",
        (any_of(query), MAX_CANDIDATES),
    ).fetchall()
    near = embedder.nearest(db, split(query), MAX_CANDIDATES) if embedder and split(query) else []
    return {
        "symbols": symbols,
        "text": text,
        "embeddings": [n for n in near if n[1] > MIN_COSINE],
    }


def coverage(db: Connection) -> float:
    """Return the fraction of chunks that have a vector."""
    query = "SELECT avg(digest IN (SELECT digest FROM vectors)) FROM chunks"
    return float(db.execute(query).fetchone()[0] or 0)


def fuse(db: Connection, query: str, found: dict[str, Ranking]) -> Ranking:
    scores = defaultdict[int, float](float)
    # While vectors are few, the nearest of them is seldom the nearest chunk.
    weights = WEIGHTS | {"embeddings": WEIGHTS["embeddings"] * coverage(db)}
    for method, ranking in found.items():
        # Scores, not ranks, so that a method that is sure outweighs one that is guessing.
        floor = ranking[-1][1] if len(ranking) > MAX_CANDIDATES // 2 else 0
        for id, score in ranking:
            scores[id] += weights[method] * (score - floor) / (ranking[0][1] - floor or 1)
    if not {"test", "tests", "spec", "specs", "example", "examples"} & set(keywords(query)):
        aside = db.execute(
            "SELECT c.id FROM json_each(?) j CROSS JOIN chunks c ON c.id = j.value "
            "JOIN files f ON f.id = c.file WHERE f.aside",
            (json.dumps(list(scores)),),
        )
        for (id,) in aside:
            scores[id] *= SECONDARY_WEIGHT
    for id, share in _defining(db, query):  # wherever it is, it was asked for
        scores[id] += 3 * share
    return sorted(scores.items(), key=lambda pair: -pair[1])


def _defining(db: Connection, query: str) -> Ranking:
    """Find definitions of names in the query, scored by how much of the query they cover."""
    rows = db.execute(
        f"SELECT c.id, d.parent, d.name FROM json_each(?) j CROSS JOIN definitions d "
        f"ON d.name = j.value {_CHUNK_OF} WHERE d.kind NOT IN ('prototype', 'impl') LIMIT 1000",
        (json.dumps(identifiers(query)),),
    )
    asked = set(keywords(query))
    shares = {id: len(asked & set(split(f"{parent} {name}").split())) for id, parent, name in rows}
    return [(id, (count / len(asked)) ** 2) for id, count in shares.items() if count]


def hits(db: Connection, ranking: Ranking, allowed: Collection[str], count: int) -> list[Hit]:
    query = (
        "SELECT path, first, last, title FROM chunks c JOIN files f ON f.id = file WHERE c.id = ?"
    )
    found = (Hit(*row) for id, _ in ranking for row in db.execute(query, (id,)))
    return [hit for hit in found if hit.path in allowed][:count]


def format_hits(root: str, found: Sequence[Hit], query: str, room: int) -> str:
    """Format the hits, with up to 20 lines for the best two and 4 for the others."""
    parts: list[str] = []
    for place, hit in enumerate(found):
        lines = text_of(root, hit.path).split("\n")[hit.start - 1 : hit.end]
        head = f"{hit.path}:{hit.start}-{hit.end} {hit.title}".rstrip()
        for max_lines in (20 if place < 2 else 4, 4, 0):
            kept = [
                f"{hit.start + at}\t{_truncate(lines[at])}"
                for at in _best_window(lines, query, max_lines)
            ]
            if len(part := "\n".join([head, *kept])) + 2 <= room:
                parts.append(part)
                room -= len(part) + 2
                break
    return "\n\n".join(parts)


def _best_window(lines: Sequence[str], query: str, max_lines: int) -> range:
    """Find the run of lines that holds the most of the query's words."""
    stems = [word[:5] for word in keywords(query)]
    plain = (unaccented(line).lower() for line in lines)
    has = [{stem for stem in stems if stem in line} for line in plain]
    starts = range(max(len(lines) - max_lines, 0) + 1)
    first = max(starts, key=lambda at: len(set().union(*has[at : at + max_lines])))
    return range(first, min(first + max_lines, len(lines)))


def _truncate(line: str) -> str:
    return line if len(line) <= MAX_LINE_WIDTH else line[:MAX_LINE_WIDTH] + "…"
