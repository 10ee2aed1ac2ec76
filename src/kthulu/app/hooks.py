"""The user's hooks."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from kthulu.app.connect import Connector
from kthulu.config.settings import PermissionSettings, Settings
from kthulu.features.hooks import Hooks
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.workspace.workspace import Workspace


def feature(workspace: Workspace, connector: Connector) -> Hooks:
    return Hooks(lambda: connector.settings.hooks, workspace, partial(_covering, workspace))


def _covering(workspace: Workspace, rules: Sequence[str], call: ToolCall, action: Action) -> str:
    from kthulu.features.permissions.policy import Policy

    policy = Policy(PermissionSettings(ask=tuple(rules)), workspace.guard)
    return policy.judge(call, action).reason


def findings(settings: Settings, folder: Path) -> list[tuple[bool, str]]:
    """It runs no hook, so it reads those of a repository that is not trusted too."""
    from kthulu.config.load import SettingsSources
    from kthulu.features.hooks.listing import built_in
    from kthulu.features.hooks.sources import sources
    from kthulu.features.hooks.table import Table

    trust = SettingsSources(folder).trust
    table = Table(sources(settings.hooks, folder, lambda name: trust.claims.files.get(name, {})))
    found = [(True, f"Built in: {each}") for each in built_in(settings.hooks)]
    for source in table.sources:
        if events := [hook.event for hook in table.hooks if hook.source == source.name]:
            waits = ", once you trust it" if source.of_project and not trust.granted else ""
            counted = (f"{events.count(event)} {event}" for event in dict.fromkeys(events))
            found.append((True, f"From {source.name}{waits}: {', '.join(counted)}"))
    return found + [(False, line) for line in (*table.problems, *table.unsupported)]
