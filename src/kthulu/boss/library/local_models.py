"""The models that are ready to load. Each has a folder with a `model.json`, written last."""

import hashlib
import re
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from kthulu.boss.library.names import Name, parts_of
from kthulu.config.home import home, write_private
from kthulu.protocol.errors import UsageError


class LocalModel(Struct, frozen=True):
    source: str
    quant: str
    file: str
    """The path is relative to the model's folder, or absolute if it is in the hub's cache."""
    stamp: str = ""
    """For a model converted from a folder, this is that folder's latest modification time."""
    format: int = 1

    @property
    def name(self) -> Name:
        return Name(self.source, self.quant)

    @property
    def path(self) -> Path:
        return folder_for(self.name) / self.file

    @property
    def size(self) -> int:
        return sum(part.stat().st_size for part in parts_of(self.path))


def folder_for(name: Name) -> Path:
    source = name.source.lower()
    if name.is_local:
        digest = hashlib.sha256(name.source.encode("utf-8", "replace")).hexdigest()[:12]
        source = f"{Path(source).name[:80]}-{digest}"
    return home() / "models" / re.sub(r"[^\w.-]", "--", f"{source}:{name.quant.lower()}")


def list_all() -> list[LocalModel]:
    found = []
    for path in sorted((home() / "models").glob("*/model.json")):
        with suppress(OSError, msgspec.DecodeError):
            model = msgspec.json.decode(path.read_bytes(), type=LocalModel)
            if all(part.is_file() for part in parts_of(model.path)):
                found.append(model)
    return found


def find(name: Name) -> list[LocalModel]:
    """Return the models with this name. A name without a quant matches any."""
    same = (each for each in list_all() if each.source.lower() == name.source.lower())
    return [each for each in same if name.quant in ("", each.quant)]


def put(model: LocalModel) -> LocalModel:
    write_private(folder_for(model.name) / "model.json", msgspec.json.encode(model))
    return model


def remove(name: Name) -> int:
    """Remove a model or an unfinished download, but no user's file. Return the bytes freed."""
    found = find(name)
    if len(found) > 1:
        choices = " or ".join(str(each.name) for each in found)
        raise UsageError(f"There are several of those. Name one: {choices}.")
    folder = folder_for(found[0].name if found else name)
    unfinished = [] if name.quant else sorted(folder.parent.glob(f"{folder.name}*"))
    if not folder.is_dir() and not unfinished:
        raise UsageError(f"{name} is not among the downloaded models. `kthulu models` lists them.")
    folder = folder if folder.is_dir() else unfinished[0]
    freed = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    shutil.rmtree(folder)
    return freed
