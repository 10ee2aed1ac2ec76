"""Has the model turn a user's complaint into a test, in the manner of the project's own."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kthulu.core.prompts import read_prompt
from kthulu.protocol.events import Failure
from kthulu.solver import code, imports
from kthulu.solver.candidates import Send, continued
from kthulu.solver.project import Piece, Project
from kthulu.solver.prompt import Prompt
from kthulu.solver.similarity import scores
from kthulu.solver.tests import tests_in
from kthulu.solver.tracing import Trace
from kthulu.workspace.checks.testfiles import is_test

NAME = "test_reported_bug"
MAX_EXAMPLE, MAX_FILES = 700, 200
_ERROR = re.compile(r"(?:E\s+)?(?:\w+\.)*(\w+(?:Error|Exception|Iteration))(?::|$)")
_MISUSE = re.compile(r"\b(?:Name|Import|ModuleNotFound|Syntax|Reference|Attribute|Type)Error\b")


class Reproduction(NamedTuple):
    test: Piece
    text: str
    """The text of its file, with the test in it."""


def examples(prompt: Prompt, likeliest: Piece, project: Project) -> list[Piece]:
    """Returns the short tests that are most like the complaint, all from one file."""
    paths = [path for path in project.files if is_test(path)][:MAX_FILES]
    tests = [t for path in paths for t in tests_in(path, project) if t.name]
    best = list(scores(f"{prompt.text} {likeliest.title}", tests))
    best.sort(key=lambda test: len(test.text) > MAX_EXAMPLE)
    return [test for test in best if (test.path, test.parent) == (best[0].path, best[0].parent)][:2]


async def write(
    send: Send,
    prompt: Prompt,
    likeliest: Piece,
    like: Sequence[Piece],
    project: Project,
    temperature: float,
) -> Reproduction | None:
    """Returns a test that follows the first of `like` in its file."""
    after, path = like[0], like[0].path
    shown = code.fenced(path, "\n\n".join(test.flat for test in reversed(like)))
    heading, docstring, _ = code.parts(likeliest)
    api = code.fenced(likeliest.path, heading + code.summary(docstring)) if heading else ""
    asked = read_prompt(__file__, "reproduce", code=api, complaint=prompt.text, examples=shown)
    # Left to itself, a small model asserts the very fault that the user describes.
    said = ""
    for lead in ("The user runs `", " Once the bug is fixed, that gives `"):
        said += lead
        said += await continued(send, asked, said, ("`", "\n"), 60, temperature) + "`."
    if path.endswith(".py"):
        start = f"def {NAME}({'self' * bool(after.parent)}):\n"
    else:
        start = f'{after.flat.partition("(")[0]}("{NAME}", () => {{\n'
    begun = f"{said}\n\n{code.opening_fence(path)}{start}"
    rest = await continued(send, asked, begun, ("\n```", "\ndef ", "\n\n\n"), 250, temperature)
    if not rest.strip():
        return None
    written = code.indented_like(code.definition(path, start + rest.lstrip("\n"), NAME), after.text)
    gap = "\n" * (3 if path.endswith(".py") and not after.parent else 2)
    text = imports.checked(path, code.replaced(project, after, after.text + gap + written), project)
    if text is None:
        return None
    tests = tests_in(path, project.variant({path: text}))
    return next((Reproduction(test, text) for test in tests if test.name == NAME), None)


def shows_the_bug(prompt: Prompt, failure: Failure, traced: Trace) -> bool:
    """Whether it fails by what the user saw or by a wrong result, and not by its own mistake."""
    errors = {found[1] for found in map(_ERROR.match, failure.lines) if found}
    if errors.intersection(prompt.words):
        return True
    calls = [call for run in traced.failing for call in run.functions]
    if traced.failing and not calls:
        return False
    # Most code raises and catches errors of its own, so it has to be the one that the test met.
    raised_inside = {call.error.partition("(")[0] for call in calls if not call.is_entry}
    return bool(errors & raised_inside) or not any(map(_MISUSE.match, errors))
