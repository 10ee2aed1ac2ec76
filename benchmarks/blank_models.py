"""Writes the catalogue's models at their real size, without their weights.

What is not written is a hole in the file, which reads as zeros and takes no disk. Such a model
says nothing sensible, but needs the memory of the real one.
"""

import json
import math
import re
from pathlib import Path

import gguf
import msgspec
from gguf import GGMLQuantizationType as Type

from kthulu.training.architectures import GGUF_NAMES, Architecture
from tests.support import toy_gguf

RANDOM_LAYERS = 4


def write_safetensors(model: Architecture, folder: Path) -> None:
    """The routers and the first layers are random, so that tokens spread over the experts."""
    import torch
    from tokenizers import Tokenizer, models
    from transformers import AutoConfig, AutoModelForCausalLM
    from transformers.core_model_loading import revert_weight_conversion

    sizes = {key: value for key, value in msgspec.to_builtins(model).items() if value}
    kind = sizes.pop("model_type")
    del sizes["use_sliding_window"]
    sizes |= {"tie_word_embeddings": model.tie_word_embeddings, "dtype": "bfloat16"}
    config = AutoConfig.for_model(kind + "_text" * kind.startswith("qwen3_5"), **sizes)
    with torch.device("meta"):
        made = AutoModelForCausalLM.from_config(config)
    tensors = revert_weight_conversion(made, dict(made.named_parameters()))
    shapes = {name: ("BF16", tuple(each.shape)) for name, each in tensors.items()}
    if kind == "gpt_oss":  # it is published in MXFP4
        config.quantization_config = {"quant_method": "mxfp4"}
        for name in [name for name in shapes if name.endswith("_proj")]:
            experts, columns, rows = shapes.pop(name)[1]
            shapes[f"{name}_blocks"] = "U8", (experts, rows, columns // 32, 16)
            shapes[f"{name}_scales"] = "U8", (experts, rows, columns // 32)
    config.save_pretrained(folder)
    Tokenizer(models.BPE()).save(str(folder / "tokenizer.json"))
    # In shards, like the real ones: one file of this size could not be mapped.
    shards: dict[str, dict] = {}
    for name, (dtype, shape) in shapes.items():
        shards.setdefault(f"layer{_layer(name)}.safetensors", {})[name] = dtype, shape
    for file, own in shards.items():
        _write_shard(folder / file, own)
    index = {name: file for file, own in shards.items() for name in own}
    listed = json.dumps({"metadata": {}, "weight_map": index})
    (folder / "model.safetensors.index.json").write_text(listed)


def _layer(name: str) -> int:
    found = re.search(r"layers\.(\d+)", name)
    return int(found[1]) if found else -1


def _write_shard(path: Path, shapes: dict) -> None:
    import torch

    header, end = {}, 0
    for name, (dtype, shape) in shapes.items():
        start, end = end, end + math.prod(shape) * (2 if dtype == "BF16" else 1)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    head = json.dumps(header).encode()
    head += b" " * (-len(head) % 8)
    noise = (torch.randn(10_000_019) * 0.02).bfloat16().view(torch.uint8).numpy().tobytes()
    with path.open("wb") as file:
        first = file.write(len(head).to_bytes(8, "little") + head)
        for name, each in header.items():
            if ".experts." in name or ("_proj" in name and _layer(name) >= RANDOM_LAYERS):
                continue
            start, stop = each["data_offsets"]
            file.seek(first + start)
            if "norm" in name:
                file.write(b"\x80\x3f" * ((stop - start) // 2))  # 1.0
                continue
            for at in range(start, stop, len(noise)):
                file.write(noise[: stop - at])
        file.truncate(first + end)


def write_gguf(model: Architecture, path: Path, window: int) -> None:
    """Matrices are Q4_0, or MXFP4 for gpt-oss's experts, and all are zero."""
    kind, width = GGUF_NAMES[model.model_type], model.hidden_size
    head = model.head_dim or width // model.num_attention_heads
    writer = gguf.GGUFWriter(path, kind)
    settings = {
        "block_count": model.num_hidden_layers,
        "context_length": window,
        "embedding_length": width,
        "feed_forward_length": model.intermediate_size or model.expert_width,
        "attention.head_count": model.num_attention_heads,
        "attention.head_count_kv": model.key_heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.sliding_window": model.sliding_window,
        "rope.dimension_count": head // 4 if model.is_hybrid else head,
        "expert_count": model.experts,
        "expert_used_count": model.num_experts_per_tok,
        "expert_feed_forward_length": model.experts and model.expert_width,
        "expert_shared_feed_forward_length": model.shared_expert_intermediate_size,
        "ssm.conv_kernel": 4 * model.is_hybrid,
        "ssm.inner_size": model.linear_num_value_heads * model.linear_value_head_dim,
        "ssm.state_size": model.linear_key_head_dim,
        "ssm.time_step_rank": model.linear_num_value_heads,
        "ssm.group_count": model.linear_num_key_heads,
    }
    for key, value in settings.items():
        if value:
            writer.add_uint32(f"{kind}.{key}", value)
    if kind.startswith("qwen35"):
        writer.add_array(f"{kind}.rope.dimension_sections", [11, 11, 10, 0])
    writer.add_layer_norm_rms_eps(1e-5)
    fillers = (f"Ġw{number}" for number in range(model.vocab_size - len(toy_gguf.TOKENS)))
    toy_gguf.add_vocabulary(writer, [*toy_gguf.TOKENS, *fillers])
    shapes = {"token_embd": (model.vocab_size, width), "output_norm": (width,)}
    shapes |= {} if model.tie_word_embeddings else {"output": (model.vocab_size, width)}
    for number in range(model.num_hidden_layers):
        shapes |= {f"blk.{number}.{name}": each for name, each in _block(model, number, head)}
    total = 0
    for name, shape in shapes.items():
        is_plain = len(shape) == 1 or name.endswith(("bias", "conv1d", "gate_inp"))
        packed = Type.MXFP4 if model.has_sinks and "_exps" in name else Type.Q4_0
        block, size = gguf.GGML_QUANT_SIZES[own := Type.F32 if is_plain else packed]
        total += writer.ggml_pad(count := math.prod(shape) // block * size, writer.data_alignment)
        name += ".weight" * (not name.endswith(("ssm_a", "bias")))
        writer.add_tensor_info(name, shape, "f4", count, own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("ab") as file:
        file.truncate(writer.ggml_pad(file.tell(), writer.data_alignment) + total)


def _block(model: Architecture, number: int, head: int):
    width, shared = model.hidden_size, "_shexp" * bool(model.experts)
    names = {"q_proj": "attn_q", "k_proj": "attn_k", "v_proj": "attn_v", "o_proj": "attn_output"}
    names |= {f"{each}_proj": f"ffn_{each}{shared}" for each in ("gate", "up", "down")}
    names |= {"in_proj_qkv": "attn_qkv", "in_proj_z": "attn_gate", "out_proj": "ssm_out"}
    names |= {"in_proj_b": "ssm_beta", "in_proj_a": "ssm_alpha", "in_proj_ba": "ssm_ba"}
    values = model.linear_num_value_heads * model.linear_value_head_dim
    shapes = {}
    for each in model.layer(number):
        if each.module == "in_proj_qkvz":
            shapes |= {"attn_qkv": (each.rows - values, width), "attn_gate": (values, width)}
        else:
            shapes[names[each.module]] = each.rows, each.columns
    if model.experts:
        wide = model.expert_width
        shapes |= {f"ffn_{each}_exps": (model.experts, wide, width) for each in ("gate", "up")}
        shapes["ffn_down_exps"] = model.experts, width, wide
        shapes["ffn_gate_inp"] = model.experts, width
    if model.shared_expert_intermediate_size:
        shapes["ffn_gate_inp_shexp"] = (width,)
    if model.has_sinks:
        shapes = {name: shape for name, shape in shapes.items() if "shexp" not in name}
        shapes |= {f"{name}.bias": shape[:-1] for name, shape in shapes.items()}
        shapes["attn_sinks"] = (model.num_attention_heads,)
    elif model.is_recurrent(number):
        shapes |= dict.fromkeys(("ssm_dt.bias", "ssm_a"), (model.linear_num_value_heads,))
        shapes["ssm_conv1d"] = shapes["attn_qkv"][0], 4
        shapes["ssm_norm"] = (model.linear_value_head_dim,)
    elif model.model_type.startswith("qwen3"):
        shapes |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (head,))
    second = "post_attention_norm" if model.is_hybrid or model.has_sinks else "ffn_norm"
    return (shapes | dict.fromkeys(("attn_norm", second), (width,))).items()
