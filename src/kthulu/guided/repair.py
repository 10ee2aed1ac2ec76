"""A failing test: the usual corrections are tried first, and then the model guesses."""

import re
from collections.abc import Sequence

from kthulu.guided import code
from kthulu.guided.project import Piece
from kthulu.guided.suspects import failing_tests
from kthulu.guided.sweep import Sweep
from kthulu.guided.writer import Writer
from kthulu.protocol.events import Notice

MOST_GUESSED = 4


async def repair(writer: Writer, suspects: Sequence[Piece], unrelated: set[Piece]) -> None:
    """One guess an attempt. `unrelated` carries what the first attempt learns to the others."""
    task, project = writer.task, writer.project
    if task.attempt == 0:
        unrelated.clear()
    if task.attempt == 0 and writer.trials:
        swept = await Sweep(project, writer.trials, writer.asker.emit).run(suspects, task.failing)
        unrelated |= swept.unrelated
        if mend := swept.mend:
            said = "This correction was found by trying small ones against the tests."
            writer.asker.emit(Notice(f"{said} Check that it is what the code should do."))
            project.put(mend.piece.path, mend.applied(project))
            return
    suspects = sorted(suspects, key=unrelated.__contains__)[:MOST_GUESSED]
    said_lines = [line.strip() for line in task.failing.splitlines()]
    errors = [line for line in said_lines if re.search(r"Error|!=|[Ee]xpected|actual|FAIL ", line)]
    told = "\n".join(dict.fromkeys(errors or said_lines))[:300]
    lines = [(piece, line) for piece in suspects for line in code.busiest(piece.text)]
    turn, whole = divmod(task.attempt, 2) if lines else (task.attempt, 1)
    if whole:
        await _whole(writer, suspects[turn % len(suspects)], told, turn // len(suspects))
    else:
        await _line(writer, *lines[turn % len(lines)], told, turn // len(lines))


async def _whole(writer: Writer, piece: Piece, told: str, sample: int) -> None:
    tests = failing_tests(writer.task, writer.project)[0][:1]
    shown = "".join(f"{code.fenced(piece.path, source[:700])}\n" for source in tests)
    asked = f"This test fails because of a bug in `{piece.name}`:\n{shown}{told}\nFix the bug."
    await writer.rewrite(piece, asked, samples=range(sample + 1, sample + 2))


async def _line(writer: Writer, piece: Piece, line: str, told: str, sample: int) -> None:
    shown = code.fenced(piece.path, f"{piece.about}\n{piece.text}".strip("\n"))
    asked = f"{shown}\n`{piece.name}` has a bug. A test fails with:\n{told}\nFix the bug."
    await writer.line(piece, line, asked, "The bug is in this line:", sample)
