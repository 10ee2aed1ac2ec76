"""Compares the tensors that one training pass holds with the estimate, for each kind of layer.

The models are random, with four layers at about a quarter of the real width. They run on the CPU
as they would on a GPU: in bfloat16, with 4-bit weights, recomputing their activations.
"""

import os
import tempfile
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from kthulu.config.settings import TrainingSettings
from kthulu.training import architectures, memory
from kthulu.training.supervisor import OFFLINE

TOKENS, ANSWER = 2048, 8
SMALL = {"vocab_size": 512, "hidden_size": 512, "num_hidden_layers": 4, "num_key_value_heads": 1}
HYBRID = {"num_attention_heads": 4, "linear_num_key_heads": 4, "linear_num_value_heads": 8}
ROUTED = {"num_experts": 64, "num_experts_per_tok": 8, "moe_intermediate_size": 128}
KINDS = {
    "qwen3_5_text": HYBRID | {"hidden_size": 640, "intermediate_size": 2304},
    "qwen3_5_moe_text": HYBRID | ROUTED | {"shared_expert_intermediate_size": 128},
    "qwen3_moe": ROUTED | {"num_attention_heads": 8, "head_dim": 128, "moe_intermediate_size": 192},
    "gpt_oss": {"hidden_size": 704, "intermediate_size": 704, "num_local_experts": 16}
    | {"num_attention_heads": 16, "num_key_value_heads": 2},
}


def peak_bytes(folder: Path) -> int:
    import torch
    from peft import LoraConfig, get_peft_model

    from kthulu.training.worker import model as models

    run = SimpleNamespace(weights=str(folder), recipe=SimpleNamespace(quantize=True))
    with patch.object(models, "dtype_for", return_value=torch.bfloat16):
        model = models.load(run, SimpleNamespace(devices=0, row=0), "cpu")
    model.gradient_checkpointing_enable({"use_reentrant": False})
    adapter = LoraConfig(r=16, target_modules=list(architectures.read(folder).modules()))
    model = get_peft_model(model, adapter, autocast_adapter_dtype=False).train()
    ids, answers = torch.randint(500, (1, TOKENS)), torch.arange(ANSWER)
    with torch.profiler.profile(profile_memory=True) as profile:
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(ids, answers=answers, use_cache=False).logits.float().square().mean()
        loss.backward()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda each: each.start_ns())
    return max(accumulate(each.nbytes() for each in events if each.name() == "[memory]"))


def main() -> None:
    os.environ.update(OFFLINE)
    from transformers import AutoConfig, AutoModelForCausalLM

    for kind, sizes in KINDS.items():
        with tempfile.TemporaryDirectory() as name:
            config = AutoConfig.for_model(kind, **SMALL | sizes)
            AutoModelForCausalLM.from_config(config).save_pretrained(folder := Path(name))
            options = {"tokens": TOKENS, "answer": ANSWER, "recompute": True, "on_gpu": True}
            parts = memory.estimate(architectures.read(folder), TrainingSettings(), **options)
            passing = (
                n for what, n in parts.items() if "activations" in what or "unpacked" in what
            )
            print(f"{kind}: peak {peak_bytes(folder) >> 20} MiB, estimate {sum(passing) >> 20} MiB")


if __name__ == "__main__":
    main()
