"""Has the model write different fixes for one suspect."""

import difflib
import re
import textwrap
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from msgspec.structs import replace

from kthulu.core.prompts import read_prompt
from kthulu.protocol.messages import Message
from kthulu.protocol.model import Reply, Request
from kthulu.solver import code, evidence, imports
from kthulu.solver.project import Piece, Project
from kthulu.solver.search import needed_by
from kthulu.solver.suspects import Suspect

Send = Callable[[Request], Awaitable[Reply]]
MAX_REWRITTEN_LINES = 25
"""A longer function is changed only by its lines."""
SYSTEM = Message("system", "You are an expert programmer. You keep your answers short.")


@dataclass(frozen=True)
class Candidate:
    piece: Piece
    diagnosis: str
    """This is empty for a fix that was written without one."""
    written: str
    """The piece's new text."""
    text: str
    """The new text of its file."""

    @property
    def key(self) -> object:
        """Two candidates with the same key differ only in comments and style."""
        return self.piece, code.outline(self.piece.path, self.written)

    @property
    def added(self) -> list[str]:
        old = self.piece.text.split("\n")
        return [line for line in self.written.split("\n") if line not in old]


async def continued(
    send: Send, asked: str, begun: str, stop: tuple[str, ...], tokens: int, temperature: float
) -> str:
    """Returns how the model goes on with an answer that is begun for it; nothing if cut off."""
    messages = SYSTEM, Message("user", asked), Message("assistant", begun)
    request = Request(
        messages, max_tokens=tokens, temperature=temperature, stop=stop, reasoning_tokens=0
    )
    reply = await send(request)
    return "" if reply.cut_off and "\n" not in stop else reply.text.removeprefix(begun)


async def sentence(send: Send, asked: str, begun: str, temperature: float) -> str:
    """Returns the answer that is begun, with the model's end of its last sentence."""
    rest = await continued(send, asked, begun, ("\n", ". "), 60, temperature)
    return f"{begun}{rest.rstrip(' :.')}."


