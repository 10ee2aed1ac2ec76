"""All that comes before torch is loaded: examples, weights and the memory estimate."""

import json
import re
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

from kthulu.boss import catalogue, hardware
from kthulu.boss.library import names
from kthulu.boss.wire import DeviceStatus
from kthulu.cli.train import command
from kthulu.config.settings import Settings, TrainingSettings
from kthulu.protocol.errors import KthuluError
from kthulu.training import architectures, base, cards, dataset, memory
from kthulu.training.architectures import Architecture
from kthulu.training.runs import AdapterBase
from tests.boss.test_library import files_of, library
from tests.support import adapters, tiny_model, toy_gguf

NEXT, CODER = (cards.SHAPES[f"Qwen/Qwen3-Coder-{name}"] for name in ("Next", "30B-A3B-Instruct"))
SMALL = Architecture(
    model_type="llama",
    vocab_size=49_152,
    hidden_size=960,
    intermediate_size=2560,
    num_hidden_layers=32,
    num_attention_heads=15,
)


def arranged(model, gib, tokens=200, **settings):
    devices = [
        DeviceStatus(
            id=id, name=id, total_mib=int(size * 1024), leased_mib=0, strangers_mib=0, free_mib=0
        )
        for id, size in gib.items()
    ]
    lengths, own = [(tokens, 20)] * 20, TrainingSettings(**settings)
    return memory.plan(model, own, devices, lengths=lengths, can_use_gpu=True)


def test_experts_are_counted_and_may_need_several_cards():
    gpus = {f"gpu{n}": 24 for n in range(3)} | {"cpu": 500}
    with pytest.raises(
        KthuluError, match=r"has 24.0 GiB.* 37.1 GiB of 4-bit experts.*several GPUs"
    ):
        arranged(NEXT, gpus, 8000)
    spread = arranged(NEXT, gpus, 8000, devices=("gpu0", "gpu1", "GPU2"))
    assert 16 << 10 < spread.mib < 24 << 10 and spread.recompute and not spread.row
    with pytest.raises(KthuluError, match="on each of gpu0, gpu1, gpu2"):
        arranged(NEXT, gpus, 8000, processes=3)
    with pytest.raises(KthuluError, match="Choose from q_proj, k_proj, v_proj, o_proj, in_proj"):
        arranged(NEXT, gpus, modules=("up_proj",))


def test_a_30b_mixture_fits_24_gib_at_the_length_that_is_advised():
    card = {"gpu0": 24, "cpu": 64}
    # Without recomputing, every layer would keep its experts unpacked.
    assert arranged(CODER, card, 50).recompute
    with pytest.raises(KthuluError, match=r"Lower training\.max_tokens to") as refused:
        arranged(CODER, card, 16_000)
    advised = int(re.findall(r"\d+", str(refused.value))[-1])
    assert advised > 4000 and arranged(CODER, card, advised).mib <= 24 << 10


def test_each_catalogue_model_has_its_own_sizes():
    billions = [79.7, 34.7, 30.5, 20.9, 8.95, 4.2, 3.08, 1.71]
    for entry, published in zip(catalogue.ENTRIES, billions, strict=True):
        own = cards.SHAPES[cards.ORIGINALS[entry.name.partition(":")[0].lower()]]
        linear = sum(each.rows * each.columns * n for each, n in own.matrices().items())
        total = linear + own.embeddings + own.expert_weights
        assert total / 1e9 == pytest.approx(published, rel=0.005)
        layout = entry.layout
        assert (own.num_hidden_layers, own.hidden_size) == (layout.layers, layout.width)
        assert (own.vocab_size, own.is_hybrid) == (layout.vocabulary, layout.hybrid)


