"""Serves requests inside a model's worker process.

Each request and reply is a line of JSON with an `id`, then `size` bytes. A request with `cancel`
ends the one with its id.
"""

import json
import os
import resource
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

Json = dict[str, Any]


class WorkerRequest:
    def __init__(self, request: Json, data: bytes) -> None:
        self.request, self.data = request, data
        self.cancelled = False
        self.on_cancel: Callable[[], object] = lambda: None


Handler = Callable[[WorkerRequest], tuple[Json, bytes]]


def pack(head: Json, data: bytes = b"") -> bytes:
    return json.dumps(head | {"size": len(data)}).encode() + b"\n" + data


def serve(load: Callable[[Json], Handler]) -> NoReturn:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the user's voice
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # for libraries that print
    try:
        handle = load(json.loads(sys.argv[1]))
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or type(error).__name__)
    jobs: dict[int, WorkerRequest] = {}
    writing = threading.Lock()

    def work(job: WorkerRequest) -> None:
        try:
            reply, data = handle(job)
        except Exception as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            reply, data = {"error": cause or type(error).__name__}, b""
        del jobs[job.request["id"]]
        with writing:
            output.write(pack(reply | {"id": job.request["id"]}, data))
            output.flush()

    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "cancel" not in request:
            job = jobs[request["id"]] = WorkerRequest(
                request, sys.stdin.buffer.read(request["size"])
            )
            threading.Thread(target=work, args=[job]).start()
        elif unwanted := jobs.get(request["id"]):
            unwanted.cancelled = True
            unwanted.on_cancel()
    os._exit(0)
