"""Loads extensions and tools from other packages, and reports on Claude Code's plugins."""

from collections.abc import Iterator

from kthulu.config import claude_plugins
from kthulu.protocol.extension import Context, Extension
from kthulu.services import Finding, Services

DOCTOR_TOPIC = "Plugins"
_UNUSED_FILES = (".lsp.json", "output-styles", "workflows", "monitors", "bin", "settings.json")
_UNUSED_KEYS = ("lspServers", "outputStyles", "workflows", "userConfig", "channels")


def create(services: Services) -> list[Extension]:
    """A sub-agent gets new instances of the plugins that the user's session could load."""
    problems = [] if services.parent else _claude_problems(services)
    if not services.settings.plugins.enabled:
        return [LoadProblems(problems)] if problems else []
    from kthulu.features.plugins.loading import Plugin, load

    if services.parent:
        names = [each.name for each in services.top.extensions if isinstance(each, Plugin)]
        return [*load(names, services)[0]]
    loaded, more = load(services.settings.plugins.enabled, services)
    return [LoadProblems([*problems, *more]), *loaded]


def _claude_problems(services: Services) -> list[str]:
    if not services.settings.plugins.claude:
        return []
    return [e.problem for e in claude_plugins.installed(services.workspace.origin) if e.problem]


def findings(services: Services) -> Iterator[Finding]:
    from kthulu.features.plugins.loading import Plugin, installed, key_of

    for each in services.extensions:
        if isinstance(each, LoadProblems):
            yield from ((False, problem) for problem in each.problems)
        elif isinstance(each, Plugin):
            names = [tool.definition.name for tool in each.tools()]
            names += (f"/{command.name}" for command in each.commands())
            yield True, f"{each.name} is on" + f": {', '.join(names)}" * bool(names)
    for plugin in services.claude_plugins():
        yield True, f"Claude Code's {plugin.id} is on, from {plugin.root}"
        files = [name for name in _UNUSED_FILES if (plugin.root / name).exists()]
        if unused := ", ".join([*files, *(key for key in _UNUSED_KEYS if key in plugin.manifest)]):
            yield False, f"In the plugin {plugin.name}, not supported: {unused}"
    enabled = set(map(key_of, services.settings.plugins.enabled))
    if off := [point.name for key, point in installed().items() if key not in enabled]:
        yield True, f"Installed, and off until named in plugins.enabled: {', '.join(off)}"


class LoadProblems(Extension):
    """Tells the user at the first prompt why a plugin was left out."""

    def __init__(self, problems: list[str]) -> None:
        self.problems = problems

    async def on_prompt(self, context: Context, prompt: str) -> str:
        while self.problems:
            context.warn(self.problems.pop(0))
        return prompt
