"""Records which of a project's functions and lines each test runs, and with what values.

Its source is appended to a test file in a copy, so it works under any test runner. It runs in the
project's own Python, which may be old, and writes a line of JSON at the end of each test.
"""

from __future__ import annotations

import atexit
import copy
import dis
import itertools
import json
import os
import re
import reprlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, FrameType

OUTPUT = "kthulu-trace.jsonl"
MAX_EVENTS = 300_000
"""A failing test that runs more lines than this may be in an endless loop."""
MAX_OTHER_EVENTS = 20_000
"""Of any other test, only the functions are recorded after this many lines."""
MAX_CALLS = 3
"""Values are kept for this many calls of a function from each line of a test."""
MAX_PROBES = 40
MAX_VALUE = 120
PLAIN_MODULES = ("builtins", "collections", "datetime", "decimal", "fractions", "pathlib", "re")


class ShortRepr(reprlib.Repr):
    """Describes values without running the project's `__repr__`, which may change them."""

    def repr_instance(self, x: Any, level: int) -> str:
        kind = type(x)
        if kind.__module__ in PLAIN_MODULES or isinstance(x, BaseException):
            text = repr(x)
        elif isinstance(x, (str, tuple)):
            text = self.repr1("".join(x) if isinstance(x, str) else tuple(x), level)
        else:
            fields = vars(x).items() if level == self.maxlevel else ()
            listed = ", ".join(f"{key}={self.repr1(value, 1)}" for key, value in fields)
            text = f"{kind.__name__}({listed})" if listed else f"<{kind.__name__}>"
        # It is left out and not cut, since half of a secret could not be masked.
        return text if len(text) <= MAX_VALUE else f"<{kind.__name__}>"

    repr_str = repr_int = repr_instance


class Tracer:
    def __init__(self, root: str, failing: list[str], probe: bool) -> None:
        self.root, self.failing, self.probe = root, failing, probe
        self.paths: dict[str, str] = {}
        self.test_files: set[str] = set()
        self.reset()

    def reset(self) -> None:
        self.test: FrameType | None = None
        self.detailed = False
        self.functions: dict[CodeType, dict[str, Any]] = {}
        self.outputs: list[str] = []
        self.given: dict[str, str] = {}
        self.step = self.line = self.events = 0
        self.muted = False

    def path_of(self, code: CodeType) -> str:
        name = code.co_filename
        if name not in self.paths:
            path = os.path.relpath(os.path.realpath(name), self.root)
            is_own = not re.search(r"^\.\./|<|-packages/", path)
            self.paths[name] = path if is_own else ""
        return self.paths[name]

    def on_call(self, frame: FrameType, event: str, value: Any) -> Any:
        code = frame.f_code
        by_line = self.detailed or (self.test and self.events < MAX_OTHER_EVENTS)
        if self.muted or (code in self.functions and not by_line):
            return None
        if not (path := self.path_of(code)):
            return None
        caller = self.path_of(frame.f_back.f_code) if frame.f_back else ""
        if code.co_name == "__repr__" and not caller:  # the test runner is describing a failure
            self.muted = True
            return self.until_return
        if path in self.test_files:
            if self.test or not code.co_name.lower().startswith("test"):
                return None
            self.test, self.detailed = frame, code.co_name in self.failing
            self.given = arguments(frame) if self.detailed else {}
            return self.in_test
        seen = self.functions.setdefault(code, {"path": path, "line": code.co_firstlineno})
        if not self.detailed:
            return self.record_lines(seen.setdefault("lines", set())) if by_line else None
        if seen.get("step") != self.step:
            seen.update(step=self.step, calls=0)
        seen["calls"] += 1
        if caller in self.test_files:
            seen["is_entry"] = True
            if self.probe and len(self.outputs) < MAX_PROBES:
                self.outputs += outputs_for_other_inputs(frame)
        return self.follow(seen, arguments(frame) if seen["calls"] <= MAX_CALLS else None)

    def record_lines(self, lines: set[int]) -> Any:
        """Returns the trace function for one call in a test that is not known to fail."""

        def trace(frame: FrameType, event: str, value: Any) -> Any:
            self.events += 1
            lines.add(frame.f_lineno)
            frame.f_trace_lines = self.events < MAX_OTHER_EVENTS
            return trace

        return trace

    def follow(self, seen: dict[str, Any], given: dict[str, str] | None) -> Any:
        """Returns the trace function for one call in a failing test."""
        lines, error = seen.setdefault("lines", set()), [""]

        def trace(frame: FrameType, event: str, value: Any) -> Any:
            self.events += 1
            if self.events > MAX_EVENTS and self.detailed:
                self.write(raised=True)
            elif event == "line":
                lines.add(frame.f_lineno)
                error[0] = ""
            elif event == "exception":
                error[0] = shown(value[1])
            elif event == "return" and (given is not None or error[0]):
                now = values(frame.f_locals)
                seen["arguments"] = arguments(frame) if given is None else given
                seen["variables"] = {k: v for k, v in now.items() if seen["arguments"].get(k) != v}
                seen["error"], seen["result"] = error[0], shown(value)
                seen["last_line"], seen["ended"] = frame.f_lineno, self.events
            return trace if self.detailed else None

        return trace

    def in_test(self, frame: FrameType, event: str, value: Any) -> Any:
        if event == "line":
            self.step += 1
        elif event == "exception":
            self.line = frame.f_lineno
        elif event == "return" and frame is self.test:
            instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
            if not re.search("YIELD|RESUME", instruction):  # an async test is only waiting
                self.write(raised="RETURN" not in instruction)
        return self.in_test

    def until_return(self, frame: FrameType, event: str, value: Any) -> Any:
        self.muted = event != "return"
        return self.until_return

    def write(self, raised: bool = False) -> None:
        record = {
            "test": self.test.f_code.co_name if self.test else "",
            "raised": raised,
            "line": self.line,
            "arguments": self.given,
            "functions": list(self.functions.values()),
            "outputs": self.outputs,
        }
        with open(os.path.join(self.root, OUTPUT), "a") as file:
            file.write(json.dumps(record, default=sorted) + "\n")
        self.reset()


