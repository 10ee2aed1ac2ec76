"""The memory that a launch takes. Pure; sizes are bytes unless named otherwise."""

from collections import Counter

from kthulu.boss.engines.launch import HOST, MIB, MTP_DRAFT, Launch
from kthulu.boss.engines.shape import Layer, Shape

PROCESS = 64 * MIB
DRIVER = 512 * MIB
"""A GPU's runtime takes this much on each card, and but for Metal again in main memory."""
_BYTES_PER_WORD = 400
_BYTES_PER_VALUE = {"f16": 2, "q8_0": 34 / 32, "q4_0": 18 / 32}
_MAX_OUTPUTS = 512
"""The server has room for the logits of fewer tokens than this, whatever the micro-batch."""
MIN_CHECKPOINTS = 3
_CHECKPOINT_ROOM = 1536 * MIB


def estimate(shape: Shape, launch: Launch) -> dict[str, int]:
    """Return the MiB needed on each device, with every slot and the prompt cache full."""
    need = Counter({HOST: PROCESS + shape.embeddings + launch.cache_mib * MIB})
    need[HOST] += shape.vocabulary * _BYTES_PER_WORD + compute(shape, launch, on_host=True)
    need[HOST] += launch.slots * (launch.checkpoints + 1) * checkpoint(shape, launch)
    need[HOST] += DRIVER if any(gpu.gpu != "apple" for gpu in launch.gpus) else 0
    need[HOST] += 0 if launch.gpus else _additions(shape, launch)
    need[HOST] += shape.projector if launch.projector_on_cpu else 0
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
        tokens = min(tokens, layer.reach + launch.micro_batch)
    states = 1 + MTP_DRAFT if launch.speculation == "mtp" else 1  # one for each drafted token
    return launch.slots * (_kv_bytes(layer, launch, tokens + -tokens % 256) + states * layer.state)


def gpu_overhead(shape: Shape, launch: Launch) -> int:
    """Return a GPU's fixed cost, with room for one layer's experts from main memory."""
    visiting = max(layer.experts for layer in shape.layers) if launch.cpu_experts else 0
    return DRIVER + _additions(shape, launch) + compute(shape, launch, on_host=False) + visiting


def compute(shape: Shape, launch: Launch, *, on_host: bool) -> int:
    """Return the working space for the mask, the attention scores and the activations."""
    step = launch.micro_batch
    works = not on_host or sum(launch.layers) < len(shape.layers)
    scores = 0 if launch.flash else shape.heads * launch.window
    outputs = min(step, _MAX_OUTPUTS) * shape.vocabulary + step * 2 * shape.width
    numbers = max(step * (shape.widest + scores), outputs) if works else step * 4 * shape.width
    return 4 * numbers + step * 6 * launch.window


def checkpoint(shape: Shape, launch: Launch) -> int:
    """Return the size of one checkpoint: a copy of the state that cannot be rewound."""
    return sum(
        layer.state + _kv_bytes(layer, launch, min(layer.reach, launch.window))
        for layer in shape.layers
    )


def checkpoints(shape: Shape, launch: Launch, spare: int) -> int:
    """Return how many checkpoints each slot keeps, if `spare` bytes may go to further ones."""
    each = max(checkpoint(shape, launch), 1)
    wanted = min(_CHECKPOINT_ROOM // each, MIN_CHECKPOINTS + spare // (each * launch.slots), 32)
    return max(wanted, MIN_CHECKPOINTS)


def prompt(shape: Shape, launch: Launch, tokens: int) -> int:
    """Return the size of one prompt's cache outside a slot, with a few checkpoints."""
    growing = sum(_kv_bytes(layer, launch, tokens) for layer in shape.layers if not layer.reach)
    return growing + 4 * checkpoint(shape, launch)


def _additions(shape: Shape, launch: Launch) -> int:
    """Return the size of the adapters, the projector and a draft head's own context."""
    size = shape.adapters + (0 if launch.projector_on_cpu else shape.projector)
    if launch.speculation == "mtp":
        size += cache(max(shape.layers, key=lambda layer: layer.values), launch)
        size += compute(shape, launch, on_host=False)
    return size


def _kv_bytes(layer: Layer, launch: Launch, tokens: int) -> int:
    return int(tokens * layer.values * _BYTES_PER_VALUE[launch.settings.cache_type])
