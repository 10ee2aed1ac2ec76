"""Has the model write one piece, and takes the first sample that holds up."""

import re
from collections.abc import Callable, Sequence

from kthulu.models.guided import calls, code, examples, imports, locate, refactor
from kthulu.models.guided.asker import Asker
from kthulu.models.guided.project import Piece, Project, whole_word
from kthulu.models.guided.task import Task
from kthulu.protocol.trial import Trials

SAMPLES = 3
SAMPLES_WITH_EXAMPLES = 6
_ABOUT_PARAMETERS = r"param|argument|\b(?:takes?|accepts?|pass|options?|optional|defaults?|given)\b"
_ABOUT_PARAMETERS += r"|signature|annotat|type hint|\w\([a-z_]\w*[,=)]"
Fit = Callable[[str], str | None]
"""From what the model wrote to the file's new content; None when it is of no use."""
AFTER_A_DEFINITION: tuple[str, ...] = (
    *("\n\n\n", "\ndef ", "\nprint(", "\n# ", "\n// ", "\nconsole.", "\nif __name"),
)


class Writer:
    def __init__(self, task: Task, project: Project, asker: Asker, trials: Trials | None) -> None:
        self.task, self.project, self.asker, self.trials = task, project, asker, trials

    async def rewrite(
        self,
        piece: Piece,
        task: str,
        shown: Sequence[Piece] = (),
        samples: range | None = None,
        parameter: str = "",
    ) -> bool:
        """A function that is to get a `parameter` has to use it."""
        path, text = piece.path, self.project.text(piece.path)
        own = code.indented_like(piece.text, "")
        start, stop, subject = "", AFTER_A_DEFINITION, f"`{piece.name}`"
        if piece.kind == "setting" and "\n" not in own and (key := re.match(r".*?[:=]", own)):
            start, stop = key[0], ("\n",)
        elif piece.name and (head := re.match(rf"(?s).*?\b{re.escape(piece.name)}\b[(:]?", own)):
            rest = (
                re.match(r".*[:{](?=\n)", own[head.end() :]) if piece.kind == "function" else None
            )
            # Left to itself, a small model changes parameters that callers rely on.
            keeps = self.task.failing or not re.search(_ABOUT_PARAMETERS, task, re.IGNORECASE)
            start = head[0] + (rest[0] if rest and keeps and "=" not in rest[0] else "")
            # One that the code has already would cut it short, and the rest would be lost.
            stop = tuple(each for each in stop if each not in own[head.end() :])
        else:
            stop, subject = () if "\n\n" in own else ("\n\n",), "this code"
        if parameter:
            start = code.indented_like(calls.opening(piece, parameter), "")
        context = dict.fromkeys([*locate.needed_by(piece, self.project, 4), *shown])
        listing = [code.indented_like(p.text, "") for p in context if p != piece]
        known = examples.found(piece.name, task)
        if not parameter and (heading := code.heading_of_stub(path, own)):
            start, known = heading, known + examples.found(piece.name, heading, promised=True)
            asked = f"{task}\nWrite the body of {subject}."
        else:
            listing.append(own)
            asked = f"{task}\nWrite the new version of {subject}."
        if listing:
            asked = code.fenced(path, "\n\n".join(listing)) + f"\n{asked}"

        def fit(written: str) -> str | None:
            if stop == ("\n",):
                written = written.partition("\n")[0].rstrip(",") + "," * own.endswith(",")
            elif piece.name:
                written = code.definition(path, written, piece.name)
                written = code.without_inventions(path, own, written, self.task.words)
            if (new := parameter or self._introduced) and new in written and new not in own:
                written = code.only_about(new, own, written)
            unused = parameter and len(whole_word(parameter).findall(written)) < 2
            fair = not unused and self._is_fair(piece, written)
            return code.replaced(text, piece, written) if fair else None

        most = len(own) // 2 + 200
        known = [] if piece.parent else known
        if await self.sample(path, asked, start, fit, stop, most, samples, known):
            return True
        lines = code.busiest(piece.text)
        if piece.kind != "function" or samples or parameter or not lines:
            return False
        fault = "This line has to change:"
        return await self.line(piece, lines[0], asked, fault, self.task.attempt)

    async def line(self, piece: Piece, line: str, asked: str, fault: str, sample: int) -> bool:
        """Told which line is at fault, a small model is less apt to copy it."""
        path = piece.path
        lead = f"{fault}\n{code.fenced(path, line)}\nThe corrected line is:\n"
        written = await self.asker.write(
            path, asked, "", sample, lead=lead, stop=("\n",), max_tokens=len(line) // 2 + 30
        )
        if code.essence(path, written) in ("", code.essence(path, line)):
            return False
        lines = piece.text.split("\n")
        lines[lines.index(line)] = line.replace(line.strip(), written.strip())
        return self.accept(path, code.replaced(self.project.text(path), piece, "\n".join(lines)))

    async def sample(
        self,
        path: str,
        asked: str,
        start: str,
        fit: Fit,
        stop: tuple[str, ...],
        most: int,
        samples: range | None = None,
        known: Sequence[examples.Example] = (),
    ) -> bool:
        """With examples to run, the first sample that gets most of them right."""
        first, best, best_wrong = self.task.attempt, None, len(known) + 1
        trials = self.trials if known and path.endswith(examples.SUFFIXES) else None
        count = SAMPLES_WITH_EXAMPLES if trials else SAMPLES
        for sample in samples or range(first, first + count):
            written = await self.asker.write(path, asked, start, sample, stop=stop, max_tokens=most)
            text = fit(written) if written else None
            if text is None or (text := self._completed(path, text)) is None:
                continue
            wrong = await examples.wrong(known, path, text, self.project, trials) if trials else 0
            if wrong < best_wrong:
                best, best_wrong = text, wrong
            if not wrong:
                break
        if best is None:
            return False
        if best_wrong:
            self.asker.warn(f"The code gets {best_wrong} of its {len(known)} examples wrong.")
        self.project.put(path, best)
        return True

    def accept(self, path: str, text: str) -> bool:
        if (whole := self._completed(path, text)) is not None:
            self.project.put(path, whole)
        return whole is not None

    def _completed(self, path: str, text: str) -> str | None:
        old = self.project.text(path)
        if (not old or code.parses(path, old)) and not code.parses(path, text):
            return None
        return imports.completed(path, text, self.project, old)

    @property
    def _introduced(self) -> str:
        """The name of the option or field that the task adds."""
        field = r"\ban? (?:new |optional )*`?(\w+)`? (?:field|attribute|property)"
        found = locate.OPTION.search(self.task.text) or re.search(field, self.task.text)
        return found[1].partition("-")[0] if found else ""

    def _is_fair(self, piece: Piece, written: str) -> bool:
        """It changes something, and does not lose what the task left alone."""
        own, removing = code.indented_like(piece.text, ""), self.task.says(refactor.REMOVING)
        if piece.kind == "setting" and removing and len(written) > len(own):
            return False
        if code.essence(piece.path, written) == code.essence(piece.path, own):
            return self.task.says("comments?|docstrings?|document") and written != own
        free = removing or self.task.says("refactor|simplify|rewrite|replace|extract|instead")
        return free or not code.drops_much(own, written)