def shown(value: Any) -> str:
    try:
        return re.sub(r" at 0x\w+", "", ShortRepr().repr(value))
    except Exception:
        return f"<{type(value).__name__}>"


def values(variables: dict[str, Any]) -> dict[str, str]:
    """Leaves out the values whose text tells nothing but their type."""
    texts = {name: shown(value) for name, value in variables.items() if name.isidentifier()}
    return {name: text for name, text in texts.items() if not text.startswith("<")}


def parameters(frame: FrameType) -> dict[str, Any]:
    code, variables = frame.f_code, frame.f_locals
    starred = bool(code.co_flags & 4) + bool(code.co_flags & 8)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
    return {name: variables[name] for name in names if name in variables}


def arguments(frame: FrameType) -> dict[str, str]:
    return values(parameters(frame))


def outputs_for_other_inputs(frame: FrameType) -> Iterator[str]:
    """Calls the function again, with one argument at a time a little different."""
    import gc
    import inspect

    function = next(filter(inspect.isfunction, gc.get_referrers(frame.f_code)), None)
    given = parameters(frame)
    for name, value in given.items() if function else ():
        for other in variations(value):
            try:
                call = inspect.signature(function, follow_wrapped=False).bind_partial()  # type: ignore[arg-type]
                call.arguments.update(copy.deepcopy({**given, name: other}))
                result = function(*call.args, **call.kwargs)  # type: ignore[misc]
                is_lazy = hasattr(result, "__next__")
                yield shown(list(itertools.islice(result, 20)) if is_lazy else result)
            except Exception as error:
                yield type(error).__name__


def variations(value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, (int, float)):
        return [value + 1, value - 1, 2 * value + 3]
    if isinstance(value, (str, bytes, list, tuple)):
        return [value[1:], value[::-1], value * 2]
    return []


def start(file: str, path: str, test_files: list[str], failing: list[str], probe: bool) -> None:
    """`file` is where the test file is, and `path` its name from the project's root."""
    root = os.path.realpath(file)[: -len(path)]
    tracer = vars(sys).setdefault("kthulu_tracer", Tracer(root, failing, probe))
    if not tracer.test_files:
        atexit.register(tracer.write)  # for a script, or a failure outside any test
    tracer.test_files.update(test_files)
    sys.settrace(tracer.on_call)
