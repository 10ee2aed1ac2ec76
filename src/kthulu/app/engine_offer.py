"""Offers a better engine once, at the first run that would gain from one."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Struct

from kthulu.boss.engines import installed, locate
from kthulu.boss.hardware import FAST_INSTRUCTIONS, Machine, cpu_flags, machine
from kthulu.config.home import home, write_private
from kthulu.config.settings import EngineSettings
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import ApprovalRequest, Notice
from kthulu.protocol.extension import Context

DISABLING_VARIABLE = "KTHULU_ENGINE_OFFER"


class _Offers(Struct):
    settled: dict[str, bool] = {}
    """This maps a situation to True once answered or needless, and False if only mentioned."""
    format: int = 1


async def offer(settings: EngineSettings, context: Context, *, may_ask: bool) -> None:
    """Offers the engine, or without `may_ask` names the command. Later calls cost two reads."""
    if settings.program != "auto" or os.environ.get(DISABLING_VARIABLE) == "0":
        return
    path, offers, situation = home() / "engine-offer.json", _Offers(), _situation()
    with suppress(OSError, msgspec.DecodeError):
        offers = msgspec.json.decode(path.read_bytes(), type=_Offers)
    if (settled := offers.settled.get(situation)) or (settled is False and not may_ask):
        return

    def remember(answered: bool) -> None:
        offers.settled[situation] = answered
        with suppress(OSError, KthuluError):
            write_private(path, msgspec.json.encode(offers))

    runs = locate.find(settings)
    if runs not in (locate.BUNDLED, str(installed.path())):
        return
    from kthulu.boss.engines import advice

    here = await asyncio.to_thread(machine)
    problems = await asyncio.to_thread(advice.problems, runs, here)
    if not problems:
        remember(True)
    elif may_ask and await _install(" ".join(problems), here, context, lambda: remember(True)):
        return
    else:
        remember(may_ask)
        context.emit(Notice(" ".join([*problems, advice.cure(runs, settings.program)])))


async def _install(why: str, here: Machine, context: Context, answered: Callable[[], None]) -> bool:
    """Asks and installs, and returns False if no build fits. A failure is only a warning."""
    from kthulu.boss.install import builds, installer

    if installer.is_busy():  # another kthulu is at it, and this one should not wait
        return True
    wanted = await asyncio.to_thread(builds.candidates, here, compile=False)
    if all(each.unmet_requirement for each in wanted):
        return False
    openings = iter([f"{why} "])

    async def agree(question: str) -> bool:
        request = ApprovalRequest(next(openings, "") + question, "download", needs_person=True)
        answer = await context.ask(request)
        answered()
        return answer.allowed

    try:
        record = await installer.install(wanted, here, context.emit, agree)
        context.emit(Notice(f"Installed and tested: {record}."))
    except installer.DeclinedError:
        context.emit(Notice("Kthulu will not ask again. `kthulu engine install` does it later."))
    except KthuluError as error:
        context.warn(f"{error}\n`kthulu engine install` tries again.")
    return True


def _situation() -> str:
    """Returns a key that changes with the processor, or when the installed engine is outdated."""
    record = installed.record()
    state = record and record.mismatch()
    if record and record.is_outdated:
        state = f"older than b{installed.RELEASE} and b{installed.SOURCE_RELEASE}"
    fast = sorted(cpu_flags() & FAST_INSTRUCTIONS.keys())
    return " ".join([installed.system(), *fast, state or ""])
