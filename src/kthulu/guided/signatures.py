"""Keeps a function and its callers in agreement when one of them changes."""

import re

from msgspec.structs import replace

from kthulu.solver.project import Piece, Project

_LIST = r"\(((?:[^()]|\([^()]*\))*)\)"


def contract(function: Piece) -> tuple[int, bool]:
    """Returns how many arguments a function needs, and whether it returns several values."""
    needed = sum("=" not in each for each in _parameters(function))
    return needed, bool(re.search(r"return \(?(?:[\w.]|\([^()]*\)|\[[^][]*\])+, ", function.text))


def missing_parameters(caller: Piece, project: Project) -> list[tuple[Piece, str]]:
    """Returns each function that gets more arguments than it takes, with a name for the new one."""
    found: dict[Piece, str] = {}
    for name, listed in re.findall(rf"(?=(?<!def )\b(\w+){_LIST}(?! ?\{{))", caller.text):
        callees = [each for each in project.defining(name) if each.kind == "function"]
        if len(callees) != 1 or callees[0] == caller or not (passed := _items(listed)):
            continue
        takes = _names(callees[0])
        unknown = [key for each in passed for key in re.findall(r"^(\w+)=(?!=)", each)]
        unknown = [key for key in unknown if key not in takes]
        unknown += re.findall(r"([A-Za-z_]\w*)$", passed[-1]) if len(passed) > len(takes) else ()
        if unknown and all(takes):  # *args and the like take anything
            found.setdefault(callees[0], unknown[0])
    return list(found.items())


def lacks(function: Piece, name: str) -> bool:
    plain = (
        function.kind == "function" and re.search(_LIST, function.text) and all(_names(function))
    )
    return bool(name and plain) and name not in _names(function)


def loses_parameter(function: Piece, written: str) -> bool:
    new = replace(function, text=written)
    return function.kind == "function" and not set(_names(function)) <= set(_names(new))


def opening(function: Piece, name: str) -> str:
    """Returns the function's text as far as a new, last parameter's name."""
    end = _closing(function)
    return function.text[:end].rstrip(", \n") + ", " * (function.text[end - 1] != "(") + name


def passing_on(function: Piece, name: str, project: Project) -> str:
    """Returns the function with a new parameter that it hands to callees, if any takes it."""
    end, declared = _closing(function), ""
    body, by_name = function.text[end:], function.path.endswith(".py")
    for called in dict.fromkeys(re.findall(r"(\w+)\(", body)):
        for callee in (
            p for p in project.defining(called)[:1] if name in _names(p) and _closing(p)
        ):
            at = _names(callee).index(name)
            signature = callee.text[callee.text.index("(") : _closing(callee)]
            declared = re.findall(rf"""\b{name}\b(?:"[^"]*"|'[^']*'|[^,])*""", signature)[0].strip()

            def passed(call: re.Match[str], at: int = at) -> str:
                count = len(_items(call[1]))
                if count > at or (count < at and not by_name) or f"{name}=" in call[1]:
                    return call[0]
                new = name if count == at else f"{name}={name}"
                return call[0][:-1].rstrip(", \n") + ", " * bool(count) + f"{new})"

            body = re.sub(rf"\b{called}{_LIST}", passed, body)
    return opening(function, declared) + body if body != function.text[end:] else ""


def _closing(function: Piece) -> int:
    listed = re.compile(_LIST).search(function.text, function.text.index(function.name))
    return listed.end() - 1 if listed else 0


def _names(function: Piece) -> list[str]:
    """Empty strings stand for the likes of *args."""
    return [re.split(r"\W", each)[0] for each in _parameters(function)]


def _parameters(function: Piece) -> list[str]:
    listed = re.search(_LIST, function.text.partition(function.name)[2])
    return [each for each in _items(listed[1] if listed else "") if each not in ("self", "cls")]


def _items(listed: str) -> list[str]:
    flat = re.sub(r"""\([^()]*\)|\[[^][]*\]|\{[^{}]*\}|"[^"]*"|'[^']*'""", "()", listed)
    return [each.strip() for each in flat.split(",") if each.strip()]
