"""Safetensors to GGUF, for llama and SmolLM3. Memory use is a few rows of one tensor."""

import math
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from msgspec import Struct
from numpy.typing import NDArray

from kthulu.boss.library.names import Name
from kthulu.boss.library.vocabulary import add_vocabulary, read_json
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json

QUANTS = {
    "Q4_0": gguf.LlamaFileType.MOSTLY_Q4_0,
    "Q8_0": gguf.LlamaFileType.MOSTLY_Q8_0,
    "F16": gguf.LlamaFileType.MOSTLY_F16,
}
ARCHITECTURES = ("llama", "smollm3")
"""These have the same tensors, and the same names in `config.json` and in GGUF."""
_STORAGE = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_VALUES_AT_ONCE = 1 << 20


class _Tensor(Struct):
    name: str
    values: NDArray[Any]
    kind: Kind
    heads: int = 0
    """This is set for a query or key projection, whose rows llama.cpp orders differently."""


def check(name: Name, folder: Path) -> Json:
    """Return the model's configuration, or raise UsageError if it cannot be converted."""
    config = read_json(folder / "config.json")
    cure = "Name a GGUF build of it instead; its hub id usually ends in -GGUF."
    if (kind := config.get("model_type", "unknown")) not in ARCHITECTURES:
        known = " and ".join(ARCHITECTURES)
        raise UsageError(f"{name.source} is a {kind} model; only {known} are converted. {cure}")
    if kind == "smollm3" and not _has_usual_layers(config):
        raise UsageError(f"{name.source} has attention layers that the engine cannot run. {cure}")
    if config.get("quantization_config") or _rope(config)[0] not in ("default", "linear", "llama3"):
        raise UsageError(f"{name.source} is quantized or scaled in a way that is not read. {cure}")
    if name.quant not in QUANTS:
        raise UsageError(f"Conversion makes :Q4_0, :Q8_0 or :F16, not :{name.quant}. Choose one.")
    return config


def convert(name: Name, folder: Path, target: Path) -> Generator[tuple[int, int], None, None]:
    """Convert a model, yielding (done, total). `target` appears only when it is complete."""
    config = check(name, folder)
    partial = target.with_suffix(".part")
    writer = gguf.GGUFWriter(partial, config["model_type"])
    try:
        _add_settings(writer, name, config)
        add_vocabulary(writer, folder, config["vocab_size"])
        tensors = list(_tensors(folder, config, Kind[name.quant]))
        for tensor in tensors:
            shape = gguf.quant_shape_to_byte_shape(tensor.values.shape, tensor.kind)
            size = math.prod(shape)
            writer.add_tensor_info(tensor.name, shape, np.dtype(np.uint8), size, tensor.kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done, total = 0, sum(tensor.values.size for tensor in tensors)
        for tensor in tensors:
            pieces = []
            for rows in _rows(tensor):
                pieces.append(gguf.quants.quantize(rows, tensor.kind))
                done += rows.size
                yield done, total
            writer.write_tensor_data(np.concatenate(pieces))
        writer.close()
        partial.replace(target)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(
            f"The files of {name.source} are damaged or incomplete ({type(error).__name__}: "
            f"{error}). Get them again."
        ) from None
    finally:
        writer.close()
        partial.unlink(missing_ok=True)


def _has_usual_layers(config: Json) -> bool:
    """llama.cpp takes every fourth layer of a SmolLM3 to have no rope, and none to slide."""
    layers = config.get("no_rope_layers") or []
    usual = [int(n % 4 != 3) for n in range(len(layers))]
    spaced = layers == usual if layers else config.get("no_rope_layer_interval", 4) == 4
    return spaced and not config.get("use_sliding_window")


def _rope(config: Json) -> tuple[str, Json]:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    rope = {"rope_theta": config.get("rope_theta", 10_000)} | rope
    return rope.get("rope_type") or rope.get("type") or "default", rope


def _head_size(config: Json) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _key_heads(config: Json) -> int:
    return int(config.get("num_key_value_heads") or config["num_attention_heads"])


def _add_settings(writer: gguf.GGUFWriter, name: Name, config: Json) -> None:
    scaling, rope = _rope(config)
    writer.add_name(Path(name.source).name)
    writer.add_file_type(QUANTS[name.quant])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(_key_heads(config))
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(float(rope["rope_theta"]))
    if scaling == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(float(rope["factor"]))


def _tensors(folder: Path, config: Json, kind: Kind) -> Iterator[_Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": _key_heads(config)}
    weights = dict(pair for file in sorted(folder.glob("*.safetensors")) for pair in mapped(file))
    if len(weights) < 9 * config["num_hidden_layers"] + 2:
        raise ValueError("some weights are missing")
    for original, values in weights.items():
        if original.endswith("inv_freq"):
            continue
        if (name := names.get_name(original, (".weight", ".bias"))) is None:
            raise ValueError(f"{original} is not a llama tensor")
        own = kind
        if values.ndim == 1:
            own = Kind.F32
        elif values.shape[-1] % 32:
            own = Kind.F16
        elif kind == Kind.Q4_0 and name in ("token_embd.weight", "output.weight"):
            own = Kind.Q8_0  # errors here go straight into the choice of token
        yield _Tensor(name, values, own, heads.get(original.split(".")[-2], 0))
    if (rope := _rope(config))[0] == "llama3":
        yield _Tensor("rope_freqs.weight", _llama3_factors(rope[1], _head_size(config)), Kind.F32)


def mapped(file: Path, ending: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the tensors whose names have this ending. Each holds a file descriptor."""
    for name, tensor in gguf.utility.SafetensorsLocal(file).tensors.items():
        if name.endswith(ending):
            yield name, tensor.mmap_bytes().view(_STORAGE[tensor.dtype]).reshape(tensor.shape)


def _rows(tensor: _Tensor) -> Iterator[NDArray[np.float32]]:
    values = interleaved(tensor.values, tensor.heads) if tensor.heads else tensor.values
    step = max(_VALUES_AT_ONCE // values[0].size, 1)
    for start in range(0, len(values), step):
        yield as_floats(values[start : start + step])


def interleaved(values: NDArray[Any], heads: int) -> NDArray[Any]:
    """Reorder a query or key projection so that the halves of each head alternate."""
    halves = values.reshape(heads, 2, -1, *values.shape[1:])
    return halves.swapaxes(1, 2).reshape(values.shape)


def as_floats(values: NDArray[Any]) -> NDArray[np.float32]:
    values = np.asarray(values)
    if values.dtype == np.uint16:  # bfloat16 is the upper half of a float32
        values = (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32, copy=False)


def _llama3_factors(rope: Json, head_size: int) -> NDArray[np.float32]:
    """Return each frequency's scale: the full factor for long waves, and 1 for short ones."""
    waves = 2 * np.pi * float(rope["rope_theta"]) ** (np.arange(0, head_size, 2) / head_size)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = np.clip((rope["original_max_position_embeddings"] / waves - low) / (high - low), 0, 1)
    return np.asarray(1 / ((1 - kept) / rope["factor"] + kept), np.float32)
