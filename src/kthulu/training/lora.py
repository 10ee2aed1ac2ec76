"""Converts a PEFT adapter to llama.cpp's GGUF format, and exports it for other servers."""

import re
import shlex
import shutil
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from kthulu.boss.engines import header
from kthulu.boss.library import convert, names
from kthulu.boss.library.vocabulary import read_json
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.training.architectures import GGUF_NAMES, Architecture
from kthulu.training.registry import Adapter

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
Floats = NDArray[np.float32]
_NAMES = {
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
    "in_proj_qkvz": "attn_gate",  # and attn_qkv
    "in_proj_qkv": "attn_qkv",
    "in_proj_z": "attn_gate",
    "out_proj": "ssm_out",
}


def mappable(modules: Collection[str], base: Path) -> tuple[str, ...]:
    """Returns the modules that a GGUF file has tensors for; some builds fuse or rename them."""
    tensors = (name for part in names.parts_of(base) for name in header.read(part).tensors)
    present = {name.split(".")[-2] for name in tensors if "." in name}
    if "attn_gate" not in present:  # then an attn_qkv is a full attention layer's
        present.discard("attn_qkv")
    return tuple(each for each in modules if _NAMES[each] in present)


def to_gguf(adapter: Path, model: Architecture, target: Path) -> None:
    """Converts the PEFT folder `adapter` to the file `target`."""
    halves = {name: convert.as_floats(each) for name, each in convert.mapped(adapter / WEIGHTS)}
    if not all(np.isfinite(each).all() for each in halves.values()):
        raise KthuluError("Training diverged. Lower training.learning_rate.")
    with closing(gguf.GGUFWriter(target, GGUF_NAMES[model.model_type])) as writer:
        writer.add_type(gguf.GGUFType.ADAPTER)
        writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
        writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, read_json(adapter / CONFIG)["lora_alpha"])
        for name, down in halves.items():
            if found := re.search(r"layers\.(\d+)\.\w+\.(\w+)\.lora_A", name):
                for own, a, b in _laid_out(
                    found[2], down, halves[name.replace("_A.", "_B.")], model
                ):
                    # In float32: llama.cpp multiplies such narrow matrices fastest that way.
                    writer.add_tensor(f"blk.{found[1]}.{own}.weight.lora_a", a)
                    writer.add_tensor(f"blk.{found[1]}.{own}.weight.lora_b", b)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def export(adapter: Adapter, server: str, folder: Path) -> str:
    """Writes the adapter's files, and returns the command that serves them."""
    adapter.require_intact()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not an empty folder. Name a new one.")
    folder.mkdir(parents=True, exist_ok=True)
    if server == "vllm":
        config = read_json(adapter.file.with_name(CONFIG))
        for name in (WEIGHTS, CONFIG):
            shutil.copyfile(adapter.file.with_name(name), folder / name)
        whole = Path(config["base_model_name_or_path"]) / "config.json"
        if whole.is_file() and "text_config" in read_json(whole):
            _nest_in_language_model(folder / WEIGHTS)
        rank = min(each for each in _VLLM_RANKS if each >= adapter.recipe.rank)
        served = ["vllm", "serve", config["base_model_name_or_path"], "--enable-lora"]
        own = ["--max-lora-rank", str(rank), "--lora-modules", f"{adapter.name}={folder}"]
        return shlex.join([*served, *own])
    file = shutil.copyfile(adapter.file, folder / adapter.file.name)
    if server == "llama.cpp":
        return shlex.join(["llama-server", "-m", adapter.base.file, "--lora", str(file)])
    (folder / "Modelfile").write_text(f'FROM "{adapter.base.file}"\nADAPTER ./{file.name}\n')
    return shlex.join(["ollama", "create", f"kthulu-{adapter.name}", "-f", f"{folder}/Modelfile"])


def _nest_in_language_model(file: Path) -> None:
    """Renames the layers as the whole model has them; training loads only its language model."""
    data = file.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    head = data[8:end].replace(b".model.layers.", b".model.language_model.layers.")
    head += b" " * (-len(head) % 8)
    file.write_bytes(len(head).to_bytes(8, "little") + head + data[end:])


def _laid_out(
    module: str, down: Floats, up: Floats, model: Architecture
) -> Iterator[tuple[str, Floats, Floats]]:
    """Reorders B's rows and A's columns as llama.cpp's converter reorders the weight's."""
    heads = {"q_proj": model.num_attention_heads, "k_proj": model.key_heads}
    if module in heads and GGUF_NAMES[model.model_type] in ("llama", "smollm3"):
        yield _NAMES[module], down, convert.interleaved(up, heads[module])
    elif module == "in_proj_qkvz":  # q, k, v and z of each key head in turn
        groups, key, rank = model.linear_num_key_heads, model.linear_key_head_dim, up.shape[1]
        value = model.linear_num_value_heads // groups * model.linear_value_head_dim
        parts = np.split(up.reshape(groups, -1, rank), [key, 2 * key, 2 * key + value], axis=1)
        *qkv, z = (part.reshape(-1, rank) for part in parts)
        yield "attn_qkv", down, np.concatenate(qkv)
        yield "attn_gate", down, z
    elif module in ("in_proj_qkv", "in_proj_z"):
        yield _NAMES[module], down, _tiled(up, model)
    elif module == "out_proj" and model.model_type != "qwen3_next":
        yield _NAMES[module], np.ascontiguousarray(_tiled(down.T, model).T), up
    else:
        yield _NAMES[module], down, up


def _tiled(rows: Floats, model: Architecture) -> Floats:
    """Reorders the value heads that end `rows`: each key head's first, then each one's second."""
    size = model.linear_value_head_dim
    before, values = np.split(rows, [len(rows) - model.linear_num_value_heads * size])
    grouped = values.reshape(model.linear_num_key_heads, -1, size, rows.shape[1])
    return np.concatenate([before, grouped.swapaxes(0, 1).reshape(values.shape)])
