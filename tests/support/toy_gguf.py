"""GGUF models and adapters with random weights, one for each way of laying out a cache."""

import gguf
import numpy as np

WIDTH, HEADS, KEY_HEADS, HEAD, WIDE, EXPERTS = 64, 4, 2, 32, 64, 4
TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for m in messages %}<|s|>{{ m.role }}\n{{ m.content }}<|e|>{% endfor %}"
    "{% if add_generation_prompt %}<|s|>assistant\n{% endif %}"
)
TOKENS = ["<|s|>", "<|e|>", *gguf.vocab.bytes_to_unicode().values(), "ZZ"]
_QUERIES, _KEYS = HEADS * HEAD, KEY_HEADS * HEAD
_ATTENTION = {"attn_q": (_QUERIES, WIDTH), "attn_k": (_KEYS, WIDTH), "attn_v": (_KEYS, WIDTH)}
_ATTENTION |= {"attn_output": (WIDTH, _QUERIES)}
_NORMS = {"attn_q_norm": (HEAD,), "attn_k_norm": (HEAD,)}
_DENSE = {"ffn_gate": (WIDE, WIDTH), "ffn_up": (WIDE, WIDTH), "ffn_down": (WIDTH, WIDE)}
_MIXTURE = {f"{name}_exps": (EXPERTS, *shape) for name, shape in _DENSE.items()}
_MIXTURE |= {f"{name}_shexp": shape for name, shape in _DENSE.items()}
_MIXTURE |= {"ffn_gate_inp": (EXPERTS, WIDTH)}
_MIXED = {"expert_count": EXPERTS, "expert_used_count": 2, "expert_feed_forward_length": WIDE}


def _llama(layer):
    return _ATTENTION | _DENSE | {"ffn_norm": (WIDTH,)}


def _sliding(layer):
    return _llama(layer) | _NORMS | {"post_attention_norm": (WIDTH,), "post_ffw_norm": (WIDTH,)}


def _hybrid(layer):
    shapes = _MIXTURE | {"post_attention_norm": (WIDTH,), "ffn_gate_inp_shexp": (WIDTH,)}
    if layer % 4 == 3:
        return shapes | _ATTENTION | _NORMS | {"attn_q": (2 * _QUERIES, WIDTH)}
    shapes |= {"attn_qkv": (512, WIDTH), "attn_gate": (256, WIDTH), "ssm_conv1d": (512, 4)}
    shapes |= {"ssm_dt.bias": (4,), "ssm_a": (4,), "ssm_ba": (8, WIDTH)}
    return shapes | {"ssm_norm": (64,), "ssm_out": (WIDTH, 256)}


def _split_hybrid(layer):
    shapes = _hybrid(layer)
    if shapes.pop("ssm_ba", None):
        shapes |= {"ssm_beta": (4, WIDTH), "ssm_alpha": (4, WIDTH)}
    return shapes


def _dense_hybrid(layer):
    return {name: each for name, each in _split_hybrid(layer).items() if "ffn" not in name} | _DENSE


def _routed(layer):
    shapes = {name: shape for name, shape in _MIXTURE.items() if "shexp" not in name}
    return shapes | _ATTENTION | _NORMS | {"ffn_norm": (WIDTH,)}


def _sinks(layer):
    shapes = {name: shape for name, shape in _routed(layer).items() if "norm" not in name}
    shapes |= {f"{name}.bias": shape[:-1] for name, shape in shapes.items()}
    return shapes | {"attn_sinks": (HEADS,), "post_attention_norm": (WIDTH,)}


def _latent(layer):
    shapes = {"attn_q_a": (32, WIDTH), "attn_q_a_norm": (32,), "attn_q_b": (HEADS * 64, 32)}
    shapes |= {"attn_kv_a_mqa": (96, WIDTH), "attn_kv_a_norm": (64,), "ffn_norm": (WIDTH,)}
    shapes |= {"attn_k_b": (HEADS, 64, 32), "attn_v_b": (HEADS, 32, 64)}
    return shapes | {"attn_output": (WIDTH, HEADS * 32)} | (_MIXTURE if layer else _DENSE)


