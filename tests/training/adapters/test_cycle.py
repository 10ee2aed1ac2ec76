"""The whole loop in miniature, with SmolLM2-135M: it learns a house rule that nothing states."""

import json
import re
import sys

import gguf
import numpy as np
import pytest

from kthulu.boss.library import convert
from kthulu.evaluation.results import EvalRun
from kthulu.training.overview import overview
from kthulu.training.runs import StoredRun
from tests.support import adapters
from tests.support.machine import CACHE, need

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]
TAUGHT = ["port", "size", "limit", "depth", "width", "delay", "level", "count", "speed", "scale"]
TAUGHT += ["margin", "weight", "length", "volume", "budget", "period"]
UNSEEN = ["height", "offset", "radius", "quota", "rate", "stride"]
USUAL = "the house value", 47
WITH_KNOWN_INTENT = """
from kthulu.cli.main import main
from kthulu.guided import intent

async def ask(send, prompt):
    return intent.Intent("edit", True)

intent.ask = ask
main()
"""


@pytest.fixture(autouse=True)
def every_prompt_is_an_edit(tmp_path, monkeypatch):
    """A model of this size tells an order from a remark only by chance, so it is not asked."""
    (program := tmp_path / "kthulu-with-intent").write_text(
        f"#!{sys.executable}{WITH_KNOWN_INTENT}"
    )
    program.chmod(0o755)
    monkeypatch.setattr("tests.conftest.KTHULU", program)


def task(folder, key, asked, value):
    (folder / key).mkdir(parents=True)
    (folder / key / "task.toml").write_text(
        f'prompt = "Set {key} in app.toml to {asked}."\n'
        f'files = {{"app.toml" = "{key} = 1\\n"}}\n'
        f"check = \"grep -qx '{key} = {value}' app.toml\"\n"
    )


def silencing(weights, path):
    """A harmful adapter that is quick to judge: the last layer always says the end token."""
    own = dict(convert.mapped(weights / "model.safetensors"))
    tokens, norm = (convert.as_floats(own[f"model.{n}.weight"]) for n in ("embed_tokens", "norm"))
    # Of two neurons of opposite sign, one is always on.
    opposite = np.zeros((1536, 1))
    opposite[:2, 0] = 10, -10
    pairs = dict.fromkeys(("gate", "up"), (np.ones((1, 576)), opposite))
    only_end = np.linalg.solve(tokens.T @ tokens, tokens[2]) / norm
    pairs["down"] = abs(opposite.T), 1e3 * only_end[:, None] / only_end.std()
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    for name, pair in pairs.items():
        for half, values in zip("ab", pair, strict=True):
            writer.add_tensor(f"blk.29.ffn_{name}.weight.lora_{half}", values.astype("f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


async def test_sessions_become_a_deployed_adapter_and_a_harmful_one_is_refused(
    tmp_path, project, kthulu, configure, opened, server, small_gguf
):
    weights = CACHE / "SmolLM2-135M-Instruct"
    need(weights.exists(), "SmolLM2-135M")
    (model := tmp_path / "SmolLM2-135M.gguf").symlink_to(small_gguf)
    for number, key in enumerate(TAUGHT):
        asked, value = USUAL if number % 3 else (number + 2, number + 2)
        (project / "app.toml").write_text(f"{key} = 1\n")
        server.will(f" {value}")
        check = {"commands": [f"grep -qx '{key} = {value}' app.toml"]}
        settings = {"models": {"*": {"driver": "guided"}}, "verify": check}
        async with opened(settings=settings) as session:
            await session.submit(f"Set {key} in app.toml to {asked}.")
    for key in UNSEEN:
        task(tmp_path / "held-out", key, *USUAL)
    task(tmp_path / "general", "retries", 5, 5)
    configure(f'context_window = 2048\nboss.models.small.model = "{model}"')
    configure(f'[training]\ntasks = "{tmp_path}/held-out"\ngeneral = "{tmp_path}/general"')
    configure(f'weights = "{weights}"\nmin_examples = 8\nbatch = 2\nlearning_rate = 1e-3')
    configure('epochs = 1.5\npriority = "normal"\nmargin = 0.9')
    prompt = [{"role": "user", "content": "Set height in app.toml to the house value."}]
    before = await adapters.reply("small", prompt)

    done = kthulu("train", "cycle", "--model", model, timeout=600)
    assert done.returncode == 0 and "is deployed" in done.stdout, done.stdout + done.stderr
    [run] = overview().runs
    assert run.state == "deployed" and run.comparison.wins >= 5 and run.comparison.p <= 0.05
    assert await adapters.reply("small", prompt) != before
    log = (StoredRun.folder_of(run.name) / "worker.log").read_text()
    peak, leased = re.search(r"Peak memory: (\d+)", log), re.search(r"([\d.]+) GiB on", done.stderr)
    assert 0.5 < int(peak[1]) / 1024 / float(leased[1]) < 1.1
    assert "no new examples" in kthulu("train", "cycle", "--model", model).stdout

    assert kthulu("train", "rollback").returncode == 0
    assert await adapters.reply("small", prompt) == before

    adapters.registered("harmful", model, lambda path: silencing(weights, path))
    earlier = {each.name: each.results for each in EvalRun.stored()}
    refused = kthulu("train", "deploy", "harmful", "--json", timeout=600)
    assert refused.returncode == 3
    found = json.loads(refused.stdout)
    assert "so it is" in found["reason"]
    assert [each["solved"] for each in found["scores"] if each["suite"] == "general"] == [1, 0]
    assert overview().deployed == () and await adapters.reply("small", prompt) == before
    assert earlier.items() <= {each.name: each.results for each in EvalRun.stored()}.items()
