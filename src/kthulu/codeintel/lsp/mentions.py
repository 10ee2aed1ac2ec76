"""Finds the other files that mention given names."""

import os
from collections.abc import Collection
from contextlib import aclosing
from pathlib import Path

from kthulu.codeintel.lsp.server import LanguageServer, read_source
from kthulu.workspace.grep import grep


async def mentions(
    server: LanguageServer, names: Collection[str], near: Path, limit: int
) -> dict[Path, str]:
    """Return up to `limit` such files with their texts, the nearest to `near` first."""

    folders = [os.path.join(folder, "") for folder in near.parents]

    def shared(name: str) -> int:
        return sum(map(name.startswith, folders))

    root, found = Path("/"), dict[Path, str]()
    others = sorted((str(p) for p in server.sources if p != near), key=shared, reverse=True)
    words = [name.strip("$#~").replace("$", r"\$") for name in names]
    words = [word for word in words if word.replace(r"\$", "_").isidentifier()]
    if words and others:
        files = [name.lstrip("/") for name in others]  # added folders may be anywhere
        async with aclosing(grep(rf"\b(?:{'|'.join(words)})\b", root, files)) as hits:
            async for hit in hits:
                path = root / hit.file
                allowed = path not in found and server.guard.may_read(path.resolve())
                if allowed and (text := read_source(path)) is not None:
                    found[path] = text
                    if len(found) == limit:
                        break
    return found
