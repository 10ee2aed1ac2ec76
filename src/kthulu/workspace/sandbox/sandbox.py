"""One session's sandbox: set up at its first command, and laid out afresh for each."""

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from kthulu.config.home import home, private_folder
from kthulu.config.project import repo_root
from kthulu.config.project_state import project_state
from kthulu.protocol.errors import ToolError
from kthulu.runtime.sockets import LOOPBACK, listen
from kthulu.workspace import git_index
from kthulu.workspace.guard import Guard
from kthulu.workspace.protected import git_folders, protected_in
from kthulu.workspace.sandbox import backends
from kthulu.workspace.sandbox.bubblewrap import TEMPORARY
from kthulu.workspace.sandbox.caches import Caches
from kthulu.workspace.sandbox.layout import Layout, covered
from kthulu.workspace.sandbox.ports import PortForwarder
from kthulu.workspace.sandbox.protected_watch import ProtectedWatch, RestoredFile, reinstate
from kthulu.workspace.sandbox.proxy import HostPolicy, Proxy
from kthulu.workspace.secrets.variables import harmless_variables


class Sandbox:
    """The constructor blocks while it tries this machine's backends, so call it in a thread."""

    def __init__(self, guard: Guard, scratch: Path) -> None:
        self.settings = guard.sandbox
        self._guard = guard
        self._state = guard.state or project_state(guard.root)
        scratch.mkdir(mode=0o700)  # fails if someone got there first
        self._scratch = scratch.resolve()
        self._temporary = guard.temporary = private_folder(self._scratch / "tmp")
        # Resolved once: later a command could have swapped one of them for a link.
        gits = git_folders(repo_root(guard.root))
        self._gits = [git for git in gits if not git.is_relative_to(guard.root)]
        self._also_writable = (*guard.paths(self.settings.writable), *self._gits)
        self._readable = (*guard.paths(self.settings.readable), *self._tools_in_temporary())
        self._found_protected = {root: protected_in(root) for root in guard.roots}
        self._created: set[Path] = set()
        self.caches = Caches(self._state / "cache", self._scratch, self._writable)
        self.masked: list[Path] = []
        """`Read` rules hid these paths from the latest command."""
        self.brokered: list[Path] = []
        """Under Landlock, the latest command could not run a program that it made in these."""
        self.restored: list[RestoredFile] = []
        """These files have been restored since the list was last cleared."""
        self._watch: ProtectedWatch | None = None
        self.ports: PortForwarder | None = None
        """There is one only where the sandbox has a network of its own."""
        self.proxy: Proxy | None = None
        self.backend, self.skipped_backends = backends.choose(self.caches, self._layout())

    @property
    def hidden(self) -> list[Path]:
        return [*self._guard.secrets(), home().resolve()]

    @property
    def cure(self) -> str:
        """Say how this machine can get the best sandbox."""
        return backends.cure()

    @property
    def _writable(self) -> tuple[Path, ...]:
        return (*self._guard.roots, *self._also_writable)

    def read_only_among(self, paths: Sequence[Path]) -> list[Path]:
        """Return the paths that a command cannot change, or that would be put back."""
        layout = self._layout(self.backend)
        writable = dict.fromkeys(layout.readable, False) | dict.fromkeys(layout.writable, True)
        writable |= dict.fromkeys((*layout.protected, *layout.hidden, *self._protected()), False)
        if self.backend and self.backend.name == "bubblewrap":
            writable = dict.fromkeys(TEMPORARY, True) | writable

        def is_writable(path: Path) -> bool:
            return next((writable[p] for p in (path, *path.parents) if p in writable), False)

        return [path for path in paths if not is_writable(path)]

    async def launch(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        *,
        read_only: bool,
        git: str,
        hosts: HostPolicy | None,
    ) -> tuple[list[str], dict[str, str]]:
        """Return the sandboxed command and environment. `git` is its text if it is only git.

        With `hosts`, the command may use the proxy, where the backend can open that alone.
        """
        assert self.backend is not None
        if self.backend.namespaces and not self.backend.namespaces.alive:
            await self._restart()
        spaces, network = self.backend.namespaces, self.settings.network
        if spaces and not network and self.ports is None:
            self.ports = PortForwarder(spaces, self.settings.ports)
        hosts = None if network or self.backend.by_port else hosts
        if hosts and self.proxy is None:
            listener = self.ports.listen_inside() if self.ports else listen(LOOPBACK, 0)
            self.proxy = Proxy(listener, hosts)
        proxy = self.proxy if hosts else None
        text = "" if read_only else " ".join(command)
        prefix = await asyncio.to_thread(self._prepare, self.backend, read_only, git, proxy, text)
        mounted = self.backend.name == "bubblewrap"
        environment = harmless_variables(os.environ, self.settings.variables)
        environment |= self.caches.variables(self.backend.overlays, network=network)
        temporary = "/tmp" if mounted else str(self._temporary)
        environment |= dict.fromkeys(("TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR"), temporary)
        if os.getuid() == 0:  # root's tar wants to give files away, and has lost that right
            environment.setdefault("TAR_OPTIONS", "--no-same-owner")
        environment = {**environment, **self.backend.variables, **variables}
        return [*prefix, *command], environment | (proxy.variables if proxy else {})

    def restore(self, *, keep_watching: bool) -> list[str]:
        """Put back the protected files that commands changed, and describe each."""
        watch, self._watch = self._watch, self._watch if keep_watching else None
        done = watch.restore() if watch else []
        self.restored += done
        self._created |= watch.created if watch else set()
        return list(map(str, done))

    def keep(self, files: Sequence[RestoredFile]) -> None:
        """Bring back the commands' versions of restored files, once the user has approved them."""
        for each in files:
            reinstate(each)
            if self._watch:
                self._watch.accept(each.path)

    async def close(self) -> None:
        await self._close_namespaces()
        self.caches.close()

    async def _close_namespaces(self) -> None:
        if self.proxy:
            await self.proxy.close()
            self.proxy = None
        if self.ports:
            await self.ports.close()
            self.ports = None
        if self.backend and self.backend.namespaces:
            await asyncio.to_thread(self.backend.namespaces.close)

    async def _restart(self) -> None:
        await self._close_namespaces()
        again, reasons = await asyncio.to_thread(backends.choose, self.caches, self._layout())
        if again is None:
            raise ToolError(f"The sandbox ended and cannot start again: {'; '.join(reasons)}.")
        self.backend = again

    def _prepare(
        self, backend: backends.Backend, read_only: bool, git: str, proxy: Proxy | None, text: str
    ) -> list[str]:
        roots = (*self._guard.roots, *self._gits)
        if self._watch and self._watch.roots != roots and not read_only:
            self.restore(keep_watching=False)
        layout = replace(self._layout(backend, read_only, git), text=text)
        self.brokered = layout.holding_hidden() if backend.name == "Landlock" else []
        if not read_only and self._watch is None:
            held = () if backend.name == "Landlock" else layout.protected
            self._watch = ProtectedWatch(roots, self._state / "set-aside", held)
        if proxy:
            tls = proxy.hosts.allows_some()
            layout = replace(layout, ports=(*layout.ports, proxy.port), tls=tls)
        return backend.command(layout)

    def _protected(self) -> set[Path]:
        """Return the protected paths, existing or not, that are mounted where that is possible.

        A repository or worktree that a command made is only watched, so that one can remove it.
        """
        found: set[Path] = set()
        for root in self._guard.roots:
            if root not in self._found_protected:
                self._found_protected[root] = protected_in(root)
            found.update(self._found_protected[root], protected_in(root, nested=False))
        found -= {path for path in self._created if path.parents[1].name == "worktrees"}
        return {path for path in found if not (path.name == ".git" and os.path.islink(path))}

    def _denied(self, read_only: bool, git: str) -> tuple[list[Path], set[Path]]:
        """Return what to hide, and what git may read since its history has the same bytes."""
        guard = self._guard
        hidden = covered(guard.no_read, guard.readable_roots, whole=read_only)
        if not (git and hidden):
            return hidden, set()
        files = covered(guard.no_read, guard.readable_roots, whole=False) if read_only else hidden
        shown = {p for p in git_index.unchanged(guard.repository, files) if p.name not in git}
        opened = [p for p in hidden if p not in shown and any(s.is_relative_to(p) for s in shown)]
        inside = [path for path in files if any(map(path.is_relative_to, opened))]
        return [p for p in (*hidden, *inside) if p not in shown and p not in opened], shown

    def _layout(
        self, backend: backends.Backend | None = None, read_only: bool = False, git: str = ""
    ) -> Layout:
        """Return a command's layout or, without a backend, a minimal one for trying backends."""
        guard, settings = self._guard, self.settings
        writable = tuple(p for p in self._writable if Path(os.path.realpath(p)) == p)
        if backend is None:
            return Layout(guard.root, self._temporary, writable, network=settings.network)
        self.masked, shown = self._denied(read_only, git)
        hidden = [*self.hidden, *self.masked]
        if backend.name == "bubblewrap":
            hidden.append(self._scratch)  # the overlays there have no credentials covered
        named = {*self._protected(), *shown, *covered(guard.no_edit, guard.roots, whole=True)}
        named |= {*guard.uncopied, *guard.git_settings}
        protected = (
            path
            for path in {Path(os.path.realpath(each)) for each in named}
            if os.path.exists(path)
            and any(map(path.is_relative_to, writable))
            and not any(map(path.is_relative_to, hidden))
        )
        extra = (p for p in guard.extra_readable if Path(os.path.realpath(p)) == p and p.exists())
        return Layout(
            guard.root,
            self._temporary,
            writable=(self.caches.moved, *(() if read_only else writable)),
            readable=(*self._readable, *extra, guard.output, *(writable if read_only else ())),
            protected=() if read_only else tuple(sorted(protected)),
            hidden=tuple(path for path in dict.fromkeys(hidden) if path not in writable),
            network=settings.network,
            ports=tuple(settings.ports),
        )

    def _tools_in_temporary(self) -> list[Path]:
        """Return the interpreters and home folders in /tmp, which a private /tmp would hide."""
        folders = [Path(each) for each in os.get_exec_path() if os.path.isabs(each)]
        folders = [each.parent if each.name in ("bin", ".bin") else each for each in folders]
        folders += [Path.home(), Path(sys.prefix), Path(sys.base_prefix)]
        folders.append(repo_root(self._guard.root))
        return [
            path
            for path in dict.fromkeys(each.resolve() for each in folders)
            if any(top in path.parents for top in TEMPORARY)
            and not any(map(path.is_relative_to, (*self._writable, *self.hidden)))
        ]
