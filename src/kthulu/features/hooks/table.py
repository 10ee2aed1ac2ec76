"""Reads hooks in either form: Claude Code's groups, or flat entries. A broken one is skipped."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from kthulu.config import project
from kthulu.config.hook_scripts import PROJECT_DIR
from kthulu.config.rules import parse_rule
from kthulu.config.settings import HookSettings
from kthulu.config.spelling import closest_name, nameable_tools
from kthulu.features.hooks.hook import NAMES, Hook, names_in
from kthulu.features.hooks.sources import HookSource
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line

MAX_HOOKS = 500
TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")
EVENTS = (
    *("SessionStart", "UserPromptSubmit", *TOOL_EVENTS),
    *("Stop", "SubagentStop", "PreCompact", "SessionEnd"),
)
_VALUES = {
    "SessionStart": ("startup", "resume", "compact"),
    "PreCompact": ("manual", "auto"),
    "SessionEnd": ("prompt_input_exit", "other"),
    "SubagentStop": ("",),
}
"""At these events, a matcher is tried on one of these values."""
_SECONDS = {"UserPromptSubmit": 30, "SessionEnd": 10}
_KEYS = (
    "type",
    "command",
    "prompt",
    "args",
    "matcher",
    "if",
    "timeout",
    "async",
    "hooks",
    "statusMessage",
    "onFailure",
)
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
            if value and _plain(key) not in _COMMENTS:
                self._event(source, key, _listed(value))

    def _event(self, source: HookSource, key: str, groups: Sequence[Any]) -> None:
        event = next((each for each in EVENTS if _plain(each) == _plain(key)), "")
        if not event:
            place, shown = _place(source, key), one_line(key, 40)
            if near := closest_name(key, (*EVENTS, *HookSettings.__struct_fields__), 0.84):
                self.problems.append(f"{place}: there is no event {shown}. Did you mean {near}?")
            else:
                self.unsupported.append(f"{place}: the event {shown} is not supported.")
            return
        for number, group in enumerate(groups):
            for entry in _entries(group):
                notes, mistakes = list[str](), list[str]()
                try:
                    if hook := _hook(event, entry, source, notes, mistakes):
                        self.hooks.append(hook)
                        mistakes += _misspelled_tools(hook, self._tools)
                except ValueError as error:
                    mistakes.append(f"a {event} hook is skipped: {error}")
                if notes or mistakes:
                    place = _place(source, key, number, len(groups), entry)
                    self.unsupported += (f"{place}: {each}" for each in notes)
                    self.problems += (f"{place}: {each}" for each in mistakes)
                if len(self.hooks) + len(self.problems) + len(self.unsupported) > MAX_HOOKS:
                    self.problems.append(f"{source.name}: hooks beyond {MAX_HOOKS} are skipped.")
                    return


def _entries(group: Any) -> Iterator[Any]:
    """Yields each handler with its group's matcher. Text alone is a command."""
    group = {"command": group} if isinstance(group, str) else group
    keys = group if isinstance(group, dict) else ()
    inner = next((key for key in keys if _plain(key) == "hooks"), None)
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
    values = {_plain(key): value for key, value in entry.items() if value is not None}
    kind = _text(values, "type").lower() or ("prompt" if "prompt" in values else "command")
    if kind in ("http", "agent", "mcp_tool"):
        notes.append(f"hooks of type {kind} are not supported, so this {event} hook is skipped.")
        return None
    if kind not in ("command", "prompt"):
        raise ValueError(f"its type is {one_line(kind, 40)}. Write command or prompt.")
    if kind == "prompt" and event in ("SessionStart", "PreCompact", "SessionEnd"):
        notes.append(f"{event} takes no prompt hook, so this one is skipped.")
        return None
    for key in entry:
        if _plain(key) in (*map(_plain, _KEYS), *_COMMENTS) or key[0] in "_$":
            continue
        if near := closest_name(key, _KEYS, 0.8):  # without its matcher, it would run on everything
            raise ValueError(f"there is no field {one_line(key, 40)}. Did you mean {near}?")
        notes.append(f"the field {one_line(key, 40)} is not supported, and is ignored.")
    if not (text := _text(values, kind)):
        raise ValueError(f"it has no {kind}. Add one.")
    if kind == "command" and "args" in values:
        text = " ".join(_word(str(each)) for each in (text, *_listed(values["args"])))
    if "\0" in text or len(text) > 100_000:
        raise ValueError(f"its {kind} holds a NUL character or over 100,000 characters.")
    if kind == "command" and "\xa0" in text:
        mistakes.append("this command holds a no-break space, as pasted text may. Type it again.")
    if rule := _text(values, "if"):
        parse_rule(rule)
        if event not in TOOL_EVENTS:
            raise ValueError("only a hook on tools can have an if. Remove it.")
    matched = event in (*TOOL_EVENTS, *_VALUES)
    hook = Hook(
        event=event,
        kind="prompt" if kind == "prompt" else "command",
        text=text,
        matcher=_matcher(values.get("matcher", "")) if matched else "",
        rule=rule,
        seconds=_seconds(values.get("timeout"), _SECONDS.get(event, 0) * (kind == "command")),
        label=_text(values, "statusmessage"),
        background=_choice(values, "async", "false", "true") or values.get("asyncrewake") is True,
        blocks_on_failure=_choice(values, "onfailure", "continue", "block"),
        source=source.name,
        folder=source.folder,
    )
    if event in _VALUES and not any(map(hook.matches, _VALUES[event])):
        known = ", ".join(_VALUES[event]) or "none, so leave it out"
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


