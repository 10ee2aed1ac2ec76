"""Loads the base model so that a pass computes nothing that is not needed."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from kthulu.protocol.errors import KthuluError
from kthulu.training import architectures
from kthulu.training.runs import StoredRun, WorkerConfig
from kthulu.training.tokens import IGNORED
from kthulu.training.worker import attention, quantization


def dtype_for(config: WorkerConfig) -> Any:
    if not config.devices:
        return torch.float32
    if not torch.cuda.is_available():
        raise KthuluError(
            'PyTorch cannot use this GPU. Install its build for it, or set training.devices = "cpu"'
        )
    return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16


def load(run: StoredRun, config: WorkerConfig, device: Any) -> Any:
    kind, options = dtype_for(config), {}
    shape = AutoConfig.from_pretrained(run.weights, local_files_only=True)
    is_mxfp4 = bool(vars(shape).pop("quantization_config", None))
    if run.recipe.quantize:
        options["quantization_config"] = quantization.four_bits(kind)
    elif is_mxfp4:
        shape.quantization_config = {"quant_method": "mxfp4", "dequantize": True}
    has_sinks = architectures.read(Path(run.weights)).has_sinks
    model, report = AutoModelForCausalLM.from_pretrained(
        run.weights,
        config=shape,
        dtype=kind,
        device_map="balanced" if config.devices > 1 else {"": str(device)},
        attn_implementation=attention.implementation(packed=bool(config.row), sinks=has_sinks),
        local_files_only=True,
        use_safetensors=True,
        output_loading_info=True,
        **options,
    )
    if missing := sorted(report["missing_keys"]):  # they would be filled in at random
        raise KthuluError(f"{run.weights} lacks {missing[0]}. Get the weights again")
    for module in model.modules():
        # There it would repack the weights at the first evaluation, into a form with no gradient.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    model.base_model.register_forward_hook(_only_answers, with_kwargs=True)
    return model


def rows(sequences: Sequence[dict[str, list[int]]], max_tokens: int) -> list[dict[str, Any]]:
    """Packs sequences into as few passes as hold them, with no padding."""
    groups: list[list[dict[str, list[int]]]] = []
    for each in sorted(sequences, key=lambda each: -len(each["labels"])):
        fitting = (g for g in groups if sum(len(s["labels"]) for s in (*g, each)) <= max_tokens)
        if (group := next(fitting, None)) is None:
            groups.append(group := [])
        group.append(each)
    return [_row(group) for group in groups]


def _row(group: Sequence[dict[str, list[int]]]) -> dict[str, Any]:
    lengths = [len(each["labels"]) for each in group]
    following = torch.tensor([id for each in group for id in (*each["labels"][1:], IGNORED)])
    answers = (following != IGNORED).nonzero()[:, 0]
    return {
        "input_ids": torch.tensor([[id for each in group for id in each["input_ids"]]]),
        "position_ids": torch.cat([torch.arange(length) for length in lengths])[None],
        "shift_labels": following[answers][None],
        "answers": answers,
        "ends": list(accumulate(lengths)),
    }


def _only_answers(_module: Any, _arguments: Any, options: dict[str, Any], output: Any) -> None:
    """Keeps only the answers' states, or TRL without Triton would score the prompt too."""
    states = output.last_hidden_state
    output.last_hidden_state = states[:, options["answers"].to(states.device)]
