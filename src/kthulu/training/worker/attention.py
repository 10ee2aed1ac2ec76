"""Computes attention with PyTorch's fused kernels where transformers would hold every score."""

from typing import Any

import torch
from torch.nn.functional import pad
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

BLOCK = 1024
"""Under a sliding window this many queries attend at once, which keeps each mask small."""
_ALIGNMENT = 8
"""The fused kernels need a head's size to be a multiple of this."""


def implementation(*, packed: bool, sinks: bool) -> str:
    """Returns the name for `attn_implementation`."""
    if not (packed or sinks):
        return "sdpa"
    function = with_sinks if sinks else side_by_side
    AttentionInterface.register(function.__name__, function)
    return function.__name__


def side_by_side(
    module: Any, query: Any, key: Any, value: Any, _mask: Any, *, ends: list[int], **options: Any
) -> tuple[Any, None]:
    """Attends to each sequence separately, which is far cheaper than masking the whole row."""
    pieces = zip(*(each.tensor_split(ends[:-1], 2) for each in (query, key, value)), strict=True)
    outputs = [sdpa_attention_forward(module, *each, None, **options)[0] for each in pieces]
    return torch.cat(outputs, 1), None


def with_sinks(
    module: Any, query: Any, key: Any, value: Any, _mask: Any, **options: Any
) -> tuple[Any, None]:
    """Attends to one sequence, with each head's sink as a first token whose value is zero.

    Queries carry the sink's score in a further dimension, where only that token's key is not zero.
    """
    size, scaling, window = query.shape[-1], options["scaling"], options["sliding_window"]
    query, key, value = (pad(each, (0, _ALIGNMENT, 1, 0)) for each in (query, key, value))
    query[..., size] = options["s_aux"][:, None] / scaling
    key[:, :, 0, size] = 1
    if not window:
        output = sdpa_attention_forward(module, query, key, value, None, scaling=scaling)[0]
        return output[:, 1:, :, :size], None
    places, outputs = torch.arange(query.shape[2], device=query.device), []
    for start in range(1, len(places), BLOCK):
        asking = slice(start, start + BLOCK)
        seen = torch.cat([places[:1], places[max(start - window + 1, 1) : asking.stop]])
        back = places[asking, None] - seen
        mask = (seen == 0) | ((back >= 0) & (back < window))
        block = query[:, :, asking], key[:, :, seen], value[:, :, seen], mask[None, None]
        outputs.append(sdpa_attention_forward(module, *block, scaling=scaling)[0][..., :size])
    return torch.cat(outputs, 1), None
