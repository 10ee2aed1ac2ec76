"""Samples code from the model. Each method returns a file's new content, or None."""

from kthulu.guided import examples
from kthulu.guided.asker import Asker
from kthulu.guided.code_request import CodeRequest
from kthulu.guided.task import Task
from kthulu.protocol.trial import Trials
from kthulu.solver import code, imports
from kthulu.solver.project import Piece, Project

SAMPLES = 3
SAMPLES_WITH_EXAMPLES = 6


class Writer:
    def __init__(self, task: Task, project: Project, asker: Asker, trials: Trials | None) -> None:
        self.task, self.project, self.asker, self.trials = task, project, asker, trials

    async def write(self, request: CodeRequest) -> str | None:
        """Takes the first sample that does as asked, or else the one that comes closest."""
        path, known = request.path, await self._examples(request)
        flawed: list[tuple[int, str, list[str]]] = []
        for number in range(SAMPLES_WITH_EXAMPLES if known else SAMPLES):
            if (text := await self.sample(request, number)) is None:
                continue
            faults, wrong = request.faults(text), 0
            if known and self.trials:
                wrong = await examples.count_wrong(known, path, text, self.project, self.trials)
            if not (wrong or faults):
                return text
            said = [f"The code gets {wrong} of its {len(known)} examples wrong."] * bool(wrong)
            flawed.append((wrong + len(faults), text, said + faults))
        if not flawed:
            return None
        _, text, faults = min(flawed, key=lambda each: each[0])
        self.asker.warn(" ".join(faults))
        return text

    async def sample(self, request: CodeRequest, number: int) -> str | None:
        path, prompt, start, stop, max_tokens, apply, *_ = request
        written = await self.asker.write(
            path, prompt, start, number, stop=stop, max_tokens=max_tokens
        )
        text = apply(written) if written else None
        return None if text is None else self.checked(path, text)

    async def line(
        self, piece: Piece, line: str, prompt: str, lead: str, number: int = 0
    ) -> str | None:
        """Asks for one line alone, which a small model is less apt to copy than a function."""
        path = piece.path
        lead = f"{lead}\n{code.fenced(path, line)}\nThe corrected line is:\n"
        written = await self.asker.write(
            path, prompt, "", number, lead=lead, stop=("\n",), max_tokens=len(line) // 2 + 30
        )
        if code.essence(path, written) in ("", code.essence(path, line)):
            return None
        lines = piece.text.split("\n")
        lines[lines.index(line)] = line.replace(line.strip(), written.strip())
        return self.checked(path, code.replaced(self.project, piece, "\n".join(lines)))

    def checked(self, path: str, text: str) -> str | None:
        return imports.checked(path, text, self.project)

    async def _examples(self, request: CodeRequest) -> list[examples.Example]:
        name = request.function
        if not (self.trials and name and request.path.endswith(examples.SUFFIXES)):
            return []
        from_prompt = await examples.in_prompt(name, self.task.text, self.asker)
        return [*from_prompt, *examples.in_docstring(name, request.docstring)]
