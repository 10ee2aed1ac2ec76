"""Runs the llama-server in the xllamacpp wheel. It takes `LAUNCH PORT FOLDER`, or a flag."""

import os
import sys
import time

import msgspec
import xllamacpp

from kthulu.boss.engines.launch import Launch

_MAX_DEVICES = 128


def serve(launch: Launch, port: int, saved: str) -> None:
    params = xllamacpp.CommonParams()
    params.model.path, params.model_alias = launch.path, {launch.name}
    params.hostnames, params.port = ["127.0.0.1"], port
    params.api_keys = [os.environ["LLAMA_API_KEY"]]
    params.use_jinja, params.ui, params.offline = True, False, True
    params.verbosity = int(os.environ.get("LLAMA_ARG_LOG_VERBOSITY") or params.verbosity)
    params.n_ctx, params.n_parallel = launch.window * launch.slots, launch.slots
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = launch.threads
    params.n_batch, params.n_ubatch = launch.batch, launch.micro_batch
    params.n_ctx_checkpoints = launch.checkpoints
    params.cache_ram_mib, params.slot_save_path = launch.cache_mib, saved + os.sep
    params.fit_params = params.kv_unified = params.cache_idle_slots = False
    kind = xllamacpp.ggml_type[f"GGML_TYPE_{launch.settings.cache_type.upper()}"]
    params.cache_type_k = params.cache_type_v = kind
    if not launch.flash:
        params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    params.n_gpu_layers = launch.gpu_layers
    params.tensor_split = [*launch.layers, *[0] * (_MAX_DEVICES - len(launch.layers))]
    if launch.overrides:
        params.tensor_buft_overrides = launch.overrides
    if not launch.mapped:
        params.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    params.lora_adapters = [xllamacpp.CommonAdapterLoraInfo(each) for each in launch.adapters]
    params.mmproj.path, params.mmproj_use_gpu = launch.projector, not launch.projector_on_cpu
    if method := launch.speculation_method:
        kind = f"COMMON_SPECULATIVE_TYPE_{method.name.upper().replace('-', '_')}"
        params.speculative.types = [xllamacpp.common_speculative_type[kind]]
        group = getattr(params.speculative, method.group.replace("-", "_"))
        for key, size in method.sizes.items():
            setattr(group, key.replace("-", "_"), size)
    server = xllamacpp.Server(params)
    while server:  # it serves from threads of its own, for as long as it is referred to
        time.sleep(3600)


if __name__ == "__main__":
    if sys.argv[1] == "--list-devices":
        for device in xllamacpp.get_device_info():
            print(f"{device['name']}: {device['description']} ({device['memory_total'] >> 20} MiB)")
    elif sys.argv[1] == "--system-info":
        print(f"system_info: {xllamacpp.get_system_info()}")
    else:
        serve(msgspec.json.decode(sys.argv[1], type=Launch), int(sys.argv[2]), sys.argv[3])
