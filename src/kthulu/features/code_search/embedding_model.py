"""Finds Search's embedding model, and downloads it with the user's consent."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from pathlib import Path

from kthulu.boss.library import hub_config
from kthulu.config import extras
from kthulu.config.home import home, private_folder, write_private
from kthulu.config.settings import SearchSettings
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Approval, ApprovalRequest
from kthulu.runtime import locks

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
TOKENIZER = "tokenizer.json"


class EmbeddingModel:
    def __init__(self, settings: SearchSettings) -> None:
        self._settings = settings
        self._folder = home() / "embeddings" / REPOSITORY.partition("/")[2]
        self._refusal = self._folder.with_name("declined")

    def files(self) -> tuple[Path, Path] | None:
        """Returns the weights and the tokenizer, if the model is present and can be used."""
        if not self._usable():
            return None
        own = self._settings.model and Path(self._settings.model).expanduser().absolute()
        folders = (own,) if own else (self._folder, hub_config.snapshot(REPOSITORY))
        for folder in filter(None, folders):
            weights = next((folder / name for name in WEIGHTS if (folder / name).is_file()), None)
            if weights and (folder / TOKENIZER).is_file():
                return weights, folder / TOKENIZER
        if own:
            raise UsageError(f"{own} lacks model.onnx or {TOKENIZER}. Check search.model.")
        return None

    def on_offer(self) -> bool:
        wanted = self._usable() and not hub_config.offline() and not self._refusal.exists()
        return wanted and self.files() is None

    async def agreed(self, ask: Callable[[ApprovalRequest], Awaitable[Approval]]) -> bool:
        source = hub_config.endpoint()
        question = f"Download {REPOSITORY} (23 MiB) from {source}, to search by meaning?"
        answer = await ask(ApprovalRequest(question, "download"))
        if not answer.allowed and answer.by == "user":
            write_private(self._refusal, b"")
        return answer.allowed

    async def download(self) -> None:
        from kthulu.boss.library.hub import Hub

        lock = private_folder(self._folder) / "lock"
        async with locks.holding(lock, lambda: None), aclosing(Hub(REPOSITORY)) as hub:
            listed = await hub.files()
            for name in (TOKENIZER, WEIGHTS[0]):
                if name not in listed:
                    raise KthuluError(f"{REPOSITORY} has no {name}. Set search.model to a folder.")
                await hub.download(listed[name], self._folder / name, lambda _: None)

    def _usable(self) -> bool:
        return self._settings.embeddings and extras.has("search")
