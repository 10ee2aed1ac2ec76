"""Ranks the pieces of a project by a search for the names, words and errors in a prompt."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import PurePath

from kthulu.solver.project import Piece, Project, is_prose
from kthulu.solver.prompt import Prompt
from kthulu.workspace.checks.testfiles import is_test

MAX_FILES, MAX_NAMES = 30, 20
MAX_CLASS_LINES = 14
"""A longer class is rewritten only method by method."""
CONSTRUCTORS = ("__init__", "constructor")
_STOP_WORDS = re.compile(
    r"an?|the|to|of|in|on|it|its|is|are|be|and|or|for|that|this|with|from|when|then|than|into|by"
    r"|as|at|we|our|you|can|do|does|not|no|should|must|please|make|add|set|fix|change|update"
    r"|instead|what|which|how|where|there|have|has|function|method|file|code|self|def|const|return"
)


_COMMON = frozenset(
    ("get", "first", "last", "onl", "just", "look", "new", "end", "up", "all", "one", "out", "use")
)
"""Prompts use these stems without meaning the code that has them in its name."""
_COMMAND_LINE = re.compile(r"\bargv\b|ArgumentParser|add_argument|\bclick\.|getopts|parseArgs")
_RAISED_BY = {
    r"ZeroDivision|(?:division|divides?|dividing) by zero|\bNaN\b": r"[/%] (?:len\(|[a-z])",
    r"KeyError": r"\w\[[^]:]+\]",
    r"IndexError|out of range": r"\w\[[^]\"':]+\]|\.pop\(",
    r"\bint\(\)": r"\bint\(",
    r"to float": r"\bfloat\(",
    r"to unpack": r"\w, \w+ = ",
    r"FileNotFound|ENOENT": r"\bopen\(|read_text|readFile",
    r"empty sequence": r"\b(?:max|min)\(",
}


def stems(text: str) -> set[str]:
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", text))
    kept = (word for word in words if len(word) > 1 and not _STOP_WORDS.fullmatch(word))
    return {re.sub(r"(?<=\w{3})(?:ies|ing|ed|es|s|e|y)$", "", word)[:7] for word in kept}


def is_command_line(piece: Piece) -> bool:
    return bool(_COMMAND_LINE.search(piece.text))


def _location_stems(piece: Piece) -> set[str]:
    entry = "cli command option flag" if is_command_line(piece) else ""
    return stems(f"{piece.path.rpartition('.')[0]} {piece.parent} {entry}")


def ranked(prompt: Prompt, project: Project, action: str = "") -> list[tuple[float, Piece]]:
    """Returns the pieces with their scores, the best first. Rare words in a name count most."""
    wanted = stems(re.sub(r"\b[A-Z]\w+(?:Error|Exception)\b", "", prompt.text))
    named = prompt.named_files(project.files)
    causes = [cause for error, cause in _RAISED_BY.items() if re.search(error, prompt.text)]
    about_options = action == "add_option"
    # Tests and prose repeat the words of the code, so they count only where the prompt names them.
    paths = [path for path in named if action != "fix_checks" or not is_test(path)] or [
        path
        for path in project.files
        if not is_test(path) and (not is_prose(path) or stems(path.rpartition(".")[0]) & wanted)
    ]

    def hits(path: str) -> int:
        text = f"{path} {project.text(path)}".lower()
        return sum(stem in text for stem in wanted)

    paths = sorted(paths, key=hits, reverse=True)[:MAX_FILES]
    pieces = [piece for path in paths for piece in project.pieces(path) if rewritable(piece)]
    wanted |= similar_stems(wanted, pieces)
    functions = [piece for piece in pieces if piece.kind == "function"]
    bodies = [
        stems(f"{piece.about} {piece.text} {_users(piece, functions)}") & wanted for piece in pieces
    ]
    gives_number = bool(re.search(r"(?<![\w(])\d", prompt.text))
    counts = Counter(stem for body in bodies for stem in body)

    def weight(found: Iterable[str]) -> float:
        rarity = ((s, math.log(1 + len(pieces) / (1 + counts[s]))) for s in found if s in wanted)
        return sum(value * (0.3 if stem in _COMMON else 1) for stem, value in rarity)

    def score(piece: Piece, body: set[str]) -> float:
        name, place = stems(piece.name), _location_stems(piece) | stems(piece.path)
        total = weight(body) / (1 + piece.text.count("\n") / 30) + 0.7 * weight(place - body)
        total += 2 * weight(name) * len(name & wanted) / max(len(name), 1)
        total += 12 * prompt.has_identifier(piece.name) if piece.name else 0
        if gives_number and piece.kind == "setting" and re.search(r"[:=]\W*\d", piece.text):
            total *= 1.4
        total += 8 * (about_options and is_command_line(piece))
        total += (piece.path in named) + (piece.path in prompt.recent)
        return total * (0.4 if re.match(r"import |from |const .*require", piece.text) else 1)

    scores = {piece: score(piece, body) for piece, body in zip(pieces, bodies, strict=True)}
    if raising := [p for p in pieces if any(re.search(cause, p.text) for cause in causes)]:
        # The error says what kind of line it is; the words say what called it.
        best, own = max(scores.values()), dict(scores)
        scores = {piece: score * 0.6 for piece, score in own.items()}
        for piece in raising[:200]:
            callers = [own[p] for p in pieces if p != piece and f"{piece.name}(" in p.text]
            scores[piece] += best / 2 + max(callers, default=0) * bool(piece.name) / 2
    return sorted(((s, p) for p, s in scores.items() if s), key=lambda each: -each[0])


def meant(name: str, prompt: Prompt, project: Project) -> list[Piece]:
    """Of the definitions with one name, returns those whose class or file the prompt has too."""
    pieces = project.defining(name)
    pieces = [piece for piece in pieces if not is_test(piece.path)] or pieces
    said = set(prompt.words) - {name}
    owned = [piece for piece in pieces if piece.parent.rpartition(".")[2] in said]
    return owned or [piece for piece in pieces if PurePath(piece.path).stem in said] or pieces


def named_functions(prompt: Prompt, project: Project) -> list[Piece]:
    """Returns the functions that a prompt names. An ordinary word counts only with its file."""
    paths = prompt.named_files(project.files)
    in_paths = {piece.name for path in paths for piece in project.pieces(path)}
    words = (w for w in dict.fromkeys(prompt.words) if w in in_paths or prompt.has_identifier(w))
    return [
        piece
        for word in islice(words, MAX_NAMES)
        for piece in meant(word, prompt, project)
        if piece.kind == "function" and not is_test(piece.path)
        if piece.path in paths or prompt.has_identifier(word)
    ]


def similar_stems(wanted: set[str], pieces: list[Piece]) -> set[str]:
    """Returns the project's forms of the task's words: `logg` for `log`, `color` for `colour`."""
    own = {stem for piece in pieces for stem in stems(f"{piece.parent} {piece.name}")}
    absent = [stem for stem in wanted - own if len(stem) > 2 and stem.isalpha()]
    return {
        o
        for o in own
        for s in absent
        if len(o) > 2 and o[:4].startswith(s[:4]) and len(o) - len(s) < 5
    }


def _users(piece: Piece, functions: list[Piece]) -> str:
    """A constant is also about the functions that use it."""
    if piece.kind != "setting" or not piece.name.isupper():
        return ""
    return " ".join(p.name for p in functions if piece.name in p.text)


def rewritable(piece: Piece) -> bool:
    return piece.kind != "class" or piece.end - piece.start <= MAX_CLASS_LINES


def needed_by(piece: Piece, project: Project, longest: int = MAX_CLASS_LINES) -> list[Piece]:
    """Returns the short constants that a function uses, and the constructor of its class."""
    words = set(re.findall(r"\w+", piece.text))
    return [
        each
        for each in project.pieces(piece.path)
        if piece.kind == "function" and each.end - each.start <= longest
        if (each.kind == "setting" and each.name in words)
        or (each.name in CONSTRUCTORS and each.parent == piece.parent)
    ]
