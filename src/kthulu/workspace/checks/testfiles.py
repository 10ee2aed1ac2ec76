"""Which files hold tests, and how to get a changed file's tests back as they were."""

import re

_TEST_FILE = re.compile(
    r"(?:^|/)(?:(?:tests?|__tests__|specs?)/.*|test[_-][^/]*|[^/]*[._-](?:test|spec)|tests?)"
    r"\.(?:py|[cm]?[jt]sx?|go|rs|rb|java|kt|cs|swift|php|sh|c|cc|cpp|h|hpp)$"
)
_TEST_INPUT = re.compile(
    r"(?:^|/)(?:(?:tests?|__tests__|__snapshots__|testdata)/.*|conftest\.py|pytest\.ini"
    r"|(?:jest|vitest)\.config\.\w+)$"
)
_MANIFESTS = ("pyproject.toml", "setup.cfg", "tox.ini", "package.json", "Makefile")
_RUST_TESTS = re.compile(rb"#\[cfg\(test\)\]")


def is_test(path: str) -> bool:
    return bool(_TEST_FILE.search(path))


def is_only_for_tests(path: str) -> bool:
    return is_test(path) or bool(_TEST_INPUT.search(path))


def holds_tests(path: str) -> bool:
    """Whether a change to this file can change what the tests ask."""
    return is_only_for_tests(path) or path.endswith((".rs", *_MANIFESTS))


def with_original_tests(path: str, before: bytes, now: bytes | None) -> bytes | None:
    """A changed file with its tests, or its settings for tests, as before and the rest as now."""
    if is_only_for_tests(path):
        return before
    if path.endswith(".rs"):
        tests = _RUST_TESTS.search(before)
        return _RUST_TESTS.split(now)[0] + before[tests.start() :] if tests and now else now
    changed_lines = set(before.splitlines()) ^ set((now or b"").splitlines())
    return before if any(re.search(rb"test|addopts", line) for line in changed_lines) else now
