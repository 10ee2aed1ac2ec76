"""Chooses and locates the speech models, and downloads them with the user's consent."""

import hashlib
import os
import re
import shutil
import site
from collections.abc import Collection, Sequence
from contextlib import aclosing, suppress
from ctypes import CDLL
from pathlib import Path

from msgspec import Struct

from kthulu.boss import hardware
from kthulu.boss.library import hub_config
from kthulu.boss.library.names import HUB_ID
from kthulu.config import extras
from kthulu.config.home import home
from kthulu.config.settings import VoiceSettings
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import ApprovalRequest, Ask, Emit, Progress
from kthulu.runtime import locks
from kthulu.voice.service.local import folder
from kthulu.voice.service.worker import ModelWorker

FOR_GPU = "openai/whisper-large-v3-turbo"
FOR_CPU, FOR_FEW_CORES = "openai/whisper-small", "openai/whisper-base"
VOICES = "rhasspy/piper-voices"
MIN_GPU_MEMORY, MIN_CORES = 6 * hardware.GIB, 4
_SIZES = {FOR_GPU: "1.5 GiB", FOR_CPU: "930 MiB", FOR_FEW_CORES: "280 MiB"}
_SIZES[VoiceSettings().voice] = "61 MiB"
_WHISPER_SIZE = re.compile(r"(tiny|base|small|medium|large)[\w.-]*", re.ASCII)
_VOICE = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(\w+)")
_METADATA_FILES = ("config.json", "generation_config.json", "vocabulary.json", "vocabulary.txt")


class SpeechModel:
    """A model's files are in `source`, and its `repository` is empty if it is a local one."""

    name: str
    repository = ""
    source: Path

    def has_files(self, source: Path) -> bool:
        raise NotImplementedError

    def files_to_download(self, listed: Collection[str]) -> list[str]:
        raise NotImplementedError

    @property
    def needs_download(self) -> bool:
        return not self.has_files(self.source)

    async def prepare(self, emit: Emit) -> None:
        """Make the downloaded files loadable."""

    def _from_hub(self, repository: str) -> None:
        self.repository = repository
        self.source = folder() / "models" / repository.replace("/", "--")
        if (cached := hub_config.snapshot(repository)) and self.has_files(cached):
            self.source = cached


class WhisperModel(SpeechModel):
    def __init__(self, written: str) -> None:
        self.name = f"openai/whisper-{written}" if _WHISPER_SIZE.fullmatch(written) else written
        if path := _local_path(written):
            self.source = path.parent if path.is_file() else path
            if not self.has_files(self.source):
                raise UsageError(
                    f"{self.source} is not a Whisper model, with config.json, tokenizer.json, and "
                    "model.bin or safetensors. Check voice.whisper."
                )
            files = [each for each in sorted(self.source.iterdir()) if each.is_file()]
            stamp = [(each, each.stat().st_size, each.stat().st_mtime_ns) for each in files]
            digest = hashlib.sha256(repr(stamp).encode()).hexdigest()
            cache_name = f"{self.source.name}-{digest[:12]}"
        elif HUB_ID.fullmatch(self.name):
            self._from_hub(self.name)
            cache_name = self.name.replace("/", "--")
        else:
            raise UsageError(
                f"voice.whisper is {written!r}. Name a size such as small, a hub id or a folder."
            )
        self._converted = folder() / "models" / f"{cache_name}.ct2"

    @property
    def path(self) -> Path:
        return self.source if (self.source / "model.bin").exists() else self._converted

    @property
    def needs_download(self) -> bool:
        return not (self.has_files(self.source) or self._converted.exists())

    def has_files(self, source: Path) -> bool:
        metadata = all((source / name).is_file() for name in ("config.json", "tokenizer.json"))
        weights = (source / "model.bin").is_file() or any(source.glob("*.safetensors"))
        return metadata and weights

    def files_to_download(self, listed: Collection[str]) -> list[str]:
        whole = [name for name in ("model.bin", "model.safetensors") if name in listed][:1]
        weights = whole or [n for n in listed if re.fullmatch(r"model-\d+-of-\d+\.safetensors", n)]
        if not (weights and "tokenizer.json" in listed and "config.json" in listed):
            raise UsageError(f"{self.name} is not a Whisper model. Check voice.whisper.")
        # The tokenizer comes last, so that a download that was cut off never looks whole.
        metadata = [name for name in _METADATA_FILES if name in listed]
        return [*metadata, *weights, "tokenizer.json"]

    async def prepare(self, emit: Emit) -> None:
        if self.path.exists():
            return
        emit(Progress(f"Converting {self.name}"))
        folders = {"source": str(self.source), "target": str(self.path)}
        worker = ModelWorker(f"Converting {self.source}", "convert", {}, "Check voice.whisper.")
        try:
            await worker.start({})
            await worker.call(folders)
        finally:
            await worker.stop()
        if self.repository and self.source.parent == folder() / "models":
            shutil.rmtree(self.source)


