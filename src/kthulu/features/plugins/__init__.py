"""Extensions and tools from other packages. Installed ones are looked for only once enabled."""

from collections.abc import Iterator

from kthulu.protocol.extension import Context, Extension
from kthulu.services import Finding, Services

DOCTOR_TOPIC = "Plugins"


def create(services: Services) -> list[Extension]:
    """A sub-agent gets new instances of the plugins that the user's session could load."""
    if not services.settings.plugins.enabled:
        return []
    from kthulu.features.plugins.loading import Plugin, load

    if services.parent:
        names = [each.name for each in services.top.extensions if isinstance(each, Plugin)]
        return [*load(names, services)[0]]
    loaded, problems = load(services.settings.plugins.enabled, services)
    return [LoadProblems(problems), *loaded]


def findings(services: Services) -> Iterator[Finding]:
    from kthulu.features.plugins.loading import Plugin, installed, key_of

    for each in services.extensions:
        if isinstance(each, LoadProblems):
            yield from ((False, problem) for problem in each.problems)
        elif isinstance(each, Plugin):
            names = [tool.definition.name for tool in each.tools()]
            names += (f"/{command.name}" for command in each.commands())
            yield True, f"{each.name} is on" + f": {', '.join(names)}" * bool(names)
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
