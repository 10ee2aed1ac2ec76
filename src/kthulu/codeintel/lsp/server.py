"""Tracks one running language server, and the file contents that it has been sent."""

import asyncio
import os
import re
import time
from collections.abc import Collection
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from kthulu.codeintel.lsp.connection import Connection
from kthulu.codeintel.lsp.server_specs import LANGUAGES, ServerSpec, options
from kthulu.protocol.messages import Json
from kthulu.workspace.files import read_text
from kthulu.workspace.grep import grep
from kthulu.workspace.guard import Guard
from kthulu.workspace.listing import files_under

MAX_FILE_BYTES = 2_000_000
MAX_OPEN_FILES = 24
LOADING_SECONDS = 30
_SETTLE_SECONDS = 0.3
_CREATED, _CHANGED, _DELETED = 1, 2, 3
_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    "window": {"workDoneProgress": True},
    "workspace": {
        "workspaceFolders": True,
        "didChangeWatchedFiles": {"dynamicRegistration": True},
    },
    "textDocument": {
        "diagnostic": {},
        "publishDiagnostics": {"versionSupport": True},
        "hover": {"contentFormat": ["plaintext", "markdown"]},
    },
}


class Diagnostic(NamedTuple):
    line: int
    """Lines count from 0."""
    code: str
    message: str


