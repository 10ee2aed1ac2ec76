"""Checks that an adapter fits a model, and finds the model's vision projector."""

import re
from contextlib import suppress
from pathlib import Path

from kthulu.boss.engines.header import facts
from kthulu.boss.library.names import parts_of, quant_of
from kthulu.protocol.errors import UsageError


def check_adapter(adapter: Path, model: Path) -> None:
    own = facts(adapter)
    if own.get("adapter.type") != "lora":
        raise UsageError(f"{adapter} is not a LoRA adapter. Name one in GGUF format.")
    made, used = own.get("general.architecture"), facts(model).get("general.architecture")
    if made != used:
        raise UsageError(f"{adapter} is for a {made} model, not a {used} one. Name another.")


def projector_for(model: Path, width: int) -> Path | None:
    """Return a vision projector in the model's folder that surely belongs to the model."""
    files = sorted(model.parent.glob("*.[gG][gG][uU][fF]"))
    projectors = [file for file in files if "mmproj" in file.name.lower()]
    alone = {_family(file) for file in files if file not in projectors} == {_family(model)}
    for file in sorted(projectors, key=lambda file: quant_of(file.name) != "F16"):
        with suppress(UsageError):
            named = alone or _family(model) in _family(file)
            if named and facts(file).get("vision.projection_dim") == width:
                return file
    return None


def _family(file: Path) -> str:
    name = parts_of(file)[0].name.upper().replace(quant_of(file.name), "")
    return re.sub(r"-\d{5}-OF-\d{5}|\.GGUF$|[\W_]", "", name)
