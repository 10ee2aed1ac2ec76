"""Scores pieces by the rare words that they share with a text, as BM25 does, and names most."""

import math
import re
from collections import Counter
from collections.abc import Collection

from kthulu.codeintel.languages import language_of
from kthulu.solver.project import Piece, Project
from kthulu.solver.prompt import Prompt
from kthulu.solver.search import similar_stems, stems

MAX_FILES = 200
_SAMPLE = re.compile(r"(?:^|/)(?:docs?|examples?|benchmarks?|bench)/|\.pyi$|\.d\.ts$")


def scores(text: str, pieces: Collection[Piece]) -> dict[Piece, float]:
    """Returns each piece's score from 0 to 1, the best first."""
    prompt, wanted = Prompt(text), stems(text)
    wanted |= similar_stems(wanted, list(pieces))
    words = {p: stems(f"{p.path} {p.parent} {p.about} {p.text}") for p in pieces}
    counts = Counter(stem for found in words.values() for stem in found & wanted)
    mean = sum(map(len, words.values())) / max(len(words), 1)

    def rarity(found: set[str]) -> float:
        return sum(math.log(1 + len(words) / counts[s]) for s in found & wanted if counts[s])

    def of_name(name: str) -> float:
        own = stems(name)
        is_whole = name in prompt.words
        exact = 2 if prompt.has_identifier(name) else 1 if is_whole else 0
        return rarity(own) * (len(own & wanted) / max(len(own), 1) + exact)

    def score(piece: Piece) -> float:
        body = rarity(words[piece]) / (0.5 + 0.5 * len(words[piece]) / mean)
        return body + of_name(piece.name) + of_name(piece.parent)

    found = sorted(((score(piece), piece) for piece in pieces), key=lambda each: -each[0])
    return {piece: value / (found[0][0] or 1) for value, piece in found}


def functions_for(prompt: Prompt, project: Project) -> dict[Piece, float]:
    """Scores the project's functions against a complaint."""
    wanted = stems(prompt.text)

    def hits(path: str) -> int:
        text = f"{path} {project.text(path)}".lower()
        return sum(stem in text for stem in wanted)

    sources = [path for path in project.sources if language_of(path) or path.endswith(".sh")]
    named = [path for path in prompt.named_files(project.files) if path in sources]
    sources = [path for path in sources if not _SAMPLE.search(path)] or sources
    paths = dict.fromkeys([*named, *sorted(sources, key=hits, reverse=True)[:MAX_FILES]])
    pieces = [p for path in paths for p in project.pieces(path) if p.kind == "function"]
    return {piece: score for piece, score in scores(prompt.text, pieces).items() if score}
