"""Decides whether a repository's own settings are trusted; read them through `Trust.honoured`."""

from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct

from kthulu.config import project, secret
from kthulu.config.project_state import load_decisions, save_decisions
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import ApprovalRequest, Notice
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line


class Claims(Struct, frozen=True):
    """Lists what a repository's files ask for that could run code or send data."""

    files: dict[str, Json] = {}
    """The keys are file names in the repository, such as `.mcp.json`."""

    @property
    def digest(self) -> str:
        import hashlib

        return hashlib.sha256(msgspec.json.encode(self.files, order="sorted")).hexdigest()

    def describe(self) -> str:
        """Format the claims in full, since a shortened command may hide its worst part."""
        return "\n".join(
            f"{name}: {one_line(key)} = {_format_value(name, key, value)}"
            for name, values in self.files.items()
            for key, value in values.items()
        )


class Trust:
    def __init__(self, folder: Path, claims: Claims, *, flag: bool = False) -> None:
        self.claims = claims
        self._folder = folder
        self.granted = flag
        self.on_grant: Callable[[Context], None] = lambda context: None
        self.undecided = self.changed = False
        if claims.files and not flag:
            before, digest = load_decisions(folder), claims.digest
            self.granted = before.trusted == digest
            self.undecided = not self.granted and before.declined != digest
            self.changed = not self.granted and bool(before.trusted)

    def honoured(self, name: str) -> Json:
        """Return what a file such as `.mcp.json` asks for, or nothing while it is not trusted.

        Use this and not the file, which may have changed since the user saw it. The answer is
        settled before the first `opening` or `on_prompt`.
        """
        return self.claims.files.get(name, {}) if self.granted else {}

    async def ask(self, context: Context) -> None:
        """Ask the user, and remember either answer until the claims change."""
        question = "Trust this repository's settings? They can run commands and send your code."
        if self.changed:
            question = "This repository's settings have changed. Trust them as they are now?"
        request = ApprovalRequest(question, "trust", self.claims.describe(), needs_person=True)
        answer = await context.ask(request)
        if answer.by != "user":
            return
        self.granted, self.undecided, self.changed = answer.allowed, False, False
        try:
            self._record(self.granted)
        except KthuluError as error:  # it holds for this session all the same
            context.emit(Notice(str(error), "warning"))
        if self.granted:
            self.on_grant(context)
        else:
            context.emit(Notice("They are ignored. /permissions trust asks again."))

    def revoke(self) -> None:
        """Withdraw trust, starting with the next session."""
        self._record(granted=False)

    def _record(self, granted: bool) -> None:
        digest = self.claims.digest
        trusted, declined = (digest, "") if granted else ("", digest)
        save_decisions(self._folder, trusted=trusted, declined=declined)


def _format_value(file: str, key: str, value: object) -> str:
    """Hide API keys only in Kthulu's own tables, as elsewhere that name could hide a command."""
    ours = file == project.OWN and key != "hooks"
    return msgspec.json.encode(secret.redact(key, value) if ours else value).decode()
