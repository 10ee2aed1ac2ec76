"""Turns a model's name into a GGUF file on disk. The hub is asked only once the user agrees."""

import asyncio
import re
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kthulu.boss.catalogue import CatalogueEntry, entry_for
from kthulu.boss.library import hub_config, local_models
from kthulu.boss.library.local_models import LocalModel
from kthulu.boss.library.names import Name, gguf_files, parse, parts_of, projector_file, quant_of
from kthulu.config.home import private_folder
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import ApprovalRequest, Ask, Emit, Notice, Progress
from kthulu.runtime import locks

if TYPE_CHECKING:
    from kthulu.boss.library.hub import Hub

DEFAULT_CONVERSION = "Q8_0"
_CONFIG_FILES = (
    *("config.json", "generation_config.json", "chat_template.jinja"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
)
_INDEX = "model.safetensors.index.json"


class Library:
    def __init__(self, emit: Emit, ask: Ask) -> None:
        self._emit, self._ask = emit, ask

    async def obtain(self, name: Name) -> Path:
        if name.is_local:
            return await self._local(name)
        if found := local_models.find(name):
            return found[0].path
        if model := await self._from_cache(name):
            return model.path
        async with self._open_hub(name) as hub:
            return (await self._download(name, hub)).path

    async def first_of(self, entries: Sequence[CatalogueEntry]) -> tuple[Name, Path]:
        """Get the first of these models that the hub gives."""
        from kthulu.boss.library.hub import HubRefusedError

        *better, last = (parse(entry.name) for entry in entries)
        for name in better:
            try:
                return name, await self.obtain(name)
            except HubRefusedError:
                self._emit(Notice(f"The hub refused {name}; trying a smaller model.", "warning"))
        return last, await self.obtain(last)

    async def safetensors(self, source: str, validate: Callable[[Path], Awaitable[object]]) -> Path:
        """Get a hub model's own weights. `validate` sees the folder before they are fetched."""
        name = Name(source, "safetensors")
        own = local_models.folder_for(name)
        for folder in filter(None, (own, hub_config.snapshot(source))):
            if _has_all_weights(folder):
                await validate(folder)
                return folder
        async with self._open_hub(name) as hub, self._lock(name):
            files = await hub.files()
            weights = [path for path in files if re.fullmatch(r"model[^/]*\.safetensors", path)]
            if not weights:
                raise UsageError(f"{source} has no safetensors. Name the model it was made from.")
            small = [files[path] for path in (*_CONFIG_FILES, _INDEX) if path in files]
            await hub.fetch(str(name), small, own, self._emit)
            await validate(own)
            large = [files[path] for path in weights]
            await hub.fetch(str(name), small + large, own, self._emit)
        return own

    async def _local(self, name: Name) -> Path:
        path = Path(name.source)
        if not path.is_dir():
            return _first_part(path)
        if not any(path.glob("*.safetensors")):
            if files := gguf_files(name, (each.name for each in path.iterdir())):
                return _first_part(path / files[0])
            raise UsageError(f"{path} holds no GGUF or safetensors file. Name a model's folder.")
        name = Name(name.source, name.quant or DEFAULT_CONVERSION)
        stamp = str(max(each.stat().st_mtime_ns for each in path.iterdir() if each.is_file()))
        async with self._lock(name):
            fresh = [each for each in local_models.find(name) if each.stamp == stamp]
            return (fresh[0] if fresh else await self._convert(name, path, stamp)).path

    async def _from_cache(self, name: Name) -> LocalModel | None:
        if (folder := hub_config.snapshot(name.source)) is None:
            return None
        with suppress(UsageError):  # the cache holds only part of it
            listed = (str(each.relative_to(folder)) for each in folder.rglob("*.gguf"))
            if files := gguf_files(name, listed):
                path = _first_part(folder / files[0])
                quant = name.quant or quant_of(files[0])
                return local_models.put(LocalModel(name.source, quant, str(path)))
            if any(folder.glob("*.safetensors")):
                name = Name(name.source, name.quant or DEFAULT_CONVERSION)
                async with self._lock(name):
                    found = local_models.find(name)
                    return found[0] if found else await self._convert(name, folder)
        return None

    @asynccontextmanager
    async def _open_hub(self, name: Name) -> AsyncIterator["Hub"]:
        if hub_config.offline():
            raise KthuluError(f"{name} is not downloaded, and HF_HUB_OFFLINE is set. Unset it.")
        entry = entry_for(str(name))
        about = f" (about {entry.download_gib:g} GiB; {entry.about})" if entry else ""
        question = f"Download {name}{about} from {hub_config.endpoint()}?"
        answer = await self._ask(ApprovalRequest(question, "download"))
        if not answer.allowed:
            raise KthuluError(
                f"{name} is not downloaded{about}. Add --yes to download it, or name another "
                "model with --model or a server with --base-url."
            )
        from kthulu.boss.library.hub import Hub

        async with aclosing(Hub(name.source)) as hub:
            yield hub

    async def _download(self, name: Name, hub: "Hub") -> LocalModel:
        files = await hub.files()
        weights = [path for path in files if path.endswith(".safetensors") and "/" not in path]
        try:
            wanted = gguf_files(name, files)
        except UsageError:
            if not weights:
                raise
            wanted = []
        if not wanted and not (weights and "config.json" in files):
            raise UsageError(f"{name.source} has no GGUF or safetensors model. Name one that has.")
        quant = quant_of(wanted[0]) if wanted else DEFAULT_CONVERSION
        name = Name(name.source, name.quant or quant)
        async with self._lock(name):
            if found := local_models.find(name):  # another process got it meanwhile
                return found[0]
            folder = local_models.folder_for(name)
            if wanted:
                if projector := projector_file(wanted[0], files):
                    wanted.append(projector)
                await hub.fetch(str(name), [files[path] for path in wanted], folder, self._emit)
                if projector:  # it is looked for beside the model, which may be in a subfolder
                    beside = (folder / wanted[0]).with_name(Path(projector).name)
                    (folder / projector).rename(beside)
                return local_models.put(LocalModel(name.source, name.quant, wanted[0]))
            from kthulu.boss.library.convert import check

            source = folder / "source"
            await hub.fetch(str(name), [files["config.json"]], source, self._emit)
            check(name, source)  # before the gigabytes
            rest = [files[path] for path in (*_CONFIG_FILES, *weights) if path in files]
            await hub.fetch(str(name), rest, source, self._emit)
            model = await self._convert(name, source)
            shutil.rmtree(source)
            return model

    async def _convert(self, name: Name, source: Path, stamp: str = "") -> LocalModel:
        from kthulu.boss.library.convert import convert

        target = private_folder(local_models.folder_for(name)) / "model.gguf"
        with closing(convert(name, source, target)) as steps:
            for done, total in steps:
                self._emit(Progress(f"Converting {name}", done, total))
                await asyncio.sleep(0)
        return local_models.put(LocalModel(name.source, name.quant, target.name, stamp))

    def _lock(self, name: Name) -> AbstractAsyncContextManager[int]:
        lock = Path(f"{local_models.folder_for(name)}.lock")
        waiting = Progress(f"Waiting for another kthulu that is fetching {name}")
        return locks.holding(lock.parent / "locks" / lock.name, lambda: self._emit(waiting))


def _has_all_weights(folder: Path) -> bool:
    shards = list(folder.glob("model*-of-*.safetensors"))
    split = bool(shards) and shards[0].stem.rpartition("-")[2].lstrip("0") == str(len(shards))
    needed = ("config.json", "tokenizer.json", _INDEX if split else "model.safetensors")
    return all((folder / each).exists() for each in needed)


def _first_part(file: Path) -> Path:
    """Return the first part of a model, after checking that all its parts are there."""
    parts = parts_of(file)
    if missing := [part for part in parts if not part.is_file()]:
        raise UsageError(f"{missing[0]} is missing. Put every part of the model in one folder.")
    return parts[0]
