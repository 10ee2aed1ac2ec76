"""The real engine that all agents share: llama.cpp's server, as Kthulu's own is built.

Run as a program, it serves.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener
from urllib.request import Request as Post

from .server import MODEL, WINDOW, Json, Request

TEMPLATE = "trl/chat_templates/qwen3_coder_next.jinja"
TINY_WINDOW = 256
_open = build_opener(ProxyHandler({})).open


class EngineError(Exception):
    pass


def stretched(model: Path) -> Path:
    """A copy that claims the whole window. Its words get worse; its speed stays as it is."""
    import gguf

    copy = Path(tempfile.mkdtemp()) / model.name
    copy.write_bytes(model.read_bytes())
    reader = gguf.GGUFReader(copy, "r+")
    field = reader.fields["llama.context_length"]
    field.parts[field.data[0]][0] = WINDOW
    reader.data.flush()
    return copy


def is_up(url: str, route: str = "/health") -> bool:
    with suppress(OSError), _open(url + route):
        return True
    return False


def post(url: str, body: Json, headers: dict[str, str] | None = None) -> Json:
    headers = {"Content-Type": "application/json", **(headers or {})}
    try:
        with _open(Post(url, json.dumps(body).encode(), headers)) as response:
            return json.load(response)
    except HTTPError as error:
        raise EngineError(f"The engine refused {url}: {error.read().decode()}") from None
    except OSError as error:
        raise EngineError(f"The engine did not answer {url}: {error}") from None


class Engine:
    def __init__(self, port: int, prompts: Path) -> None:
        self._url, self._prompts = f"http://127.0.0.1:{port}", prompts

    def first_token(self, request: Request) -> None:
        """Returns when the engine has read the request and written one token."""
        limits = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        body = request.body | dict.fromkeys(limits, 1) | {"stream": False}
        post(self._url + request.route, {k: v for k, v in body.items() if k != "stream_options"})

    def tokens(self, request: Request) -> list[int]:
        body = {"content": self.prompt(request), "add_special": True}
        return post(f"{self._url}/tokenize", body)["tokens"]

    def prompt(self, request: Request) -> str:
        """The prompt as the engine renders it. It logs that even when it has no room to read it."""
        try:
            self.first_token(request)
        except EngineError as error:
            if "exceed_context_size_error" not in str(error):
                raise
        (logged,) = self._prompts.iterdir()
        text = logged.read_bytes().decode()
        logged.unlink()
        return text


@contextmanager
def running(model: Path, window: int = WINDOW) -> Iterator[Engine]:
    """Loaded, with nothing cached."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    folder = Path(tempfile.mkdtemp())
    (prompts := folder / "prompts").mkdir()
    command = [sys.executable, "-m", __name__, model, str(window), str(port), prompts]
    variables = os.environ | {"OMP_WAIT_POLICY": "PASSIVE"}
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
    try:
        engine = Engine(port, prompts)
        while not is_up(f"http://127.0.0.1:{port}"):
            if process.poll() is not None:
                raise EngineError(f"The engine ended:\n{(folder / 'log').read_text()[-2000:]}")
            time.sleep(0.05)
        yield engine
    finally:
        process.kill()
        process.wait()


def serve(model: str, window: str, port: str, prompts: str) -> None:
    """With one slot, and llama.cpp's defaults for the rest: a prompt cache, flash attention."""
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path, params.model_alias = model, {MODEL}
    params.hostnames, params.port = ["127.0.0.1"], int(port)
    params.n_ctx, params.n_parallel = int(window), 1
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = len(os.sched_getaffinity(0))
    params.chat_template = Path(metadata.distribution("trl").locate_file(TEMPLATE)).read_text()
    params.use_jinja, params.ui, params.offline, params.fit_params = True, False, True, False
    params.path_prompts_log_dir = prompts
    server = xllamacpp.Server(params)
    while server:
        time.sleep(3600)


if __name__ == "__main__":
    serve(*sys.argv[1:])
