"""Reads hooks in either form: Claude Code's groups, or flat entries. A broken one is skipped."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from kthulu.config import project
from kthulu.config.hook_scripts import PROJECT_DIR
from kthulu.config.rules import parse_rule
from kthulu.config.settings import HookSettings
from kthulu.config.spelling import closest_name, nameable_tools, plain
from kthulu.config.validation import checked
from kthulu.features.hooks.hook import NAMES, Hook, HookOptions, names_in
from kthulu.features.hooks.sources import HookSource
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line

MAX_HOOKS = 500
TOOL_EVENTS = ("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure")
EVENTS = (
    *("SessionStart", "UserPromptSubmit", *TOOL_EVENTS),
    *("Notification", "Stop", "SubagentStart", "SubagentStop", "PreCompact", "SessionEnd"),
)
_VALUES = {
    "SessionStart": ("startup", "resume", "compact"),
    "PreCompact": ("manual", "auto"),
    "SessionEnd": ("prompt_input_exit", "other"),
    "Notification": ("permission_prompt", "idle_prompt"),
}
"""At these events, a matcher is tried on one of these values."""
_MATCHED = (*TOOL_EVENTS, *_VALUES, "SubagentStart", "SubagentStop")
_SECONDS = {"UserPromptSubmit": 30, "SessionEnd": 10}
_OPTIONS = HookOptions.__struct_encode_fields__
_KEYS = (*_OPTIONS, "command", "prompt", "args", "hooks", "asyncRewake")
_COMMENTS = ("description", "comment", "name", "id", "")


class HookTable:
    def __init__(self, sources: Sequence[HookSource], tools: Sequence[str]) -> None:
        self._tools = nameable_tools(tools)
        self.sources = sources
        self.hooks: list[Hook] = []
        self.env: dict[str, str] = {}
        self.project_env: dict[str, str] = {}
        self.problems: list[str] = []
        """These are mistakes that the user has to fix."""
        self.unsupported: list[str] = []
        """These are settings that another agent accepts and Kthulu ignores."""
        for source in sources:
            self._source(source)

    def listing(self) -> Iterator[str]:
        """Yields the lines of `/hooks`: each event, followed by its hooks."""
        for event in EVENTS:
            if hooks := [hook for hook in self.hooks if hook.event == event]:
                yield from (event, *(f"  {hook.describe()}" for hook in hooks))

    def _source(self, source: HookSource) -> None:
        self.problems += filter(None, [source.problem])
        if source.env and not isinstance(source.env, dict):
            self.problems.append(f'{_place(source, "env")}: env must be like {{"NAME": "value"}}.')
        for name, value in source.env.items() if isinstance(source.env, dict) else ():
            text = value if isinstance(value, str) else json.dumps(value)
            if re.fullmatch(r"[^=\0]+", name) and "\0" not in text and value is not None:
                self.env[name] = text
                self.project_env |= {name: text} if source.of_project else {}
        if source.events and not isinstance(source.events, dict):
            example = '{"PreToolUse": […]}'
            self.problems.append(f"{_place(source, 'hooks')}: hooks must be like {example}.")
        for key, value in source.events.items() if isinstance(source.events, dict) else ():
            if value and plain(key) not in _COMMENTS:
                self._event(source, key, _listed(value))

    def _event(self, source: HookSource, key: str, groups: Sequence[Any]) -> None:
        event = next((each for each in EVENTS if plain(each) == plain(key)), "")
        if not event:
            place, shown = _place(source, key), one_line(key, 40)
            if near := closest_name(key, (*EVENTS, *HookSettings.__struct_fields__), 0.84):
                self.problems.append(f"{place}: there is no event {shown}. Did you mean {near}?")
            else:
                self.unsupported.append(f"{place}: the event {shown} is not supported.")
            return
        for entry in (entry for group in groups for entry in _entries(group)):
            notes, mistakes = list[str](), list[str]()
            try:
                if hook := _hook(event, entry, source, notes, mistakes):
                    self.hooks.append(hook)
                    mistakes += _misspelled_tools(hook, self._tools)
            except ValueError as error:
                mistakes.append(f"a {event} hook is skipped: {error}")
            self.unsupported += (f"{_place(source, key, entry)}: {each}" for each in notes)
            self.problems += (f"{_place(source, key, entry)}: {each}" for each in mistakes)
            if len(self.hooks) + len(self.problems) + len(self.unsupported) > MAX_HOOKS:
                self.problems.append(f"{source.name}: hooks beyond {MAX_HOOKS} are skipped.")
                return


def _entries(group: Any) -> Iterator[Any]:
    """Yields each handler with its group's matcher. Text alone is a command."""
    group = {"command": group} if isinstance(group, str) else group
    keys = group if isinstance(group, dict) else ()
    inner = next((key for key in keys if plain(key) == "hooks"), None)
    if inner is None:
        yield group
        return
    shared = {key: value for key, value in group.items() if key != inner}
    for each in _listed(group[inner]):
        each = {"command": each} if isinstance(each, str) else each
        yield shared | each if isinstance(each, dict) else each


