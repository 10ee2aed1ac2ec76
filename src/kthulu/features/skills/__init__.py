"""Lists skills in the opening, and sends a skill's text once the user or the model asks."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec import Struct

from kthulu.config.spelling import unknown_tools
from kthulu.core.listings import append_changes, entries_in_view, fit_descriptions, listing_note
from kthulu.core.prompts import read_prompt
from kthulu.core.tokens import text_tokens
from kthulu.features.skills.activation import ActiveSkills
from kthulu.features.skills.library import Skill, SkillLibrary
from kthulu.protocol import events as ev
from kthulu.protocol.errors import ToolError, UsageError
from kthulu.protocol.extension import Command, Context, Deny, Extension, Grant, Halt, Revise
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line, split_word
from kthulu.protocol.tool import Action, Output, Tool, define, no_work
from kthulu.services import Finding, Services
from kthulu.services.sharing import Vetoing
from kthulu.workspace.prompt_files import PromptFilePolicy

TAG = "available-skills"
_HEADING = "When one of these fits the task, first load it with Skill."
_SHORTENED = ' Skill(skill="?", args="WORDS") searches all of them.'
MAX_HINTS, HINT_CHARACTERS = 3, 200
"""Where the list is cut, the skills that best match a prompt are described after it."""
LONG_SKILL_SHARE = 0.4
"""A skill that is too long for a tool's result may take this share of the window."""
_CHANGING = ("commit", "init")
DOCTOR_TOPIC = "Context"


def create(services: Services) -> list[Extension]:
    """A sub-agent has its own skills, and is held to the `tools` of its ancestors' active ones."""
    detached = any(role.background for role in services.roles)  # it outlives the user's turn
    ancestors = [each for each in services.lineage[1:] if each.parent or not detached]
    return [*(Vetoing(each.find(Skills), each.session) for each in ancestors), Skills(services)]


def findings(services: Services) -> Iterator[Finding]:
    library = services.find(Skills).library
    skills = library.skills.values()
    yield True, f"Skills: {', '.join(each.name for each in skills if not each.problem)}"
    yield from ((False, remark) for remark in (*library.renamed, *library.hidden))
    for skill in skills:
        if skill.problem:
            yield False, f"Skipped: {skill.problem}"
        if skill.unsupported:
            yield False, f"In {skill.file.path}, not supported: {'; '.join(skill.unsupported)}"
        named = {"allow": (*(skill.tools or ()), *skill.approved)}
        for mistake in unknown_tools(named, services.tool_names()):
            yield False, f"In {skill.file.path}: {mistake}"


