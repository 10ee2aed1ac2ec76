"""Estimates the memory that training needs before anything is loaded, and makes it fit."""

from bisect import bisect_right
from collections.abc import Sequence

from msgspec import Struct

from kthulu.boss.engines.launch import HOST, MIB
from kthulu.boss.wire import DeviceStatus
from kthulu.config.settings import TrainingSettings
from kthulu.config.sizes import mebibytes
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import size
from kthulu.training.architectures import Architecture

_NF4 = 0.5 + 4 / 64
"""A weight takes this many bytes: four bits, and a scale for every 64."""
_NF4_EXPERTS = 0.5 + 1 / 64 + 4 / 64 / 256
"""The experts' scales are themselves quantised to a byte, with a scale for every 256."""
_LIBRARIES = 900 * MIB
_VOCABULARY_TILE, _ANSWER_TILE = 32_768, 4096
"""TRL scores this many tokens of the vocabulary, for this many of the answer, at once."""
_PACK_TOKENS_CPU, _PACK_TOKENS_GPU = 1024, 4096
"""Packing examples into one pass gains nothing beyond this many tokens."""


class MemoryPlan(Struct, frozen=True, kw_only=True):
    devices: tuple[str, ...]
    """No devices means any one GPU."""
    mib: int
    """Each device needs this much."""
    row: int
    """Examples are packed into one pass up to this many tokens."""
    recompute: bool
    """Activations are recomputed in the backward pass instead of kept."""


def estimate(
    model: Architecture,
    settings: TrainingSettings,
    *,
    tokens: int,
    answer: int,
    recompute: bool,
    on_gpu: bool,
) -> dict[str, int]:
    """Returns one process's bytes by purpose, for `tokens` of which `answer` bear loss."""
    number = 2 if on_gpu else 4  # a processor only emulates bfloat16
    matrices, adapted = model.matrices().items(), model.modules(settings.modules)
    linear = sum(each.rows * each.columns * count for each, count in matrices)
    trained = settings.rank * sum(
        (each.rows + each.columns) * count for each, count in matrices if each.module in adapted
    )
    layers = [_activations_per_token(model, layer) for layer in range(model.num_hidden_layers)]
    kept = sum(map(sum, layers))
    if recompute:  # one layer at a time, with gradients for all but its recurrent states
        kept = len(layers) * model.hidden_size + max(2 * own + states for own, states in layers)
    scores = 4 * 4 * min(answer, _ANSWER_TILE) * min(model.vocab_size, _VOCABULARY_TILE)
    kind, experts = "4-bit " * settings.quantize, model.expert_weights
    # A layer unpacks all of its experts, and keeps them for its backward pass.
    unpacked = experts // (len(layers) if recompute else 1) if settings.quantize else 0
    parts = {
        f"{kind}weights": int(linear * (_NF4 if settings.quantize else number)),
        f"{kind}experts": int(experts * (_NF4_EXPERTS if settings.quantize else number)),
        "experts unpacked for use": unpacked * number,
        "embeddings, which stay unquantised": (model.embeddings + model.router_weights) * number,
        "the adapter and its optimiser": 20 * trained,
        f"activations for {tokens:,} tokens": tokens * kept * number + scores,
        "libraries and working space": _LIBRARIES,
    }
    return {what: count for what, count in parts.items() if count}


