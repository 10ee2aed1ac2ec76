"""What an engine leaves unused on this machine, and what the user can do about it."""

import re

from kthulu.boss.engines import installed, program
from kthulu.boss.engines.locate import BUNDLED, INSTALLED
from kthulu.boss.hardware import FAST_INSTRUCTIONS, Machine, cpu_flags

INSTALL = "`kthulu engine install`"
_RECOMPILE = "With a newer compiler, run `kthulu engine remove` and install with --compile."


def describe(executable: str) -> str:
    if executable == BUNDLED:
        return f"{BUNDLED} {program.version(BUNDLED)}, the bundled engine"
    origin = f" ({installed.record()})" if is_installed(executable) else ", your own"
    return executable + origin


def is_installed(executable: str) -> bool:
    return executable == str(installed.path())


def is_users_own(executable: str) -> bool:
    return executable != BUNDLED and not is_installed(executable)


def report(executable: str, setting: str, machine: Machine) -> list[str]:
    """Return the engine's problems and then their cure, or nothing if it suits the machine."""
    if found := problems(executable, machine):
        return [*found, cure(executable, setting)]
    unused = is_installed(executable) and cpu_problem(executable)
    return [f"{unused} {_RECOMPILE}"] if unused else []


def problems(executable: str, machine: Machine) -> list[str]:
    """Return a sentence on each thing that installing an engine would improve."""
    found = [gpu_problem(executable, machine)]
    record = None if is_users_own(executable) else installed.record()
    if record and (why := record.mismatch()):
        found.append(f"The installed engine {why}, so the bundled one runs.")
    elif record and record.is_outdated and is_installed(executable):
        found.append(f"The installed engine, b{record.release}, is older than this Kthulu's.")
    # A fresh compile that lacks some has met the compiler's limit; another would do no better.
    if not is_installed(executable):
        found.append(cpu_problem(executable))
    return [*filter(None, found)]


def cpu_problem(executable: str) -> str:
    """Return a warning if the engine is known not to use a fast instruction set."""
    here = cpu_flags() & FAST_INSTRUCTIONS.keys()
    if here <= ({"avx2"} if executable == BUNDLED else set()):  # saves starting it
        return ""
    info = program.system_info(executable)
    known = (names for flag, names in FAST_INSTRUCTIONS.items() if flag in here and info)
    unused = ", ".join(name for name, used in known if not re.search(rf"\b({used}) = 1", info))
    return unused and f"The engine does not use this processor's {unused}, so it is slower."


def gpu_problem(executable: str, machine: Machine) -> str:
    """Return a warning if the machine has GPUs and the engine can use none of them."""
    if not machine.gpus or program.usable(executable, machine):
        return ""
    engine = executable if is_users_own(executable) else "The engine"
    return f"{engine} cannot use {machine.gpus[0].name}, so models run slowly, on the processor."


def cure(executable: str, setting: str) -> str:
    """Return how to get a better engine, given the value of `program` under [engine]."""
    if is_users_own(executable) or setting == BUNDLED:
        return f'Run {INSTALL}, and set program = "{INSTALLED}" under [engine].'
    return f"Run {INSTALL} for a build that suits this machine."


def gpu_advice(executable: str, machine: Machine) -> str:
    """Return the GPU warning with its cure, or an empty string."""
    problem = gpu_problem(executable, machine)
    return problem and f"{problem} {cure(executable, 'auto')}"