def _drafting(layer):
    """The fifth layer is a head for multi-token prediction."""
    head = {"nextn.eh_proj": (WIDTH, 2 * WIDTH), "nextn.enorm": (WIDTH,), "nextn.hnorm": (WIDTH,)}
    return _hybrid(layer) if layer < 4 else _hybrid(3) | head


_SSM = {"conv_kernel": 4, "inner_size": 256, "state_size": 64, "time_step_rank": 4}
_SSM |= {"group_count": 2}
_MLA = {"head_count_kv": 1, "key_length": 96, "value_length": 64, "q_lora_rank": 32}
_MLA |= {"key_length_mla": 64, "value_length_mla": 32, "kv_lora_rank": 64}
_RECURRENT = {f"ssm.{key}": value for key, value in _SSM.items()}
_SECTIONS = {"rope.dimension_sections": [6, 5, 5, 0]}
KINDS = {
    "llama": (2, _llama, {}),
    "gemma3": (6, _sliding, {"attention.sliding_window": 256}),
    "qwen3next": (4, _hybrid, _MIXED | _RECURRENT),
    "deepseek2": (
        2,
        _latent,
        _MIXED
        | {"leading_dense_block_count": 1, "expert_shared_count": 1}
        | {f"attention.{key}": value for key, value in _MLA.items()},
    ),
}
TRAINED_KINDS = {
    "qwen35": (4, _dense_hybrid, _RECURRENT | _SECTIONS),
    "qwen35moe": (4, _split_hybrid, _MIXED | _RECURRENT | _SECTIONS),
    "qwen3moe": (2, _routed, _MIXED),
    "gpt-oss": (2, _sinks, _MIXED | {"attention.sliding_window": 4}),
}
"""These differ from the others only in what training has to know."""


def model(path, kind="llama", *, seed=0, template=TEMPLATE, draft_head=False, **options):
    """Each byte is a token. `options` go to the writer, which can split the file."""
    count, layer, own = (KINDS | TRAINED_KINDS)[kind]
    if draft_head:
        count, layer, own = 5, _drafting, own | {"nextn_predict_layers": 1}
    writer = gguf.GGUFWriter(path, kind, **options)
    settings = {"block_count": count, "context_length": 8192, "embedding_length": WIDTH}
    settings |= {"feed_forward_length": WIDE, "rope.dimension_count": HEAD}
    settings |= {"attention.head_count": HEADS, "attention.head_count_kv": KEY_HEADS}
    settings |= {"attention.key_length": HEAD, "attention.value_length": HEAD}
    for key, value in (settings | own).items():
        add = writer.add_array if isinstance(value, list) else writer.add_uint32
        add(f"{kind}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    add_vocabulary(writer, TOKENS, template)
    shapes = {"token_embd": (len(TOKENS), WIDTH), "output": (len(TOKENS), WIDTH)}
    shapes |= {"output_norm": (WIDTH,)}
    for number in range(count):
        own = layer(number) | {"attn_norm": (WIDTH,)}
        shapes |= {f"blk.{number}.{name}": shape for name, shape in own.items()}
    random = np.random.default_rng(seed)
    for name, shape in shapes.items():
        values = random.normal(1 if "norm" in name else 0, 0.15, shape).astype("f4")
        values = -abs(values) if name.endswith("ssm_a") else values
        writer.add_tensor(name if name.endswith(("ssm_a", "bias")) else f"{name}.weight", values)
    _finish(writer)
    return writer.format_shard_names(path)[0]


def add_vocabulary(writer, tokens, template=TEMPLATE):
    """`tokens` begins with TOKENS."""
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([3, 3, *[1] * (len(tokens) - 2)])
    writer.add_token_merges(["Z Z"])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(1)
    writer.add_chat_template(template)


def adapter(path, seed=0, kind="llama"):
    writer, random = gguf.GGUFWriter(path, kind), np.random.default_rng(seed)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 4)
    for half, shape in (("a", (4, WIDTH)), ("b", (_KEYS, 4))):
        values = random.normal(0, 0.5, shape).astype("f4")
        writer.add_tensor(f"blk.0.attn_v.weight.lora_{half}", values)
    _finish(writer)
    return path


def projector(path, width=WIDTH):
    """Only its header, so it cannot be loaded."""
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_vision_projection_dim(width)
    _finish(writer)
    return path


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
