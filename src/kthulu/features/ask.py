"""Offers Ask, by which the model puts a question with choices to the user."""

from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

from msgspec import DecodeError, Struct, json

from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import ApprovalRequest
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolDefinition
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Action, Output, Tool
from kthulu.services import Services
from kthulu.workspace.workspace import User

MAX_QUESTIONS = 8
MAX_CHOICES = 20
NOBODY = "Nobody is there to answer. Take the safest course, and say what you assumed."
DECLINED = "The user chose nothing. End your turn, so that they can reply in their own words."


def create(services: Services) -> list[Tool]:
    return [Ask(services.workspace.user)]


class Option(Struct):
    label: str
    description: str = ""


class Question(Struct):
    question: str = ""
    options: tuple[Option | str | int | float, ...] = ()


class AskArguments(Question):
    questions: tuple[Question, ...] = ()
    """Models that were trained on other agents' tools send a list."""


class Ask(Tool):
    definition = ToolDefinition(
        "Ask",
        "Ask the user to decide what you cannot find out. They may also answer in their own words.",
        {
            "type": "object",
            "properties": {
                "question": {"type": "string"},
                "options": {"type": "array", "items": {"type": "string"}},
            },
            "required": ["question"],
        },
    )
    arguments = AskArguments
    aliases = ("AskUserQuestion", "ask_user", "ask_followup_question", "request_user_input")
    argument_aliases: ClassVar = {"choices": "options", "follow_up": "options"}

    def __init__(self, user: User) -> None:
        self._user = user

    async def prepare(self, arguments: AskArguments, context: Context) -> Action:
        questions: Sequence[Question] = arguments.questions or (arguments,)
        if not all(each.question.strip() for each in questions):
            raise ToolError("Give the question, and a few short options.")
        if len(questions) > MAX_QUESTIONS or any(len(q.options) > MAX_CHOICES for q in questions):
            raise ToolError(f"Ask at most {MAX_QUESTIONS} questions of {MAX_CHOICES} options each.")

        async def run() -> Output:
            said = []
            for each in questions:
                answer = await self._answer(each, context)
                said.append(f"{each.question}\n{answer}" if questions[1:] else answer)
                if answer == DECLINED:
                    break
            return Output("\n\n".join(said))

        return Action("read", one_line(questions[0].question), run)

    async def _answer(self, asked: Question, context: Context) -> str:
        choices = tuple(filter(None, map(_label, asked.options)))
        request = ApprovalRequest(asked.question, "question", needs_person=True, choices=choices)
        answer = await context.ask(request) if self._user.present else None
        if answer is None or answer.by != "user":
            context.warn(f"Nobody answered the model's question: {one_line(asked.question, 300)}")
            return NOBODY
        return f"The user answered: {answer.reason}" if answer.reason.strip() else DECLINED


def _label(option: Option | str | float) -> str:
    if isinstance(option, str):
        with suppress(DecodeError):  # an object arrives as text where the schema says string
            option = json.decode(option, type=Option)
    if isinstance(option, Option):
        option = ": ".join(filter(None, (option.label, option.description)))
    return " ".join(str(option).split())
