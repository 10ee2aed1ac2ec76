import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kthulu.boss.engines import estimate, manager
from kthulu.boss.engines.fit import fit
from kthulu.boss.engines.header import Header
from kthulu.boss.engines.launch import HOST, MIB, Launch, MemoryBudget, ModelSpec
from kthulu.boss.engines.shape import shape_of, shaped
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import DoesNotFitError, UsageError
from tests.support import toy_gguf


def described(layers, layer_mib, expert_mib=0, recurrent=lambda number: False, **facts):
    facts = {key.replace("__", "."): value for key, value in facts.items()}
    common = {"general.architecture": "any", "block_count": layers, "context_length": 262_144}
    common |= {"embedding_length": 2048, "attention.head_count": 16}
    common |= {"tokenizer.ggml.tokens": range(150_000)}
    tensors = {"token_embd.weight": 170 * MIB, "output.weight": 240 * MIB}
    for number in range(layers):
        name = "ssm_out" if recurrent(number) else "attn_output"
        tensors[f"blk.{number}.{name}.weight"] = layer_mib * MIB
        tensors[f"blk.{number}.ffn_up_exps.weight"] = expert_mib * MIB
    return shaped(Header(common | facts, tensors))


SMALL = described(28, 15, attention__head_count_kv=8)
DENSE = described(64, 290, attention__head_count_kv=8)
NEXT = described(
    48,
    25,
    930,
    recurrent=lambda number: number % 4 < 3,
    attention__head_count_kv=2,
    attention__key_length=256,
    attention__value_length=256,
    ssm__conv_kernel=4,
    ssm__inner_size=4096,
    ssm__state_size=128,
    ssm__group_count=16,
)


def planned(shape, host, *gpus, window=None, **settings):
    budgets = [MemoryBudget(HOST, int(host * 1024))]
    budgets += (
        MemoryBudget(f"gpu{n}", int(gib * 1024), "nvidia", f"GPU-{n}") for n, gib in enumerate(gpus)
    )
    start = Launch(
        "m", "m", window or 0, window_requested=bool(window), settings=EngineSettings(**settings)
    )
    return fit(shape, start, budgets)


