"""Implements the teacher `original`, which answers with the repository's own function."""

import json
import os
from collections.abc import AsyncGenerator

from kthulu.evaluation import agents
from kthulu.guided.driver import GuidedModel
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import Json, ToolCall
from kthulu.protocol.model import Chunk, Model, Profile, Reply, Request
from kthulu.solver import code
from kthulu.solver.project import Piece
from kthulu.training.practice.store import Exercise
from kthulu.workspace.guard import Guard

WHOLE_FILE, AROUND = 150, 20
"""A file of up to WHOLE_FILE lines is read whole, a longer one AROUND the function."""


async def attempt(
    exercise: Exercise, profile: Profile, job: agents.AgentInput
) -> agents.AgentResult:
    """Solves an exercise in a real session, so that the requests are the student's own."""
    texts = (tree[exercise.path] for tree in (job.copy.before, job.copy.solved))
    teacher = OriginalCodeModel(profile, exercise, *map(_as_shown, texts))

    async def connect(context: Context) -> Model:
        if profile.driver == "native":
            return teacher
        return GuidedModel(teacher, context, Guard(job.copy.root, (), job.copy.scratch))

    return await agents.kthulu(job, connect)


class OriginalCodeModel:
    def __init__(self, profile: Profile, exercise: Exercise, faulty: str, sound: str) -> None:
        """`faulty` and `sound` are the two versions of the whole file."""
        self.profile, self._exercise = profile, exercise
        self._faulty, self._sound = faulty, sound
        self._name = exercise.function.rpartition(".")[2]

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        yield self._step(request) if request.tools else Reply(self._text(request))

    def _step(self, request: Request) -> Reply:
        made = [call.name for message in request.messages for call in message.calls]
        arguments: Json = {"file_path": self._exercise.path}
        if "Edit" in made or request.tool_choice == "none":
            verb = "Fixed" if self._exercise.kind == "break" else "Implemented"
            return Reply(f"{verb} `{self._name}` in {self._exercise.path}.")
        if made:
            old, new = code.span(self._faulty, self._sound)
            arguments |= {"old_string": old, "new_string": new}
        elif self._faulty.count("\n") > WHOLE_FILE:
            own = _as_shown(self._exercise.faulty)
            above = self._faulty.partition(own)[0].count("\n")
            arguments |= {"offset": max(above - AROUND, 1), "limit": own.count("\n") + 2 * AROUND}
        return Reply(
            calls=(ToolCall("Edit" if made else "Read", arguments, os.urandom(5).hex()[:9]),)
        )

    def _text(self, request: Request) -> str:
        """Answers a guided request, with nothing if it is about code that has no fault."""
        prefill = request.messages[-1].content
        fence = request.stop[-1].strip() if request.stop else ""
        if request.schema:
            return json.dumps(self._choice(request.schema))
        if not fence.startswith("```"):
            return self._name if prefill.endswith("`") else f" make `{self._name}` work."
        lead, _, opened = prefill.rpartition(fence)
        sound, faulty = map(_as_shown, (self._exercise.sound, self._exercise.faulty))
        if start := opened.partition("\n")[2]:
            whole = code.indented_like(sound, "")
            function = Piece(self._exercise.path, "function", self._name, "", 0, 0, whole)
            heading, docstring, body = code.parts(function)
            forms = whole, heading + code.summary(docstring) + body
            return next((each[len(start) :] for each in forms if each.startswith(start)), "")
        lines = zip(faulty.split("\n"), sound.split("\n"), strict=False)
        bad, good = next((a.strip(), b.strip()) for a, b in lines if a != b)
        return good if self._exercise.kind == "break" and f"\n{bad}\n" in lead else ""

    def _choice(self, schema: Json) -> Json:
        if "anyOf" in schema:  # only the question for the action has alternatives
            edit = {"action": "edit", "target": [self._name]}
            return {"action": "fix_tests"} if self._exercise.kind == "break" else edit
        key, allowed = next(iter(schema["properties"].items()))
        choices = allowed.get("enum", ["true"])
        right = (each for each in choices if each in ("order", self._exercise.path))
        return {key: next(right, choices[0])}


def _as_shown(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\r")
