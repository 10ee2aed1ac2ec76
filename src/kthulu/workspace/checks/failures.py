"""Reads a check's output: what failed, and the few lines that say why.

It goes by the text and not by the command, since `make test` and `npm test` may run anything.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from kthulu.protocol.events import Failure
from kthulu.workspace.files import read_text

MAX_LINES, MAX_LINE_LENGTH = 10, 200
MAX_EXPLAINED, MAX_NAMED = 3, 10

_PYTEST = re.compile(r"(?:FAILED|ERROR|SUBFAILED\S*) (([^\s(:]+\.\w+)(?:::(.+?))?)(?: - (.*))?")
_PYTEST_PART = re.compile(r"_+ (?:ERROR (?:collecting|at \w+ of) |\[doctest\] )?(.*[^_ ].*?) _+")
_UNITTEST = re.compile(r"(?:FAIL|ERROR): \w+ \(([\w.]+)\)(.*)")
_TEST = re.compile(
    r"\s*not ok \d+ (?:- )?(?!.*# TODO)(.+)"  # TAP, as from node --test
    r"|\s*✖ (.+) \([\d.]+m?s\)"  # node --test, from Node 23
    r"|\s*● (?!Console)(.+)| FAIL  (.+ > .+)"  # jest, vitest
    r"|\s*--- FAIL: (\S+).*|FAIL\s+(\S+ \[\w+ failed\])"  # Go
    r"|---- (.+?)(?: \(line \d+\))? stdout ----"  # cargo
)
_PASS = re.compile(
    r"\s*ok \d+ (?:- )?(?!.*# (?:SKIP|TODO))(.+)"  # TAP
    r"|\s*[✔✓] (.+?)(?: \([\d.]+ ?m?s\))?(?<!# SKIP)(?<!# TODO)"  # node --test, jest, mocha
    r"|\s*--- PASS: (\S+).*|test (\S+) \.\.\. ok"  # go test -v, cargo
)
_STARTED = re.compile(r"([^\s:]+\.\w+::[^\s\[]+(?:\[.*?\](?= |$))?)(?: |$)|\w+ \(([\w.]+)\)")
_OUTCOME = re.compile(
    r"(PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS|\bok|FAIL|skipped|expected failure)"
    r"(?: [('].*?)?\s*(?:\[ *[\d/]+%?\])?$"
)
_XDIST_OUTCOME = re.compile(r"\[gw\d+\] (?:\[.*?\] )?([A-Z]+) (.+)")
_FAILURE_DOTS = re.compile(r"(?:\S+\.py )?[.sxX]*[FE][.sxXFE]*(?: +\[ *\d+%\])?")
_NONE_RAN = re.compile(
    r"(?m)^=* ?(?:\d+ (?:skipped|deselected|warnings?),? )+in [\d.]+s"  # pytest
    r"|^Ran (\d+) tests? in .*\s+OK \(skipped=\1\)"  # unittest
    r"|^[#ℹ] pass 0$"  # node --test
)
_SOME_RAN = re.compile(r"(?m)[1-9]\d* passed|^[#ℹ] pass [1-9]|^(?:OK$|ok\s+\D)")
_DIAGNOSTIC = re.compile(
    r"\s*([^\s:(]+\.\w+)(?::\d+(?::\d+)?(?::| -)|\(\d+,\d+\):) (?:fatal )?(error\b.*)"
    r"|(\S+\.go):\d+:\d+: (.*)"
    r"|()(error(?:\[E\d+\])?: (?!could not compile|aborting|(?:doc)?test failed|\d+ target).*)"
)
_END = re.compile(
    r"={5,}.*|-+ Captured .*|Ran \d+ tests?.*|\s*(?:ok \d+ .*|# .*|1\.\.\d+|[✔▶ℹ].*)|failures:"
    r"|FAIL\b.*|ok\s.*|Test Suites:.*|Found \d+ error.*|warning: .*|error: .*|make.*\*\*\*.*"
)
_LIBRARY = re.compile(
    r"-packages/|/lib/python\d|<frozen |node_modules/|\bnode:|/rustc/|/go[\d.-]*/src/|<anonymous>\)"
)
_PYTHON_FRAME = re.compile(r'\s*File ".*", line \d+|\S.*:\d+: in ')
_NOISE = re.compile(
    r"[\s\d^~|_=.-]*|E\s*|Traceback(?::| \(most.*)|.*RUST_BACKTRACE.*"
    r"|.*Use -v to get.*|Hint: make sure.*"
    r"|\s*(?:duration_ms|failureType|code|name|operator|stack|type|exitCode|signal):.*"
    r"|\s*error: \|-|For more information about.*|(?:testing|runtime)\.\S+\(.*"
    r"|stack backtrace:|\s+\d+: \S*(?:::|rust_).*|test at \S+|\s*generatedMessage: .*|\s*}"
)


def read(output: str, root: Path) -> list[Failure]:
    """The failures of a check that failed, so at least one."""
    lines = _lines(output, root)
    found = list(_pytest(lines)) or list(_tests(lines)) or list(_diagnostics(lines))
    seen, numbered = Counter[str](), []
    for failure in found or _unknown(lines):
        seen[failure.id] += 1
        again = f" ({seen[failure.id]})" if seen[failure.id] > 1 else ""
        numbered.append(replace(failure, id=failure.id + again))
    return numbered


def failures_so_far(output: str, root: Path) -> list[Failure]:
    """The failures in the output of a check that was stopped before its summary."""
    lines = _lines(output, root)
    found = {
        id: Failure(id, (), id.partition("::")[0] if "::" in id else _module_file(id))
        for id, outcome in _outcomes(lines)
        if outcome in ("FAILED", "FAIL", "ERROR")
    }
    failures = list(found.values()) or list(_tests(lines)) or list(_diagnostics(lines))
    if not failures and any(map(_FAILURE_DOTS.fullmatch, lines)):
        return [Failure("a test that the runner had not named when it was stopped", guessed=True)]
    return failures


def passed_tests(output: str) -> frozenset[str]:
    """The tests that a check names as passed. Some runners name none."""
    lines = output.splitlines()
    ids = [id for id, outcome in _outcomes(lines) if outcome in ("PASSED", "ok")]
    ids += (next(filter(None, found.groups())) for found in map(_PASS.fullmatch, lines) if found)
    return frozenset(ids)


def shows_passes(output: str, failures: Sequence[Failure]) -> bool:
    """False where a check may have failed before it came to test anything."""
    if ran := re.search(r"(?m)^Ran (\d+) tests? in", output):
        return int(ran[1]) > output.count("(unittest.loader._FailedTest")
    if any(failure.file for failure in failures):  # pytest, whose count -qq leaves out
        return bool(re.search(r"(?m)\d passed|^[sxXFE]*\.[.sxXFE]* +\[", output))
    return not any(failure.guessed for failure in failures)


def ran_no_test(output: str) -> bool:
    """Whether a check that succeeded says that it found no test, or skipped every one."""
    return bool(_NONE_RAN.search(output)) and not (passed_tests(output) or _SOME_RAN.search(output))


def ended_early(output: str, root: Path) -> list[Failure]:
    """The files of `node:test` tests that passed as a whole, as when the code ends the process."""
    files = (name for name in passed_tests(output) if re.search(r"\.[cm]?[jt]s$", name))
    return [
        Failure(f"{os.path.relpath(root / name, root)} ended before it reported any test")
        for name in sorted(files)
        if re.search(r"(?ms)node:test.*^\s*(?:test|it)\(", read_text(root / name, 1 << 20) or "")
    ]


def describe(failures: Sequence[Failure]) -> str:
    rows: list[str] = []
    said: set[tuple[str, ...]] = set()
    for failure in failures[:MAX_NAMED]:
        rows.append(failure.id[:MAX_LINE_LENGTH])
        if len(said) < MAX_EXPLAINED and failure.lines not in said:
            said.add(failure.lines)
            rows += (f"  {line}" for line in failure.lines)
    if len(failures) > MAX_NAMED:
        rows.append(f"and {len(failures) - MAX_NAMED:,} more")
    return "\n".join(rows)


def _lines(output: str, root: Path) -> list[str]:
    output = output.replace(f"file://{root}/", "").replace(f"{root}/", "")
    return [line[:1000].rstrip() for line in output.splitlines()]


def _outcomes(lines: list[str]) -> Iterator[tuple[str, str]]:
    """Each test that a verbose pytest or unittest reports on, and its word for the outcome.

    What a test prints may come between the two.
    """
    id = ""
    for line in lines:
        if found := _XDIST_OUTCOME.match(line):
            yield found[2].rstrip(), found[1]
            continue
        if found := _STARTED.match(line):
            id = found[1] or found[2]
        if id and (found := _OUTCOME.search(line[-200:])):
            yield id, found[1]
            id = ""


def _module_file(unittest_id: str) -> str:
    module = next((part for part in unittest_id.split(".") if "test" in part[:5] + part[-5:]), "")
    return "" if module in ("", "test", "tests") else f"{module}.py"


def _pytest(lines: list[str]) -> Iterator[Failure]:
    parts: dict[str, list[int]] = {}
    for at, line in enumerate(lines):
        if line.startswith("_") and (part := _PYTEST_PART.fullmatch(line)):
            parts.setdefault(part[1], []).append(at)
    for found in filter(None, map(_PYTEST.fullmatch, lines)):
        id, file, name, message = found.groups("")
        starts = parts.get(name.replace("::", ".") or file)
        yield Failure(
            id, _lines_after(lines, starts.pop(0)) if starts else _relevant_lines([message]), file
        )


def _tests(lines: list[str]) -> Iterator[Failure]:
    # Node's newer reporter names each failure twice, and explains it the second time.
    start = next((at for at, line in enumerate(lines) if line == "✖ failing tests:"), 0)
    for at, line in enumerate(lines[start:], start):
        if found := _UNITTEST.fullmatch(line):
            id = found[1].removeprefix("unittest.loader._FailedTest.")
            yield Failure(id + found[2], _lines_after(lines, at), _module_file(id))
        elif found := _TEST.fullmatch(line):
            id, why = next(filter(None, found.groups())), _lines_after(lines, at)
            if id.endswith(" failed]"):  # Go's compiler spoke earlier
                why = _relevant_lines([each for each in lines if _DIAGNOSTIC.fullmatch(each)])
            elif any("'test failed'" in each for each in why):  # and so did a file that crashed
                why = _relevant_lines(
                    [each[2:] for each in lines[:at] if each.startswith("# ")][-30:-1]
                )
            if not any(re.search(r"\d+ subtests? failed", each) for each in why):
                yield Failure(id, why)


def _diagnostics(lines: list[str]) -> Iterator[Failure]:
    for at, line in enumerate(lines):
        if found := _DIAGNOSTIC.fullmatch(line):
            id = ": ".join(filter(None, found.groups()))
            yield Failure(
                id, _lines_after(lines, at) if line.startswith("error") else _relevant_lines([line])
            )


def _unknown(lines: list[str]) -> list[Failure]:
    """Of a runner with a form of its own, each line that speaks of a failure stands for one."""
    ending = _relevant_lines(lines[-40:])
    bad = (line for line in lines if re.search(r"fail|error|\bnot ok\b", line, re.IGNORECASE))
    ids = (re.sub(r"/tmp/\S+|0x\w+|\b\d[\d.]*m?s?\b", "N", line.strip()) for line in bad)
    return [Failure(id, ending, guessed=True) for id in list(dict.fromkeys(ids)) or ["It failed."]]


def _lines_after(lines: list[str], header: int) -> tuple[str, ...]:
    block = []
    for line in lines[header + 1 : header + 400]:
        if any(p.fullmatch(line) for p in (_END, _TEST, _UNITTEST, _DIAGNOSTIC, _PYTEST_PART)):
            break
        block.append(line)
    return _relevant_lines(block)


def _relevant_lines(lines: list[str]) -> tuple[str, ...]:
    """Without decoration, and without the frames of libraries."""
    kept, in_library = [], False
    for line in lines:
        if _PYTHON_FRAME.match(line) or not line.startswith("    "):
            in_library = bool(_PYTHON_FRAME.match(line) and _LIBRARY.search(line))
        speaks = re.match(r"E |\w*(?:Error|Exception)\b", line)
        if not (in_library or _NOISE.fullmatch(line) or (_LIBRARY.search(line) and not speaks)):
            kept.append(line.strip()[:MAX_LINE_LENGTH])
    half = MAX_LINES // 2
    return tuple(kept if len(kept) <= MAX_LINES else [*kept[:half], "…", *kept[-half:]])
