"""Describes the configured hooks, for /hooks and `kthulu doctor`."""

from kthulu.config.settings import HookSettings
from kthulu.features.hooks.table import EVENTS, HookTable
from kthulu.protocol.text import one_line


def built_in(settings: HookSettings) -> list[str]:
    chosen = {
        "format": settings.format,
        f"protect {', '.join(settings.protect)}": settings.protect,
        "block_secrets": settings.block_secrets,
    }
    return [name for name, on in chosen.items() if on and settings.enabled]


def overview(table: HookTable, settings: HookSettings, withheld: list[str]) -> str:
    if not settings.enabled:
        return "Hooks are off: hooks.enabled is false."
    lines = []
    for event in EVENTS:
        hooks = [hook for hook in table.hooks if hook.event == event]
        lines += [event] * bool(hooks)
        for hook in hooks:
            when = " if ".join(filter(None, (hook.matcher, hook.rule)))
            what = ("ask the model: " if hook.kind == "prompt" else "") + one_line(hook.text, 200)
            about = [hook.source, f"{hook.seconds:g} s", *["in the background"] * hook.background]
            lines.append(f"  {when + ' → ' if when else ''}{what}  ({', '.join(about)})")
    if chosen := built_in(settings):
        lines.append(f"Built in: {'; '.join(chosen)}")
    lines = lines or ["No hooks are active. They go under [hooks] in config.toml."]
    if withheld:
        lines.append(f"Not trusted: those in {', '.join(withheld)}. /permissions trust asks.")
    return "\n".join([*lines, *table.problems, *table.unsupported])