class Skills(Extension):
    def __init__(self, services: Services) -> None:
        settings = services.settings
        self._services, self._share = services, settings.skills.share
        self._file_policy = PromptFilePolicy(services.workspace, settings.instructions.outside)
        self.library = SkillLibrary(
            self._file_policy, services.command_names(), services.tool_names()
        )
        self._active = ActiveSkills(self.library, services)
        self._review = self._stale = self._summarized = False
        self._prompt = ""
        self._continuations: list[str] = []
        """These are the parts of long skills that their results had no room for."""
        self._loaded: dict[str, None] = {}
        """The model has loaded these skills in this turn. A summary drops their text."""
        self._fork: ToolCall | None = None
        """This is the call for a forked skill that the user started, until it runs."""
        self._scan()

    def tools(self) -> Sequence[Tool]:
        return (SkillTool(self),)

    def commands(self) -> Sequence[Command]:
        library = self.library
        typed = {name: library.command(name) for name, s in library.skills.items() if s.for_user}
        texts = {command: _help(library.skills[name]) for name, command in typed.items()}
        texts |= {a: f"The same as /{typed[n]}" for a, n in library.aliases.items() if n in typed}
        own = (Command(name, text, partial(self._start, name)) for name, text in texts.items())
        return (*own, Command("skills", "List the skills, or run one that is new", self._list))

    async def opening(self, context: Context) -> str | ev.Note:
        self._refresh()
        entries, whole = self._entries(context)
        return listing_note(TAG, _HEADING + _SHORTENED * (not whole), entries) if entries else ""

    async def on_prompt(self, context: Context, prompt: str) -> str | Halt:
        """`/name` is expanded within its turn, where trust is settled and Esc stops it."""
        self._refresh()
        self._prompt = "" if prompt.startswith("/") else prompt
        # A child's prompt is a model's words, which must not start what only the user may.
        if self._services.parent or not prompt.startswith("/"):
            return prompt
        name = re.split(r"\s", prompt[1:], maxsplit=1)[0]
        arguments = prompt[1 + len(name) :].lstrip(" \t").rstrip()
        library = self.library
        known = name.lower() in (*map(library.command, library.skills), *library.aliases)
        skill = library.find(name) if known else None
        if skill is None or not skill.for_user:
            return prompt
        skill = self._active.resolve(context, skill)
        if not skill.fork:
            return await self._active.inline(context, skill, arguments)
        self._fork = ToolCall("Skill", {"skill": skill.name, "args": arguments})
        return prompt

    async def before_model(self, context: Context) -> Halt | None:
        if self._review:
            self._review = False
            skipped = [f"Skipped: {s.problem}" for s in self.library.skills.values() if s.problem]
            self._services.warn_briefly([*skipped, *self.library.renamed], "skills")
            entries, whole = self._entries(context)
            append_changes(context, TAG, _HEADING, entries, self._offered())
            if not whole:
                self._describe_matching(context)
        while self._continuations:
            context.emit(ev.Note(self._continuations.pop(0), "skill"))
        if self._summarized:
            self._summarized, names = False, ", ".join(self._loaded)
            context.emit(ev.Note(read_prompt(__file__, "reload", names=names), "skill"))
        if self._fork:  # its answer is the reply: to have the model repeat it would cost time
            self._services.children.reply_with(self._fork)
        return self._active.overrun(context)

    async def before_tool(
        self, context: Context, call: ToolCall, action: Action
    ) -> Deny | Grant | Revise | None:
        verdict = self._active.judge(call, action)
        if call.name == "Skill" and not isinstance(verdict, Deny):
            written = call.arguments.get("skill", "")
            if (skill := self.library.find(written)) and skill.name != written.lower():
                return Revise(call.arguments | {"skill": skill.name})  # rules go by its own name
        return verdict

    def on_event(self, event: ev.Event) -> None:
        self._review |= isinstance(event, ev.UserMessage | ev.Summary | ev.Rewind)
        self._summarized |= isinstance(event, ev.Summary) and bool(self._loaded)
        if isinstance(event, ev.TurnComplete):
            self._active.end()
            self._continuations.clear()
            self._stale, self._fork, self._loaded, self._summarized = True, None, {}, False

    def prepare(self, context: Context, name: str, arguments: str) -> Action:
        by_user, self._fork = self._fork is not None, None
        if (found := self.library.find(name)) is None:
            self._scan()  # it may have written one
            found = self.library.find(name)
        if found is None:
            listing = name.strip() in ("", "?", "list")
            text = self._search(arguments if listing else name, context.state.output_limit // 2)
            if not listing:
                raise ToolError(f"There is no skill {one_line(name, 64)}. {text}")
            return Action("read", "list", partial(no_work, text))
        if not (found.for_model or found.problem or by_user):
            command = self.library.command(found.name)
            raise ToolError(f"Only the user can start this skill, with /{command}.")
        skill = self._active.resolve(context, found)

        async def run() -> Output:
            if not skill.fork:
                text = await self._active.inline(context, skill, arguments)
                self._loaded[skill.name] = None
                return Output(self._first_part(context, skill, text))
            result = await self._active.forked(context, skill, arguments)
            return Output(result.result, result.is_error)

        # Whatever it goes on to do is judged call by call.
        return Action("read", one_line(f"{skill.name} {arguments}"), run)

    def _first_part(self, context: Context, skill: Skill, text: str) -> str:
        """Returns what fits in a result. The rest follows in a note, or else waits in a file."""
        text, room = (
            f"Follow these instructions of the user's:\n\n{text}",
            context.state.output_limit,
        )
        if len(text) <= room:
            return text
        head = text[: room - 400]  # the ending below has to fit too
        head = head[: head.rfind("\n") + 1] if "\n" in head[len(head) // 2 :] else head
        rest = text[len(head) :]
        if text_tokens(text) <= context.state.profile.window * LONG_SKILL_SHARE:
            self._continuations.append(f"The skill {skill.name} goes on:\n{rest}")
            return head
        path = self._services.workspace.spill(rest)
        return f"{head}\n[The skill goes on in {path}. Read that when you get this far.]"

    def _search(self, words: str, characters: int) -> str:
        """Lists the skills that match some words or, if none does, all that there is room for."""
        from kthulu.features.skills.search import matching

        every = {name: skill.description for name, skill in self._offered().items()}
        shown = fit_descriptions([every], characters / 4)
        if shown != every and (names := matching(every, words)[:10]):
            shown = fit_descriptions([{name: every[name] for name in names}], characters / 4)
        lines = (f"- {name}: {text}".removesuffix(": ") for name, text in shown.items())
        more = "" if shown == every else f"\nThere are {len(every)} in all.{_SHORTENED}"
        return "The skills are:\n" + "\n".join(lines) + more

    def _describe_matching(self, context: Context) -> None:
        from kthulu.features.skills.search import matching

        every = {name: skill.description for name, skill in self._custom().items()}
        known = {name: entry.text for name, entry in entries_in_view(context.state, TAG).items()}
        best = matching(every, self._prompt, strict=True)[:MAX_HINTS]
        hints = {name: one_line(every[name], HINT_CHARACTERS) for name in best}
        if new := {n: text for n, text in hints.items() if len(known.get(n) or "") < len(text) / 2}:
            context.emit(listing_note(TAG, _HEADING, new))

    async def _start(self, name: str, context: Context, arguments: str) -> str:
        skill = self.library.find(name)
        if skill and skill.source == "built in" and skill.file.name in _CHANGING:
            if context.state.mode == "plan":
                raise UsageError(f"/{name} makes changes, which plan mode forbids. Run /act first.")
        elif skill and skill.problem and not self._file_policy.trust.undecided:
            raise UsageError(skill.problem)
        context.emit(ev.FollowUp(f"/{name} {arguments}".strip()))
        return ""

    async def _list(self, context: Context, arguments: str) -> str:
        self._scan()
        if arguments:
            name, rest = split_word(arguments)
            if (skill := self.library.find(name)) is None or not skill.for_user:
                raise UsageError(f"There is no skill {one_line(name, 64)}. /skills lists them.")
            return await self._start(self.library.command(skill.name), context, rest)
        lines, short = list[str](), self._services.shortened
        for name, skill in sorted(self.library.skills.items()):
            where = "built in" if skill.source == "built in" else short(str(skill.file.path))
            said = short(skill.problem) or one_line(skill.description, 200)
            shown = f"/{self.library.command(name)}" if skill.for_user else name
            lines += (f"{shown} ({where})", f"  {said}")
        return "\n".join([*lines, *map(short, (*self.library.renamed, *self.library.hidden))])

    def _refresh(self) -> None:
        if self._stale or self._scanned_trusted != self._file_policy.trust.granted:
            self._scan()

    def _scan(self) -> None:
        self._stale, self._scanned_trusted = False, self._file_policy.trust.granted
        self.library.scan(plugins := self._services.claude_plugins())
        for plugin in plugins:
            self._file_policy.allow_reading(plugin.root)
        for skill in self.library.skills.values():
            if skill.file.has_folder and not (skill.problem or skill.plugin):
                self._file_policy.allow_reading(skill.folder)

    def _offered(self) -> dict[str, Skill]:
        return {name: skill for name, skill in self.library.skills.items() if skill.for_model}

    def _custom(self) -> dict[str, Skill]:
        return {name: each for name, each in self._offered().items() if each.source != "built in"}

    def _entries(self, context: Context) -> tuple[dict[str, str], bool]:
        """Returns the custom skills' descriptions within the budget, and whether none was cut."""
        groups: dict[str, dict[str, str]] = {}
        for name, skill in self._custom().items():
            groups.setdefault(skill.file.place.group, {})[name] = skill.description
        entries = fit_descriptions([*groups.values()], context.state.profile.window * self._share)
        return entries, all(group.items() <= entries.items() for group in groups.values())


def _help(skill: Skill) -> str:
    if skill.problem:
        return "This skill cannot be used; /skills says why"
    text = one_line(skill.description.partition(". ")[0].rstrip("."), 80)
    mark = "" if skill.source == "built in" else f" ({skill.source})"
    return f"{text}{': ' * bool(skill.hint)}{skill.hint}{mark}"


class Arguments(Struct):
    skill: str
    args: str = ""


class SkillTool(Tool):
    definition = define(
        "Skill",
        "Load a skill's instructions. The conversation names the skills; review is built in.",
        Arguments,
    )
    arguments = Arguments
    aliases = ("SlashCommand", "use_skill", "load_skill", "activate_skill")
    argument_aliases = dict.fromkeys(("name", "skill_name", "command"), "skill")
    argument_aliases["arguments"] = "args"

    def __init__(self, skills: Skills) -> None:
        self._skills = skills

    async def prepare(self, arguments: Arguments, context: Context) -> Action:
        return self._skills.prepare(context, arguments.skill, arguments.args.lstrip(" \t").rstrip())
