"""Asks the model what the user meant, where the result of the checks depends on it."""

from collections.abc import Sequence

from kthulu.core.choice import choose
from kthulu.core.prompts import read_prompt
from kthulu.protocol.events import Intent
from kthulu.protocol.extension import Context

OWED = ("not_made", "unable")
"""The reasons for an unchanged project that leave the user's request open."""


class IntentQuestions:
    """Each question is a prompt in `questions/`. One turn never asks the same twice."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._answers: dict[str, str | None] = {}

    async def confirm(self, name: str, **values: str) -> bool | None:
        """None without a usable answer. A small model's yes or no is a toss, and is not asked."""
        if self._context.state.profile.is_small:
            return None
        question = read_prompt(__file__, f"questions/{name}", **values)
        if question not in self._answers:
            self._answers[question] = await self._ask(name, question, ("no", "yes"))
        return {"yes": True, "no": False, None: None}[self._answers[question]]

    async def are_tests_forbidden(self) -> bool:
        """Asked for a yes or no, a weak model finds a ban in every prompt."""
        if self._context.state.profile.is_small:
            return False
        question = read_prompt(__file__, "questions/tests_now")
        return await self._ask("tests_now", question, ("run", "skip")) == "skip"

    async def why_unchanged(self) -> str | None:
        question = read_prompt(__file__, "questions/why_unchanged")
        return await self._ask(
            "why_unchanged", question, ("not_asked", "not_needed", "waiting", *OWED)
        )

    async def _ask(self, name: str, question: str, answers: Sequence[str]) -> str | None:
        if answer := await choose(self._context, question, name, answers):
            self._context.emit(Intent(answer, answer in OWED, question=name))
        return answer
