"""Converts Whisper from safetensors to CTranslate2 without torch, in a worker process."""

import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kthulu.boss.library.convert import as_floats, mapped
from kthulu.boss.library.vocabulary import read_json
from kthulu.voice.service.worker_process import Json, WorkerRequest, serve


class _Weights:
    """Loads weights in half precision, which the engine quantizes as it loads them."""

    def __init__(self, source: Path) -> None:
        pairs = (pair for file in sorted(source.glob("*.safetensors")) for pair in mapped(file))
        self._all = {name.removeprefix("model."): values for name, values in pairs}

    def __getitem__(self, name: str) -> NDArray[np.float16]:
        if (values := self._all.get(name)) is None:
            raise ValueError(f"it lacks the weights {name}")
        return as_floats(values).astype(np.float16)

    def norm(self, spec: Any, name: str) -> None:
        spec.gamma, spec.beta = self[f"{name}.weight"], self[f"{name}.bias"]

    def linear(self, spec: Any, *names: str) -> None:
        """Fill a linear layer by stacking the named ones, where key projections have no bias."""
        weights = [self[f"{name}.weight"] for name in names]
        biases = [
            np.zeros(len(weight), np.float16) if name.endswith("k_proj") else self[f"{name}.bias"]
            for name, weight in zip(names, weights, strict=True)
        ]
        spec.weight, spec.bias = np.concatenate(weights), np.concatenate(biases)

    def attention(self, spec: Any, name: str, *groups: str) -> None:
        self.norm(spec.layer_norm, f"{name}_layer_norm")
        for linear, group in zip(spec.linear, (*groups, "out"), strict=True):
            self.linear(linear, *(f"{name}.{part}_proj" for part in group.split()))

    def stack(self, spec: Any, side: str) -> None:
        spec.position_encodings.encodings = self[f"{side}.embed_positions.weight"]
        self.norm(spec.layer_norm, f"{side}.layer_norm")
        for number, layer in enumerate(spec.layer):
            name = f"{side}.layers.{number}"
            self.attention(layer.self_attention, f"{name}.self_attn", "q k v")
            if side == "decoder":
                self.attention(layer.attention, f"{name}.encoder_attn", "q", "k v")
            self.norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
            self.linear(layer.ffn.linear_0, f"{name}.fc1")
            self.linear(layer.ffn.linear_1, f"{name}.fc2")


def convert(job: WorkerRequest) -> tuple[Json, bytes]:
    """Convert the model in the folder `source`, creating `target` only once it is complete."""
    from ctranslate2.specs import WhisperSpec

    source, target = Path(job.request["source"]), Path(job.request["target"])
    config = read_json(source / "config.json")
    if config.get("model_type") != "whisper":
        raise ValueError("it is not a Whisper model")
    if (source / "generation_config.json").exists():
        config |= read_json(source / "generation_config.json")
    sides, sizes = ("encoder", "decoder"), ("layers", "attention_heads")
    spec = WhisperSpec(*(config[f"{side}_{size}"] for side in sides for size in sizes))
    weights = _Weights(source)
    weights.linear(spec.encoder.conv1, "encoder.conv1")
    weights.linear(spec.encoder.conv2, "encoder.conv2")
    weights.stack(spec.encoder, "encoder")
    weights.stack(spec.decoder, "decoder")
    embeddings = weights["decoder.embed_tokens.weight"]
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = embeddings

    tokenizer = read_json(source / "tokenizer.json")
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    tokens |= {each["id"]: each["content"] for each in tokenizer["added_tokens"]}
    # Older tokenizers leave out the timestamps, which come last.
    stamps = [f"<|{step * 0.02:.2f}|>" for step in range(len(embeddings) - len(tokens))]
    spec.register_vocabulary([*(tokens[number] for number in sorted(tokens)), *stamps])
    spec.config.suppress_ids = config.get("suppress_tokens") or []
    spec.config.suppress_ids_begin = config.get("begin_suppress_tokens") or []
    spec.config.lang_ids = sorted(config.get("lang_to_id", {}).values())
    spec.config.alignment_heads = config.get("alignment_heads", [])
    spec.register_file(str(source / "tokenizer.json"))
    spec.validate()
    spec.optimize()

    partial = target.with_name(f"{target.name}.part")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    spec.save(str(partial))
    partial.rename(target)
    return {}, b""


if __name__ == "__main__":
    sys.modules["torch"] = None  # type: ignore[assignment]  # else it is imported, for nothing
    serve(lambda _: convert)
