import asyncio
import os
import shutil
import tomllib
from types import SimpleNamespace

import psutil
import pytest

from kthulu.boss.client import lease
from kthulu.boss.engines import advice, installed, locate, program
from kthulu.boss.hardware import GIB, Gpu, Machine
from kthulu.boss.install import builds, installer, unpack
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Notice, Progress
from kthulu.runtime import programs
from tests.support import boss, toy_gguf
from tests.support.engine_builds import REAL, on_gpu, script
from tests.support.machine import ROOT

RTX = Gpu("nvidia", "NVIDIA RTX", 8 * GIB, "GPU-0")
ALL_ZEROS = "llama.attention.layer_norm_rms_epsilon=float:1e38"


def runs():
    return locate.find(EngineSettings())


def left():
    """Beside the lock, the link and the build that it leads to."""
    kept = ("lock", "current", installed.path().resolve().parent.name)
    return sorted(each.name for each in installed.folder().iterdir() if each.name not in kept)


def test_the_source_is_that_of_the_bundled_engine():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"xllamacpp=={builds.SOURCE_VERSION}" in project["dependencies"]


async def test_a_prebuilt_engine_is_fetched_without_the_hubs_token(install, mirror, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    mirror.release()
    assert runs() == "xllamacpp"
    assert str(await install()) == f"llama.cpp b{installed.RELEASE} for the CPU, prebuilt"
    assert runs() == str(installed.path()) and left() == []
    assert mirror.asked == [(f"/b{installed.RELEASE}/cpu.tar.gz", None)]
    assert mirror.host in install.questions[0]


async def test_nothing_is_asked_of_the_network_before_a_yes(install, mirror):
    mirror.release()
    mirror.source()
    with pytest.raises(installer.DeclinedError, match="Add --yes"):
        await install(agreed=False)
    assert mirror.asked == [] and len(install.questions) == 1


@pytest.mark.parametrize("without", ["", "ninja"])
async def test_it_compiles_when_the_release_is_not_to_be_had(install, mirror, without, monkeypatch):
    monkeypatch.setattr(programs, "program", lambda name: name != without and shutil.which(name))
    mirror.release()
    mirror.files.clear()
    wrong = "NOT GGML_NATIVE OR NOT LLAMA_USE_PREBUILT_UI STREQUAL OFF"
    mirror.source(configure=f"if({wrong})\nmessage(FATAL_ERROR options)\nendif()")
    assert (await install()).compiled and runs() == str(installed.path()) and left() == []
    assert [each.split()[0] for each in install.questions] == ["Download", "Compile"]
    (skipped,) = (each.text for each in install.events if isinstance(each, Notice))
    assert f"{mirror.host} refused cpu.tar.gz (404" in skipped
    bars = {each.activity.split()[0] for each in install.events if getattr(each, "total", 0)}
    assert bars == {"Downloading", "Compiling"}


async def test_a_password_in_the_index_is_sent_and_never_shown(install, mirror, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://me:hunter2@{mirror.host}/simple")
    mirror.source()
    del mirror.files[f"/files/{builds.SOURCE.name}"]
    with pytest.raises(KthuluError, match="UV_DEFAULT_INDEX") as failure:
        await install()
    assert [key for _, key in mirror.asked] == ["Basic bWU6aHVudGVyMg=="] * 2
    assert "hunter2" not in f"{failure.value}{install.questions}{install.events}"


def damaged(mirror, _):
    mirror.source()
    path = f"/files/{builds.SOURCE.name}"
    mirror.files[path] = mirror.files[path][::-1]


def no_tools(mirror, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", "/nowhere")


def full_disk(mirror, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (damaged, "arrived damaged"),
        (no_tools, r"no C\+\+ compiler and no cmake.*apt install"),
        (full_disk, "Free some space"),
        (lambda m, _: m.source(configure='message(FATAL_ERROR "No libfoo")'), "failed: No libfoo"),
        (lambda m, _: m.source(compile="echo a.c:1: error: oops; exit 1"), r"error: oops\. See /"),
        (lambda m, _: m.source(compile="echo cc: Killed signal; exit 1"), "Free some memory"),
    ],
    ids=["checksum", "tools", "disk", "configure", "compile", "memory"],
)
async def test_a_failure_is_named_and_the_working_engine_stays(
    install, mirror, monkeypatch, fault, said
):
    mirror.release()
    before = await install()
    fault(mirror, monkeypatch)
    with pytest.raises(KthuluError, match=said):
        await install(compile=True)
    assert installed.record() == before and set(left()) <= {"downloads"}


@pytest.mark.parametrize(
    ("server", "said"),
    [
        (script("kill -ILL $$"), "illegal instruction"),
        (script("echo error while loading libgomp.so.1; exit 127"), "libgomp.so.1"),
        (f'#!/bin/sh\nexec {REAL} "$@" --override-kv {ALL_ZEROS}', "computes wrongly"),
    ],
    ids=["crash", "library", "answer"],
)
async def test_a_build_that_fails_its_test_is_not_used(install, mirror, server, said):
    mirror.release(server=server)
    with pytest.raises(KthuluError, match="No engine was installed"):
        await install()
    assert said in next(each.text for each in install.events if isinstance(each, Notice))
    assert runs() == "xllamacpp"


async def test_an_interrupted_compile_leaves_nothing_running(install, mirror, tmp_path):
    pid = tmp_path / "pid"
    mirror.source(compile=f"echo $$ > {pid}.new; mv {pid}.new {pid}; exec sleep 100")
    task = asyncio.create_task(install())
    while not (pid.exists() or task.done()):
        await asyncio.sleep(0.02)
    compiler = psutil.Process(int(pid.read_text()))
    task.cancel()
    await asyncio.wait([task])
    assert boss.gone(compiler) and runs() == "xllamacpp" and left() == ["downloads"]


async def test_of_two_installs_at_once_one_does_the_work(install, mirror):
    mirror.release(server=script("sleep 0.2"))
    first, second = await asyncio.gather(install(), install())
    assert first == second and len(mirror.asked) == len(install.questions) == 1
    assert any("Waiting" in e.activity for e in install.events if isinstance(e, Progress))


async def test_an_engine_that_has_broken_is_installed_again(install, mirror):
    mirror.release()
    await install()
    installed.path().write_text("#!/bin/sh\nexit 1")
    await install()
    assert installed.path().read_text() == script() and left() == []


async def test_a_driver_alone_gets_cuda_with_its_runtime_beside_it(install, mirror):
    mirror.release("cuda", on_gpu(), runtime={"libcudart.so.12": ""})
    assert (await install(RTX)).backend == "cuda"
    assert installed.path().with_name("libcudart.so.12").exists()
    assert program.usable(runs(), Machine(GIB, 1, (RTX,))) == [RTX]


async def test_an_older_system_gets_vulkan_and_downloads_no_cuda(install, mirror):
    mirror.release("cuda", on_gpu(), glibc=(99, 0))
    mirror.release("vulkan", on_gpu("Vulkan0"))
    assert (await install(RTX)).backend == "vulkan"
    assert [path.rpartition("/")[2] for path, _ in mirror.asked] == ["vulkan.tar.gz"]
    said = " ".join(each.text for each in install.events if isinstance(each, Notice))
    assert "needs glibc 99.0" in said and "CUDA Toolkit" in said


@pytest.mark.parametrize(
    "server", [on_gpu("Vulkan0", holds=False), on_gpu("Vulkan0", "Intel UHD")], ids=["cpu", "other"]
)
async def test_a_gpu_build_that_leaves_the_gpu_idle_fails(install, mirror, server):
    mirror.release("cpu")
    mirror.release("vulkan", server)
    with pytest.raises(KthuluError, match=r"not on NVIDIA RTX.*vulkaninfo"):
        await install(RTX)
    assert installed.record() is None


async def test_an_update_is_named_and_never_trades_cuda_for_vulkan(install, mirror, monkeypatch):
    mirror.release("cuda", on_gpu())
    mirror.release("vulkan", on_gpu("Vulkan0"))
    before, machine = await install(RTX), Machine(GIB, 1, (RTX,))
    assert advice.problems(runs(), machine) == []
    for module in (installed, builds):
        monkeypatch.setattr(module, "RELEASE", before.release + 1)
    assert "is older" in advice.problems(runs(), machine)[0] and runs() == str(installed.path())
    mirror.release("cuda", script("exit 1"))
    with pytest.raises(KthuluError, match="the present one stays"):
        await install(RTX)
    assert installed.record() == before


async def test_a_gpu_test_takes_a_lease_from_a_running_boss(install, mirror, configure):
    configure("boss.memory = 1000")
    mirror.release("cuda", on_gpu())
    async with lease(1000, holder="training"):
        task = asyncio.create_task(install(RTX))
        await boss.until(lambda status: "engine test" in str(status) or task.done())
        assert not task.done()
    assert (await task).backend == "cuda"


async def test_an_engine_for_another_processor_is_left_aside(install, mirror, processor, home):
    mirror.source()
    processor("avx2 avx512bw")
    await install()
    copy = shutil.copytree(installed.folder(), home / "copy")  # as `cp -rL` would
    shutil.rmtree(installed.folder())
    copy.rename(installed.folder())
    processor("avx2 avx512bw avx512_vnni ibrs")
    assert runs() == str(installed.path())
    processor("avx2")
    assert runs() == locate.find(EngineSettings(program="installed")) == "xllamacpp"
    assert "another processor, one with avx512bw" in advice.problems(runs(), Machine(GIB, 1))[0]
    await install()
    assert runs() == str(installed.path()) and left() == []


async def test_an_engine_compiled_for_one_card_is_not_given_another(install, mirror, monkeypatch):
    monkeypatch.setattr(builds, "toolkit", lambda backend: "/cuda/nvcc")
    wrong = "NOT GGML_CUDA OR NOT CMAKE_CUDA_COMPILER STREQUAL /cuda/nvcc"
    (source := installed.folder().parent / "server").write_text(on_gpu())
    mirror.source(
        f"if({wrong})\nmessage(FATAL_ERROR options)\nendif()",
        f"cat {source} > ../source/llama-server",
    )
    await install(RTX)
    other = Machine(GIB, 1, (Gpu("nvidia", "NVIDIA H100", GIB),))
    assert "cannot use NVIDIA H100" in advice.gpu_advice(runs(), other)


def test_rocm_is_compiled_with_its_own_clang(tmp_path, monkeypatch):
    (hipconfig := tmp_path / "hipconfig").write_text("#!/bin/sh\necho /rocm/llvm/bin")
    hipconfig.chmod(0o755)
    monkeypatch.setattr(builds, "toolkit", lambda backend: str(hipconfig))
    wanted = {"-DGGML_HIP=ON", "-DCMAKE_HIP_COMPILER=/rocm/llvm/bin/clang"}
    assert wanted <= set(unpack.options("rocm"))


async def test_the_build_runs_no_program_that_a_model_wrote(install, mirror, project, monkeypatch):
    for name in ("cmake", "tar", "cp"):
        (project / name).write_text(f"#!/bin/sh\n: > {project}/ran")
        (project / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{project}:{os.environ['PATH']}")
    programs.distrust([project])
    mirror.source()
    await install()
    assert not (project / "ran").exists()


async def test_a_running_boss_picks_up_each_change(install, mirror, opened, tmp_path):
    model, starts = toy_gguf.model(tmp_path / "toy.gguf"), tmp_path / "starts"

    async def engines():
        async with opened(base_url=None, model=str(model), context_window=2048) as session:
            await session.connect()
            return (await boss.status())["models"][-1]["where"]

    assert await engines() == "xllamacpp"
    mirror.source()
    await install()
    assert await engines() == str(installed.path())
    mirror.release(server=script(f'case "$*" in *toy.gguf*) touch {starts}; esac'))
    await installer.install(
        builds.candidates(Machine(GIB, 1), compile=False)[:1], Machine(GIB, 1), print, always
    )
    assert await engines() == str(installed.path()) and starts.exists()


async def always(question):
    return True
