"""Exports an adapter for vLLM, llama.cpp or Ollama."""

import shlex
import shutil
from pathlib import Path

from kthulu.boss.library.vocabulary import read_json
from kthulu.protocol.errors import UsageError
from kthulu.training import lora
from kthulu.training.registry import Adapter

_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


def export(adapter: Adapter, server: str, folder: Path) -> str:
    """Writes the adapter's files, and returns the command that serves them."""
    adapter.require_intact()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not an empty folder. Name a new one.")
    folder.mkdir(parents=True, exist_ok=True)
    if server == "vllm":
        config = read_json(adapter.file.with_name(lora.CONFIG))
        for name in (lora.WEIGHTS, lora.CONFIG):
            shutil.copyfile(adapter.file.with_name(name), folder / name)
        rank = min(each for each in _VLLM_RANKS if each >= adapter.recipe.rank)
        served = ["vllm", "serve", config["base_model_name_or_path"], "--enable-lora"]
        own = ["--max-lora-rank", str(rank), "--lora-modules", f"{adapter.name}={folder}"]
        return shlex.join([*served, *own])
    file = shutil.copyfile(adapter.file, folder / adapter.file.name)
    if server == "llama.cpp":
        return shlex.join(["llama-server", "-m", adapter.base.file, "--lora", str(file)])
    (folder / "Modelfile").write_text(f'FROM "{adapter.base.file}"\nADAPTER ./{file.name}\n')
    return shlex.join(["ollama", "create", f"kthulu-{adapter.name}", "-f", f"{folder}/Modelfile"])
