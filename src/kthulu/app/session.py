"""Opens a session: settings, log, workspace, tools, features and model, put together."""

import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from kthulu.app.children import Children
from kthulu.app.connect import Connector
from kthulu.app.features import create_features, new_session
from kthulu.app.read_ahead import ReadAhead
from kthulu.app.trust import TrustingConnector
from kthulu.config.home import home
from kthulu.config.load import SettingsSources
from kthulu.config.settings import Priority
from kthulu.core.questions import Questions
from kthulu.core.session import Session
from kthulu.protocol import events as ev
from kthulu.protocol.children import Role
from kthulu.protocol.errors import UsageError
from kthulu.protocol.extension import Extension
from kthulu.protocol.messages import Mode
from kthulu.protocol.version import VERSION
from kthulu.services import Services
from kthulu.services.children import Child
from kthulu.store import sessions
from kthulu.store.log import Log
from kthulu.workspace.workspace import User, Workspace


@asynccontextmanager
async def open_session(
    cwd: str | os.PathLike[str] = ".",
    *,
    model: str | None = None,
    base_url: str | None = None,
    context_window: int | None = None,
    mode: Mode | None = None,
    max_turns: int | None = None,
    resume: str | None = None,
    continue_latest: bool = False,
    worktree: bool | str = False,
    yes: bool = False,
    interactive: bool = False,
    offers: bool = False,
    trust: bool = False,
    add_dirs: Sequence[str | os.PathLike[str]] = (),
    allow_network: bool = False,
    no_sandbox: bool = False,
    attempts: int | None = None,
    priority: Priority | None = None,
    settings: Mapping[str, Any] | None = None,
    extensions: Sequence[Extension] = (),
    on_event: Callable[[ev.Event], object] | None = None,
) -> AsyncIterator[Session]:
    """A session in the project folder `cwd`. Leaving it ends every command that it started.

    Most arguments are the command's flags. With `interactive`, the caller answers each
    `approval_request` through `Session.answer`; with neither that nor `yes`, they are refused.
    `settings` holds what a `config.toml` could, and beats those files. `on_event` is subscribed
    before the first event. `worktree` may be a name: that one is used, or made. With `offers`, a
    question may also offer what the work does not need, such as a faster engine.
    """
    folder = project_folder(cwd)
    flags = {
        "model": model,
        "base_url": base_url,
        "context_window": context_window,
        "mode": mode,
        "max_turns": max_turns,
        "add_dirs": (add_dirs,) if isinstance(add_dirs, str) else tuple(map(str, add_dirs)),
        "sandbox": {"network": True} if allow_network else {},
        "solve": {} if attempts is None else {"attempts": attempts},
        "boss": {} if priority is None else {"priority": priority},
    }
    sources = SettingsSources(folder, flags, settings, trust=trust)
    chosen = sources.loaded().settings
    if resume is not None:
        id = sessions.find(resume)
    else:
        id = sessions.latest(folder) if continue_latest else sessions.new_id()

    async with AsyncExitStack() as stack:
        log = Log(sessions.log_path(id))
        stack.callback(log.close)
        output = log.path.with_suffix("") / "output"
        earlier = [event.name for event in log.past if isinstance(event, ev.InWorktree)]
        own_worktree = None
        if worktree or earlier:
            from kthulu.app.worktree import SessionWorktree

            name = worktree if isinstance(worktree, str) else "".join(earlier[-1:])
            own_worktree = SessionWorktree(name, folder, chosen, output, on_event)
            stack.push_async_callback(own_worktree.leave)
        workspace = own_worktree.workspace if own_worktree else Workspace(folder, output)
        workspace.guard.configure(chosen)
        workspace.trust, workspace.user = sources.trust, User(interactive, yes, offers and not yes)
        workspace.shell.confined = not no_sandbox
        stack.push_async_callback(workspace.close)
        connector = TrustingConnector(sources, workspace)
        services = Services(chosen, workspace, connector, caller_extensions=extensions)
        connector.services = services
        services.children = children = Children(services, log.path, _new_child)
        questions = Questions(yes=yes, interactive=interactive)
        # The children close first, while what sub-agents borrow is still open.
        own = [connector.lease, ReadAhead(connector.lease), children]
        session = new_session(id, services, log, questions, stack, own)
        if on_event is not None:
            session.subscribe(on_event)
        will_ask = interactive and sources.trust.undecided
        warnings = [*sources.warnings, *sources.misspelled_tools(services.tool_names())]
        _begin(session, folder, [*warnings, *(() if will_ask else sources.withheld())])
        if own_worktree:
            own_worktree.begin(session)
        wanted = mode if log.past else chosen.mode
        if wanted is not None and wanted != session.state.mode:
            session.emit(ev.ModeChange(wanted))
        yield session


def idle_services(folder: Path, sources: SettingsSources) -> Services:
    """Creates the features that a session in `folder` would have, with no session or log."""
    loaded, workspace = sources.loaded(), Workspace(folder, home() / "sessions")
    workspace.guard.configure(loaded.settings)
    workspace.trust = sources.trust
    services = Services(loaded.settings, workspace, Connector(loaded, workspace))
    services.children = Children(services, home() / "sessions", _new_child)
    create_features(services)
    return services


def project_folder(written: str | os.PathLike[str] = ".") -> Path:
    try:
        folder = Path(written).expanduser().resolve()
    except OSError:
        raise UsageError("The current folder no longer exists. Change to another.") from None
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name the project's folder.")
    return folder


def _new_child(parent: Children, role: Role, workspace: Workspace | None) -> Child:
    from kthulu.app.subagent import SubAgent

    return SubAgent(parent, role, workspace)


def _begin(session: Session, folder: Path, warnings: Sequence[str]) -> None:
    start = next((e for e in session.state.events if isinstance(e, ev.SessionStart)), None)
    if start is None:
        project = sessions.project_of(str(folder))
        session.emit(ev.SessionStart(session.id, str(folder), VERSION, project=project))
    elif start.cwd != str(folder):
        if os.path.isdir(start.cwd):
            raise UsageError(f"Session {session.id} belongs to {start.cwd}. Resume it from there.")
        session.emit(ev.Note(f"The project has moved to {folder}.", "moved"))
    for warning in warnings:
        session.warn(warning)
