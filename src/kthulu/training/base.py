"""Finds the model that sessions run, and the unquantised weights that it was made from."""

import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path

import numpy as np

from kthulu.app.embedded import downloaded_choice
from kthulu.boss.engines import header
from kthulu.boss.library import convert, deployed, names
from kthulu.boss.library.obtain import Library
from kthulu.config.home import home
from kthulu.config.settings import Settings
from kthulu.protocol.errors import UsageError
from kthulu.training import architectures, cards
from kthulu.training.runs import AdapterBase
from kthulu.training.tokens import Encoder

_NAME_A_MODEL = "Give --model with a hub id, a GGUF file or a folder."
_NAME_THE_WEIGHTS = "Name the safetensors that it was made from with --weights or training.weights."


async def served(settings: Settings, library: Library) -> AdapterBase:
    """Returns the model that a session with these settings would run on the embedded engine."""
    written = settings.model or ""
    for alias, named in settings.boss.models.items():
        if alias.lower() == written.lower():
            beside = home() / named.model
            written = str(beside) if beside.is_file() else named.model
    if settings.base_url and "/" not in written and not os.path.exists(written):
        raise UsageError(
            f"A model cannot be trained through its server. {_NAME_A_MODEL} "
            "`kthulu train adapter` then writes the result for the server."
        )
    if not (written or downloaded_choice()):
        raise UsageError(f"No model is downloaded. {_NAME_A_MODEL}")
    name = names.parse(written or str(downloaded_choice()))
    file = await library.obtain(name)
    header.read(file)
    return AdapterBase(str(name), str(file), deployed.fingerprint(file))


async def weights(
    base: AdapterBase, written: str, library: Library, validate: Callable[[Path], Awaitable[object]]
) -> Path:
    """Obtains the weights, calling `validate` on their folder before the large download."""
    name = names.parse(written) if written else _source(base)
    if name.is_local:
        await validate(folder := Path(name.source))
    else:
        folder = await library.safetensors(name.source, validate)
    if not any(folder.glob("*.safetensors")):
        raise UsageError(f"{name.source} holds no safetensors. {_NAME_THE_WEIGHTS}")
    _check_match(base, folder)
    return folder


def encoder(model: Path, weights: Path) -> Encoder:
    """Builds an encoder with the GGUF file's chat template, which its makers often change."""
    facts = header.facts(model)
    template = facts.get("tokenizer.chat_template")
    if not template:
        raise UsageError(f"{model} has no chat template. Name a build of it that has.")
    bos, eos = (facts.get(f"tokenizer.ggml.{each}_token_id") for each in ("bos", "eos"))
    usually = facts.get("tokenizer.ggml.model") == "llama"
    usually |= facts.get("tokenizer.ggml.pre") in ("llama-bpe", "llama3", "tekken")
    adds_bos = facts.get("tokenizer.ggml.add_bos_token", usually)
    return Encoder(weights / "tokenizer.json", template, bos, eos, adds_bos)


def architecture(base: AdapterBase, weights: Path) -> architectures.Architecture:
    if not weights.is_dir():
        raise UsageError(f"{weights} is not a folder. {_NAME_THE_WEIGHTS}")
    found, facts = architectures.read(weights), header.facts(Path(base.file))
    own = architectures.GGUF_NAMES[found.model_type], found.hidden_size, found.num_hidden_layers
    blocks = facts.get("block_count", 0) - facts.get("nextn_predict_layers", 0)
    if own != (facts.get("general.architecture"), facts.get("embedding_length"), blocks):
        raise UsageError(
            f"{weights} is of another kind or size than {base.name}. {_NAME_THE_WEIGHTS}"
        )
    return found


def _source(base: AdapterBase) -> names.Name:
    name = names.parse(base.name)
    path = Path(name.source)
    if name.is_local:
        folder = path if path.is_dir() else path.parent
        if any(folder.glob("*.safetensors")):
            return names.Name(str(folder))
    elif not name.source.lower().endswith("-gguf"):
        return names.Name(name.source)
    quant = re.escape(names.quant_of(path.name))
    own = re.sub(rf"(?i)[-._]?(?:{quant})?(?:-\d{{5}}-of-\d{{5}})?[-.]gguf$", "", path.name)
    facts = header.facts(Path(base.file))
    # A "base model" of another name is the one that this was tuned from.
    for key in ("general.source.repo_url", "general.base_model.0.repo_url"):
        found = re.fullmatch(r"https://huggingface\.co/([\w.-]+/([\w.-]+))", str(facts.get(key)))
        if found and found[2].lower() == own.lower():
            return names.Name(found[1])
    if name.is_local:
        raise UsageError(f"{base.name} cannot be trained as it is. {_NAME_THE_WEIGHTS}")
    return names.Name(cards.ORIGINALS.get(name.source.lower(), f"{path.parent}/{own}"))


def _check_match(base: AdapterBase, folder: Path) -> None:
    """Compares the final norm, which is never quantised, to tell a model from its relatives."""
    try:
        files = sorted(folder.glob("*.safetensors"))
        # It is model.language_model.norm in a model that also reads images.
        [norm] = (each for file in files for _, each in convert.mapped(file, "model.norm.weight"))
        original = convert.as_floats(norm)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise UsageError(
            f"The weights in {folder} are damaged or incomplete. Get them again."
        ) from None
    for part in names.parts_of(Path(base.file)):
        start = part.stat().st_size
        for name, size in header.read(part).tensors.items():  # from the last to the first
            start -= size
            if name == "output_norm.weight" and size >= original.nbytes:
                made = np.fromfile(part, "<f4", original.size, offset=start)
                if not any(np.allclose(made, original + add, 0.005, 1e-5) for add in (0, 1)):
                    raise UsageError(f"{base.name} was not made from {folder}. {_NAME_THE_WEIGHTS}")