def test_status_and_the_manual_say_which_model_trains_on_which_card(monkeypatch):
    gpus = tuple(hardware.Gpu("nvidia", "card", gib << 30) for gib in (8, 24))
    monkeypatch.setattr(hardware, "machine", lambda: hardware.Machine(64 << 30, 8, gpus))
    said = CliRunner().invoke(command, ["status"]).output.splitlines()
    manual = (Path(__file__).parents[3] / "docs/reference/training.md").read_text()
    assert said[-9].endswith("80 GB  this GPU")
    for *row, here in (line.split() for line in said[-8:]):
        assert f"| {' | '.join(row)} |" in manual and here == row[4]
    listed = json.loads(CliRunner().invoke(command, ["status", "--json"]).output)
    assert listed["runs"] == [] and listed["models"][2]["tokens"]["24 GB"] >= 4000


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"model_type": "gemma3"}, "gemma3 model cannot be trained"),
        ({"quantization_config": {"quant_method": "mxfp4"}}, "quantised already"),
        ({"model_type": "gpt_oss", "quantization_config": {"quant_method": "awq"}}, "already"),
        ({"model_type": "qwen3_5", "text_config": [1]}, "Get the file again"),
        ({"model_type": "qwen3_5", "text_config": {"hidden_size": "a"}}, "hidden_size"),
    ],
)
def test_an_unusable_configuration_is_refused(tmp_path, changes, why):
    with pytest.raises(KthuluError, match=why):
        architectures.read(tiny_model.write(tmp_path / "tiny", **changes))


async def test_gpt_oss_is_trained_from_its_makers_weights(hub, tmp_path):
    hub.repositories["openai/gpt-oss-20b"] = files_of(tiny_model.write(tmp_path / "tiny"))
    file = toy_gguf.model(tmp_path / "gpt-oss-20b-mxfp4.gguf", "gpt-oss")

    async def found(folder):
        raise KthuluError("found")

    with pytest.raises(KthuluError, match=r"^found$"):
        model = AdapterBase("ggml-org/gpt-oss-20b-GGUF:MXFP4", str(file), "")
        await base.weights(model, "", library(), found)


def test_speed_is_given_up_only_as_memory_runs_short():
    ample, short, shorter = (arranged(SMALL, {"cpu": gib}) for gib in (16, 3, 1.7))
    assert (ample.row, short.row, shorter.row) == (1024, 0, 0)
    assert (ample.recompute, short.recompute, shorter.recompute) == (False, False, True)
    with pytest.raises(KthuluError, match=r"Lower training\.max_tokens"):
        arranged(SMALL, {"cpu": 2}, 8000)
    assert arranged(SMALL, {"cpu": 2}, 8000, memory="1G").mib == 1024
    with pytest.raises(KthuluError, match=r"training\.devices must be cpu"):
        arranged(SMALL, {"cpu": 2}, devices=("gpu0",))


def test_files_read_alike_however_they_were_saved(tmp_path):
    clean = adapters.write_examples(tmp_path / "a.jsonl", [("é", "b"), ("c", "d")])
    text, digest = clean.read_text(), dataset.gather(Settings(), [clean]).digest
    for data in (
        b"\xef\xbb\xbf" + text.replace("\n", "\r\n\r\n").encode(),
        text.encode("utf-16"),
        text.replace('"user"', '"User"').rstrip().encode(),
        text.replace('"user"', '"user", "weight": null, "tool_calls": null').encode(),
    ):
        clean.write_bytes(data)
        assert dataset.gather(Settings(), [clean]).digest == digest


def test_whole_numbers_may_have_a_point(tmp_path):
    answer = '{"role": "assistant", "content": "ab", "weight": 1.0, "prefilled": 1.0}'
    (file := tmp_path / "a.jsonl").write_text(f'{{"messages": [{{"role": "user"}}, {answer}]}}')
    said = dataset.gather(Settings(), [file]).all[0].messages[1]
    assert said["content"][said["prefilled"] :] == "b"


