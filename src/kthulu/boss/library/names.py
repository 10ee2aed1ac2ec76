"""What a model's name means: a hub id, a GGUF file, or a folder; each with an optional `:quant`."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from kthulu.protocol.errors import UsageError

HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_QUANT = re.compile(r"(?:UD-)?(?:I?Q\d\w*|B?F\d\d|MXFP4\w*)(?=\.gguf$)", re.IGNORECASE)
_COMPANION = re.compile(r"(mmproj|imatrix)[^/]*$|(^|/)(mtp|eagle3|dflash|dspark)-[^/]*$", re.I)
"""Projectors, importance matrices and draft models lie beside a model, with the same quants."""
_PREFERRED = ("Q4_K_M", "Q4_K_XL", "MXFP4", "Q4_0", "Q5_K_M", "Q8_0")


class Name(Struct, frozen=True):
    source: str
    """The source is `owner/name`, or an absolute path."""
    quant: str = ""

    @property
    def is_local(self) -> bool:
        return os.path.isabs(self.source)

    def __str__(self) -> str:
        return f"{self.source}:{self.quant}" if self.quant else self.source


def parse(written: str) -> Name:
    written = written.strip().removeprefix("https://huggingface.co/")
    source, quant = written, ""
    if not os.path.exists(written) and (split := re.fullmatch(r"(.+):(\w[\w-]*)", written)):
        source, quant = split[1], split[2].upper()
    path = os.path.abspath(os.path.expanduser(source))
    if source and os.path.exists(path):
        return Name(path, quant)
    if source.lower().endswith(".gguf") or source.startswith(("/", ".", "~")):
        raise UsageError(f"There is no model at {path}. Check the path.")
    if not HUB_ID.fullmatch(source.rstrip("/")):
        raise UsageError(
            f"{written!r} is not a hub id (owner/name or owner/name:quant), a GGUF file or a "
            "folder. `kthulu models` lists some."
        )
    return Name(source.rstrip("/"), quant)


def gguf_files(name: Name, files: Iterable[str]) -> list[str]:
    """Return the file, or all its parts, that the name means; none without a GGUF model."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.lower().endswith(".gguf") and not _COMPANION.search(file):
            models.setdefault(_PART.sub("", file), []).append(file)
    for quant in (name.quant,) if name.quant else _PREFERRED:
        ending = re.compile(rf"(?<![a-z0-9]){re.escape(quant)}\.gguf$", re.IGNORECASE)
        if found := [model for model in models if ending.search(model)]:
            return models[min(found, key=len)]
    if not models or (len(models) == 1 and not name.quant):
        return next(iter(models.values()), [])
    offered = ", ".join(sorted({quant_of(model) or model for model in models}))
    problem = f"has no {name.quant}" if name.quant else "holds several models"
    raise UsageError(f"{name.source} {problem}. Put one of these after a colon: {offered}.")


def projector_file(model: str, files: Iterable[str]) -> str | None:
    """Return the vision projector, among a repository's files, that best suits a model file."""

    def rank(file: Path) -> tuple[bool, bool, bool, bool]:
        quant, named = quant_of(file.name), family(Path(model)) in family(file)
        return not named, file.parent != Path(model).parent, quant != "F16", quant == "F32"

    found = (Path(each) for each in sorted(files) if re.search(r"(?i)mmproj[^/]*\.gguf$", each))
    best = min((f for f in found if f.parent in Path(model).parents), key=rank, default=None)
    return str(best) if best else None


def family(file: Path) -> str:
    """Return a file's name without its quant, part number and punctuation."""
    name = parts_of(file)[0].name.upper().replace(quant_of(file.name), "")
    return re.sub(r"-\d{5}-OF-\d{5}|\.GGUF$|[\W_]", "", name)


def quant_of(file: str) -> str:
    found = _QUANT.search(_PART.sub("", file))
    return found[0].upper() if found else ""


def parts_of(file: Path) -> list[Path]:
    """Return every part of a split file, given any one of them."""
    if not (part := _PART.search(file.name)):
        return [file]
    numbers = range(1, max(int(part[2]), 1) + 1)
    return [file.with_name(_PART.sub(f"-{n:05}-of-{part[2]}", file.name)) for n in numbers]
