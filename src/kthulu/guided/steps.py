"""A request for changes in several places, cut into one step for each."""

import re
from typing import NamedTuple

from kthulu.guided import locate
from kthulu.guided.plan import Plan, plan
from kthulu.guided.project import Piece, Project
from kthulu.guided.task import Task

MOST_STEPS = 3
_WHOLE = ("repair", "rename", "move", "remove", "strip", "option")
_VERBS = r"add|make|have|let|use|show|print|pass|update|set|change|include|remove|hide|put|leave"
_VERBS += r"|read|return|list|display|skip|call|create|rename|give|exclude|count|mark|write|mention"
_ORDER = rf"(?:(?:when|if) [^,.]*, )?(?:{_VERBS}) "
_JOINT = re.compile(rf",? and (?:then |also )?|(?<=[.;]) (?:then |also )?(?={_ORDER})", re.I)
_QUOTED = re.compile(r"""\([^()]*\)|`[^`]*`|"[^"]*"|(?<!\w)'[^']*'|\{[^{}]*\}""")


class Step(NamedTuple):
    task: Task
    plan: Plan


def steps(task: Task, project: Project) -> list[Step]:
    """A clause is a step of its own only when it clearly points to another place."""
    project.include(task.files(project.files)[1])  # or it would be written as if it were new
    whole = Step(task, plan(task, project))
    if task.intent == "question" or whole.plan.kind in _WHOLE:
        return [whole]
    masked = _QUOTED.sub(lambda found: "_" * len(found[0]), task.text)
    joints = list(_JOINT.finditer(masked))[:8]
    found, start = list[Step](), 0
    for n, joint in enumerate(joints):
        head = _step(task, task.text[start : joint.start()], project)
        end = joints[n + 1].start() if n + 1 < len(joints) else None
        following = _step(task, task.text[joint.end() : end], project)
        sentence = "," in joint[0] or bool(re.match(_ORDER, following.task.text, re.I))
        if len(found) < MOST_STEPS - 1 and _apart(head, following, sentence):
            found.append(head)
            start = joint.end()
    return [*found, _step(task, task.text[start:], project)] if found else [whole]


def _step(task: Task, text: str, project: Project) -> Step:
    part = task.part(text[:1].upper() + text[1:])
    return Step(part, plan(part, project))


def _apart(head: Step, following: Step, sentence: bool) -> bool:
    if not (head.plan.pieces and following.plan.pieces) or len(head.task.words) < 3:
        return False
    first, second = head.plan.pieces[0], following.plan.pieces[0]
    if not sentence:  # a list of things to set
        both = first.kind == second.kind == "setting" and first != second
        return both and _names(head.task, first, wholly=True) and _names(following.task, second)
    making = head.plan.kind in ("add", "create")
    if making:  # what follows most often tells what the new code does
        return following.task.as_code(second.name) and following.task.says("use|call|it|that")
    asks = head.task.intent == "change"
    return asks and first != second and _names(following.task, second)


def _names(task: Task, piece: Piece, *, wholly: bool = False) -> bool:
    said, name = locate.stems(task.text), locate.stems(piece.name)
    if wholly:
        return bool(name) and name <= said
    return bool((said - locate.EVERYDAY) & (name | locate.places(piece)))
