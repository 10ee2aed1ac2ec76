"""Tiny random models of each trainable kind: as they are published, and as llama.cpp has them."""

import json

import gguf
import numpy as np

from kthulu.training.architectures import GGUF_NAMES
from tests.support import tiny_model, toy_gguf

SIZES = {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
SIZES |= {"intermediate_size": 64, "rms_norm_eps": 1e-5, "initializer_range": 0.1}
# The rest are those of toy_gguf's models.
_TOY = {"vocab_size": len(toy_gguf.TOKENS), "num_hidden_layers": 2, "num_experts_per_tok": 2}
_ROPE = {"rope_type": "default", "rope_theta": 10_000.0}
_ROUTED = {"num_experts": 4, "moe_intermediate_size": 64}
_SHARED = _ROUTED | {"shared_expert_intermediate_size": 64}
_HYBRID = _TOY | {"num_hidden_layers": 4, "partial_rotary_factor": 1.0}
_HYBRID |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
_HYBRID |= {"linear_key_head_dim": 64, "linear_value_head_dim": 64}
_SECTIONS = {"rope_parameters": _ROPE | {"mrope_section": [6, 5, 5]}}
KINDS = {
    "llama": {"num_hidden_layers": 2},
    "smollm3": {"num_hidden_layers": 4, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 1},
    "qwen3_moe": _TOY | _ROUTED | {"norm_topk_prob": True},
    "qwen3_next": _HYBRID | _SHARED,
    "qwen3_5": _HYBRID | _SECTIONS,
    "qwen3_5_moe": _HYBRID | _SECTIONS | _SHARED,
    "gpt_oss": _TOY | {"num_local_experts": 4, "sliding_window": 4, "rope_parameters": _ROPE},
}
_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
_VISION |= {"out_hidden_size": 64, "num_position_embeddings": 4, "patch_size": 2}


def write(folder, kind):
    """Returns the language model, loaded from what was written."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    vocabulary = json.loads((tiny_model.write(folder) / "config.json").read_text())["vocab_size"]
    sizes, made_by = {"vocab_size": vocabulary} | SIZES | KINDS[kind], AutoModelForCausalLM
    if kind.startswith("qwen3_5"):
        sizes, made_by = (
            {"text_config": sizes, "vision_config": _VISION},
            AutoModelForImageTextToText,
        )
    torch.manual_seed(0)
    model = made_by.from_config(AutoConfig.for_model(kind, **sizes))
    for name, each in model.named_parameters():  # those that begin all alike would hide a mix-up
        if name.endswith(("bias", "sinks", "norm.weight")):
            each.data += torch.randn_like(each) * (1 if name.endswith("sinks") else 0.1)
    model.save_pretrained(folder)
    if kind == "gpt_oss":
        _to_mxfp4(folder)
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def _to_mxfp4(folder):
    """Replaces the experts with random ones in the form that OpenAI publishes."""
    import torch
    from safetensors.torch import load_file, save_file

    tensors = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, columns, rows = tensors.pop(name).shape
        shape = experts, rows, columns // 32
        tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(121, 123, shape, dtype=torch.uint8)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((file := folder / "config.json").read_text())
    file.write_text(json.dumps(config | {"quantization_config": {"quant_method": "mxfp4"}}))


def as_gguf(model, kind, path):
    """toy_gguf's file with this model's weights, arranged as llama.cpp's converter does."""
    [arch] = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == GGUF_NAMES[kind])
    known, tensors = gguf.get_tensor_name_map(arch, 4), {}
    for name, each in model.state_dict().items():
        values = each.numpy()
        if kind.startswith("qwen3_5") and "linear_attn" in name:
            values = _value_heads_tiled(name, values)
        if own := _renamed(kind, name, values):
            tensors |= {f"blk.{name.split('.')[2]}.{key}": part for key, part in own.items()}
        else:
            from_zero = "linear_num_key_heads" in KINDS[kind] and "linear_attn" not in name
            plus = from_zero and name.endswith("norm.weight")
            tensors[known.get_name(name, (".weight", ".bias"))] = values + plus
    for tensor in gguf.GGUFReader(toy_gguf.model(path, GGUF_NAMES[kind]), "r+").tensors:
        tensor.data[...] = tensors.pop(tensor.name).reshape(tensor.data.shape)
    assert not tensors
    return path


def _renamed(kind, name, values):
    if "qkvz" in name:
        heads = values.reshape(2, 384, 64)
        qkv = [each.ravel() for each in (heads[:, :64], heads[:, 64:128], heads[:, 128:256])]
        return {"attn_qkv.weight": np.concatenate(qkv), "attn_gate.weight": heads[:, 256:]}
    if ".experts." in name:
        part, halves = "bias" if name.endswith("bias") else "weight", (np.s_[:64], np.s_[64:])
        if kind == "gpt_oss":
            values, halves = values.swapaxes(1, -1), (np.s_[::2], np.s_[1::2])
        if "down_proj" in name:
            return {f"ffn_down_exps.{part}": values}
        pairs = zip(("gate", "up"), halves, strict=True)
        return {f"ffn_{half}_exps.{part}": values[:, rows] for half, rows in pairs}
    if name.endswith("A_log"):
        return {"ssm_a": -np.exp(values)}
    own = {"dt_bias": "ssm_dt.bias", "sinks": "attn_sinks.weight"}.get(name.rpartition(".")[2])
    return own and {own: values}


def _value_heads_tiled(name, values):
    """Qwen3.5 groups the value heads by key head; llama.cpp takes one of each group in turn."""
    if "norm" in name:
        return values
    axis = int("out_proj" in name)
    size = 1 if values.shape[axis] == 4 else 64
    first = values.shape[axis] - 4 * size
    moved = (first + head * size + at for head in (0, 2, 1, 3) for at in range(size))
    return values.take([*range(first), *moved], axis)