def _seconds(value: Any, default: float) -> float:
    if value is None:
        return default or 600
    try:
        if 0 < (seconds := float(str(value).strip().removesuffix("s"))) < 1e9:
            return seconds
    except ValueError:
        pass
    raise ValueError(f"its timeout must be seconds above 0, not {one_line(repr(value), 40)}.")


def _choice(values: Json, key: str, off: str, on: str) -> bool:
    word = str(values.get(key, off)).strip().lower()
    if word not in (off, on):
        raise ValueError(f"its {key} must be {on} or {off}, not {one_line(word, 40)}.")
    return word == on


def _text(values: Json, key: str) -> str:
    if not isinstance(value := values.get(key, ""), str):
        raise ValueError(f"its {key} must be text in quotes.")
    return value.strip()


def _word(text: str) -> str:
    """Quotes one of `args` for the shell, leaving only the project's folder to expand."""
    return '"$CLAUDE_PROJECT_DIR"'.join(map(shlex.quote, re.split(PROJECT_DIR, text)))


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _plain(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())


def _place(source: HookSource, key: str, number: int = 0, count: int = 1, entry: Any = None) -> str:
    """Returns an entry's file and line, found by its text since neither parser keeps positions."""
    try:
        text = project.read_text(source.path) if source.path else ""
    except KthuluError:
        text = ""
    heading = rf"""(?m)^(?![ \t]*(?:#|//)).*?(?<!\w)({re.escape(key)})["']?\s*[:=\]]"""
    starts = [found.start(1) for found in re.finditer(heading, text)]
    if not starts:
        return source.name
    at = starts[number if len(starts) == count else 0]
    given = {_plain(k): v for k, v in entry.items()} if isinstance(entry, dict) else {}
    for value in (given.get(key) for key in ("command", "prompt", "url", "matcher")):
        if len(starts) == count > 1 or not (value and isinstance(value, str)):
            continue
        quoted = (json.dumps(value, ensure_ascii=False), f"'{value}'")
        if found := [place for each in quoted if (place := text.find(each, at)) >= 0]:
            at = min(found)
            break
    line = text.count("\n", 0, at) + 1
    return f"{source.name}, line {line}"
