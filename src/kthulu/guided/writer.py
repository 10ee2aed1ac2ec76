"""Has the model write one piece, and takes the first sample that holds up."""

from collections.abc import Sequence

from kthulu.guided import code, examples, imports, rewriting
from kthulu.guided.asker import Asker
from kthulu.guided.brief import Brief
from kthulu.guided.project import Piece, Project
from kthulu.guided.task import Task
from kthulu.protocol.trial import Trials

SAMPLES = 3
SAMPLES_WITH_EXAMPLES = 6


class Writer:
    def __init__(self, task: Task, project: Project, asker: Asker, trials: Trials | None) -> None:
        self.task, self.project, self.asker, self.trials = task, project, asker, trials

    async def rewrite(
        self,
        piece: Piece,
        told: str,
        shown: Sequence[Piece] = (),
        samples: range | None = None,
        parameter: str = "",
    ) -> bool:
        """When no new version of a function will do, its busiest line is asked for alone."""
        brief = rewriting.brief(piece, told, self.task, self.project, shown, parameter)
        if await self.sample(brief, samples):
            return True
        lines = code.busiest(piece.text)
        if piece.kind != "function" or samples or parameter or not lines:
            return False
        fault = "This line has to change:"
        return await self.line(piece, lines[0], brief.asked, fault, self.task.attempt)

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
        return self.accept(path, code.replaced(self.project, piece, "\n".join(lines)))

    async def sample(self, brief: Brief, samples: range | None = None) -> bool:
        """With examples to run, the first sample that gets most of them right."""
        path, asked, start, stop, most, fit, known = brief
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