class LanguageServer:
    def __init__(
        self, spec: ServerSpec, program: str, process: asyncio.subprocess.Process, guard: Guard
    ) -> None:
        self.spec, self.program, self.guard = spec, program, guard
        self.connection = Connection(spec.name, process, self._on_message)
        self.pulls_diagnostics = False
        """The server reports errors on request, using one open file's text for the others."""
        self._open: dict[Path, tuple[int, str]] = {}
        self._version = 0
        self._on_disk: dict[Path, tuple[int, int]] = {}
        self._published: dict[Path, Json] = {}
        self._progress: dict[str | int, tuple[float, str]] = {}
        """This maps the token of each job in progress to its start time and title."""
        self._next_message: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def start(self) -> None:
        self._on_disk = await asyncio.to_thread(self._scan)
        params = {
            "processId": None,  # ours cannot be seen from the sandbox
            "rootUri": self.guard.root.as_uri(),
            "workspaceFolders": self._folders(),
            "capabilities": _CAPABILITIES,
            "initializationOptions": options(self.program, self.sources),
        }
        offers = (await self.connection.request("initialize", params))["capabilities"]
        offered = offers.get("diagnosticProvider") not in (None, False)
        self.pulls_diagnostics = offered or self.program == "typescript-language-server"
        self.connection.notify("initialized", {})

    @property
    def sources(self) -> list[Path]:
        return [path for path in self._on_disk if path.suffix.lower() in self.spec.extensions]

    async def mentions(self, names: Collection[str], near: Path, limit: int) -> dict[Path, str]:
        """Return up to `limit` other files that hold any of these names, the nearest first."""
        folders = [os.path.join(folder, "") for folder in near.parents]
        others = [str(path) for path in self.sources if path != near]
        others.sort(key=lambda name: -sum(map(name.startswith, folders)))
        words = "|".join(re.escape(name.strip("$#~")) for name in names)
        found: dict[Path, str] = {}
        async with aclosing(grep(rf"\b(?:{words})\b", self.guard.root, others)) as hits:
            async for hit in hits:
                allowed = (path := Path(hit.file)) not in found and self.guard.may_read(
                    path.resolve()
                )
                if allowed and (text := read_source(path)) is not None:
                    found[path] = text
                    if len(found) == limit:
                        break
        return found

    async def sync(self, *, everywhere: bool) -> None:
        """Tell the server what changed on disk, in the open files or the whole project."""
        before = self._on_disk
        if everywhere:
            self._on_disk = now = await asyncio.to_thread(self._scan)
            changes = dict.fromkeys(before.keys() - now.keys(), _DELETED)
            for path in (path for path, stamp in now.items() if before.get(path) != stamp):
                changes[path] = _CHANGED if path in before else _CREATED
            self._notify_changes(changes)
            # clangd does not look again at a file whose header changed.
            for path in list(self._open) if changes and not self.pulls_diagnostics else ():
                self._close(path)
        for path in list(self._open):
            text = read_source(path) if self.guard.may_read(path.resolve()) else None
            self._close(path) if text is None else self.set_text(path, text)

    def saved(self, path: Path) -> None:
        kind = _CHANGED if path in self._on_disk else _CREATED
        self._notify_changes({path: kind if path.exists() else _DELETED})
        self._on_disk[path] = _stamp(path)
        if not self.pulls_diagnostics:
            for other in self._open.keys() - {path}:
                self._close(other)

    def set_text(self, path: Path, text: str) -> None:
        """Open or update a document, so that the server uses this text instead of the disk's."""
        known = self._open.pop(path, None)
        if known and known[1] == text:
            self._open[path] = known  # now the most recent
            return
        self._version += 1
        self._open[path] = self._version, text
        self._published.pop(path, None)
        document = {"uri": path.as_uri(), "version": self._version}
        if known:
            change = {"textDocument": document, "contentChanges": [{"text": text}]}
            self.connection.notify("textDocument/didChange", change)
        else:
            language = LANGUAGES.get(path.suffix.lower(), path.suffix[1:].lower())
            document |= {"languageId": language, "text": text}
            self.connection.notify("textDocument/didOpen", {"textDocument": document})
        if len(self._open) > MAX_OPEN_FILES:
            self._close(next(iter(self._open)))

    async def ask(self, method: str, path: Path, **params: object) -> Any:
        document = {"textDocument": {"uri": path.as_uri()}}
        return await self.connection.request(f"textDocument/{method}", document | params)

    async def loaded(self) -> str:
        """Wait for indexing to end, since until then the server's answers are incomplete.

        Returns the title of any work that outlasts the wait: the protocol lets it go on for ever.
        """
        if self._progress:
            newest = max(since for since, _ in self._progress.values())
            with suppress(TimeoutError):
                async with asyncio.timeout(newest + LOADING_SECONDS - time.monotonic()):
                    while self._progress:
                        await self.connection.until(self._next_message)
        return ", ".join(title for _, title in self._progress.values())

    async def errors(self, path: Path) -> list[Diagnostic]:
        """Return the errors in an open document."""
        if self.program == "typescript-language-server":
            return await self._errors_from_tsserver(path)
        if self.pulls_diagnostics:
            items = (await self.ask("diagnostic", path)).get("items") or []
        else:
            items = await self._pushed(path)
        return [
            Diagnostic(each["range"]["start"]["line"], str(each.get("code") or ""), each["message"])
            for each in items
            if each.get("severity") in (None, 1)
        ]

    async def _pushed(self, path: Path) -> list[Json]:
        if path not in self._published:
            while path not in self._published:
                await self.connection.until(self._next_message)
            if self._published[path].get("version") is None:  # a first list may be a stale one
                await asyncio.sleep(_SETTLE_SECONDS)
        return list(self._published[path]["diagnostics"])

    async def _errors_from_tsserver(self, path: Path) -> list[Diagnostic]:
        """Ask tsserver directly, since it publishes no versions, and nothing for a clean file."""
        found: list[Json] = []
        for kind in ("syntactic", "semantic"):
            arguments = [f"{kind}DiagnosticsSync", {"file": path.as_uri()}]
            command = {"command": "typescript.tsserverRequest", "arguments": arguments}
            found += (await self.connection.request("workspace/executeCommand", command))["body"]
        errors = (each for each in found if each["category"] == "error")
        return [Diagnostic(e["start"]["line"] - 1, str(e["code"]), e["text"]) for e in errors]

    def _on_message(self, method: str, params: Any) -> Any:
        """Handle a notification or request, answering unknown requests with null."""
        match method:
            case "textDocument/publishDiagnostics":
                path = path_of(params["uri"])
                # clangd's empty list for a closed file may arrive after the next open.
                version = params.get("version", 0 if self.program == "clangd" else None)
                if path in self._open and version in (None, self._open[path][0]):
                    self._published[path] = params
            case "$/progress" if params["value"].get("kind") == "begin":
                title = params["value"].get("title") or "loading"
                self._progress[params["token"]] = time.monotonic(), str(title)
            case "$/progress" if params["value"].get("kind") == "end":
                self._progress.pop(params["token"], None)
            case "workspace/applyEdit":
                return {"applied": False}
            case "workspace/configuration":
                return [{} for _ in params["items"]]
            case "workspace/workspaceFolders":
                return self._folders()
        self._next_message.set_result(None)
        self._next_message = asyncio.get_running_loop().create_future()
        return None

    def _folders(self) -> list[Json]:
        return [{"uri": root.as_uri(), "name": root.name} for root in self.guard.roots]

    def _close(self, path: Path) -> None:
        del self._open[path]
        self._published.pop(path, None)
        self.connection.notify("textDocument/didClose", {"textDocument": {"uri": path.as_uri()}})

    def _notify_changes(self, changes: dict[Path, int]) -> None:
        if events := [{"uri": path.as_uri(), "type": kind} for path, kind in changes.items()]:
            self.connection.notify("workspace/didChangeWatchedFiles", {"changes": events})

    def _scan(self) -> dict[Path, tuple[int, int]]:
        paths = (root / name for root in self.guard.roots for name in files_under(root, self.guard))
        return {path: _stamp(path) for path in paths}


def read_source(path: Path) -> str | None:
    """Read a source file, or return None if it is missing, binary or too large."""
    text = read_text(path, MAX_FILE_BYTES)
    # To the protocol a stray carriage return ends a line, and to Read it does not.
    return text and text.replace("\r", " ")


def path_of(uri: str) -> Path:
    return Path(unquote(urlsplit(uri).path, errors="surrogateescape"))


def _stamp(path: Path) -> tuple[int, int]:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ctime_ns, status.st_size
    return 0, 0
