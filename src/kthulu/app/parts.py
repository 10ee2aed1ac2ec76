"""Which tools and features a session has, and in what order."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from kthulu.app import (
    agents,
    code_search,
    conveniences,
    flight,
    git,
    hooks,
    knowledge,
    long_tasks,
    lsp,
    mcp,
    plugins,
    safety,
    solving,
    undo,
    web,
)
from kthulu.app.children import Children
from kthulu.app.connect import Connector
from kthulu.app.model_command import ModelCommand
from kthulu.config.home import home
from kthulu.config.load import LoadedSettings
from kthulu.config.settings import Settings
from kthulu.features.form_fallback import FormFallback
from kthulu.features.nudge import Nudge
from kthulu.features.reasoning import Reasoning
from kthulu.features.secrets import Secrets
from kthulu.features.skills import LISTING
from kthulu.features.surroundings import Surroundings
from kthulu.protocol.commands import ALIASES, OWN
from kthulu.protocol.extension import Extension
from kthulu.protocol.tool import Tool
from kthulu.tools.files.edit import Edit
from kthulu.tools.files.read import Read
from kthulu.tools.files.write import Write
from kthulu.tools.find import Glob, Grep
from kthulu.tools.shell import Bash, Job
from kthulu.workspace.workspace import Workspace


def tools(workspace: Workspace) -> list[Tool]:
    return [kind(workspace) for kind in (Read, Write, Edit, Glob, Grep, Bash, Job)]


def features(
    settings: Settings, workspace: Workspace, connector: Connector, children: Children
) -> list[Extension]:
    """A plugin cannot take the name of a built-in command, nor a skill that of any other."""
    first, then, last = _built_in(settings, workspace, connector, children)
    taken = _commands([*first, *then, *last])
    added = plugins.features(settings, workspace, taken)
    taken |= _commands([*added, *children.given])
    return [*first, *added, *then, knowledge.skills(settings, workspace, children, taken), *last]


def commands(settings: Settings, folder: Path, *, with_plugins: bool = False) -> set[str]:
    """The names that a session in `folder` would keep from skills. It starts nothing."""
    workspace = Workspace(folder, home() / "sessions")
    connector = Connector(LoadedSettings(settings, {}, ()), workspace, lambda name: False)
    children = Children(settings, workspace, connector, home() / "sessions")
    taken = _commands(chain(*_built_in(settings, workspace, connector, children)))
    return taken | _commands(plugins.features(settings, workspace, taken) if with_plugins else ())


def _commands(extensions: Iterable[Extension]) -> set[str]:
    return {*OWN, *ALIASES, LISTING, *(c.name for each in extensions for c in each.commands())}


def _built_in(
    settings: Settings, workspace: Workspace, connector: Connector, children: Children
) -> tuple[list[Extension], list[Extension], list[Extension]]:
    """Those before plugins, those before skills, and the rest.

    A call is judged, then checkpointed; a loop is stopped before it is nudged.
    """
    users_hooks = hooks.feature(workspace, connector)  # compaction and verification call them too
    first = [
        Secrets(workspace),
        Surroundings(workspace.guard.roots),
        *long_tasks.features(settings, workspace, connector, users_hooks),
    ]
    then = [users_hooks, *knowledge.features(settings, workspace)]
    last = [
        *agents.features(workspace, connector, children),
        *safety.features(settings, workspace),
        *undo.features(settings, workspace),
        *conveniences.features(settings, workspace),
        *code_search.features(settings, workspace),
        *lsp.features(settings, workspace),
        *git.features(settings, workspace),
        *web.features(settings, workspace),
        *mcp.features(settings, workspace),
        *flight.features(settings, workspace),
        ModelCommand(connector),
        connector.lease,
        Nudge(),
        *solving.features(settings, workspace, connector, users_hooks),
        Reasoning(),
        FormFallback(),
        children,  # the last is closed first, while what its sub-agents borrow is still open
    ]
    return first, then, last