class PiperVoice(SpeechModel):
    def __init__(self, written: str) -> None:
        self.name = written
        if path := _local_path(written):
            path = next(iter(sorted(path.glob("*.onnx"))), path) if path.is_dir() else path
            self.source, self._file = path.parent, path.name.removesuffix(".json")
            if not self.has_files(self.source):
                raise UsageError(
                    f"{path} is not a Piper voice: a NAME.onnx with NAME.onnx.json beside it. "
                    "Check voice.voice."
                )
        elif parts := _VOICE.fullmatch(written):
            self._file = f"{parts[2]}/{parts[1]}/{parts[3]}/{parts[4]}/{written}.onnx"
            self._from_hub(VOICES)
        else:
            raise UsageError(
                f"voice.voice is {written!r}. Name a Piper voice such as en_GB-cori-high, or a "
                "file."
            )

    @property
    def path(self) -> Path:
        return self.source / self._file

    def has_files(self, source: Path) -> bool:
        return all((source / f"{self._file}{end}").is_file() for end in ("", ".json"))

    def files_to_download(self, listed: Collection[str]) -> list[str]:
        names = [f"{self._file}.json", self._file]
        if not all(name in listed for name in names):
            raise UsageError(f"{VOICES} has no voice {self.name}. Check voice.voice.")
        return names


class ModelChoice(Struct, frozen=True):
    whisper: WhisperModel | None
    on_gpu: bool
    voice: PiperVoice | None

    @property
    def all(self) -> list[SpeechModel]:
        return [each for each in (self.whisper, self.voice) if each]


def choose(settings: VoiceSettings, *, hear: bool = True, speak: bool = True) -> ModelChoice:
    on_gpu = hear and (settings.device == "gpu" or (settings.device == "auto" and _has_gpu()))
    for_cpu = FOR_CPU if hardware.machine().cores >= MIN_CORES else FOR_FEW_CORES
    whisper = settings.whisper or (FOR_GPU if on_gpu else for_cpu)
    with_piper = speak and not settings.server.url and extras.has("tts")
    return ModelChoice(
        WhisperModel(whisper) if hear else None,
        on_gpu,
        PiperVoice(settings.voice) if with_piper else None,
    )


async def obtain(models: Sequence[SpeechModel], emit: Emit, ask: Ask) -> None:
    """Download and convert the models, contacting the hub only after the user agrees."""
    if missing := [model.name for model in models if model.needs_download]:
        what = " and ".join(f"{n} ({_SIZES[n]})" if n in _SIZES else n for n in missing)
        if hub_config.offline():
            raise KthuluError(f"Speech needs {what}, and HF_HUB_OFFLINE is set. Unset it.")
        question = f"Download {what} from {hub_config.endpoint()}, for speech?"
        if not (await ask(ApprovalRequest(question, "download"))).allowed:
            raise KthuluError(
                f"Speech needs {what}. Agree to the download or add --yes, or name your own "
                "files under [voice]."
            )
    waiting = Progress("Waiting for another kthulu that is fetching speech models")
    try:
        async with locks.holding(folder() / "models" / "lock", lambda: emit(waiting)):
            for model in models:
                if model.needs_download:
                    await _download(model, emit)
                await model.prepare(emit)
    finally:
        emit(Progress("", finished=True))


def cublas_folder() -> Path | None:
    """Find the cuBLAS that pip installed, which the dynamic loader does not search."""
    pattern = "nvidia/cublas/lib/libcublas.so.12"
    found = (path for root in site.getsitepackages() for path in Path(root).glob(pattern))
    return next((path.parent for path in found), None)


def _has_gpu() -> bool:
    cards = [gpu for gpu in hardware.machine().gpus if gpu.maker == "nvidia"]
    if not any(gpu.memory >= MIN_GPU_MEMORY for gpu in cards):
        return False
    with suppress(OSError):
        return bool(cublas_folder() or CDLL("libcublas.so.12"))
    return False


async def _download(model: SpeechModel, emit: Emit) -> None:
    from kthulu.boss.library.hub import Hub

    async with aclosing(Hub(model.repository)) as hub:
        listed = await hub.files()
        files = [listed[name] for name in model.files_to_download(listed)]
        await hub.fetch(model.name, files, model.source, emit, copies=2)  # with the converted one


def _local_path(written: str) -> Path | None:
    """Resolve a setting that names a path, relative to config.toml, or return None."""
    path = home() / os.path.expanduser(written)
    if written.startswith(("/", ".", "~")) and not path.exists():
        raise UsageError(f"There is no model at {path}. Check the path under [voice].")
    return path if written and path.exists() else None
