"""The model hub: a repository's files, and downloads that go on from where they stopped."""

import asyncio
import hashlib
import os
import shutil
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import quote, urlsplit

import httpx2
import msgspec
from msgspec import Struct

from kthulu.boss.library.hub_config import endpoint, token
from kthulu.config.home import private_folder
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Emit, Progress
from kthulu.protocol.text import one_line, size
from kthulu.protocol.version import VERSION

MAX_ATTEMPTS = 4
"""A download gives up after this many attempts in a row without a new byte."""
_OnProgress = Callable[[int], object]


class HubRefusedError(KthuluError):
    """The hub does not have this model, or does not give it to this user."""


class _Lfs(Struct):
    oid: str = ""


class File(Struct):
    path: str
    type: str = "file"
    size: int = 0
    lfs: _Lfs | None = None


class Hub:
    def __init__(self, repository: str) -> None:
        self._repository, self._origin = repository, endpoint()
        headers = {"User-Agent": f"kthulu/{VERSION}", "Accept-Encoding": "identity"}
        if secret := token():
            if not (secret.isascii() and secret.isprintable()):
                raise KthuluError("The hub's token is garbled. Correct HF_TOKEN, or log in again.")
            headers["Authorization"] = f"Bearer {secret}"
        self._token_refused = False
        timeout = httpx2.Timeout(300, connect=15)
        self._client = httpx2.AsyncClient(headers=headers, timeout=timeout, follow_redirects=True)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def files(self) -> dict[str, File]:
        url, query = f"{endpoint()}/api/models/{self._repository}/tree/main", "recursive=true"
        found: list[File] = []
        try:
            while query and len(found) < 100_000:
                async with self._get(f"{url}?{query}") as response:
                    found += msgspec.json.decode(await response.aread(), type=list[File])
                # Only its query: a mirror's link still names the hub that it mirrors.
                query = urlsplit(response.links.get("next", {}).get("url", "")).query
        except (httpx2.HTTPError, httpx2.InvalidURL, msgspec.DecodeError) as error:
            raise _unreachable(self._origin, error) from None
        # A path becomes a file name here, so it must stay inside the model's folder.
        safe = (f for f in found if not {"/", ".."} & set(PurePosixPath(f.path).parts))
        return {file.path: file for file in safe if file.type == "file"}

    async def fetch(
        self, name: str, files: Sequence[File], folder: Path, emit: Emit, copies: int = 1
    ) -> None:
        """Download files, showing progress. The disk needs room for `copies` of them."""
        total, done, last_report = sum(file.size for file in files), 0, 0.0
        targets = [folder / file.path for file in files]
        have = sum(p.stat().st_size for p in (*targets, *map(partial_of, targets)) if p.exists())
        needed, free = copies * total - have, shutil.disk_usage(private_folder(folder)).free
        if needed > free:
            raise KthuluError(
                f"{name} needs {size(needed)} more in {folder}, and {size(free)} is free. "
                "Free some space, or set KTHULU_HOME to a larger disk."
            )

        def on_progress(count: int) -> None:
            nonlocal last_report
            if time.monotonic() - last_report > 0.1:
                last_report = time.monotonic()
                emit(Progress(f"Downloading {name}", done + count, total, "bytes"))

        for file, target in zip(files, targets, strict=True):
            await self.download(file, target, on_progress)
            done += file.size

    async def download(self, file: File, target: Path, on_progress: _OnProgress) -> None:
        """Download one file, and tell `on_progress` how many of its bytes are on disk."""
        if target.exists() and target.stat().st_size == file.size:
            return
        partial = partial_of(target)
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        failures = 0
        while (before := partial.stat().st_size) < file.size:
            problem: object = "the connection closed early"
            try:
                await self._append(file, partial, on_progress)
            except httpx2.HTTPError as error:
                problem = error
            failures = 0 if partial.stat().st_size > before else failures + 1
            if failures == MAX_ATTEMPTS:
                raise _unreachable(self._origin, problem)
            await asyncio.sleep(failures / 2)
        wanted = file.lfs.oid if file.lfs else ""
        damaged = len(wanted) == 64 and await _sha256(partial) != wanted
        if damaged or partial.stat().st_size != file.size:
            partial.unlink()
            raise KthuluError(f"{file.path} arrived damaged and was deleted. Run this again.")
        partial.replace(target)

    async def _url_of(self, file: File) -> str:
        return f"{endpoint()}/{self._repository}/resolve/main/{quote(file.path)}"

    async def _append(self, file: File, partial: Path, on_progress: _OnProgress) -> None:
        have = partial.stat().st_size
        headers = {"Range": f"bytes={have}-"} if have else {}
        async with self._get(await self._url_of(file), headers) as response:
            with partial.open("ab" if response.status_code == 206 else "wb") as output:
                async for chunk in response.aiter_bytes():
                    output.write(chunk)
                    on_progress(output.tell())
                    if output.tell() > file.size:
                        break

    @asynccontextmanager
    async def _get(
        self, url: str, headers: dict[str, str] | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """Send a GET, and retry without the token, since an expired one blocks public models."""
        while True:
            async with self._client.stream("GET", url, headers=headers) as response:
                if response.status_code != 401 or "Authorization" not in self._client.headers:
                    self._check(response)
                    yield response
                    return
            del self._client.headers["Authorization"]
            self._token_refused = True

    def _check(self, response: httpx2.Response) -> None:
        name, status = self._repository, response.status_code
        code = response.headers.get("X-Error-Code")
        if code == "EgressLimitReached":  # a smaller model would fare no better
            raise KthuluError(
                f"The allowance for downloads from {endpoint()} is used up. Run this again once "
                "it is renewed, or with another account's HF_TOKEN; it goes on where it stopped."
            )
        if status == 429:
            raise KthuluError(
                f"{endpoint()} limits how often it is asked. Run this again in a few minutes, "
                "or put your token in HF_TOKEN; it goes on from where it stopped."
            )
        if status in (401, 403, 404):
            cure = "Check its name; for a gated or private model, put your token in HF_TOKEN"
            if self._token_refused:
                cure = "Check its name, and that your token (HF_TOKEN, or `hf auth login`) is valid"
            elif code == "GatedRepo":
                cure = f"It is gated: ask for access at {endpoint()}/{name}, and set HF_TOKEN"
            raise HubRefusedError(f"The hub refused {name} ({status}). {cure}.")
        response.raise_for_status()


def partial_of(target: Path) -> Path:
    return target.with_name(f"{target.name}.part")


async def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := await asyncio.to_thread(os.read, file.fileno(), 16 << 20):
            digest.update(block)
    return digest.hexdigest()


def _unreachable(origin: str, problem: object) -> KthuluError:
    cause = one_line(str(problem) or type(problem).__name__, 120).rstrip(".")
    return KthuluError(
        f"Cannot download from {origin}: {cause}. Check the network and run this again; "
        "it goes on from where it stopped."
    )
