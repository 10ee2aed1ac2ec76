"""Describes the trainable kinds of model and their matrices, from `config.json` alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from kthulu.boss.library.vocabulary import read_json
from kthulu.protocol.errors import UsageError

GGUF_NAMES = {
    "llama": "llama",
    "mistral": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3_moe": "qwen3moe",
    "qwen3_next": "qwen3next",
    "qwen3_5": "qwen35",
    "qwen3_5_moe": "qwen35moe",
    "gpt_oss": "gpt-oss",
    "smollm3": "smollm3",
}
ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")
LINEAR_ATTENTION = ("in_proj_qkvz", "in_proj_qkv", "in_proj_z", "out_proj")
FEED_FORWARD = ("gate_proj", "up_proj", "down_proj")


class Matrix(Struct, frozen=True):
    module: str
    rows: int
    columns: int


class Architecture(Struct, frozen=True, kw_only=True):
    """The fields are named as in `config.json`."""

    model_type: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int = 0
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int = 1 << 20
    tie_word_embeddings: bool = False
    sliding_window: int | None = None
    use_sliding_window: bool = True
    num_experts: int = 0
    num_local_experts: int = 0
    num_experts_per_tok: int = 0
    moe_intermediate_size: int = 0
    shared_expert_intermediate_size: int = 0
    layer_types: list[str] | None = None
    full_attention_interval: int = 4
    linear_num_key_heads: int = 0
    linear_num_value_heads: int = 0
    linear_key_head_dim: int = 0
    linear_value_head_dim: int = 0

    @property
    def experts(self) -> int:
        return self.num_experts or self.num_local_experts

    @property
    def key_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def is_hybrid(self) -> bool:
        return self.model_type in ("qwen3_next", "qwen3_5", "qwen3_5_moe")

    @property
    def has_sinks(self) -> bool:
        """Each attention head has a learnt score that takes part in its softmax."""
        return self.model_type == "gpt_oss"

    @property
    def packs(self) -> bool:
        """Examples can share a pass only in a model with plain attention throughout."""
        return not self.is_hybrid and not (self.sliding_window and self.use_sliding_window)

    @property
    def embeddings(self) -> int:
        return self.vocab_size * self.hidden_size * (1 if self.tie_word_embeddings else 2)

    @property
    def expert_width(self) -> int:
        return self.moe_intermediate_size or self.intermediate_size

    @property
    def expert_weights(self) -> int:
        return self.num_hidden_layers * self.experts * 3 * self.expert_width * self.hidden_size

    @property
    def router_weights(self) -> int:
        return self.num_hidden_layers * self.experts * self.hidden_size

    def matrices(self) -> Counter[Matrix]:
        """Counts the linear layers, which do not include a mixture's experts."""
        layers = range(self.num_hidden_layers)
        return Counter(each for layer in layers for each in self.layer(layer))

    def layer(self, number: int) -> Iterator[Matrix]:
        width = self.hidden_size
        if self.is_recurrent(number):
            keys = self.linear_num_key_heads * self.linear_key_head_dim
            values = self.linear_num_value_heads * self.linear_value_head_dim
            if self.model_type == "qwen3_next":
                yield Matrix("in_proj_qkvz", 2 * (keys + values), width)
                yield Matrix("in_proj_ba", 2 * self.linear_num_value_heads, width)
            else:
                yield Matrix("in_proj_qkv", 2 * keys + values, width)
                yield Matrix("in_proj_z", values, width)
                yield from (
                    Matrix(f"in_proj_{x}", self.linear_num_value_heads, width) for x in "ba"
                )
            yield Matrix("out_proj", width, values)
        else:
            head = self.head_dim or width // self.num_attention_heads
            queries = self.num_attention_heads * head
            yield Matrix("q_proj", queries * (2 if self.is_hybrid else 1), width)  # with its gate
            yield from (Matrix(name, self.key_heads * head, width) for name in ("k_proj", "v_proj"))
            yield Matrix("o_proj", width, queries)
        wide = self.shared_expert_intermediate_size if self.experts else self.intermediate_size
        if wide:
            yield from (Matrix(name, wide, width) for name in ("gate_proj", "up_proj"))
            yield Matrix("down_proj", width, wide)

    def is_recurrent(self, layer: int) -> bool:
        if self.is_hybrid and self.layer_types:
            return self.layer_types[layer] == "linear_attention"
        return self.is_hybrid and (layer + 1) % self.full_attention_interval != 0

    def modules(self, wanted: Sequence[str] = ()) -> tuple[str, ...]:
        """Returns the modules that get an adapter; a mixture's experts get none."""
        present = {each.module for each in self.matrices()}
        offered = ATTENTION + LINEAR_ATTENTION + (() if self.experts else FEED_FORWARD)
        possible = tuple(name for name in offered if name in present)
        wanted = [name.lower() for name in wanted]
        if unknown := [name for name in wanted if name not in possible]:
            raise UsageError(
                f"training.modules names {unknown[0]}, which cannot be adapted in this model. "
                f"Choose from {', '.join(possible)}."
            )
        return tuple(name for name in possible if name in wanted or not wanted)


def read(weights: Path) -> Architecture:
    config = read_json(path := weights / "config.json")
    if (kind := str(config.get("model_type", "unknown")).removesuffix("_text")) not in GGUF_NAMES:
        raise UsageError(
            f"A {kind[:40]} model cannot be trained. Name one of the kinds {', '.join(GGUF_NAMES)}."
        )
    try:
        # A model that also reads images describes its language model apart.
        config |= (config.get("text_config") or {}) | {"model_type": kind}
        packed = config.get("quantization_config")
        # gpt-oss was only ever published in MXFP4.
        if packed and (kind, dict(packed).get("quant_method")) != ("gpt_oss", "mxfp4"):
            raise UsageError(f"{weights} is quantised already. Name the original with --weights.")
        found = msgspec.convert(config, Architecture)
        found.matrices()
    except (ValueError, TypeError, ArithmeticError, IndexError) as error:
        raise UsageError(f"In {path}: {error}. Get the file again.") from None
    return found