class Author:
    def __init__(self, send: Send, project: Project, problem: str, suspect: Suspect) -> None:
        self._send, self._project, self._problem = send, project, problem
        self._suspect, self._piece = suspect, suspect.piece
        self._fence = code.opening_fence(self._piece.path, self._piece.text)
        self._end = f"\n{code.ticks(self._piece.text)}"
        self._samples = 0
        self._has_copied = False
        """It has written the function out unchanged, and would without a diagnosis again."""

    async def write(self) -> Candidate | None:
        """The ways of asking take turns, and later samples are drawn more freely.

        A fix without a diagnosis is right about as often, in half the time, so it comes first.
        """
        number, piece = self._samples, self._piece
        self._samples += 1
        temperature = min(0.3 + 0.2 * number, 0.9)
        asked = self._asked(piece.text)
        said = ""
        if number % 2 or self._has_copied:
            said = await sentence(self._send, asked, "The bug is that", temperature)
            said = await sentence(self._send, asked, f"{said} To fix it,", temperature) + "\n\n"
        heading, docstring, body = code.parts(piece)
        is_turn_of_lines = number % 2 == 1 if self._has_copied else number % 4 == 3
        if heading and not is_turn_of_lines and body.count("\n") < MAX_REWRITTEN_LINES:
            new = await self._whole(asked, said, temperature)
            self._has_copied |= code.essence(piece.path, new) == code.essence(piece.path, body)
            written = new and heading + docstring + new
        else:
            written = await self._lines(asked, said, temperature)
        return self._candidate(said.strip(), written)

    def _asked(self, text: str) -> str:
        piece = self._piece
        _, docstring, _ = code.parts(piece)
        shown = [p.flat for p in needed_by(piece, self._project, 4) if p != piece]
        shown.append(textwrap.dedent(text.replace(docstring, code.summary(docstring), 1)))
        return read_prompt(
            __file__,
            "fix",
            problem=self._problem,
            name=piece.title or "this code",
            path=piece.path,
            source=code.fenced(piece.path, "\n\n".join(shown)),
            values=evidence.values(self._suspect),
        )

    async def _whole(self, asked: str, said: str, temperature: float) -> str:
        """Returns a new body for the function."""
        piece = self._piece
        heading, docstring, body = code.parts(piece)
        # After a colon without its newline, which is one token with it, a model often stops.
        start = code.indented_like(heading + code.summary(docstring), "")
        begun = f"{said}Here is the fixed function:\n{self._fence}{start}"
        rest = await continued(
            self._send, asked, begun, (self._end,), len(body) // 2 + 250, temperature
        )
        written = code.definition(piece.path, start + rest.lstrip("\n"), piece.name)
        whole = code.indented_like(written, piece.text)
        return code.parts(replace(piece, text=whole))[2] if rest.strip() else ""

    async def _lines(self, asked: str, said: str, temperature: float) -> str:
        """Has the model quote lines and replace them. If it copies them, they are hidden."""
        lines = self._piece.flat.split("\n")
        begun = f"{said}Replace this code:\n{self._fence}"
        # A model that begins with the heading would quote the whole function.
        heading = code.parts(self._piece)[0].strip().partition("\n")[0]
        stop = (*filter(None, [heading]), self._end)
        quoted = await continued(self._send, asked, begun, stop, 150, temperature)
        if not (found := _find(quoted, lines) or self._last_line()):
            return ""
        old = "\n".join(lines[found])
        begun += f"{old}{self._end}\n\nwith this code:\n{self._fence}"
        tokens = len(old) // 2 + 200
        new = await continued(self._send, asked, begun, (self._end,), tokens, temperature)
        if code.essence(self._piece.path, new) == code.essence(self._piece.path, old):
            gap = code.indented_like("<missing code>", old)
            asked = self._asked("\n".join([*lines[: found.start], gap, *lines[found.stop :]]))
            begun = f"{said}With the bug fixed, the missing code is:\n{self._fence}"
            new = await continued(self._send, asked, begun, (self._end,), tokens, temperature)
        if not new.strip():
            return ""
        lines[found] = [code.indented_like(new.strip("\n"), old)]
        return code.indented_like("\n".join(lines), self._piece.text)

    def _last_line(self) -> slice | None:
        """Returns where the function ended in the failing test, if that line can stand alone."""
        if not (at := self._suspect.last_line):
            return None
        line = self._piece.text.split("\n")[at]
        stands_alone = line and code.is_balanced(line) and line[-1] not in ":,"
        return slice(at, at + 1) if stands_alone else None

    def _candidate(self, diagnosis: str, written: str) -> Candidate | None:
        piece, project = self._piece, self._project
        if not written or code.outline(piece.path, written) == code.outline(piece.path, piece.text):
            return None
        if code.drops_much(piece.text, written) or code.loses_function(piece, written):
            return None
        written = code.without_restyling(piece.path, piece.text, written)
        text = imports.checked(piece.path, code.replaced(project, piece, written), project)
        return None if text is None else Candidate(piece, diagnosis, written, text)


def _find(quoted: str, lines: list[str]) -> slice | None:
    """Returns the run of lines that is most like the quotation."""
    wanted = [line.strip() for line in quoted.split("\n") if not re.match(r"\s*(#|//|$)", line)]
    numbers = [n for n, line in enumerate(lines) if not re.match(r"\s*(#|//|$)", line)]
    runs = [numbers[n : n + len(wanted)] for n in range(len(numbers))] if wanted else []
    places = {"\n".join(lines[n].strip() for n in run): run for run in reversed(runs)}
    closest = difflib.get_close_matches("\n".join(wanted), places, 1, 0.7)
    return slice(places[closest[0]][0], places[closest[0]][-1] + 1) if closest else None
