"""Asks a small model which action a prompt calls for, and which of its words are the operands."""

from collections.abc import Awaitable, Callable

import msgspec

from kthulu.guided.questions import answer_in, object_of, one_of, question
from kthulu.protocol.events import Intent
from kthulu.protocol.messages import Json
from kthulu.protocol.model import Reply, Request
from kthulu.solver.prompt import PATH, WORD

MAX_TARGETS = 3
MAX_SHOWN = 1200
"""Characters of the prompt."""

UNKNOWN = "unknown"
"""The action of a prompt for which the model gave no usable answer."""

OPERANDS = {
    "command": (),
    "fix_tests": (),
    "fix_bug": ("target",),
    "edit": ("target",),
    "refactor": ("target",),
    "document": ("target",),
    "remove": ("target",),
    "rename": ("target", "new"),
    "move": ("target", "new"),
    "add_function": ("new", "target"),
    "add_parameter": ("new", "target"),
    "add_field": ("new", "target"),
    "add_option": ("new",),
    "add_setting": (),
    "add_file": ("target", "run"),
}
_LOGGED_AS = {"fix_tests": "fix_checks", "fix_bug": "edit", "read": "question"}
"""A small model knows tests, and not checks. Without `fix_bug` it takes any bug for `fix_tests`,
and without `read` an order to look at something for an edit."""
NO_TASK = ("remark", "question")
_TASK = ("order", "bug")


class _Answer(msgspec.Struct):
    action: str
    target: tuple[str, ...] = ()
    new: str = ""
    run: bool = False


async def ask(send: Callable[[Request], Awaitable[Reply]], prompt: str) -> Intent:
    """Asks whether the prompt is a task at all, and then for the action. Both must say that it is.

    Among many actions, a small model takes "I renamed a to b" for an order to rename.
    """
    prompt = shortened(prompt, MAX_SHOWN)
    reply = await send(question("kind", prompt, object_of(kind=one_of((*_TASK, *NO_TASK)))))
    kind = answer_in(reply).get("kind")
    if kind not in _TASK:
        return Intent(kind if kind in NO_TASK else UNKNOWN, change_owed=False)
    intent = _read(await send(_action_question(prompt)), prompt)
    return msgspec.structs.replace(intent, reports_bug=kind == "bug")


def _action_question(prompt: str) -> Request:
    """The grammar offers every word of the prompt, not only those that the project defines.

    A model that is held to real names picks one even when the user meant none of them.
    """
    word = any_word_of(prompt)
    operands: Json = {
        "target": {"type": "array", "items": word, "maxItems": MAX_TARGETS},
        "new": word,
        "run": {"type": "boolean"},
    }
    # The user may leave it to the model to name a new function.
    name = {"new": {"type": "string", "pattern": "^[A-Za-z_][A-Za-z0-9_]*$"}}
    choices = [object_of(action=one_of((*NO_TASK, "read")))]
    for action, keys in OPERANDS.items():
        own = operands | name if action == "add_function" else operands
        choices.append(object_of(action=one_of([action]), **{key: own[key] for key in keys}))
    return question("action", prompt, {"anyOf": choices})


def _read(reply: Reply, prompt: str) -> Intent:
    """Returns the answer if it is a known action whose operands stand in the prompt."""
    try:
        answer = msgspec.convert(answer_in(reply), _Answer)
    except msgspec.ValidationError:
        return Intent(UNKNOWN, change_owed=False)
    action = _LOGGED_AS.get(answer.action, answer.action)
    if action in NO_TASK:
        return Intent(action, change_owed=False)
    may_be_invented = answer.action == "add_function" and answer.new.isidentifier()
    quoted = answer.target if may_be_invented else (*answer.target, answer.new)
    if answer.action not in OPERANDS or not all(word in prompt for word in quoted):
        return Intent(UNKNOWN, change_owed=False)
    targets = tuple(dict.fromkeys(answer.target))[:MAX_TARGETS]
    return Intent(
        action, action != "command", targets=targets, new_name=answer.new, then_run=answer.run
    )


def any_word_of(prompt: str) -> Json:
    """Returns the schema that allows each word, flag and path of the prompt."""
    return one_of(list(dict.fromkeys([*PATH.findall(prompt), *WORD.findall(prompt)])) or [""])


def shortened(prompt: str, limit: int) -> str:
    """Keeps the two ends of a long prompt, since the request stands before or after a paste."""
    if len(prompt) <= limit:
        return prompt
    return f"{prompt[: limit // 2]}\n…\n{prompt[-limit // 2 :]}"
