"""Reads a check's output: what failed, and the few lines that say why.

It goes by the text and not by the command, since `make test` and `npm test` may run anything.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from kthulu.protocol.events import Failure

MOST_LINES, LONGEST_LINE = 10, 200
MOST_EXPLAINED, MOST_NAMED = 3, 10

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
_DIAGNOSTIC = re.compile(
    r"\s*([^\s:(]+\.\w+)(?::\d+(?::\d+)?(?::| -)|\(\d+,\d+\):) (?:fatal )?(error\b.*)"
    r"|(\S+\.go):\d+:\d+: (.*)"
    r"|()(error(?:\[E\d+\])?: (?!could not compile|aborting|(?:doc)?test failed|\d+ target).*)"
)
_END = re.compile(
    r"={5,}.*|-+ Captured .*|Ran \d+ tests?.*|\s*(?:ok \d+ .*|# .*|1\.\.\d+|[✔▶ℹ].*)|failures:"
    r"|FAIL\b.*|ok\s.*|Test Suites:.*|Found \d+ error.*|warning: .*|error: .*|make.*\*\*\*.*"
)
_FOREIGN = re.compile(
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
    """Of a check that failed, so there is at least one."""
    output = output.replace(f"file://{root}/", "").replace(f"{root}/", "")
    lines = [line[:1000].rstrip() for line in output.splitlines()]
    found = list(_pytest(lines)) or list(_tests(lines)) or list(_diagnostics(lines))
    seen, numbered = Counter[str](), []
    for failure in found or _unknown(lines):
        seen[failure.id] += 1
        again = f" ({seen[failure.id]})" if seen[failure.id] > 1 else ""
        numbered.append(replace(failure, id=failure.id + again))
    return numbered


def shows_passes(output: str, failures: Sequence[Failure]) -> bool:
    """False where a check may have failed before it came to test anything."""
    if ran := re.search(r"(?m)^Ran (\d+) tests? in", output):
        return int(ran[1]) > output.count("(unittest.loader._FailedTest")
    if any(failure.file for failure in failures):  # pytest, whose count -qq leaves out
        return bool(re.search(r"(?m)\d passed|^[sxXFE]*\.[.sxXFE]* +\[", output))
    return not any(failure.guessed for failure in failures)


def told(failures: Sequence[Failure]) -> str:
    rows: list[str] = []
    said: set[tuple[str, ...]] = set()
    for failure in failures[:MOST_NAMED]:
        rows.append(failure.id[:LONGEST_LINE])
        if len(said) < MOST_EXPLAINED and failure.lines not in said:
            said.add(failure.lines)
            rows += (f"  {line}" for line in failure.lines)
    if len(failures) > MOST_NAMED:
        rows.append(f"and {len(failures) - MOST_NAMED:,} more")
    return "\n".join(rows)


def _pytest(lines: list[str]) -> Iterator[Failure]:
    parts: dict[str, list[int]] = {}
    for at, line in enumerate(lines):
        if line.startswith("_") and (part := _PYTEST_PART.fullmatch(line)):
            parts.setdefault(part[1], []).append(at)
    for found in filter(None, map(_PYTEST.fullmatch, lines)):
        id, file, name, message = found.groups("")
        starts = parts.get(name.replace("::", ".") or file)
        yield Failure(id, _after(lines, starts.pop(0)) if starts else _telling([message]), file)


def _tests(lines: list[str]) -> Iterator[Failure]:
    # Node's newer reporter names each failure twice, and explains it the second time.
    start = next((at for at, line in enumerate(lines) if line == "✖ failing tests:"), 0)
    for at, line in enumerate(lines[start:], start):
        if found := _UNITTEST.fullmatch(line):
            id = found[1].removeprefix("unittest.loader._FailedTest.")
            module = next((part for part in id.split(".") if "test" in part[:5] + part[-5:]), "")
            whole = module in ("", "test", "tests")
            yield Failure(id + found[2], _after(lines, at), "" if whole else f"{module}.py")
        elif found := _TEST.fullmatch(line):
            id, why = next(filter(None, found.groups())), _after(lines, at)
            if id.endswith(" failed]"):  # Go's compiler spoke earlier
                why = _telling([each for each in lines if _DIAGNOSTIC.fullmatch(each)])
            elif any("'test failed'" in each for each in why):  # and so did a file that crashed
                why = _telling([each[2:] for each in lines[:at] if each.startswith("# ")][-30:-1])
            if not any(re.search(r"\d+ subtests? failed", each) for each in why):
                yield Failure(id, why)


def _diagnostics(lines: list[str]) -> Iterator[Failure]:
    for at, line in enumerate(lines):
        if found := _DIAGNOSTIC.fullmatch(line):
            id = ": ".join(filter(None, found.groups()))
            yield Failure(id, _after(lines, at) if line.startswith("error") else _telling([line]))


def _unknown(lines: list[str]) -> list[Failure]:
    """Of a runner with a form of its own, each line that speaks of a failure stands for one."""
    ending = _telling(lines[-40:])
    bad = (line for line in lines if re.search(r"fail|error|\bnot ok\b", line, re.IGNORECASE))
    ids = (re.sub(r"/tmp/\S+|0x\w+|\b\d[\d.]*m?s?\b", "N", line.strip()) for line in bad)
    return [Failure(id, ending, guessed=True) for id in list(dict.fromkeys(ids)) or ["It failed."]]


def _after(lines: list[str], header: int) -> tuple[str, ...]:
    block = []
    for line in lines[header + 1 : header + 400]:
        if any(p.fullmatch(line) for p in (_END, _TEST, _UNITTEST, _DIAGNOSTIC, _PYTEST_PART)):
            break
        block.append(line)
    return _telling(block)


def _telling(lines: list[str]) -> tuple[str, ...]:
    """Without decoration, and without the frames of libraries."""
    kept, in_foreign = [], False
    for line in lines:
        if _PYTHON_FRAME.match(line) or not line.startswith("    "):
            in_foreign = bool(_PYTHON_FRAME.match(line) and _FOREIGN.search(line))
        speaks = re.match(r"E |\w*(?:Error|Exception)\b", line)
        if not (in_foreign or _NOISE.fullmatch(line) or (_FOREIGN.search(line) and not speaks)):
            kept.append(line.strip()[:LONGEST_LINE])
    half = MOST_LINES // 2
    return tuple(kept if len(kept) <= MOST_LINES else [*kept[:half], "…", *kept[-half:]])
