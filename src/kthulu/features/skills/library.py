"""Finds the skills and reads each from its file."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kthulu.config import skill_files
from kthulu.config.claude_plugins import ClaudePlugin
from kthulu.config.front_matter import Document
from kthulu.config.search_path import SearchFolder
from kthulu.config.skill_files import SkillFile
from kthulu.config.spelling import closest_name, nameable_tools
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
    plugin: ClaudePlugin | None = None

    @property
    def source(self) -> str:
        return "built in" if self.file.place == BUILT_IN else self.file.place.source

    @property
    def folder(self) -> Path:
        return Path(os.path.realpath(self.file.path)).parent


class SkillLibrary:
    def __init__(
        self, file_policy: PromptFilePolicy, taken: Collection[str], tools: Sequence[str]
    ) -> None:
        """A skill that is named like a command in `taken` is typed as `/skill:NAME`."""
        self._file_policy, self._taken = file_policy, taken
        self._tools = nameable_tools(tools)
        self._plugins: dict[Path, ClaudePlugin] = {}
        self.skills: dict[str, Skill] = {}
        self.aliases: dict[str, str] = {}
        self.renamed: list[str] = []
        """These are warnings about skills that are named like a command."""
        self.hidden: list[str] = []
        """These remarks name each file that another of the same name hides."""

    def scan(self, plugins: Sequence[ClaudePlugin]) -> None:
        self._plugins = {plugin.root: plugin for plugin in plugins}
        self.skills, self.renamed, self.hidden, taken = {}, [], [], self._taken
        own = (SkillFile(BUILT_IN, p, p.stem) for p in sorted(BUILT_IN.path.glob("*.md")))
        for file in (*skill_files.find_all(self._file_policy.origin, plugins), *own):
            skill = self._read(file)
            first = self.skills.setdefault(skill.name, skill)
            if first is skill and skill.name in taken and skill.for_user and file.place != BUILT_IN:
                self.renamed.append(
                    f"/{skill.name} is a command already, so {file.path} is "
                    f"/{self.command(skill.name)}. Type that, or rename the skill."
                )
            if first.source == skill.source and first.body != skill.body:
                self.hidden.append(f"{file.path} is hidden by {first.file.path}. Rename one.")
        # Other agents go by the folder's name, and by a command's without its folders.
        names = ((n, s.name) for s in self.skills.values() for n in (s.name, _slug(s.file.name)))
        others = ((name.rpartition(":")[2], own) for name, own in names)
        unused = [pair for pair in others if pair[0] not in self.skills and pair[0] not in taken]
        self.aliases = dict(reversed(unused))

    def command(self, name: str) -> str:
        """Returns what the user types for a skill. The model and rules use its own name."""
        return f"skill:{name}" if name in self._taken else name

    def find(self, written: str) -> Skill | None:
        """Returns the skill of that name, read afresh from its file."""
        name = _slug(written.strip().removeprefix("/"))
        # Skills that were copied out of a plugin still call each other `plugin:name`.
        names = (name, name.partition(":")[2])
        known = (self.skills.get(n) or self.skills.get(self.aliases.get(n, "")) for n in names)
        skill = next(filter(None, known), None)
        return skill and replace(self._read(skill.file), name=skill.name)

    def is_trusted(self, skill: Skill) -> bool:
        """Returns whether the skill's privileges are the user's own, or ones that they trusted."""
        trusted = self._file_policy.trust.honoured(skill_files.CLAIMS)
        key = skill_files.key(skill.file)
        same = (trusted.get(kind, {}).get(key) == value for kind, value in skill.claim.items())
        return skill.file.place.repository is None or all(same)

    def _read(self, file: SkillFile) -> Skill:
        name = _slug(file.place.qualified(file.name))
        place, policy = file.place, self._file_policy
        if place != BUILT_IN and (refusal := policy.refusal(file.path, place.repository)):
            return Skill(name, file, f"{file.path}: {refusal}.")
        try:
            skill = _parsed(file, name)
        except UsageError as error:
            return Skill(name, file, str(error))
        plugin = next(filter(None, map(self._plugins.get, file.path.parents)), None)
        if skill.tools and not _names_tools(skill.tools, self._tools):
            remark = f"tools: {one_line(', '.join(skill.tools), 60)}, which are not Kthulu's tools"
            skill = replace(skill, tools=None, unsupported=(*skill.unsupported, remark))
        return replace(skill, plugin=plugin)


def _names_tools(written: Sequence[str], known: Sequence[str]) -> bool:
    """Tells a limit on tools from a list of the editors or programs that a skill is for."""
    if {name.lower() for name in written} <= {name.lower() for name in known}:
        return True
    is_rule = ("(" in name or "*" in name or name.startswith("mcp__") for name in written)
    return any(is_rule) or any(n[0].isupper() and closest_name(n, known, 0.75) for n in written)


def _parsed(file: SkillFile, name: str) -> Skill:
    document = Document(file.path)
    if not document.body:
        raise UsageError(f"{file.path} has no text below its front matter. Write the task there.")
    named, is_command = document.text("name"), file.is_command
    if re.fullmatch(r"[\w:-]{1,64}", named) and not is_command:
        name = _slug(file.place.qualified(named.removeprefix(f"{file.place.plugin}:")))
    described = f"{document.text('description')} {document.text('when-to-use')}".strip()
    first_line = document.body.partition("\n")[0].lstrip("# ")
    hidden, agent = document.flag("disable-model-invocation"), document.text("agent")
    context = document.choice("context", ("fork", "forked", "inline", "inherit"))
    return Skill(
        name,
        file,
        description=one_line(described or first_line, MAX_DESCRIPTION_CHARACTERS),
        hint=one_line(document.text("argument-hint"), 60),
        body=document.body,
        for_model=not hidden and (bool(described) or not is_command),
        for_user=document.flag("user-invocable", "user-invokable", default=True),
        parameters=tuple(w for w in document.items("arguments") or () if w.isidentifier()),
        approved=skill_files.approved_rules(document),
        tools=document.rules("tools"),
        max_turns=document.count("maxTurns"),
        model=document.text("model"),
        fork=context.startswith("fork") or (bool(agent) and not context),
        agent=agent,
        claim=skill_files.claim(file, document),
        unsupported=tuple(document.unread(*_METADATA_FIELDS).values()),
    )


def _slug(name: str) -> str:
    return re.sub(r"[^\w:-]+", "-", name.lower()).strip("-")[:128] or "skill"