def _activations_per_token(model: Architecture, layer: int) -> tuple[int, int]:
    """Returns how many numbers a layer keeps per token: activations, and recurrent states."""
    sides = sum(each.rows + each.columns for each in model.layer(layer))
    routed = model.num_experts_per_tok * (4 * model.expert_width + 2 * model.hidden_size)
    states = 0
    if model.is_recurrent(layer):  # without fla's kernels, in float32, in chunks of 64 tokens
        key, value = model.linear_key_head_dim, model.linear_value_head_dim
        states = 2 * model.linear_num_value_heads * (key * value // 32 + 8 * (key + value + 64))
    return 2 * sides + routed, states


def longest_example(
    model: Architecture, settings: TrainingSettings, mib: float, *, on_gpu: bool, answered: float
) -> int:
    """Returns how many tokens fit in `mib`, when the share `answered` of them bears loss."""

    def needed(tokens: int) -> int:
        answer = int(tokens * answered)
        parts = estimate(
            model, settings, tokens=tokens, answer=answer, recompute=True, on_gpu=on_gpu
        )
        return sum(parts.values()) // MIB + 1

    most = min(settings.max_tokens, model.max_position_embeddings)
    return bisect_right(range(1, most + 1), mib, key=needed)


def plan(
    model: Architecture,
    settings: TrainingSettings,
    devices: Sequence[DeviceStatus],
    *,
    lengths: Sequence[tuple[int, int]],
    can_use_gpu: bool,
) -> MemoryPlan:
    """Returns the fastest plan that fits; `lengths` pairs all tokens with those bearing loss."""
    named, there = _devices(settings, devices, can_use_gpu)
    on_gpu = HOST not in named
    pick = min if named else max
    whole = pick(each.total_mib for each in there)
    room = pick(each.total_mib - each.strangers_mib for each in there)
    # Each process holds the whole model; a single one spreads it over its devices.
    share = settings.processes / max(len(named), 1)
    longest = max(tokens for tokens, _ in lengths)
    step = sum(sorted(tokens for tokens, _ in lengths)[-settings.batch :])
    shared = min(step, _PACK_TOKENS_GPU if on_gpu else _PACK_TOKENS_CPU) if model.packs else 0
    given = settings.memory and mebibytes(settings.memory, "training.memory")
    for row, recompute in ((shared, False), (0, False), (0, True)):
        tokens = max(row, longest)
        answer = max(loss * max(row, length) // length for length, loss in lengths)
        parts = estimate(
            model, settings, tokens=tokens, answer=answer, recompute=recompute, on_gpu=on_gpu
        )
        mib = int(sum(parts.values()) * share) // MIB + 1
        if mib <= (given or room * 0.9):
            break
    if mib > whole and not given:
        listed = "; ".join(f"{size(count)} of {what}" for what, count in parts.items())
        where = f"on each of {', '.join(named)}" if len(named) > 1 else f"in {there[0].name}"
        fitting = longest_example(model, settings, whole / share, on_gpu=on_gpu, answered=1)
        raise KthuluError(
            f"Training needs {size(mib * MIB)} {where}, which has {size(whole * MIB)}. "
            f"A process holds: {listed}. {_advice(settings, fitting)}"
        )
    return MemoryPlan(devices=named, mib=given or mib, row=row, recompute=recompute)


def _devices(
    settings: TrainingSettings, devices: Sequence[DeviceStatus], can_use_gpu: bool
) -> tuple[tuple[str, ...], list[DeviceStatus]]:
    """Returns the names to lease, and the devices that the lease may get, the largest first."""
    known = {each.id: each for each in devices}
    gpus = [name for name in known if name.startswith("gpu")] if can_use_gpu else []
    named = tuple(dict.fromkeys(name.lower() for name in settings.devices))
    if not named and (not gpus or settings.processes > 1):
        named = tuple(gpus[: settings.processes]) or (HOST,)
    if named != (HOST,) and not set(named) <= set(gpus):
        build = "" if can_use_gpu else " This PyTorch was built without GPU support."
        offered = f"cpu, or some of {', '.join(gpus)}" if gpus else "cpu"
        raise UsageError(f"training.devices must be {offered}.{build}")
    if HOST not in named and settings.processes not in (1, len(named)):
        raise UsageError(
            f"There are {len(named)} GPUs for {settings.processes} processes. "
            "Set training.processes to 1 or to their number."
        )
    return named, sorted((known[name] for name in named or gpus), key=lambda each: -each.total_mib)


def _advice(settings: TrainingSettings, fitting: int) -> str:
    if not settings.quantize:
        return "Turn training.quantize on."
    if fitting:
        return f"Lower training.max_tokens to {fitting}."
    return "Spread it over several GPUs with training.devices, or train a smaller model."
