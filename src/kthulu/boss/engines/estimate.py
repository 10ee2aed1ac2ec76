"""The memory that a launch takes. Pure; sizes are bytes unless named otherwise."""

from collections import Counter

from kthulu.boss.engines.launch import HOST, MIB, Launch
from kthulu.boss.engines.shape import Layer, Shape

PROCESS = 64 * MIB
DRIVER = 512 * MIB
"""A GPU's runtime takes this much on each card, and again in main memory."""
_BYTES_PER_WORD = 400
_BYTES_PER_VALUE = {"f16": 2, "q8_0": 34 / 32, "q4_0": 18 / 32}
_STEP = 512
"""At most this many tokens are computed at once."""
_CHECKPOINT_ROOM = 1536 * MIB


def estimate(shape: Shape, launch: Launch) -> dict[str, int]:
    """Return the MiB needed on each device, with every slot and the prompt cache full."""
    need = Counter({HOST: PROCESS + shape.embeddings + launch.cache_mib * MIB})
    need[HOST] += shape.vocabulary * _BYTES_PER_WORD + compute(shape, launch, on_host=True)
    need[HOST] += launch.slots * (launch.checkpoints + 1) * checkpoint(shape, launch)
    need[HOST] += DRIVER if launch.gpus else shape.extras
    devices = [HOST] * (len(shape.layers) - sum(launch.layers))
    for gpu, count in zip(launch.gpus, launch.layers, strict=True):
        devices += [gpu.device] * count
        need[gpu.device] += gpu_overhead(shape, launch)
    for number, (layer, device) in enumerate(zip(shape.layers, devices, strict=True)):
        need[device] += layer.weights + cache(layer, launch)
        need[HOST if number < launch.cpu_experts else device] += layer.experts
    return {device: -(-size // MIB) for device, size in need.items()}


def cache(layer: Layer, launch: Launch) -> int:
    """Return the size of one layer's cache, for all slots."""
    tokens = launch.window
    if layer.reach:
        tokens = min(tokens, layer.reach + min(launch.batch, _STEP))
    return launch.slots * (_kv_bytes(layer, launch, tokens + -tokens % 256) + layer.state)


def gpu_overhead(shape: Shape, launch: Launch) -> int:
    """Return a GPU's fixed cost, with room for one layer's experts from main memory."""
    visiting = max(layer.experts for layer in shape.layers) if launch.cpu_experts else 0
    return DRIVER + shape.extras + compute(shape, launch, on_host=False) + visiting


def compute(shape: Shape, launch: Launch, *, on_host: bool) -> int:
    """Return the working space for the mask, the attention scores and the activations."""
    step = min(launch.batch, _STEP)
    works = not on_host or sum(launch.layers) < len(shape.layers)
    scores = 0 if launch.flash else shape.heads * launch.window
    numbers = (
        max(shape.widest + scores, shape.vocabulary + 2 * shape.width) if works else 4 * shape.width
    )
    return step * (4 * numbers + 6 * launch.window)


def checkpoint(shape: Shape, launch: Launch) -> int:
    """Return the size of one checkpoint: a copy of the state that cannot be rewound."""
    return sum(
        layer.state + _kv_bytes(layer, launch, min(layer.reach, launch.window))
        for layer in shape.layers
    )


def checkpoints(shape: Shape, launch: Launch) -> int:
    return min(max(_CHECKPOINT_ROOM // max(checkpoint(shape, launch), 1), 3), 32)


def prompt(shape: Shape, launch: Launch, tokens: int) -> int:
    """Return the size of one prompt's cache outside a slot, with a few checkpoints."""
    growing = sum(_kv_bytes(layer, launch, tokens) for layer in shape.layers if not layer.reach)
    return growing + 4 * checkpoint(shape, launch)


def _kv_bytes(layer: Layer, launch: Launch, tokens: int) -> int:
    return int(tokens * layer.values * _BYTES_PER_VALUE[launch.settings.cache_type])
