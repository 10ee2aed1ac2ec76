"""The features that bring instructions, memory and skills."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from glob import glob
from pathlib import Path

from msgspec.structs import replace

from kthulu.app import agents
from kthulu.app.children import Children
from kthulu.config.home import home
from kthulu.config.load import SettingsSources
from kthulu.config.project import repo_root
from kthulu.config.search_path import claude_home
from kthulu.config.settings import TIERS, Settings, Tier
from kthulu.config.spelling import unknown_tools
from kthulu.features.instructions import Instructions
from kthulu.features.instructions.files import Files
from kthulu.features.memory import Memory
from kthulu.features.memory.notes import Notes
from kthulu.features.skills import Skills
from kthulu.features.skills.library import Library
from kthulu.features.skills.use import Services
from kthulu.protocol.extension import Extension
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.workspace.supplied import Supplied
from kthulu.workspace.workspace import Workspace


def features(settings: Settings, workspace: Workspace) -> list[Extension]:
    found: list[Extension] = []
    if settings.instructions.enabled:
        supplied = Supplied(workspace, settings.instructions.outside)
        found.append(Instructions(settings.instructions, supplied, quiet=bool(workspace.parent)))
    if settings.memory.enabled:
        found.append(Memory(workspace.origin))
    return found


def skills(
    settings: Settings, workspace: Workspace, children: Children, taken: Collection[str]
) -> Skills:
    """`taken` has the names of all other commands."""
    supplied, guard = Supplied(workspace, settings.instructions.outside), workspace.guard

    def approves(rules: Sequence[str], call: ToolCall, action: Action) -> bool:
        from kthulu.features.permissions.policy import Policy

        allowing = replace(guard.permissions, allow=(*guard.permissions.allow, *rules))
        return Policy(allowing, guard).judge(call, action).answer == "allow"

    def includes(rules: Sequence[str], call: ToolCall, action: Action) -> bool:
        from kthulu.features.permissions.limits import allows

        return allows(rules, call, action, guard)

    def has_tier(name: str) -> bool:
        solve = children.connector.settings.solve
        return name in TIERS and getattr(solve, TIERS[name]) != Tier()

    services = Services(children, approves, includes, partial(agents.role, workspace), has_tier)
    return Skills(settings.skills, supplied, services, taken, child=bool(workspace.parent))


def findings(settings: Settings, folder: Path, taken: Collection[str]) -> list[tuple[bool, str]]:
    workspace = Workspace(folder, home() / "sessions")
    workspace.guard.configure(settings)
    workspace.trust = SettingsSources(folder).trust
    supplied = Supplied(workspace, settings.instructions.outside)
    found = [
        *(_instructions(supplied) if settings.instructions.enabled else ()),
        *_skills(supplied, taken),
    ]
    if settings.memory.enabled:
        notes = Notes(folder)
        found.append((True, f"Notes: {len(notes.all())}, under {home() / 'memory'}"))
        found += ((False, problem) for problem in notes.problems)
        found += _notes_left_behind(folder, notes)
    return [(ok, text.replace(f"{workspace.root}/", "")) for ok, text in found]


def _instructions(supplied: Supplied) -> Iterator[tuple[bool, str]]:
    files = Files(supplied)
    read = [*files.standing(), *files.waiting()]
    names = (f"{f.path} (for {' '.join(f.patterns)})" if f.patterns else str(f.path) for f in read)
    yield True, f"Instructions: {', '.join(names) or 'none; /init writes an AGENTS.md'}"
    yield from ((False, problem) for problem in files.problems)
    yield from (_unsupported(file.path, file.unsupported) for file in read if file.unsupported)


def _notes_left_behind(folder: Path, notes: Notes) -> Iterator[tuple[bool, str]]:
    name = re.sub(r"[^A-Za-z0-9]", "-", str(repo_root(folder)))
    theirs, ours = claude_home() / "projects" / name / "memory", notes.folder("project")
    files = glob("*.md", root_dir=theirs)
    if files and not any((ours / each).exists() for each in files):
        yield False, f"Claude Code's notes in {theirs} are not read. Copy them into {ours}"


def _skills(supplied: Supplied, taken: Collection[str]) -> Iterator[tuple[bool, str]]:
    library = Library(supplied, taken)
    library.scan()
    skills = library.skills.values()
    yield True, f"Skills: {', '.join(each.name for each in skills if not each.problem)}"
    yield from ((False, remark) for remark in library.remarks)
    for skill in skills:
        if skill.problem:
            yield False, f"Skipped: {skill.problem}"
        if skill.unsupported:
            yield _unsupported(skill.file.path, skill.unsupported)
        named = {"allow": (*(skill.tools or ()), *skill.approved)}
        yield from ((False, f"In {skill.file.path}: {each}") for each in unknown_tools(named))


def _unsupported(path: Path, fields: Sequence[str]) -> tuple[bool, str]:
    return False, f"In {path}, not supported: {'; '.join(fields)}"
