"""The engine with a converted adapter must compute what PyTorch computes with the original."""

import json

import gguf
import numpy as np
import pytest

from kthulu.boss.library import names
from kthulu.config.settings import TrainingSettings
from kthulu.training import architectures, lora, memory, runs
from kthulu.training.runs import StoredRun
from kthulu.training.supervisor import OFFLINE
from kthulu.training.tokens import IGNORED
from tests.boss.test_library import library
from tests.support import adapters, tiny_model, toy_gguf

pytestmark = pytest.mark.timeout(300)
PROMPT = [5, 80, 200, 33, 7, 150, 99, 64, 12, 240, 18, 77]
SIZES = {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
SIZES |= {"intermediate_size": 64, "rms_norm_eps": 1e-5, "initializer_range": 0.1}
# Those of toy_gguf's model of this kind.
HYBRID = {"num_hidden_layers": 4, "num_experts": 4, "num_experts_per_tok": 2}
HYBRID |= {"moe_intermediate_size": 64, "shared_expert_intermediate_size": 64}
HYBRID |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "partial_rotary_factor": 1.0}
HYBRID |= {"linear_key_head_dim": 64, "linear_value_head_dim": 64}


def random_model(folder, kind, **sizes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    vocabulary = json.loads((tiny_model.write(folder) / "config.json").read_text())["vocab_size"]
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **{"vocab_size": vocabulary} | SIZES | sizes)
    (model := AutoModelForCausalLM.from_config(config)).save_pretrained(folder)
    return model


def hybrid_gguf(model, path):
    """toy_gguf's file with this model's weights, arranged as llama.cpp's converter does."""
    own = {name: each.numpy() for name, each in model.state_dict().items()}
    known, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3NEXT, 4), {}
    for name, values in own.items():
        block = f"blk.{name.split('.')[2]}" if "layers" in name else ""
        if "qkvz" in name:
            heads = values.reshape(2, 384, 64)
            qkv = (heads[:, :64], heads[:, 64:128], heads[:, 128:256])
            tensors[f"{block}.attn_qkv.weight"] = np.concatenate([each.ravel() for each in qkv])
            tensors[f"{block}.attn_gate.weight"] = heads[:, 256:]
        elif "gate_up_proj" in name:
            tensors[f"{block}.ffn_gate_exps.weight"] = values[:, :64]
            tensors[f"{block}.ffn_up_exps.weight"] = values[:, 64:]
        elif name.endswith("experts.down_proj"):
            tensors[f"{block}.ffn_down_exps.weight"] = values
        elif name.endswith("A_log"):
            tensors[f"{block}.ssm_a"] = -np.exp(values)
        elif name.endswith("dt_bias"):
            tensors[f"{block}.ssm_dt.bias"] = values
        else:
            plus = name.endswith("norm.weight") and "linear_attn" not in name
            tensors[known.get_name(name, (".weight",))] = values + plus
    for tensor in gguf.GGUFReader(toy_gguf.model(path, "qwen3next"), "r+").tensors:
        tensor.data[...] = tensors.pop(tensor.name).reshape(tensor.data.shape)
    assert not tensors
    return path


