"""Loads plugins from entry points. One that is broken costs a line, and never the session."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.metadata import EntryPoint, entry_points
from typing import Any, get_args

from kthulu.core.arguments import plain
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Event, Note
from kthulu.protocol.extension import Command, Context, Extension
from kthulu.protocol.messages import ToolDefinition
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Output, Tool
from kthulu.services import Services
from kthulu.workspace.workspace import Workspace

GROUP = "kthulu.plugins"
_RESERVED = ("Use", "Skill", "WebFetch", "Task", "Shell", "LS")
"""Names that a plugin's tool may not have, besides those of the tools created before it."""


def installed() -> dict[str, EntryPoint]:
    return {key_of(point.name): point for point in entry_points(group=GROUP)}


def load(names: Sequence[str], services: Services) -> tuple[list["Plugin"], list[str]]:
    """Returns the extensions, and a line for each plugin that is left out."""
    points, loaded, problems = installed(), list[Plugin](), list[str]()
    tools = (*_RESERVED, *services.tool_names())
    taken = {plain(name): "Kthulu" for name in tools}
    taken |= {f"/{name}": "Kthulu" for name in services.command_names()}
    for key, name in {key_of(name): name for name in names}.items():
        if (point := points.get(key)) is None:
            others = f" Installed: {', '.join(points)}." if points else ""
            problems.append(
                f"The plugin {name} is not installed. Install it beside Kthulu, or take it out "
                f"of plugins.enabled.{others}"
            )
            continue
        try:
            made = _instantiate(point, _Project(services.workspace))
            parts = [Plugin(name, each) for each in made]
            taken |= _claimed(name, parts, taken)
            loaded += parts
        except (Exception, SystemExit) as error:
            package = point.dist.name if point.dist else point.module
            cure = f"Update {package}, or take it out of plugins.enabled."
            problems.append(f"The plugin {name} is left out: {_describe(error)}. {cure}")
    return loaded, problems


class _Project:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self.root = workspace, workspace.root
        self.readable, self.writable = workspace.guard.readable, workspace.guard.writable

    async def run(self, command: str, seconds: float = 120) -> Output:
        shell = self._workspace.shell
        _, job = await shell.start(command)
        try:
            finished = await job.wait(seconds)
        finally:
            await job.stop()
            shell.refresh()
        late = "" if finished else f"\nTimed out after {seconds:g} s."
        restored = "".join(f"\n[Protected, so put back: {each}]" for each in shell.restore())
        return Output(job.output(1 << 20) + late + restored, not finished or job.status != 0)


class Plugin(Extension):
    """Wraps a plugin's extension or tool, so that its errors come with its name."""

    def __init__(self, name: str, part: Extension | Tool) -> None:
        self._inner = inner = part if isinstance(part, Extension) else Extension()
        self._tools = [*part.tools()] if isinstance(part, Extension) else [part]
        self.name, self.requires, self._fault = name, inner.requires, ""
        self._commands: list[Command] = []
        for each in inner.commands():
            run = self._guarded(each.run, f"/{each.name}", (str,))
            self._commands.append(Command(each.name.lower(), each.help, run, each.choices))
        for hook, method in inspect.getmembers(Extension, inspect.iscoroutinefunction):
            if hook != "close":
                returns = method.__annotations__["return"]
                kinds = get_args(returns) or (returns,)
                setattr(self, hook, self._guarded(getattr(inner, hook), hook, kinds))

    def tools(self) -> Sequence[Tool]:
        return self._tools

    def commands(self) -> Sequence[Command]:
        return self._commands

    def on_stream(self, context: Context, chunk: Event) -> Any:
        try:
            return self._inner.on_stream(context, chunk)
        except Exception as error:
            raise self._failure(error) from None

    def on_event(self, event: Event) -> None:
        try:
            self._inner.on_event(event)
        except Exception as error:  # nobody is there to catch it, so the next hook says it
            self._fault = str(self._failure(error))

    async def close(self) -> None:
        with suppress(Exception):  # the work is done, and its result must still be given
            await self._inner.close()

    def _guarded(
        self, method: Callable[..., Any], name: str, kinds: tuple[type, ...]
    ) -> Callable[..., Any]:
        async def guarded(context: Context, *arguments: object) -> Any:
            if self._fault:
                context.warn(self._fault)
                self._fault = ""
            try:
                given = await method(context, *arguments)
            except KthuluError:
                raise
            except Exception as error:
                raise self._failure(error) from None
            if isinstance(given, kinds):
                return given
            if given is None and kinds in ((str,), (str, Note), (bool,)):
                return kinds[0]()
            wanted = " or ".join(kind.__name__.removesuffix("Type") for kind in kinds)
            said = f"{name} returned {one_line(repr(given), 60)}, not {wanted}"
            raise self._failure(KthuluError(said))

        return guarded

    def _failure(self, error: Exception) -> KthuluError:
        cure = "Fix it, or take it out of plugins.enabled."
        return KthuluError(f"The plugin {self.name} failed: {_describe(error)}. {cure}")


def _instantiate(point: EntryPoint, project: _Project) -> Iterator[Extension | Tool]:
    """Yields what an entry point gives, calling it first if it is a class or function."""
    made = point.load()
    if callable(made):
        made = made(project) if _takes_project(made) else made()
    for each in made if isinstance(made, list | tuple) else [made]:
        if isinstance(each, type) or not (isinstance(each, Extension) or hasattr(each, "prepare")):
            given = one_line(repr(each), 60)
            raise KthuluError(f"{point.value} gives {given}, not a Tool or Extension")
        yield each


def _takes_project(maker: Callable[..., object]) -> bool:
    kinds = (each.kind for each in inspect.signature(maker).parameters.values())
    return any(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)


def _claimed(name: str, parts: Sequence[Extension], taken: dict[str, str]) -> dict[str, str]:
    wanted: list[tuple[str, str]] = []
    for part in parts:
        for tool in part.tools():
            definition = getattr(tool, "definition", None)
            if not isinstance(definition, ToolDefinition) or not hasattr(tool, "arguments"):
                raise KthuluError(f"{type(tool).__name__} needs a definition and arguments")
            if not re.fullmatch(r"(?!mcp__)[A-Za-z][\w-]{0,63}", definition.name, re.ASCII):
                raise KthuluError(f"{one_line(definition.name, 70)!r} cannot name a tool")
            wanted += ((plain(each), each) for each in (definition.name, *tool.aliases))
        wanted += ((f"/{each.name}", f"/{each.name}") for each in part.commands())
    for key, shown in wanted:
        if key in taken:
            raise KthuluError(f"the name {shown} is taken by {taken[key]}")
    return {key: f"the plugin {name}" for key, _ in wanted}


def _describe(error: BaseException) -> str:
    kind = "" if isinstance(error, KthuluError) else f"{type(error).__name__}: "
    return one_line(f"{kind}{error}", 300).rstrip(".")


def key_of(name: str) -> str:
    return name.strip().lower().replace("_", "-")
