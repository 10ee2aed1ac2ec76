"""Fetches the peers and the models. This alone has the network, and it starts no peer."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from .agents import CACHE, Agent, Kthulu

MODELS = CACHE / "home/models"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_0"


def install(agent: Agent) -> None:
    """Without npm's install scripts, since opencode's starts it."""
    if not agent.package or (done := agent.folder / "installed").exists():
        return
    print(f"Installing {agent.package}", file=sys.stderr)
    if "==" in agent.package:
        _run(sys.executable, "-m", "venv", agent.folder)
        _run(agent.folder / "bin/pip", "install", "--quiet", agent.package)
    else:
        _run("npm", "install", "--ignore-scripts", "--prefix", agent.folder, agent.package)
    done.touch()


def finish(agent: Agent, variables: dict[str, str]) -> None:
    """In the namespace: the install script, which picks the build for this processor."""
    script = agent.folder / "node_modules/opencode-ai/postinstall.mjs"
    if script.exists():
        _run("node", script, env=variables)


def pull(name: str) -> None:
    if not gguf(name).exists():
        print(f"Fetching {name}", file=sys.stderr)
        pulling = [Kthulu.program, "models", "pull", "--yes", name]
        _run("env", f"KTHULU_HOME={MODELS.parent}", *pulling)


def gguf(name: str) -> Path:
    """The tests' copy of a model, which was converted from a folder, does as well."""
    source, _, quant = name.lower().partition(":")
    converted = MODELS.glob(f"{source.rpartition('/')[2]}-*--{quant}/model.gguf")
    return next(converted, MODELS / f"{source.replace('/', '--')}--{quant}" / "model.gguf")


def prepare_kthulu() -> None:
    """As pip leaves it, with every extra and its bytecode."""
    wanted = [Requirement(each) for each in metadata.requires("kthulu") or ()]
    for each in wanted:
        is_wanted = each.marker and each.marker.evaluate({"extra": "all"})
        if is_wanted and not any(metadata.distributions(name=each.name)):
            sys.exit(f"An extra lacks {each.name}. Run scripts/setup dev.")
    _run(sys.executable, "-m", "compileall", "-q", "-x", "/suite/", CACHE.parent / "src")


def _run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    try:
        done = subprocess.run(command, env=env, capture_output=True, text=True)
    except FileNotFoundError:
        sys.exit(f"{command[0]} is not installed. Install it, and run this again.")
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{(done.stdout + done.stderr)[-2000:]}")
