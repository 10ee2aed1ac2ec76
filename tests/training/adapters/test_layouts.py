"""The engine with a converted adapter must compute what PyTorch computes with the original."""

import json
import re
import shutil
from operator import attrgetter
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from kthulu.boss.library import convert, names
from kthulu.config.settings import TrainingSettings
from kthulu.training import architectures, base, lora, memory, runs
from kthulu.training.runs import StoredRun
from kthulu.training.supervisor import OFFLINE
from kthulu.training.tokens import IGNORED
from tests.boss.test_library import library
from tests.support import adapters, torch_models

pytestmark = pytest.mark.timeout(300)
PROMPT = [5, 80, 200, 33, 7, 150, 99, 64, 12, 240, 18, 77]
MODULES = {"llama": 7, "smollm3": 7, "qwen3_5": 10, "qwen3_5_moe": 7, "qwen3_next": 6}
MODULES |= {"qwen3_moe": 4, "gpt_oss": 4}


def trained(folder, modules, quantize, **order):
    """By the worker's own code, in this process."""
    from kthulu.training.worker.fit import fit

    recipe = {"quantize": quantize, "learning_rate": 0.02, "max_steps": 3, "rank": 4, "batch": 3}
    run = runs.StoredRun(
        name=f"{folder.name}-{len(StoredRun.stored())}",
        started=0,
        base=runs.AdapterBase("", "", ""),
        recipe=replace(adapters.RECIPE, **recipe),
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

    served = runs.AdapterBase(str(file), str(file), "")
    shape = base.architecture(served, folder)
    assert await base.weights(served, str(folder), library(), AsyncMock()) == folder
    counted = sum(each.rows * each.columns * n for each, n in shape.matrices().items())
    counted += shape.embeddings + shape.expert_weights + shape.router_weights
    assert counted == pytest.approx(model.num_parameters(), rel=0.03)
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


async def test_each_kind(tmp_path, running, monkeypatch, subtests):
    """One test, since importing the libraries takes most of its time."""
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for kind, count in MODULES.items():
        with subtests.test(kind):
            model = torch_models.write(folder := tmp_path / kind, kind)
            if kind in convert.ARCHITECTURES:
                file = await library().obtain(names.parse(f"{folder}:F16"))
            else:
                file = torch_models.as_gguf(model, kind, tmp_path / f"{kind}.gguf")
            shape = architectures.read(folder)
            modules = lora.mappable(shape.modules(), file)
            assert len(modules) == count
            adapter, curve = trained(folder, modules, True, row=0, recompute=True)
            assert curve.held_back[3] < curve.held_back[0]
            check_loading(model, folder)
            if kind == "llama":
                check_packing(model, folder, modules)
            await compare(model, folder, file, adapter, running)
            if kind == "qwen3_5":
                check_names_for_vllm(folder, file, adapter)
    with subtests.test("sinks"):
        check_sinks_over_several_blocks(tmp_path / "gpt_oss", monkeypatch)


def check_names_for_vllm(folder, file, checkpoint):
    """vLLM loads the whole model, and applies an adapter by the names in its weights."""
    from safetensors.numpy import load_file

    adapter = adapters.registered("nested", file)
    for name in (lora.WEIGHTS, lora.CONFIG):
        shutil.copy(checkpoint / name, adapter.file.parent)
    lora.export(adapter, "vllm", folder / "out")
    exported = load_file(folder / "out" / lora.WEIGHTS)
    adapted = {re.sub(r"^base_model\.model\.|lora_[AB]\.", "", name) for name in exported}
    assert adapted and adapted <= set(load_file(folder / "model.safetensors"))


def check_packing(model, folder, modules):
    _, shared = trained(folder, modules, False, row=100, recompute=False)
    _, apart = trained(folder, modules, False, row=0, recompute=True)
    assert shared.loss == pytest.approx(apart.loss, rel=1e-3)
    assert shared.held_back[0] == pytest.approx(loss_by_transformers(model), rel=1e-4)


def loss_by_transformers(model):
    import torch

    total = count = 0
    for start in range(6):
        ids, labels = PROMPT[start:], [IGNORED] * 3 + PROMPT[start + 3 :]
        loss = model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item()
        total, count = total + loss * (len(ids) - 3), count + len(ids) - 3
    return total / count


def loaded(folder, quantize):
    from kthulu.training.worker.model import load

    run = next(each for each in StoredRun.stored() if each.weights == str(folder))
    run = replace(run, recipe=replace(run.recipe, quantize=quantize))
    usual = {"devices": 0, "checkpoint_seconds": 1, "keep_checkpoints": 1}
    return load(run, runs.WorkerConfig(run="", row=0, recompute=False, **usual), "cpu")


def check_loading(model, folder):
    """The experts are the original's within NF4's error, and the estimate counts what is held."""
    packed = loaded(folder, True)
    for path, original in model.named_parameters():
        if path.endswith(("experts.gate_up_proj", "experts.down_proj")):
            assert 0.01 < (attrgetter(path)(packed) - original).norm() / original.norm() < 0.15
    shape, sizes = architectures.read(folder), {"tokens": 1, "answer": 1}
    parts = memory.estimate(shape, TrainingSettings(), recompute=True, on_gpu=False, **sizes)
    held = {"4-bit weights": 0, "4-bit experts": 0, "embeddings, which stay unquantised": 0}
    linear, experts, embeddings = held
    for name, each in packed.state_dict().items():
        if name.endswith(("_proj", "_proj.absmax", "_proj.nested_absmax")):
            held[experts] += each.nbytes
        elif name.endswith(
            ("embed_tokens.weight", "lm_head.weight", "gate.weight", "router.weight")
        ):
            held[embeddings] += each.nbytes * (
                name != "lm_head.weight" or not shape.tie_word_embeddings
            )
        elif "_proj" in name and name.endswith((".weight", ".weight.absmax")):
            held[linear] += each.nbytes
    assert {what: parts.get(what, 0) for what in held} == pytest.approx(held, rel=0.01)


def check_sinks_over_several_blocks(folder, monkeypatch):
    """States and gradients are those of transformers' own attention."""
    import torch

    monkeypatch.setattr("kthulu.training.worker.attention.BLOCK", 5)
    model, found = loaded(folder, False), []
    for attention in ("with_sinks", "eager"):
        assert attention == "eager" or model.config._attn_implementation == attention
        model.config._attn_implementation = attention
        logits = model(torch.tensor([PROMPT]), answers=torch.arange(len(PROMPT))).logits
        [gradient] = torch.autograd.grad(logits.square().mean(), model.model.embed_tokens.weight)
        found.append((logits, gradient))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
