"""Which llama.cpp runs: the user's own, else the installed one, else the bundled one."""

import mmap
import shutil
from contextlib import suppress
from pathlib import Path

from kthulu.boss.engines import installed
from kthulu.boss.library import stamps
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import UsageError
from kthulu.runtime import programs

BUNDLED, INSTALLED = "xllamacpp", "installed"


def find(settings: EngineSettings) -> str:
    """Return the path of a `llama-server` or a `llama`, or BUNDLED."""
    wanted = settings.program
    if wanted == "auto":
        return _on_path() or installed.program() or BUNDLED
    if wanted == BUNDLED:
        return BUNDLED
    if wanted in (INSTALLED, str(installed.path())):  # it may be removed under a running session
        return installed.program() or BUNDLED
    if found := shutil.which(Path(wanted).expanduser()):
        return str(Path(found).absolute())
    raise UsageError(
        f"There is no program {wanted}. Set program under [engine] to a llama-server's "
        f'path, "{INSTALLED}", "{BUNDLED}" or "auto".'
    )


@stamps.cached
def is_unified(program: str) -> bool:
    """Return whether the program is llama.cpp's `llama`, which serves as `llama serve`.

    Other programs have that name too, so the file is searched and not run.
    """
    if Path(program).name == "llama":
        with suppress(OSError, ValueError), open(program, "rb") as file:
            return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ).find(b"LLAMA_APP_CMD") >= 0
    return False


def _on_path() -> str | None:
    if server := programs.program("llama-server"):
        return server
    unified = programs.program("llama")
    return unified if unified and is_unified(unified) else None