@pytest.mark.real
@pytest.mark.parametrize("kind", toy_gguf.KINDS)
async def test_the_sizes_are_those_that_llama_cpp_logs(running, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("LLAMA_ARG_LOG_VERBOSITY", "4")
    path = toy_gguf.model(tmp_path / "toy.gguf", kind, split_max_tensors=20)
    cache_type = "q8_0" if kind == "llama" else "f16"
    async with running(path, window=5000, slots=3, cache_type=cache_type) as engine:
        assert engine.measured()[HOST] <= engine.launch.memory[HOST]

    def logged(buffer):
        sizes = re.findall(rf"(?:{buffer}) buffer size = +([\d.]+)", engine.log.read_text())
        return pytest.approx(sum(map(float, sizes)), abs=0.02)

    shape = shape_of(path)
    assert shape.weights / MIB == logged("model")
    assert sum(estimate.cache(each, engine.launch) for each in shape.layers) / MIB == logged(
        "KV|RS"
    )


def test_a_hybrid_model_caches_in_its_attending_layers_only():
    launch = Launch("m", "m", 32_768)
    assert sum(estimate.cache(layer, launch) for layer in NEXT.layers) / MIB == 768 + 75.375


def test_heads_and_windows_may_differ_by_layer():
    shape = described(
        4,
        1,
        attention__head_count_kv=[2, 0, 8, 8],
        attention__sliding_window=512,
        attention__sliding_window_pattern=[False, False, True, True],
        attention__key_length_swa=64,
        attention__value_length_swa=64,
        attention__shared_kv_layers=1,
    )
    cached = [(layer.values, layer.reach) for layer in shape.layers[:-1]]
    assert cached == [(512, 0), (0, 0), (1024, 512), (0, 0)] and not shape.rewinds


def test_a_small_model_leaves_most_of_the_memory():
    on_gpu, on_cpu = planned(SMALL, 50, 24), planned(SMALL, 50)
    assert on_gpu.memory["gpu0"] < 13 * 1024 and on_gpu.window >= 32_768
    assert (on_cpu.window, on_cpu.slots) == (32_768, 1) and 0 < on_cpu.cache_mib <= 8192
    assert planned(SMALL, 2).window == 8192


def test_a_mixture_gives_up_experts_before_layers():
    small, large = planned(NEXT, 50, 24), planned(NEXT, 50, 80)
    assert small.layers == (49,) and 24 < small.cpu_experts < 36 and small.window == 131_072
    assert (small.slots, large.slots, large.cpu_experts) == (1, 4, 0)
    assert planned(NEXT, 64, 80, cpu_moe=True).cpu_experts == 48


def test_experts_in_main_memory_get_a_large_micro_batch_if_there_is_room():
    spilled, cramped = planned(NEXT, 50, 24), planned(NEXT, 50, 4.25, window=32_768)
    assert (spilled.micro_batch, spilled.batch) == (2048, 2048)
    assert cramped.layers == (49,) and cramped.micro_batch == 1024
    assert planned(NEXT, 50, 80).micro_batch == planned(DENSE, 50, 12).micro_batch == 512
    assert planned(NEXT, 64).micro_batch == planned(NEXT, 64, 0).micro_batch == 128
    assert planned(NEXT, 50, 24, micro_batch=512).cpu_experts < spilled.cpu_experts


def test_speculation_suits_the_model_unless_it_is_set():
    assert [planned(each, 64).speculation for each in (SMALL, NEXT)] == ["short", "long"]
    chosen = [planned(NEXT, 64, speculation=each).speculation for each in ("off", "short", "mtp")]
    assert chosen == ["off", "short", "long"]  # it has no draft head


def test_checkpoints_give_way_to_the_window():
    roomy, tight = planned(NEXT, 64), planned(NEXT, 47.25)
    assert roomy.window == tight.window == 32_768 and tight.checkpoints < roomy.checkpoints


@pytest.mark.real
@pytest.mark.parametrize(
    ("speculation", "method"),
    [("on", "ngram-mod"), ("short", "ngram-simple"), ("mtp", "draft-mtp")],
)
async def test_the_engine_takes_the_speculation_and_the_micro_batch(
    running, ask, tmp_path, monkeypatch, speculation, method
):
    monkeypatch.setenv("LLAMA_ARG_LOG_VERBOSITY", "4")
    path = toy_gguf.model(tmp_path / "toy.gguf", "qwen3next", draft_head=True)
    async with running(path, speculation=speculation, micro_batch=2048, save=False) as engine:
        assert (await ask(engine, "s", "u")).text
    log, shape, launch = engine.log.read_text(), shape_of(path), engine.launch
    assert re.search(r"n_ubatch += 2048", log) and f"implementation '{method}'" in log
    states = sum(estimate.cache(layer, launch) for layer in shape.layers if layer.state)
    assert float(re.findall(r"RS buffer size = +([\d.]+)", log)[0]) <= states / MIB + 0.01
    working = float(re.findall(r"compute buffer size = +([\d.]+)", log)[0])
    assert 0.5 < working * MIB / estimate.compute(shape, launch, on_host=True) <= 1


def test_a_projector_leaves_the_card_before_the_model_does(toy):
    toy_gguf.projector(toy.with_name("mmproj-F16.gguf"))
    engines = manager.EngineManager(EngineSettings())

    def projector(host, card):
        budgets = [MemoryBudget(HOST, host), MemoryBudget("gpu0", card, "nvidia", "GPU-0")]
        launch = engines.plan(ModelSpec("toy", toy), budgets)
        assert launch.layers == (3,)
        return launch.projector and ("cpu" if launch.projector_on_cpu else "gpu")

    assert [projector(2000, 2000), projector(2000, 700), projector(700, 700)] == ["gpu", "cpu", ""]


def test_a_dense_model_shortens_its_window_before_it_leaves_the_gpu():
    whole, spilled = planned(DENSE, 50, 24), planned(DENSE, 50, 12)
    assert (whole.layers, whole.window) == ((65,), 16_384)
    assert 0 < spilled.layers[0] < 65 and spilled.window <= 32_768


def test_a_second_gpu_is_used_only_when_it_is_needed():
    assert [gpu.device for gpu in planned(SMALL, 50, 24, 48).gpus] == ["gpu1"]
    split = planned(NEXT, 50, 32, 24)
    assert sum(split.layers) == 49 and len(split.gpus) == 2 and split.cpu_experts == 0


def test_apple_holds_everything_in_main_memory():
    launch = fit(NEXT, Launch("m", "m", 0), [MemoryBudget(HOST, 96_000, "apple")])
    assert launch.layers == (49,) and list(launch.memory) == [HOST] and launch.mapped


def test_what_metal_cannot_reach_stays_with_the_processor():
    launch = fit(NEXT, Launch("m", "m", 0), [MemoryBudget(HOST, 56_000, "apple", reach=40_000)])
    assert launch.layers == (49,) and 6 < launch.cpu_experts < 16 and not launch.mapped


def test_cuda_copies_weights_even_where_it_shares_main_memory():
    launch = fit(NEXT, Launch("m", "m", 0), [MemoryBudget(HOST, 96_000, "nvidia", "GPU-a")])
    assert launch.layers == (49,) and not launch.mapped


def test_a_model_is_not_spread_over_mig_instances():
    budgets = [MemoryBudget(f"gpu{n}", 40_000, "nvidia", f"MIG-{n}") for n in range(2)]
    launch = fit(NEXT, Launch("m", "m", 0), [MemoryBudget(HOST, 96_000), *budgets])
    assert len(launch.gpus) == 1 and launch.cpu_experts


def test_a_wish_is_refused_with_the_sizes():
    with pytest.raises(DoesNotFitError, match=r"131,072 tokens.*GiB of main memory, where 8.0 GiB"):
        planned(SMALL, 8, window=131_072)
    with pytest.raises(DoesNotFitError, match=r"on gpu0, where 12.0 GiB.*fewer gpu_layers"):
        planned(DENSE, 50, 12, gpu_layers=99)


@given(
    st.sampled_from([SMALL, DENSE, NEXT]),
    st.integers(0, 128),
    st.lists(st.integers(0, 80), max_size=3),
    st.none() | st.integers(1024, 200_000),
    st.none() | st.integers(1, 8),
    st.none() | st.integers(0, 49),
)
def test_a_plan_fits_and_keeps_every_wish(shape, host, gpus, window, slots, gpu_layers):
    try:
        launch = planned(shape, host, *gpus, window=window, slots=slots, gpu_layers=gpu_layers)
    except DoesNotFitError:
        assert (
            window
            or slots
            or (gpus and gpu_layers)
            or host * 1024 * MIB < 1.2 * shape.weights + 2**31
        )
        return
    budget = {HOST: host} | {f"gpu{n}": gib for n, gib in enumerate(gpus)}
    assert all(mib <= budget[device] * 1024 for device, mib in launch.memory.items())
    assert sum(launch.memory.values()) * MIB > shape.weights
    assert window in (None, launch.window) and slots in (None, launch.slots)
    if gpus and gpu_layers is not None:
        assert sum(launch.layers) == min(gpu_layers, len(shape.layers))


@pytest.mark.parametrize("kept", [0, 3, 300, -50_000])
def test_a_damaged_file_is_named(toy, kept):
    toy.write_bytes(toy.read_bytes()[:kept])
    with pytest.raises(UsageError, match=r"toy.gguf is not a GGUF model, or is damaged"):
        shape_of(toy)


def test_files_of_the_wrong_kind_are_named(toy, tmp_path):
    with pytest.raises(UsageError, match="not a LoRA adapter"):
        manager.check_adapter(toy, toy)
    with pytest.raises(UsageError, match="for a gemma3 model"):
        manager.check_adapter(toy_gguf.adapter(tmp_path / "a.gguf", kind="gemma3"), toy)
    with pytest.raises(UsageError, match="does not describe a language model"):
        shape_of(tmp_path / "a.gguf")
    with pytest.raises(UsageError, match="No such file"):
        shape_of(tmp_path / "none.gguf")


def test_a_projector_is_taken_only_when_it_is_surely_the_models(tmp_path):
    (model := tmp_path / "Seer-9B-Q4_K_M.gguf").touch()
    (tmp_path / "Seer-9B-Q8_0.gguf").touch()
    unnamed = toy_gguf.projector(tmp_path / "mmproj-F16.gguf")
    assert manager.projector_for(model, toy_gguf.WIDTH) == unnamed
    assert manager.projector_for(model, 4096) is None
    (tmp_path / "Other-Q8_0.gguf").touch()
    assert manager.projector_for(model, toy_gguf.WIDTH) is None
    named = toy_gguf.projector(tmp_path / "mmproj-seer-9b-bf16.gguf")
    assert manager.projector_for(model, toy_gguf.WIDTH) == named