async def test_a_model_on_a_server_is_refused_with_the_way_round():
    with pytest.raises(KthuluError, match="through its server"):
        await base.served(Settings(base_url="http://server.invalid", model="qwen3"), library())


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("[1]", "got `array`"),
        ('{"messages": [{"role": "human"}, {"role": "assistant"}]}', "'human' is none of"),
        ('{"messages": [{"role": "user"}, {"role": "assistant", "content": 5}]}', "content"),
        ('{"messages": [{"role": "user"}, {"role": "assistant", "weight": 0}]}', "no assistant"),
        ('{"messages": [{"role": "user"}, {"role": "assistant", "tool_calls": [{}]}]}', "function"),
        ('{"messages": [{"role": "user"}, {"role": "assistant"}], "version": 2}', "newer Kthulu"),
        ('{"messages": [{"deep": ' + "[" * 100_000, "recursion"),
    ],
    ids=range(7),
)
def test_a_bad_line_is_named(tmp_path, line, why):
    (file := tmp_path / "a.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(KthuluError, match=f"line 2: .*{why}"):
        dataset.gather(Settings(), [file])


async def test_no_task_is_on_both_sides_and_long_answers_are_counted(tmp_path):
    folder = tiny_model.write(tmp_path / "tiny")
    encoder = base.encoder(await library().obtain(names.parse(str(folder))), folder)
    pairs = [(f"{task:02}", said) for task in range(30) for said in ("a", "b", "c" * 40)]
    file = adapters.write_examples(tmp_path / "a.jsonl", pairs)
    found = dataset.encode(dataset.gather(Settings(), [file]).all, encoder, 30)
    trained, held = (
        {tuple(s.input_ids[:3]) for s in side} for side in msgspec.structs.astuple(found)[:2]
    )
    assert held and len(trained) + len(held) == 30 == len(trained | held)
    assert found.dropped == {"answers that end beyond 30 tokens": 30}


async def test_weights_come_only_with_consent_and_once_they_can_be_used(hub, tmp_path):
    folder = tiny_model.write(tmp_path / "tiny")
    hub.repositories["o/m"] = files_of(folder)
    model = AdapterBase("o/m-GGUF:Q8_0", str(await library().obtain(names.parse(str(folder)))), "")

    async def suits(folder):
        assert (folder / "tokenizer.json").exists()

    async def too_large(folder):
        raise KthuluError("too large")

    with pytest.raises(KthuluError, match="--yes"):
        await base.weights(model, "", library(allowed=False), suits)
    assert hub.asked == []
    with pytest.raises(KthuluError, match="too large"):
        await base.weights(model, "", library(), too_large)
    assert not any("safetensors" in path for path, _ in hub.asked)
    fetched = await base.weights(model, "", library(), suits)
    assert files_of(fetched) == files_of(folder)
    assert await base.weights(model, "", library(allowed=False), suits) == fetched


async def test_the_weights_of_another_model_are_refused(tmp_path):
    folder, other = (tiny_model.write(tmp_path / name) for name in ("tiny", "other"))
    file = await library().obtain(names.parse(str(folder)))
    model = AdapterBase(str(file), str(file), "")

    async def suits(folder):
        base.architecture(model, folder)

    with pytest.raises(KthuluError, match="--weights"):
        await base.weights(model, "", library(), suits)
    assert await base.weights(model, str(other), library(), suits) == other
    data = bytearray((other / "model.safetensors").read_bytes())
    size = int.from_bytes(data[:8], "little")
    start = 8 + size + json.loads(data[8 : 8 + size])["model.norm.weight"]["data_offsets"][0]
    data[start : start + 2] = b"\0\x40"
    (other / "model.safetensors").write_bytes(data)
    with pytest.raises(KthuluError, match="was not made from"):
        await base.weights(model, str(other), library(), suits)
    deeper = tiny_model.write(tmp_path / "deeper", num_hidden_layers=2)
    with pytest.raises(KthuluError, match="another kind or size"):
        await base.weights(model, str(deeper), library(), suits)
