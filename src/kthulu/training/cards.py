"""Says which of the catalogue's models trains on which card, by the estimate that a run uses."""

from functools import partial

from msgspec import Struct

from kthulu.boss import catalogue, hardware
from kthulu.config.settings import TrainingSettings
from kthulu.training import memory
from kthulu.training.architectures import Architecture

CARDS_GB = (8, 12, 16, 24, 32, 48, 80)
USABLE = 0.95
"""A card's driver, and a desktop on it, take the rest."""
ANSWERED = 0.25
"""This share of an example's tokens is taken to bear loss."""
STEP = 1000
"""Lengths are rounded down to this; few examples are shorter."""

_hybrid = partial(
    Architecture, num_attention_heads=16, head_dim=256, linear_num_key_heads=16,
    linear_num_value_heads=32, linear_key_head_dim=128, linear_value_head_dim=128,
)  # fmt: skip
_dense = partial(
    _hybrid, model_type="qwen3_5", vocab_size=248_320, num_hidden_layers=32, num_key_value_heads=4
)
_mixture = partial(
    _hybrid, hidden_size=2048, num_key_value_heads=2, moe_intermediate_size=512,
    shared_expert_intermediate_size=512,
)  # fmt: skip
SHAPES = {
    "Qwen/Qwen3-Coder-Next": _mixture(
        model_type="qwen3_next", vocab_size=151_936, num_hidden_layers=48, num_experts=512,
        num_experts_per_tok=10,
    ),
    "Qwen/Qwen3.6-35B-A3B": _mixture(
        model_type="qwen3_5_moe", vocab_size=248_320, num_hidden_layers=40, num_experts=256,
        num_experts_per_tok=8,
    ),
    "Qwen/Qwen3-Coder-30B-A3B-Instruct": Architecture(
        model_type="qwen3_moe", vocab_size=151_936, hidden_size=2048, num_hidden_layers=48,
        num_attention_heads=32, num_key_value_heads=4, head_dim=128, num_experts=128,
        num_experts_per_tok=8, moe_intermediate_size=768,
    ),
    "openai/gpt-oss-20b": Architecture(
        model_type="gpt_oss", vocab_size=201_088, hidden_size=2880, intermediate_size=2880,
        num_hidden_layers=24, num_attention_heads=64, num_key_value_heads=8, head_dim=64,
        num_local_experts=32, num_experts_per_tok=4, sliding_window=128,
    ),
    "Qwen/Qwen3.5-9B": _dense(hidden_size=4096, intermediate_size=12_288),
    "Qwen/Qwen3.5-4B": _dense(hidden_size=2560, intermediate_size=9216, tie_word_embeddings=True),
    "HuggingFaceTB/SmolLM3-3B": Architecture(
        model_type="smollm3", vocab_size=128_256, hidden_size=2048, intermediate_size=11_008,
        num_hidden_layers=36, num_attention_heads=16, num_key_value_heads=4,
        tie_word_embeddings=True,
    ),
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": Architecture(
        model_type="llama", vocab_size=49_152, hidden_size=2048, intermediate_size=8192,
        num_hidden_layers=24, num_attention_heads=32, max_position_embeddings=8192,
        tie_word_embeddings=True,
    ),
}  # fmt: skip
"""This holds the sizes in each model's `config.json`, by the hub id of its original weights."""
ORIGINALS = {
    entry.name.partition(":")[0].lower(): original
    for entry in catalogue.ENTRIES
    for original in SHAPES
    if f"/{original.partition('/')[2]}" in entry.name
}
"""This maps a catalogue entry's hub id, in lower case, to that of its original weights."""


class Fit(Struct, frozen=True):
    model: str
    tokens: dict[str, int]
    """This gives the longest example that trains on each card, or 0."""


def table(machine: hardware.Machine) -> list[Fit]:
    """Assumes default settings. The last card is the machine's largest, or else its memory."""
    largest = max((gpu.memory for gpu in machine.gpus), default=0)
    devices = {f"{gb} GB": (gb * 1024, True) for gb in CARDS_GB}
    devices["this GPU" if largest else "this CPU"] = (largest or machine.memory) >> 20, largest > 0
    return [
        Fit(
            name.partition("/")[2],
            {card: longest(shape, mib, on_gpu=gpu) for card, (mib, gpu) in devices.items()},
        )
        for name, shape in SHAPES.items()
    ]


def longest(model: Architecture, mib: int, *, on_gpu: bool) -> int:
    """Returns the tokens of the longest example that trains on a device of this size, or 0."""
    settings, room = TrainingSettings(), mib * USABLE
    found = memory.longest_example(model, settings, room, on_gpu=on_gpu, answered=ANSWERED)
    return found // STEP * STEP
