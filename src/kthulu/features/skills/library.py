"""Finds the skills and reads each from its file."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kthulu.config import skill_files
from kthulu.config.front_matter import Document
from kthulu.config.search_path import SearchFolder
from kthulu.config.skill_files import SkillFile
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line
from kthulu.workspace.prompt_files import PromptFilePolicy

BUILT_IN = SearchFolder(Path(__file__).with_name("built_in"))
MAX_DESCRIPTION_CHARACTERS = 1024
_METADATA_FIELDS = ("license", "compatibility", "metadata", "version", "author", "tags", "category")


class Skill(Struct, frozen=True):
    name: str
    file: SkillFile
    problem: str = ""
    """This says why it cannot be used. It keeps its name, so that no other runs instead."""
    description: str = ""
    hint: str = ""
    body: str = ""
    for_model: bool = False
    for_user: bool = True
    parameters: tuple[str, ...] = ()
    approved: tuple[str, ...] = ()
    tools: tuple[str, ...] | None = None
    max_turns: int | None = None
    model: str = ""
    fork: bool = False
    agent: str = ""
    claim: Json = {}
    unsupported: tuple[str, ...] = ()

    @property
    def source(self) -> str:
        place = self.file.place
        return "built in" if place == BUILT_IN else "project" if place.repository else "user"

    @property
    def folder(self) -> Path:
        return Path(os.path.realpath(self.file.path)).parent


class SkillLibrary:
    def __init__(self, file_policy: PromptFilePolicy, taken: Collection[str]) -> None:
        """A skill that is named like a command in `taken` is typed as `/skill:NAME`."""
        self._file_policy, self._taken = file_policy, taken
        self.skills: dict[str, Skill] = {}
        self.aliases: dict[str, str] = {}
        self.remarks: list[str] = []
        """These are warnings about names that clash."""

    def scan(self) -> None:
        self.skills, self.remarks, taken = {}, [], self._taken
        own = (SkillFile(BUILT_IN, p, p.stem) for p in sorted(BUILT_IN.path.glob("*.md")))
        for file in (*skill_files.find_all(self._file_policy.origin), *own):
            skill = self._read(file)
            first = self.skills.setdefault(skill.name, skill)
            if first is skill and skill.name in taken and skill.for_user and file.place != BUILT_IN:
                self.remarks.append(
                    f"/{skill.name} is a command already, so {file.path} is "
                    f"/{self.command(skill.name)}. Type that, or rename the skill."
                )
            if first.source == skill.source and first.body != skill.body:
                self.remarks.append(f"{file.path} is hidden by {first.file.path}. Rename one.")
        # Other agents go by the folder's name, and by a command's without its folders.
        others = ((_slug(s.file.name).rpartition(":")[2], s.name) for s in self.skills.values())
        unused = [pair for pair in others if pair[0] not in self.skills and pair[0] not in taken]
        self.aliases = dict(reversed(unused))

    def command(self, name: str) -> str:
        """Returns what the user types for a skill. The model and rules use its own name."""
        return f"skill:{name}" if name in self._taken else name

    def find(self, written: str) -> Skill | None:
        """Returns the skill of that name, read afresh from its file."""
        name = _slug(written.strip().removeprefix("/"))
        names = (name, self.aliases.get(name, ""), name.removeprefix("skill:"))
        known = (self.skills.get(n) for n in names)
        skill = next(filter(None, known), None)
        return skill and replace(self._read(skill.file), name=skill.name)

    def is_trusted(self, skill: Skill) -> bool:
        """Returns whether the skill's privileges are the user's own, or ones that they trusted."""
        trusted = self._file_policy.trust.honoured(skill_files.CLAIMS)
        key = skill_files.key(skill.file)
        same = (trusted.get(kind, {}).get(key) == value for kind, value in skill.claim.items())
        return skill.file.place.repository is None or all(same)

    def _read(self, file: SkillFile) -> Skill:
        name = _slug(file.name)
        place, policy = file.place, self._file_policy
        if place != BUILT_IN and (refusal := policy.refusal(file.path, place.repository)):
            return Skill(name, file, f"{file.path}: {refusal}.")
        try:
            return _parsed(file, name)
        except UsageError as error:
            return Skill(name, file, str(error))


def _parsed(file: SkillFile, name: str) -> Skill:
    document = Document(file.path)
    if not document.body:
        raise UsageError(f"{file.path} has no text below its front matter. Write the task there.")
    named, is_command = document.text("name"), file.place.path.name == "commands"
    described = f"{document.text('description')} {document.text('when-to-use')}".strip()
    first_line = document.body.partition("\n")[0].lstrip("# ")
    hidden, agent = document.flag("disable-model-invocation"), document.text("agent")
    context = document.choice("context", ("fork", "forked", "inline", "inherit"))
    return Skill(
        named.lower() if re.fullmatch(r"[\w:-]{1,64}", named) and not is_command else name,
        file,
        description=one_line(described or first_line, MAX_DESCRIPTION_CHARACTERS),
        hint=one_line(document.text("argument-hint"), 60),
        body=document.body,
        for_model=not hidden and (bool(described) or not is_command),
        for_user=document.flag("user-invocable", "user-invokable", default=True),
        parameters=tuple(w for w in document.items("arguments") or () if w.isidentifier()),
        approved=document.rules("allowed-tools") or (),
        tools=document.rules("tools"),
        max_turns=document.count("maxTurns"),
        model=document.text("model"),
        fork=context.startswith("fork") or (bool(agent) and not context),
        agent=agent,
        claim=skill_files.claim(file, document),
        unsupported=tuple(document.unread(*_METADATA_FIELDS).values()),
    )


def _slug(name: str) -> str:
    return re.sub(r"[^\w:-]+", "-", name.lower()).strip("-")[:64] or "skill"
