"""Runs Whisper and voice activity detection in a worker process."""

import re
from typing import Any

import ctranslate2
import numpy as np
from faster_whisper import WhisperModel
from faster_whisper.feature_extractor import FeatureExtractor
from faster_whisper.tokenizer import Tokenizer
from faster_whisper.transcribe import get_suppressed_tokens
from faster_whisper.vad import VadOptions, get_speech_timestamps
from numpy.typing import NDArray

from kthulu.voice.service.worker_process import Json, WorkerRequest, serve

RATE, WINDOW_SECONDS = 16_000, 30
PADDING_SECONDS, MIN_WINDOW_SECONDS = 4, 8
HINT_TOKENS = 120
MAX_TOKENS_PER_SECOND = 10
"""This is twice what fast speech needs; beyond it the model is repeating itself."""
MIN_LOG_PROBABILITY = -0.8
"""A quick transcript with a lower mean log probability is redone."""


class WhisperHandler:
    def __init__(self, options: Json) -> None:
        device = "cuda" if options["gpu"] else "cpu"
        supported = ctranslate2.get_supported_compute_types(device) if options["gpu"] else ()
        self._model = WhisperModel(
            options["path"],
            device,
            compute_type="float16" if "float16" in supported else "auto",
            cpu_threads=options["threads"],
            num_workers=2,  # they share the weights; a final never queues behind a partial
            local_files_only=True,
        )
        self._features = FeatureExtractor(self._model.model.n_mels)
        self._on_gpu, self._language = options["gpu"], options["language"]
        if self._language not in ("auto", *self._model.supported_languages):
            raise ValueError(f"it does not know the language {self._language!r}, a code such as de")
        self._vad_options = VadOptions(
            min_speech_duration_ms=100, min_silence_duration_ms=200, speech_pad_ms=0
        )
        self._suppressed = self._suppressed_tokens()

    def __call__(self, job: WorkerRequest) -> tuple[Json, bytes]:
        sound = (np.frombuffer(job.data, "<i2") / 32768).astype(np.float32)
        if "hints" in job.request:
            return {"text": self._transcribe(sound, job)}, b""
        found = get_speech_timestamps(sound, self._vad_options) if len(sound) else []
        return {"spans": [(each["start"], each["end"]) for each in found]}, b""

    def _transcribe(self, sound: NDArray[np.float32], job: WorkerRequest) -> str:
        """Try a short window, which is several times as fast as the 30 s that Whisper was trained
        on; if it then repeats itself, use the whole window, and at last no hints.
        """
        seconds, hints = len(sound) / RATE, job.request["hints"]
        max_tokens = min(int(seconds * MAX_TOKENS_PER_SECOND) + 12, 224)
        window = max(int(seconds) + PADDING_SECONDS, MIN_WINDOW_SECONDS)
        if window < WINDOW_SECONDS and not self._on_gpu:
            encoded = self._encode(sound, window)
            if job.cancelled:
                return ""
            text, likelihood = self._decode(encoded, hints, max_tokens)
            if likelihood > MIN_LOG_PROBABILITY and not repeats(text, times=2):
                return text
            if job.cancelled or not job.request["final"]:
                return ""
        encoded = self._encode(sound, WINDOW_SECONDS)
        if job.cancelled:
            return ""
        text, likelihood = self._decode(encoded, hints, max_tokens)
        if likelihood == -np.inf or repeats(text, times=4):
            text, _ = self._decode(encoded, [], 224, no_repeat_ngram_size=4)
        return text

    def _encode(self, sound: NDArray[np.float32], seconds: int) -> Any:
        padded = np.pad(sound, (0, max(seconds * RATE - len(sound), 0)))[: seconds * RATE]
        return self._model.encode(self._features(padded, padding=0))

    def _decode(
        self, encoded: Any, hints: list[str], max_tokens: int, **options: int
    ) -> tuple[str, float]:
        """Return the text and its log probability, which is -inf if it hit `max_tokens`."""
        tokenizer = self._tokenizer(encoded)
        before: list[int] = []
        for hint in hints:
            if len(before) < HINT_TOKENS:
                before += tokenizer.encode(f" {hint},")[:20]
        before = [*before[:-1], *tokenizer.encode(".")] if before else []
        prompt = self._model.get_prompt(tokenizer, before, without_timestamps=True)
        (result,) = self._model.model.generate(
            encoded,
            [prompt],
            beam_size=5 if self._on_gpu else 1,
            # It writes at most half of this, and at most what the prompt leaves of it.
            max_length=min(max(2 * max_tokens, len(prompt) + max_tokens), 448),
            suppress_tokens=self._suppressed,
            return_scores=True,
            **options,
        )
        tokens = result.sequences_ids[0]
        likelihood = result.scores[0] if len(tokens) < max_tokens else -np.inf
        return tokenizer.decode(tokens).strip(), likelihood

    def _tokenizer(self, encoded: Any = None) -> Any:
        language, multilingual = self._language, self._model.model.is_multilingual
        if language == "auto":
            guess = (
                multilingual and encoded is not None and self._model.model.detect_language(encoded)
            )
            language = guess[0][0][0].strip("<|>") if guess else "en"
        return Tokenizer(self._model.hf_tokenizer, multilingual, "transcribe", language)

    def _suppressed_tokens(self) -> list[int]:
        """Return Whisper's list of symbols to avoid, less the slash. The underscore stays on it:
        once hints have shown it one, it puts them between plain words too."""
        tokenizer = self._tokenizer()
        needed = tokenizer.encode("/")
        return [each for each in get_suppressed_tokens(tokenizer, [-1]) if each not in needed]


def repeats(text: str, *, times: int) -> bool:
    """Tell whether words repeat `times` in a row, or the end repeats the beginning."""
    words = re.findall(r"\w+", text.lower())
    in_a_row = re.search(rf"\b(\w[\w ]*? )\1{{{times - 1}}}", " ".join([*words, ""]))
    again = any(words[:n] == words[-n:] for n in range(2, len(words) // 2 + 1))
    return bool(in_a_row) or (times == 2 and again)


if __name__ == "__main__":
    serve(WhisperHandler)
