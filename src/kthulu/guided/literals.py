"""Compares a changed setting with the prompt, by what has to be spelled exactly."""

import re

from kthulu.guided.task import Task
from kthulu.solver.project import Project
from kthulu.solver.prompt import files_called

_NUMBER = re.compile(r"\d+(?:\.\d+)*")
_LITERAL = re.compile(r"\S*[*/@]\S*|--?[A-Za-z][\w-]*|\d+(?:\.\d+)+")
"""These are patterns, paths, addresses, flags and versions. A plain number may change its unit."""


def faults(path: str, task: Task, project: Project, new: str) -> list[str]:
    """Names what the prompt spells out and the file lacks, and the versions that are made up."""
    old = project.text(path)
    words = (word.strip("\"'`()").rstrip(".,;:!?\"'`)") for word in task.text.split())
    given = (w for w in words if _LITERAL.fullmatch(w) and not files_called(w, project.files))
    found = [f"{path} lacks {word}." for word in dict.fromkeys(given) if word not in old + new]
    numbers = set(_NUMBER.findall(new)) - set(_NUMBER.findall(f"{old} {task.text}"))
    made_up = (n for n in sorted(numbers) if "." in n and not _NUMBER.search(task.text))
    return found + [f"The model chose the {number} in {path} itself." for number in made_up]
