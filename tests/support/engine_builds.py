"""Stand-ins for llama.cpp's releases and its source, served on loopback.

Their llama-server is a script around a real one, so the install's own test really runs a model.
"""

import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kthulu.boss import hardware
from kthulu.boss.engines import installed
from kthulu.boss.install import builds
from tests.support.machine import CACHE, need

REAL = CACHE / "llama.cpp/bin/llama-server"
PROJECT = """\
cmake_minimum_required(VERSION 3.14)
project(stand_in NONE)
{configure}
add_custom_target(llama-server COMMAND sh ${{CMAKE_SOURCE_DIR}}/compile.sh COMMAND mkdir -p bin
    COMMAND cp ${{CMAKE_SOURCE_DIR}}/llama-server bin COMMENT Building)
add_custom_target(everything-else ALL COMMAND false)
"""


def script(before=""):
    return f'#!/bin/sh\n{before}\nexec {REAL} "$@"\n'


def on_gpu(device="CUDA0", name="NVIDIA RTX", holds=True):
    """A build that lists that GPU, and logs that it put the model there if it `holds`."""
    listing = f'[ "$1" = --list-devices ] && echo "  {device}: {name}" && exit'
    return script(listing + f'\necho "load_tensors: {device} model buffer size = 1 MiB"' * holds)


def packed(top, files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size, entry.mode = len(text.encode()), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Authorization"]))
        if (body := self.server.files.get(self.path)) is None:
            return self.send_error(404)
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(body)

    def log_message(self, *_):
        pass


class Mirror(ThreadingHTTPServer):
    def __init__(self, monkeypatch):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.asked, self._monkeypatch = {}, [], monkeypatch
        self.host = f"127.0.0.1:{self.server_port}"

    def release(self, backend="cpu", server=None, runtime=None, glibc=()):
        archives = [self._add(f"{backend}.tar.gz", "llama", {"llama-server": server or script()})]
        archives += [self._add("cudart.tar.gz", "cudart", runtime)] if runtime else []
        builds.PREBUILT[installed.system(), backend] = glibc, tuple(archives)

    def source(self, configure="", compile=""):
        files = {"CMakeLists.txt": PROJECT.format(configure=configure), "compile.sh": compile}
        top = f"xllamacpp-{builds.SOURCE_VERSION}/thirdparty/llama.cpp"
        pin = self._add(builds.SOURCE.name, top, files | {"llama-server": script()}, "files")
        self.files["/simple/xllamacpp/"] = f'<a href="../../files/{pin.name}#sha256=0">'.encode()
        self._monkeypatch.setattr(builds, "SOURCE", pin)

    def _add(self, name, top, files, folder=f"b{installed.RELEASE}"):
        data = self.files[f"/{folder}/{name}"] = packed(top, files)
        return builds.Archive(name, len(data), hashlib.sha256(data).hexdigest())


@pytest.fixture
def mirror(monkeypatch, home):
    """The only place that an install asks. It has nothing until a test adds it."""
    need(REAL.exists(), "llama.cpp")
    server = Mirror(monkeypatch)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("KTHULU_ENGINE_MIRROR", f"http://{server.host}")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{server.host}/simple/")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(builds, "PREBUILT", {})
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def processor(monkeypatch, tmp_path):
    """Call it with the flags that the processor shall have."""

    def have(flags):
        (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: fpu smep {flags}\n")
        monkeypatch.setattr(hardware, "CPUINFO", tmp_path / "cpuinfo")

    return have
