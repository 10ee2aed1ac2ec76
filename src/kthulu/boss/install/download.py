"""Where a pinned archive is, and getting it with the downloader that models use."""

import html
import os
import re
from contextlib import aclosing
from pathlib import Path
from urllib.parse import urljoin

import httpx2
import msgspec

from kthulu.boss.engines.installed import RELEASE
from kthulu.boss.install import builds
from kthulu.boss.install.builds import Archive
from kthulu.boss.library.hub import File, Hub
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Emit
from kthulu.protocol.text import one_line

MIRROR = "KTHULU_ENGINE_MIRROR"
_RELEASES = "https://github.com/ggml-org/llama.cpp/releases/download"
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")


def origin(archive: Archive) -> str:
    """Return only the host of an archive, since an index's address may hold a password."""
    return re.sub(r"^\w+://([^/]*@)?([^/?]*).*", r"\2", _base(archive))


async def fetch(archive: Archive, folder: Path, emit: Emit) -> Path:
    """Download an archive, resuming if possible, and check it against the pinned checksum."""
    listed = {"path": archive.name, "size": archive.size, "lfs": {"oid": archive.sha256}}
    async with aclosing(_Downloader(archive)) as downloader:
        try:
            # Unpacked beside itself, an archive takes up to three times its size.
            await downloader.fetch(archive.name, [msgspec.convert(listed, File)], folder, emit, 4)
        except httpx2.InvalidURL:
            raise KthuluError(f"The address is not valid. {_cure(archive)}") from None
    return folder / archive.name


class _Downloader(Hub):
    """The hub's downloader, sent to another address and without the hub's token."""

    def __init__(self, archive: Archive) -> None:
        super().__init__("")
        self._client.headers.pop("Authorization", None)
        self._archive, self._origin = archive, origin(archive)

    async def _url_of(self, file: File) -> str:
        name, base = self._archive.name, _base(self._archive)
        if self._archive != builds.SOURCE:
            return f"{base}/b{RELEASE}/{name}"
        page = await self._client.get(f"{base}/xllamacpp/", headers={"Accept": "text/html"})
        self._check(page)
        if link := re.search(rf"""href=["']([^"'#]*{re.escape(name)}[^"'#]*)""", page.text):
            return urljoin(str(page.url), html.unescape(link[1]))
        raise KthuluError(f"{self._origin} does not list {name}. {_cure(self._archive)}")

    def _check(self, response: httpx2.Response) -> None:
        status = one_line(f"{response.status_code} {response.reason_phrase}", 60)
        if response.is_server_error:  # it is tried again
            raise httpx2.HTTPError(status)
        if not response.is_success:
            name, cure = self._archive.name, _cure(self._archive)
            raise KthuluError(f"{self._origin} refused {name} ({status}). {cure}")


def _base(archive: Archive) -> str:
    if archive != builds.SOURCE:
        return (os.environ.get(MIRROR) or _RELEASES).rstrip("/")
    own = (os.environ.get(name, "") for name in _INDEX_VARIABLES)
    indexes = (found[0] for each in own if (found := re.search(r"https?://\S+", each)))
    return next(indexes, "https://pypi.org/simple").rstrip("/")


def _cure(archive: Archive) -> str:
    if archive == builds.SOURCE:
        return "Set UV_DEFAULT_INDEX to a package index that has it."
    return f"Set {MIRROR} to a copy of llama.cpp's releases, or add --compile."
