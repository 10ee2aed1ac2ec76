"""Turns a build's archives into a folder with its llama-server, compiling it if it is source."""

import asyncio
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kthulu.boss import hardware
from kthulu.boss.engines.installed import PROGRAM, SOURCE_RELEASE
from kthulu.boss.install import builds
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Emit, Progress
from kthulu.protocol.text import one_line
from kthulu.runtime import children, processes, programs

MEMORY_PER_JOB = 3 * hardware.GIB // 2
_SWITCHES = {"cuda": "GGML_CUDA", "rocm": "GGML_HIP", "vulkan": "GGML_VULKAN"}
_OFF = (
    *("BUILD_SHARED_LIBS", "GGML_CCACHE", "LLAMA_ALL_WARNINGS", "LLAMA_OPENSSL"),
    *("LLAMA_BUILD_TESTS", "LLAMA_BUILD_EXAMPLES", "LLAMA_BUILD_APP"),
    *("LLAMA_BUILD_UI", "LLAMA_USE_PREBUILT_UI"),  # either would download
)
_STEP = re.compile(r"\[(\d+)/(\d+)\]|\[ *(\d+)%\]")
"""This matches the progress lines of ninja and of make."""
_CURES = {
    "No space left|Disk quota": "Free some space, or set KTHULU_HOME to a larger disk.",
    "Killed|out of memory|annot allocate": "Free some memory, or set CMAKE_BUILD_PARALLEL_LEVEL=1.",
}


class Unpacker:
    def __init__(self, log: Path, emit: Emit) -> None:
        self._log, self._emit = log, emit

    async def extract(self, archive: Path, target: Path, inner: str = "") -> None:
        """Extract the content of the archive's one folder, or of the folder `inner` in it."""
        target.mkdir(exist_ok=True)
        strip = f"--strip-components={inner.count('/') + 1}"
        command = ["tar", "--no-same-owner", strip, "-xzf", archive, *filter(None, [inner])]
        await self._run(f"Unpacking {archive.name}", command, target)

    async def compile(self, archive: Path, backend: str, work: Path, target: Path) -> None:
        """Build only the server, as one file, without using the network."""
        source, tree = work / "source", work / "build"
        inner = f"xllamacpp-{builds.SOURCE_VERSION}/thirdparty/llama.cpp"
        await self.extract(archive, source, inner)
        generator = "Ninja" if programs.program("ninja") else "Unix Makefiles"
        defined = await asyncio.to_thread(options, backend)
        configure = ["cmake", "-S", source, "-B", tree, "-G", generator, *defined]
        await self._run("Configuring llama.cpp", configure, work)
        build = ["cmake", "--build", tree, "--target", PROGRAM, "--parallel", _jobs()]
        await self._run("Compiling llama.cpp", build, work)
        target.mkdir()
        (tree / "bin" / PROGRAM).rename(target / PROGRAM)

    async def _run(self, activity: str, command: Sequence[object], folder: Path) -> None:
        self._emit(Progress(activity))
        variables = os.environ | {"PATH": programs.search_path(), "LC_ALL": "C"}
        # cmake asks git for a version, and KTHULU_HOME may lie in somebody's repository.
        variables |= {"GIT_CEILING_DIRECTORIES": str(folder), "NINJA_STATUS": "[%f/%t] "}
        child = await children.spawn(
            *map(str, command),
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            limit=1 << 24,
        )
        assert child.stdout is not None
        lines = []
        try:
            with self._log.open("ab", buffering=0) as log:
                async for line in child.stdout:
                    log.write(line)
                    lines.append(line.decode("utf-8", "replace").strip())
                    if step := _STEP.match(lines[-1]):
                        self._emit(Progress(activity, int(step[1] or step[3]), int(step[2] or 100)))
            await child.wait()
        finally:
            if child.returncode is None:
                await asyncio.to_thread(processes.end, "", [child.pid], 0)
                await child.communicate()
        if child.returncode:
            raise KthuluError(f"{activity} failed: {_cause(lines)} See {self._log}.")


def options(backend: str) -> list[str]:
    """Return cmake's options. The GPU toolkits compile for the cards that are present."""
    values: dict[str, object] = dict.fromkeys(_OFF, "OFF")
    values |= {"CMAKE_BUILD_TYPE": "Release", "LLAMA_BUILD_NUMBER": SOURCE_RELEASE}
    values |= {"FETCHCONTENT_FULLY_DISCONNECTED": "ON"}
    # Only Linux lists its processor's flags, without which a copied build could not be noticed.
    values |= {"GGML_NATIVE": "ON" if os.uname().sysname == "Linux" else "OFF"}
    values |= {"GGML_METAL": "ON" if backend == "metal" else "OFF"}
    if backend in _SWITCHES:
        values[_SWITCHES[backend]] = "ON"
    if backend == "cuda" and "CUDACXX" not in os.environ:
        values["CMAKE_CUDA_COMPILER"] = builds.toolkit(backend)
    if backend == "rocm" and "HIPCXX" not in os.environ:
        asked = subprocess.run([builds.toolkit(backend) or "hipconfig", "-l"], capture_output=True)
        values["CMAKE_HIP_COMPILER"] = f"{os.fsdecode(asked.stdout).strip()}/clang"
    return [f"-D{name}={value}" for name, value in values.items()]


def _jobs() -> str:
    fitting = min(hardware.machine().cores, hardware.main_memory()[1] // MEMORY_PER_JOB)
    return os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(max(fitting, 1))


def _cause(lines: list[str]) -> str:
    """Return the first error in the output, with the cure if it is a known one."""
    for pattern, cure in _CURES.items():
        if line := next((each for each in lines if re.search(pattern, each)), None):
            return f"{one_line(line, 200).rstrip('.')}. {cure}"
    lines = [*filter(None, lines)] or ["it said nothing"]
    first = next((n for n, each in enumerate(lines) if re.search("error:|CMake Error", each)), -1)
    cause = lines[first]
    if cause.startswith("CMake Error") and cause.endswith(":"):  # its message follows
        cause = " ".join(lines[first + 1 : first + 3]) or cause
    return f"{one_line(cause, 240).rstrip('.')}."
