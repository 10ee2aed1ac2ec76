"""The comparisons. Each yields (row, agent's name, one sample); the table holds the medians."""

import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from . import engine, reading
from .agents import CACHE, Kthulu
from .runs import Desk
from .server import Reply, Request
from .task import PROMPT, STEPS

Sample = tuple[str, str, float]
LATER_PROMPTS = ("Explain the receipt.", "Which tests are missing?", "Add a tax rate.")


def start_up(desks: Sequence[Desk], model: Path, runs: int = 11) -> Iterator[Sample]:
    for desk in [*desks] * runs:
        run, name = desk.run(PROMPT), desk.agent.name
        yield "First request, ms", name, (run.requests[0].time - run.started) * 1000
        yield "CPU to the first request, ms", name, run.cpu_seconds * 1000
        yield "Memory at the first request, MiB", name, run.first_mib


def ten_steps(desks: Sequence[Desk], model: Path, runs: int = 3) -> Iterator[Sample]:
    """Side requests have a cache of their own, so that none costs the conversation its prefix."""
    with engine.running(model, engine.TINY_WINDOW) as counter:
        for desk in [*desks] * runs:
            run, name = desk.run(PROMPT, STEPS), desk.agent.name
            desk.reset()
            talk = reading.count(map(counter.tokens, run.conversation))
            aside = reading.count(map(counter.tokens, run.asides))
            _keep(CACHE / "peers/prompts" / name, map(counter.prompt, run.requests))
            yield "Ten steps: peak memory, MiB", name, run.peak_mib
            yield "Ten steps: requests", name, len(run.requests)
            yield "Ten steps: tokens read", name, talk.read + aside.read
            yield "Ten steps: tokens re-read", name, talk.reread


def _keep(folder: Path, prompts: Iterable[str]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for number, prompt in enumerate(prompts, 1):
        (folder / f"{number:02}.txt").write_text(prompt)


def opening(desks: Sequence[Desk], model: Path, runs: int = 1) -> Iterator[Sample]:
    rows = [("Opening request, tokens", desk) for desk in desks]
    for desk in desks:
        if isinstance(desk.agent, Kthulu):
            rows.append(
                ("Opening request with every tool listed", Desk(Kthulu("full"), desk.server))
            )
    with engine.running(model, engine.TINY_WINDOW) as counter:
        for row, desk in rows * runs:
            yield row, desk.agent.name, len(counter.tokens(desk.run(PROMPT).conversation[0]))


def first_token(desks: Sequence[Desk], model: Path, runs: int = 1) -> Iterator[Sample]:
    """Each agent has an engine to itself, so that none ousts another's cache."""
    for _ in range(runs):
        with ExitStack() as stack:
            engines = [stack.enter_context(engine.running(model)) for _ in desks]
            for prompt in (PROMPT, *LATER_PROMPTS):
                row = f"First token, {'cold' if prompt == PROMPT else 'warm'}, ms"
                for desk, its in zip(desks, engines, strict=True):
                    yield row, desk.agent.name, _wait(desk, its, prompt) * 1000


def _wait(desk: Desk, its: engine.Engine, prompt: str) -> float:
    arrivals, errors = [], []

    def pass_on(request: Request, reply: Reply) -> None:
        try:
            its.first_token(request)
        except engine.EngineError as error:  # this is the server's thread
            errors.append(error)
        if not desk.agent.is_aside(request):
            arrivals.append(time.monotonic())

    started = desk.run(prompt, heard=pass_on).started
    if errors:
        raise errors[0]
    return arrivals[0] - started
