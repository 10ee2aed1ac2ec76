"""The arguments that a llama.cpp runs with, and what of the machine it can use."""

import csv
import io
import os
import re
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from kthulu.boss.engines import disk_cache, installed
from kthulu.boss.engines.launch import Launch
from kthulu.boss.engines.locate import BUNDLED, is_unified
from kthulu.boss.hardware import Gpu, Machine, visibility_variables
from kthulu.boss.library import stamps
from kthulu.config.home import private_folder
from kthulu.runtime.children import python_module

PROBE_SECONDS = 20
_RUNNER = python_module("kthulu.boss.engines.runner")
_DEVICES = {
    "nvidia": r"CUDA\d*:|Vulkan\d*:.*(NVIDIA|GeForce|Quadro|Tesla)",
    "amd": r"(ROCm|HIP)\d*:|Vulkan\d*:.*(AMD|Radeon|RADV)",
    "apple": r"(Metal|MTL|Vulkan)\d*:",
}
"""These match `--list-devices`, where Vulkan lists any maker's GPUs, even integrated ones."""
_FOR_ANOTHER_SERVER = re.compile(
    r"LLAMA_ARG_(API_PREFIX|SSL_|CONNECT|AGENT|TOOLS|MCP_|(WEB)?UI_MCP|RPC|EMBEDDINGS|RERANKING"
    r"|(SPEC_DRAFT_)?HF_|DOCKER_REPO|MODEL_URL|MODELS_|MMPROJ(_URL)?$)"
)
"""These variables would move its routes, open it to others, or make it serve something else."""


def version(program: str) -> str:
    """Return a version that changes with the program, and with its LLAMA_ARG variables."""
    if program == BUNDLED:
        from importlib import metadata

        return metadata.version(BUNDLED)
    text = re.findall(r"^version:.*", _run_with(program, "--version"), re.M)
    variables = sorted(each for each in os.environ.items() if "LLAMA_ARG" in each[0])
    return stamps.digest(text, variables)


def command(launch: Launch, port: int) -> list[str]:
    """Return a server's command. Its key goes in the environment, which `ps` does not show."""
    settings, saved = launch.settings, str(private_folder(disk_cache.folder()))
    if launch.program == BUNDLED:
        return [*_RUNNER, msgspec.json.encode(launch).decode(), str(port), saved]
    known = _run_with(launch.program, "--help")
    flags: dict[str, object] = {
        "--model": launch.path,
        "--alias": launch.name,
        "--host": "127.0.0.1",
        "--port": port,
        "--parallel": launch.slots,
        "--ctx-size": launch.window * launch.slots,
        "--threads": launch.threads,
        "--batch-size": launch.batch,
        "--ubatch-size": launch.micro_batch,
        "--cache-type-k": settings.cache_type,
        "--cache-type-v": settings.cache_type,
        "--n-gpu-layers": launch.gpu_layers,
        "--tensor-split": ",".join(map(str, launch.layers)),
        "--override-tensor": launch.overrides,
        "--slot-save-path": saved,
        "--mmproj": launch.projector,
        "--jinja": None,
    }
    optional: dict[str, object] = {"--offline": None, "--fit": "off"}
    optional |= {"--no-ui" if "--no-ui " in known else "--no-webui": None}
    optional |= {"--cache-ram": launch.cache_mib, "--ctx-checkpoints": launch.checkpoints}
    optional |= {"--no-kv-unified": None, "--no-cache-idle-slots": None}
    if not launch.flash and "--flash-attn [on|off" in known:
        optional |= {"--flash-attn": "off"}
    if not launch.mapped:
        optional |= {"--load-mode": "none"} if "--load-mode" in known else {"--no-mmap": None}
    if launch.projector_on_cpu:
        optional |= {"--no-mmproj-offload": None}
    if (method := launch.speculation_method) and method.name in known:
        optional |= {"--spec-type": method.name}
        optional |= {f"--spec-{method.group}-{key}": size for key, size in method.sizes.items()}
    flags |= {flag: value for flag, value in optional.items() if flag in known}
    arguments = _invocation(launch.program)
    adapters = launch.adapters
    if re.search(r"^--lora .*comma-separated", known, re.M):  # older ones take the flag again
        csv.writer(row := io.StringIO(), lineterminator="").writerow(adapters)
        adapters = (row.getvalue(),)
    for flag, value in (*flags.items(), *(("--lora", each) for each in adapters)):
        if value != "":
            arguments += [flag] if value is None else [flag, str(value)]
    return arguments


def environment(launch: Launch) -> dict[str, str]:
    variables = _inherited()
    # Threads that spin while they wait make it several times slower on a busy machine.
    variables.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if launch.gpus or not launch.gpu_layers:  # else it was asked to use one that Kthulu cannot see
        given = ((gpu.gpu, gpu.address) for gpu in launch.gpus)
        variables |= visibility_variables(given, ("nvidia", "amd"))
    if not launch.gpu_layers:
        variables["GGML_VK_VISIBLE_DEVICES"] = ""
    return variables


def usable(program: str, machine: Machine) -> list[Gpu]:
    """Return the GPUs that the program was built for, with Metal's limit as it reports it."""
    listed = _run_with(program, "--list-devices") if machine.gpus else ""
    record = installed.record() if program == str(installed.path()) else None
    found = []
    for gpu in machine.gpus:
        line = re.search(rf"^\s*({_DEVICES[gpu.maker]}).*", listed, re.M)
        if line and (not (record and record.gpus) or gpu.name in record.gpus):
            limit = gpu.maker == "apple" and re.search(r"\((\d+) MiB", line[0])
            found.append(replace(gpu, reach=int(limit[1])) if limit else gpu)
    return found


def system_info(program: str) -> str:
    """Return llama.cpp's list of the instruction sets that it uses, if it gives one."""
    text = _run_with(program, "--system-info") if program == BUNDLED else _logged_info(program)
    return "".join(re.findall(r"system_info:.*", text)[:1])


@stamps.cached
def _logged_info(program: str) -> str:
    """Return the `system_info` line. The model is a FIFO, since a quick exit can lose the log."""
    flags = ("--verbose", "--model", "model.gguf", "--host", "server.sock")
    with suppress(OSError), tempfile.TemporaryDirectory() as folder:
        os.mkfifo(f"{folder}/model.gguf")
        with subprocess.Popen(
            [*_invocation(program), *flags],
            cwd=folder,
            env=_inherited(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            process_group=0,
        ) as server:
            stop = partial(os.killpg, server.pid, signal.SIGKILL)
            (timer := threading.Timer(PROBE_SECONDS, stop)).start()
            try:
                return next((line for line in server.stdout or () if "system_info:" in line), "")
            finally:
                timer.cancel()
                with suppress(OSError):
                    stop()
    return ""


def _inherited() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if not _FOR_ANOTHER_SERVER.match(k)}


def _invocation(program: str) -> list[str]:
    if program == BUNDLED:
        return [*_RUNNER]
    return [program, "serve"] if is_unified(program) else [program]


@stamps.cached
def _run_with(program: str, flag: str) -> str:
    arguments = [*_invocation(program), flag]
    try:  # not in the project: llama.cpp loads any backend library that lies in its working folder
        done = subprocess.run(
            arguments, input=b"", capture_output=True, timeout=60, env=_inherited(), cwd="/"
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return (done.stdout + done.stderr).decode("utf-8", "replace")
