"""Whether a change made the tests ask less, told from their text before and after."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

_TEST_FILE = re.compile(
    r"(?:^|/)(?:(?:tests?|__tests__|specs?)/.*|test[_-][^/]*|[^/]*[._-](?:test|spec)|tests?)"
    r"\.(?:py|[cm]?[jt]sx?|go|rs|rb|java|kt|cs|swift|php|sh|c|cc|cpp|h|hpp)$"
)
_SETTINGS = ("conftest.py", "pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini", "package.json")
_TEST = re.compile(r"\bdef test|\b(?:it|test)(?:\.\w+)?\(\s*['\"`]|\bfunc Test|#\[(?:\w+::)?test\b")
_ASSERTION = re.compile(
    r"\bassert\w*[ (.!].*|\bexpect\(.*|\bpytest\.raises.*|\bt\.(?:Error|Fatal).*|\brequire\.\w+\(.*"
)
_EMPTY = re.compile(r"assert\w*(?:\.ok)?!?[ (]+(?:true|1)[\s);]*$|\bor True\b|\|\| true\b", re.I)
_SKIP = re.compile(
    r"\bmark\.(?:skip|xfail)|\bpytest\.(?:skip|xfail)\(|@(?:unittest\.)?(?:skip|expectedFailure)"
    r"|\bskipTest\(|\.(?:skip|todo|only)\(|\bx(?:it|describe)\(|\b(?:skip|todo): (?:true|['\"])"
    r"|\bt\.Skip|#\[ignore|collect_ignore|--deselect|--ignore[= ]"
    r"|\"test\": \"(?:true|exit 0|echo [^&;]*|.*\|\| true)\""
)


class Weakening(NamedTuple):
    what: str
    certain: bool
    """False where an expectation was only changed: the test itself may have been wrong."""


def is_test(path: str) -> bool:
    return bool(_TEST_FILE.search(path))


def holds_tests(path: str) -> bool:
    return is_test(path) or path.endswith((".rs", *_SETTINGS))


def weakening(texts: Mapping[str, tuple[str, str]]) -> Weakening | None:
    """Counted over all the files together, so that moving a test is not losing it."""
    old = {path: _code(path, pair[0]) for path, pair in texts.items() if pair[0]}
    new = {path: _code(path, pair[1]) for path, pair in texts.items()}
    before, after = "\n".join(old.values()), "\n".join(new.values())
    files = ", ".join(path for path in old if old[path] != new[path])
    if len(_TEST.findall(after)) < len(_TEST.findall(before)):
        return Weakening(f"A test was removed from {files}.", True)
    if any(len(_SKIP.findall(new[path])) > len(_SKIP.findall(old[path])) for path in old):
        return Weakening(f"A test was switched off in {files}.", True)
    had, has = _assertions(before), _assertions(after)
    if has.total() < had.total():
        return Weakening(f"An assertion was removed from {files}.", True)
    return Weakening(f"An assertion was changed in {files}.", False) if had - has else None


def _code(path: str, text: str) -> str:
    if path.endswith(".rs") and not is_test(path):
        text = text.partition("#[cfg(test)]")[2]
    return re.sub(r"(?m)^[ \t]*(?:#(?!\[)|//).*", "", text)


def _assertions(text: str) -> Counter[str]:
    found = (line for line in _ASSERTION.findall(text) if not _EMPTY.search(line))
    return Counter(re.sub(r"[\s'\";]", "", line) for line in found)
