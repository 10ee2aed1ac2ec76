"""What a model needs memory for, layer by layer, as llama.cpp lays it out."""

import re
from collections import Counter
from pathlib import Path

from msgspec import Struct

from kthulu.boss.engines.header import Header, read
from kthulu.boss.library import stamps
from kthulu.boss.library.names import parts_of
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json

EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
MAX_LAYERS = 4096
_LATENT = "attention.key_length_mla"
"""A model with this key reads its values from the cached keys."""
_SLIDING_PERIODS = {"gemma2": 2, "gemma3": 6, "gemma3n": 5, "gpt-oss": 2}
_SLIDING_PERIODS |= {"cohere2": 4, "olmo2": 4, "exaone4": 4}
"""In these architectures, all but the last layer of each period have a sliding window."""


class Layer(Struct, frozen=True):
    weights: int
    """The size in bytes leaves out the experts."""
    experts: int = 0
    values: int = 0
    """The layer caches this many numbers for each token."""
    reach: int = 0
    """The layer looks back this many tokens; 0 means all."""
    state: int = 0
    """The layer keeps this many bytes of recurrent state for each slot."""


class Shape(Struct, frozen=True):
    layers: tuple[Layer, ...]
    """The last one is the output layer."""
    embeddings: int
    """The embeddings take this many bytes, and stay in main memory."""
    max_window: int
    vocabulary: int
    width: int
    widest: int
    """One token takes at most this many numbers at once on its way through a layer."""
    heads: int
    needs_flash: bool
    """Without flash attention its cache would be padded, or copied at each step."""
    has_draft_head: bool = False
    """It has layers for multi-token prediction."""
    adapters: int = 0
    """The adapters take this many bytes."""
    projector: int = 0
    """The vision projector takes this many bytes, with its working space."""

    @property
    def weights(self) -> int:
        return self.embeddings + sum(layer.weights + layer.experts for layer in self.layers)

    @property
    def rewinds(self) -> bool:
        """Whether its cache can be cut back to any shorter prefix."""
        return not any(layer.state or layer.reach for layer in self.layers)


@stamps.cached
def shape_of(path: Path) -> Shape:
    first, *others = map(read, parts_of(path))
    tensors = {name: size for part in (first, *others) for name, size in part.tensors.items()}
    try:
        return shaped(Header(first.facts, tensors))
    except (KeyError, IndexError, TypeError, ValueError, ArithmeticError):
        raise UsageError(f"{path} does not describe a language model. Name another.") from None


def shaped(header: Header) -> Shape:
    facts, count = header.facts, int(header.facts["block_count"])
    if not 0 < count <= MAX_LAYERS:
        raise ValueError
    weights, experts, embeddings = Counter[int](), Counter[int](), 0
    recurrent, attending = set[int](), set[int]()
    for name, size in header.tensors.items():
        if block := re.match(r"blk\.(\d+)\.", name):
            number = int(block[1])
            (experts if re.search(EXPERTS, name) else weights)[number] += size
            if re.search(r"\.(ssm_|shortconv|time_mix)", name):
                recurrent.add(number)
            elif ".attn_output" in name:
                attending.add(number)
        elif "token_embd" in name:
            embeddings += size
        else:
            weights[count] += size
    if "output.weight" not in header.tensors:  # then it is a copy of the embeddings
        weights[count] += header.tensors.get("token_embd.weight", 0)
    caching = count - facts.get("attention.shared_kv_layers", 0)
    caching -= facts.get("nextn_predict_layers", 0)
    layers = []
    for number in range(count):
        attends = number < caching and (number in attending or number not in recurrent)
        reach = _reach(facts, number) if attends else 0
        values = _values(facts, number, bool(reach)) if attends else 0
        state = _state(facts) if number in recurrent else 0
        layers.append(Layer(weights[number], experts[number], values, reach, state))
    return Shape(
        (*layers, Layer(weights[count])),
        embeddings,
        max_window=max(int(facts.get("context_length") or 1 << 26), 1),
        vocabulary=len(facts.get("tokenizer.ggml.tokens", ())),
        width=int(facts["embedding_length"]),
        widest=max(_widest(facts, number) for number in range(count)),
        heads=max(_of(facts, "attention.head_count", number) for number in range(count)),
        needs_flash=_LATENT in facts or len({each.values for each in layers} - {0}) > 1,
        has_draft_head=any(".nextn." in name for name in header.tensors),
    )


def _of(facts: Json, key: str, layer: int, default: int = 0) -> int:
    """Return a layer's value of a setting, which may be one number or a list."""
    value = facts.get(key, default)
    return max(int(value[min(layer, len(value) - 1)] if isinstance(value, list) else value), 0)


def _reach(facts: Json, layer: int) -> int:
    period = _SLIDING_PERIODS.get(facts["general.architecture"], 1)
    pattern = facts.get("attention.sliding_window_pattern", period)
    slides = pattern[layer] if isinstance(pattern, list) else not pattern or (layer + 1) % pattern
    return _of(facts, "attention.sliding_window", layer) if slides else 0


def _values(facts: Json, layer: int, sliding: bool) -> int:
    heads = _of(facts, "attention.head_count", layer)
    lengths = []
    for name in ("attention.key_length", "attention.value_length"):
        length = _of(facts, name, layer, facts["embedding_length"] // max(heads, 1))
        lengths.append(_of(facts, f"{name}_swa", layer, length) if sliding else length)
    cached = lengths[0] if _LATENT in facts else sum(lengths)
    return _of(facts, "attention.head_count_kv", layer, heads) * cached


def _state(facts: Json) -> int:
    width = facts["embedding_length"]
    if head := facts.get("wkv.head_size"):
        return int(4 * width * (head + facts.get("token_shift_count", 2)))
    if length := facts.get("shortconv.l_cache"):
        return int(4 * width * (length - 1))
    past = max(facts.get("ssm.conv_kernel", 0) - 1, 0)
    if head := facts.get("kda.head_dim"):
        return 4 * _of(facts, "attention.head_count", 0) * int(head * (3 * past + head))
    inner, size = facts.get("ssm.inner_size", 0), facts.get("ssm.state_size", 0)
    return int(4 * (past * (inner + 2 * facts.get("ssm.group_count", 0) * size) + size * inner))


def _widest(facts: Json, layer: int) -> int:
    width, dense = int(facts["embedding_length"]), _of(facts, "feed_forward_length", layer)
    expert = _of(facts, "expert_feed_forward_length", layer, dense)
    mixed = _of(facts, "expert_used_count", layer) * (3 * expert + 2 * width)
    return 4 * width + max(3 * dense, mixed, 12 * _of(facts, "ssm.inner_size", layer))