def _hook(
    event: str, entry: Any, source: HookSource, notes: list[str], mistakes: list[str]
) -> Hook | None:
    if not isinstance(entry, dict):
        raise ValueError(f"{one_line(repr(entry), 40)} is neither a command nor a table with one.")
    values = {plain(key): value for key, value in entry.items() if value is not None}
    kind = str(values.get("type") or ("prompt" if "prompt" in values else "command"))
    kind = kind.strip().lower()
    if kind in ("http", "agent", "mcp_tool"):
        notes.append(f"hooks of type {kind} are not supported, so this {event} hook is skipped.")
        return None
    if kind == "prompt" and event in (*_VALUES, "SubagentStart"):
        notes.append(f"{event} takes no prompt hook, so this one is skipped.")
        return None
    for key in entry:
        is_default = (key, entry[key]) == ("shell", "bash")
        if plain(key) in (*map(plain, _KEYS), *_COMMENTS) or key[0] in "_$" or is_default:
            continue
        if near := closest_name(key, _KEYS, 0.8):  # without its matcher, it would run on everything
            raise ValueError(f"there is no field {one_line(key, 40)}. Did you mean {near}?")
        notes.append(f"the field {one_line(key, 40)} is not supported, and is ignored.")
    given = {key: values[plain(key)] for key in _OPTIONS if plain(key) in values} | {"type": kind}
    given["matcher"] = _matcher(given.get("matcher", "")) if event in _MATCHED else ""
    seconds = given.get("timeout", _SECONDS.get(event, 600) if kind == "command" else 600)
    given["timeout"] = seconds.removesuffix("s") if isinstance(seconds, str) else seconds
    given |= {"async": True} if values.get("asyncrewake") is True else {}
    given = checked(given, HookOptions)
    if not isinstance(text := values.get(kind), str) or not (text := text.strip()):
        raise ValueError(f"it has no {kind}. Add one, as text in quotes.")
    expand = source.plugin.expand if source.plugin else str
    text = expand(text)
    if kind == "command" and "args" in values:
        text = " ".join(_word(expand(str(each))) for each in (text, *_listed(values["args"])))
    if "\0" in text or len(text) > 100_000:
        raise ValueError(f"its {kind} holds a NUL character or over 100,000 characters.")
    if kind == "command" and "\xa0" in text:
        mistakes.append("this command holds a no-break space, as pasted text may. Type it again.")
    if rule := given.get("if"):
        parse_rule(rule)
        if event not in TOOL_EVENTS:
            raise ValueError("only a hook on tools can have an if. Remove it.")
    given |= {"event": event, "text": text, "source": source.name, "folder": source.folder}
    given["variables"] = tuple(source.plugin.variables.items()) if source.plugin else ()
    hook = msgspec.convert(given, Hook)
    if event in _VALUES and not any(map(hook.matches, _VALUES[event])):
        known = ", ".join(_VALUES[event])
        notes.append(f"{event} never matches {one_line(hook.matcher, 40)}. Its values: {known}.")
    return hook


def _misspelled_tools(hook: Hook, tools: Sequence[str]) -> Iterator[str]:
    is_list = NAMES.fullmatch(hook.matcher)
    # An expression such as `^(?!Bash)` looks like a tool's name, and is meant to miss that tool.
    if hook.event not in TOOL_EVENTS or (not is_list and any(map(hook.matches, tools))):
        return
    for name in names_in(hook.matcher) if is_list else [hook.matcher]:
        if (near := closest_name(name, tools, 0.8)) and not hook.matches(near):
            yield f"the matcher {name} names no built-in tool. Did you mean {near}?"


def _matcher(value: Any) -> str:
    parts = _listed(value)
    if not all(isinstance(each, str) for each in parts):
        raise ValueError('its matcher must be text, like "Edit|Write".')
    matcher = "|".join(each.strip() for each in parts)
    if found := re.fullmatch(r"([A-Z]\w+)\(.*[ :*./].*\)", matcher):
        raise ValueError(f'a matcher names tools. Write matcher "{found[1]}" and if "{matcher}".')
    try:
        return "" if matcher == "*" else re.compile(matcher).pattern
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"its matcher is not a regular expression: {error}.") from None


def _word(text: str) -> str:
    """Quotes one of `args` for the shell, leaving only the project's folder to expand."""
    return '"$CLAUDE_PROJECT_DIR"'.join(map(shlex.quote, re.split(PROJECT_DIR, text)))


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _place(source: HookSource, key: str, entry: Any = None) -> str:
    """Returns an entry's file and line, found by its text since neither parser keeps positions."""
    text = ""
    with suppress(KthuluError):
        text = project.read_text(source.path) if source.path else ""
    if not (heading := re.search(rf"""(?<!\w){re.escape(key)}["']?\s*[:=\]]""", text)):
        return source.name
    values = map(entry.get, ("command", "prompt", "url")) if isinstance(entry, dict) else ()
    places = (text.find(json.dumps(str(each)), heading.end()) for each in values if each)
    line = text.count("\n", 0, next((at for at in places if at >= 0), heading.start())) + 1
    return f"{source.name}, line {line}"
