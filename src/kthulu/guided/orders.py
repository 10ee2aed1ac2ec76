"""Whether a prompt orders a rename, a move or a removal, and of what."""

import re
from pathlib import PurePath

from kthulu.guided.project import Piece, Project, whole_word
from kthulu.guided.task import Task
from kthulu.workspace.checks.testfiles import is_test

REMOVING = r"remove|delete|drop|get rid of"
_NAME = r"[`'\"]?(?:\w+\.)?([\w$]+)(?:\(\))?[`'\"]?"
_NO_NAME = re.compile(
    r"\d|(?:[Tt]rue|[Ff]alse|None|null|once|twice|again|here|there|directly|something)\b"
    r"|(?:an?|the|be|use|before|after|when|whenever|with|without|from|by|in|on|at|only|for|if"
    r"|every|during|instead) (?!and\b|in\b|everywhere|across|throughout)"
)
"""As in "it must be called before…" and "port -> 80"."""
_NO_ORDER = re.compile(
    r"((?:\b(?:not|never)|n['\u2019]t|\b(?:make|have|let) (?!us |sure )\S+"
    r"|(?<!\S)(?!(?:we|you|i) )\S+ (?:should|must))(?: also| ever)? )"
    rf"(?:{REMOVING}|rename|move)\b",
    re.IGNORECASE,
)
_PAST_THE_OBJECT = (
    r"from|in|of|inside|within|above|below|before|after|around|between|but|except|because|since"
    r"|when|if|and (?:then )?(?:use|keep|make|have|let|update|leave|switch|replace|fix|change|add)"
)
_ONLY_A_PART = r"\b(?:param|argument|call|check|line|print|flag)"
_ONLY_A_PART += r"|^ (?:\w+ ){0,2}(?<!its )(?:test|comment|doc|docstring|decorator)s? (?:for|on) "
_OWNER = r"[\w$]+(?:\(\))?`?(?:['\u2019]s\b|\.(?=\w))"


def spoken(task: Task) -> str:
    """The prompt, less the verbs of "don't remove a" and "make a() remove b"."""
    return _NO_ORDER.sub(r"\1do", task.text)


def renaming(task: Task, project: Project) -> tuple[str, str] | None:
    """The old name, which the project has, and the new one."""
    lead = r"\brename\b(?! it\b)(.+?)\b(?:to|as)\b|(.+?)\bbe (?:called|named|renamed(?: to)?)"
    lead += r"|\bchange the name of\b(.+?)\bto\b"
    lead += r"|^((?!add|write|create|make).+?)(?:\b(?:call it|rename it to)| -+>| →)"
    found = re.search(rf"(?:{lead}) {_NAME}(?![\w/]|\.\w)", spoken(task), re.IGNORECASE)
    if found is None or _NO_NAME.match(found.string, found.start(5)):
        return None
    subject = re.sub(r"[\w/]+\.(?:py|js|ts|sh)\b", "", next(filter(None, found.groups())))
    words = [word for word in re.findall(r"[\w$]+", subject) if word != found[5]]
    if found[4] and "(" in subject:  # "f(1) -> 2" is an example
        return None
    if re.search(r"\b(?:param\w*|argument|local)\b", subject):  # that is one function's affair
        return None
    member = r"(?:field|attribute|property|key|setting|variable|column)"
    if field := re.search(rf"\b(?!the\b|s\b)(\w+)`? {member}\b|\b{member} `?(\w+)", subject):
        words = [word for word in field.groups() if word and project.mentioning(word)]
    defined = words if field else [word for word in words if project.defining(word)]
    olds = defined or [w for w in words if task.as_code(w) and project.mentioning(w)]
    # In "Cart's total method" and "Cart.total", the class only says where.
    olds.sort(key=lambda word: any(p.kind == "class" for p in project.defining(word)))
    homes = {(p.path, p.parent) for old in olds[:1] for p in project.defining(old)}
    taken = any((p.path, p.parent) in homes for p in project.defining(found[5]))
    return (olds[0], found[5]) if olds and not taken else None


def moving(task: Task, project: Project) -> tuple[Piece, str] | None:
    """A definition in a Python module, and the module that it is to go to."""
    found = re.search(r"\bmove\b(.+?)\b(?:in)?to\b(.+)", spoken(task), re.IGNORECASE)
    if found is None:
        return None
    subject = found.string[: found.start()] if re.match(r"\s*it\b", found[1]) else found[1]
    pieces = (p for word in re.findall(r"\w+", subject) for p in project.defining(word))
    own = [p for p in pieces if not p.parent and p.path.endswith(".py") and not is_test(p.path)]
    if not (own := sorted(own, key=lambda piece: not task.as_code(piece.name))):
        return None
    where, home = task.part(f"to {found[2].strip()}"), PurePath(own[0].path).parent
    named, new = where.files(project.files)
    paths = [*named, *(path if "/" in path else str(home / path) for path in new)]
    paths += [p for word in where.words[:6] for p in project.sources if PurePath(p).stem == word]
    paths = [path for path in paths if path.endswith(".py") and path != own[0].path]
    return (own[0], paths[0]) if paths else None


def doomed(task: Task, project: Project) -> list[Piece]:
    """The definitions that are to go, when the task is to remove them whole."""
    what = rf"\b(?:{REMOVING})\b(.+?)(?:\b(?:{_PAST_THE_OBJECT})\b|[,.;:]\s|$)"
    found = re.search(what, spoken(task), re.IGNORECASE)
    if found is None or re.search(_ONLY_A_PART, found[1]):
        return []
    refers_back = re.match(r"\s*(it|them)\b", found[1])
    named = re.sub(_OWNER, " ", found.string[: found.start()] if refers_back else found[1])
    words = re.findall(r"(?<![-\w])[\w$]+", named)
    pieces = [p for word in dict.fromkeys(words) for p in _meant(word, task, project)]
    pieces = [p for p in pieces if task.as_code(p.name)] or pieces[:1] * (len(words) <= 4)
    pieces = [p for p in pieces if p.kind != "class" or not any(o.parent == p.name for o in pieces)]
    if pieces and refers_back and refers_back[1] == "it":  # not what has taken its place
        least = min(pieces, key=lambda piece: _count(piece.name, project))
        return [piece for piece in pieces if piece.name == least.name]
    return pieces


def _meant(name: str, task: Task, project: Project) -> list[Piece]:
    """Of several by one name, those whose class, section or file the task names."""
    pieces = [piece for piece in project.defining(name) if not is_test(piece.path)]
    said = set(task.words) - {name}
    owned = [piece for piece in pieces if piece.parent.rpartition(".")[2] in said]
    return owned or [piece for piece in pieces if PurePath(piece.path).stem in said] or pieces


def _count(name: str, project: Project) -> int:
    return sum(len(whole_word(name).findall(project.text(p))) for p in project.mentioning(name))
