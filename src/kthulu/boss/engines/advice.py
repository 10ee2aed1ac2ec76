"""What an engine leaves unused on this machine, and what the user can do about it."""

from kthulu.boss.engines import cpu, installed, program
from kthulu.boss.engines.locate import BUNDLED, INSTALLED
from kthulu.boss.hardware import Machine

INSTALL = "`kthulu engine install`"
_RECOMPILE = "With a newer compiler, run `kthulu engine remove` and install with --compile."


def describe(runs: str) -> str:
    if runs == BUNDLED:
        return f"{BUNDLED} {program.version(BUNDLED)}, the bundled engine"
    return f"{runs} ({installed.record()})" if is_installed(runs) else f"{runs}, your own"


def is_installed(runs: str) -> bool:
    return runs == str(installed.path())


def is_users_own(runs: str) -> bool:
    return runs != BUNDLED and not is_installed(runs)


def report(runs: str, setting: str, machine: Machine) -> list[str]:
    """What it leaves unused, and then the cure. Empty if it suits the machine."""
    if found := problems(runs, machine):
        return [*found, cure(runs, setting)]
    unused = unused_instructions(runs) if is_installed(runs) else []
    return [f"{_leaves(unused)} {_RECOMPILE}"] if unused else []


def problems(runs: str, machine: Machine) -> list[str]:
    """Each is a sentence on something that installing an engine would improve."""
    found = [gpu_problem(runs, machine)]
    record = None if is_users_own(runs) else installed.record()
    if record and (why := record.mismatch()):
        found.append(f"The installed engine {why}, so the bundled one runs.")
    elif record and record.is_outdated and is_installed(runs):
        found.append(f"The installed engine, b{record.release}, is older than this Kthulu's.")
    # A fresh compile that lacks some has met the compiler's limit; another would do no better.
    if not is_installed(runs) and (unused := unused_instructions(runs)):
        found.append(_leaves(unused))
    return [*filter(None, found)]


def unused_instructions(runs: str) -> list[str]:
    """Empty also where the program does not say what it was built for."""
    here = cpu.flags() & cpu.FAST.keys()
    if here <= ({"avx2"} if runs == BUNDLED else set()):  # saves starting it
        return []
    return cpu.unused(info) if (info := program.system_info(runs)) else []


def gpu_problem(runs: str, machine: Machine) -> str:
    """Empty unless the machine has GPUs, and this program can use none."""
    if not machine.gpus or program.usable(runs, machine):
        return ""
    engine = runs if is_users_own(runs) else "The engine"
    return f"{engine} cannot use {machine.gpus[0].name}, so models run slowly, on the processor."


def cure(runs: str, setting: str) -> str:
    """`setting` is `program` under [engine]."""
    if is_users_own(runs) or setting == BUNDLED:
        return f'Run {INSTALL}, and set program = "{INSTALLED}" under [engine].'
    return f"Run {INSTALL} for a build that suits this machine."


def gpu_advice(runs: str, machine: Machine) -> str:
    """The warning at each load of a model that could have been on a GPU; or empty."""
    problem = gpu_problem(runs, machine)
    return problem and f"{problem} {cure(runs, 'auto')}"


def _leaves(unused: list[str]) -> str:
    return f"The engine does not use this processor's {', '.join(unused)}, so it is slower."
