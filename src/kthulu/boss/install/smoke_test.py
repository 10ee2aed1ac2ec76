"""Proves a llama-server before it is used: it must load a model and give the known answer.

The model is made on the spot and weighs 1 MB, so the test needs no download and little memory.
"""

import asyncio
import re
import string
from contextlib import AsyncExitStack
from pathlib import Path

import gguf
import numpy as np

from kthulu.boss import local
from kthulu.boss.client import lease
from kthulu.boss.engines import program
from kthulu.boss.engines.launch import Launch
from kthulu.boss.engines.process import ServerProcess
from kthulu.boss.hardware import Machine
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Emit, Progress

PROMPT, ANSWER = f"{string.ascii_uppercase * 2}a", "bcdefghijklm"
"""The prompt is long enough for the code that reads in batches."""
SECONDS = 600
"""A driver may first have to compile the GPU's code."""
LEASE_MIB = 768
_WIDTH, _HEADS, _LAYERS = 256, 4, 2
_DEVICES = {"cuda": "CUDA", "rocm": "ROCm", "vulkan": "Vulkan", "metal": "MTL"}
_DRIVER_CURES = {
    "cuda": "Check that `nvidia-smi` works, and update the driver.",
    "rocm": "Check that `rocminfo` lists it.",
    "vulkan": "Install its Vulkan driver and libvulkan, until `vulkaninfo` lists it.",
    "metal": "Update macOS.",
}


async def check(
    server: Path, backend: str, machine: Machine, work: Path, log: Path, emit: Emit
) -> None:
    """Raise unless the server answers correctly and, if it is a GPU build, uses the GPU."""
    emit(testing := Progress("Testing the engine"))
    on_gpu, model = backend != "cpu", work / "test.gguf"
    await asyncio.to_thread(write_model, model)
    settings = EngineSettings(gpu_layers=99 if on_gpu else 0)
    name = "a test model"
    launch = Launch(name, str(model), 512, flash=on_gpu, program=str(server), settings=settings)
    async with AsyncExitStack() as stack:
        variables = {"LLAMA_ARG_LOG_VERBOSITY": "5"}
        if on_gpu and machine.gpus and local.running():  # its models may fill the GPU
            wanted = lease(LEASE_MIB, holder="engine test", on_wait=lambda s: emit(Progress(s)))
            variables |= (await stack.enter_async_context(wanted)).environment
            emit(testing)
        answer = await _generate(ServerProcess(launch, log), variables, log)
    if answer != ANSWER:
        raise KthuluError(f"It computes wrongly: {answer!r} in place of {ANSWER!r}. See {log}.")
    if on_gpu:
        holds = rf"{_DEVICES[backend]}\d+\S* +model buffer size"
        used = re.search(holds, log.read_text("utf-8", "replace"))
        # Vulkan may have found only the processor's own graphics.
        sees_card = await asyncio.to_thread(program.usable, str(server), machine)
        if not used or (machine.gpus and not sees_card):
            gpu = machine.gpus[0].name if machine.gpus else "any GPU"
            raise KthuluError(f"It runs, but not on {gpu}. {_DRIVER_CURES[backend]} See {log}.")


async def _generate(process: ServerProcess, variables: dict[str, str], log: Path) -> object:
    body = {"prompt": PROMPT, "n_predict": len(ANSWER), "temperature": 0}
    try:
        async with asyncio.timeout(SECONDS):
            await process.start(variables)
            async with process.reporting_crashes("crashed in its test"):
                return (await process.post("/completion", body)).get("content")
    except TimeoutError:
        raise KthuluError(f"It did not answer in {SECONDS // 60} minutes. See {log}.") from None
    finally:
        await process.end()


def write_model(path: Path) -> None:
    """Write a llama with quantized, random weights that continues each byte with the next.

    Its layers add only a little to a token's embedding, which is the next token's output row.
    """
    tokens = ["<s>", "</s>", *sorted(gguf.vocab.bytes_to_unicode().values()), "00"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(_LAYERS)
    writer.add_context_length(512)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_head_count(_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([3, 3, *[1] * (len(tokens) - 2)])
    writer.add_token_merges(["0 0"])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(1)
    random, kinds = np.random.default_rng(0), gguf.GGMLQuantizationType

    def add(name: str, values: np.ndarray, kind: gguf.GGMLQuantizationType) -> None:
        writer.add_tensor(f"{name}.weight", gguf.quantize(values.astype("f4"), kind), None, kind)

    embeddings = random.normal(0, 1, (len(tokens), _WIDTH))
    add("token_embd", embeddings, kinds.Q8_0)
    add("output", np.roll(embeddings, 1, axis=0), kinds.Q8_0)
    add("output_norm", np.ones(_WIDTH), kinds.F32)
    for layer in range(_LAYERS):
        for name in ("attn_norm", "ffn_norm"):
            add(f"blk.{layer}.{name}", np.ones(_WIDTH), kinds.F32)
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            add(f"blk.{layer}.{name}", random.normal(0, 0.04, (_WIDTH, _WIDTH)), kinds.Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