def trained(folder, modules, quantize, **order):
    """By the worker's own code, in this process."""
    from kthulu.training.worker.fit import fit

    recipe = {"quantize": quantize, "learning_rate": 0.02, "max_steps": 3, "rank": 4, "batch": 3}
    run = runs.StoredRun(
        name=f"{folder.name}-{len(StoredRun.stored())}",
        started=0,
        base=runs.AdapterBase("", "", ""),
        recipe=runs.msgspec.structs.replace(adapters.RECIPE, **recipe),
        weights=str(folder),
        modules=modules,
        data=adapters.DATA,
    )
    run.save()
    lines = [{"input_ids": PROMPT[n:], "labels": [IGNORED] * 3 + PROMPT[n + 3 :]} for n in range(6)]
    for name in ("training", "held_back"):
        (run.folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    usual = {"devices": 0, "checkpoint_seconds": 1e6, "keep_checkpoints": 1}
    fit(runs.WorkerConfig(run=run.name, **usual | order))
    return runs.checkpoint(run.folder, 3), runs.curve(run.folder)


async def chances(engine, scale):
    body = {"prompt": PROMPT, "n_predict": 1, "n_probs": 20, "temperature": 0}
    body |= {
        "lora": [{"id": 0, "scale": scale}],
        "cache_prompt": False,
        "grammar": "root ::= [a-z]",
    }
    [first] = (await engine._process.post("/completion", body))["completion_probabilities"]
    return {each["id"]: each["logprob"] for each in first["top_logprobs"]}


async def compare(model, folder, file, adapter, running):
    import torch
    from peft import PeftModel

    shape = architectures.read(folder)
    counted = sum(each.rows * each.columns * n for each, n in shape.matrices().items())
    counted += shape.embeddings + shape.expert_weights
    assert counted == pytest.approx(model.num_parameters(), rel=0.02)
    lora.to_gguf(adapter, shape, converted := adapter / "adapter.gguf")
    with torch.no_grad():
        plain = model(torch.tensor([PROMPT])).logits[0, -1].log_softmax(0)
        tuned = PeftModel.from_pretrained(model, adapter)(torch.tensor([PROMPT]))
    expected = {0: plain, 1: tuned.logits[0, -1].log_softmax(0)}
    assert (expected[0] - expected[1]).abs().max() > 1
    async with running(file, window=1024, adapters=[converted]) as engine:
        for scale, wanted in expected.items():
            found = await chances(engine, scale)
            assert list(found.values()) == pytest.approx(wanted[list(found)].tolist(), abs=0.02)


async def test_llama_and_qwen3_next(tmp_path, running, monkeypatch):
    """One test, since importing the libraries takes most of its time."""
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    model = random_model(folder := tmp_path / "llama", "llama", num_hidden_layers=2)
    file = await library().obtain(names.parse(f"{folder}:F16"))
    modules = lora.mappable(architectures.read(folder).modules(), file)
    adapter, shared = trained(folder, modules, False, row=100, recompute=False)
    _, apart = trained(folder, modules, False, row=0, recompute=True)
    assert len(modules) == 7 and shared.loss == pytest.approx(apart.loss, rel=1e-3)
    assert shared.held_back[0] == pytest.approx(loss_by_transformers(model), rel=1e-4)
    await compare(model, folder, file, adapter, running)

    vocabulary = len(toy_gguf.TOKENS)
    model = random_model(folder := tmp_path / "next", "qwen3_next", vocab_size=vocabulary, **HYBRID)
    file = hybrid_gguf(model, tmp_path / "next.gguf")
    modules = lora.mappable(architectures.read(folder).modules(), file)
    adapter, curve = trained(folder, modules, True, row=0, recompute=True)
    assert modules == architectures.ATTENTION and curve.held_back[3] < curve.held_back[0]
    await compare(model, folder, file, adapter, running)
    check_what_stays_unquantised(folder)


def loss_by_transformers(model):
    import torch

    total = count = 0
    for start in range(6):
        ids, labels = PROMPT[start:], [IGNORED] * 3 + PROMPT[start + 3 :]
        loss = model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item()
        total, count = total + loss * (len(ids) - 3), count + len(ids) - 3
    return total / count


def check_what_stays_unquantised(folder):
    from kthulu.training.worker.model import load

    order = runs.WorkerConfig(
        run="",
        devices=0,
        row=0,
        recompute=False,
        checkpoint_seconds=1,
        keep_checkpoints=1,
    )
    [run] = (each for each in StoredRun.stored() if each.weights == str(folder))
    parts = memory.estimate(
        architectures.read(folder),
        TrainingSettings(),
        tokens=1,
        answer=1,
        recompute=False,
        on_gpu=False,
    )
    held = sum(
        each.nbytes for each in load(run, order, "cpu").parameters() if each.is_floating_point()
    )
    assert sum(n for what, n in parts.items() if "unquantised" in what) == pytest.approx(held, 0.05)
