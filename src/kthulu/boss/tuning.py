"""Times an engine's settings on a short agent-like conversation, and keeps those that win.

One setting at a time is changed from the best so far. The search picks whatever was lucky too, so
its result is timed anew against the defaults, and is kept only if it wins every time.
"""

import argparse
import asyncio
import inspect
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kthulu.boss import capacity, local, rpc
from kthulu.boss.engines import fit, tuned
from kthulu.boss.engines.launch import Launch, ModelSpec
from kthulu.boss.engines.manager import EngineManager
from kthulu.boss.engines.shape import Shape, shape_of
from kthulu.boss.model import BossModel
from kthulu.boss.wire import Join
from kthulu.config.settings import Settings
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import DoesNotFitError, ModelError
from kthulu.protocol.events import Emit, Notice, Progress
from kthulu.protocol.messages import Json
from kthulu.protocol.text import one_line
from kthulu.runtime import http

MARGIN = 0.05
"""A winner's slowest run must beat the defaults' fastest by this share of the time."""
RUNS = 3
"""The defaults and a winner are each timed this many times, apart from the search."""
_COPY = "Copy the last 15 lines of this code exactly, and say nothing else."
_EXPLAIN = "Explain in plain words what this code does. Quote none of it."
_TURNS = ((_COPY, 96), (_EXPLAIN, 128), (_COPY, 96))
"""Each turn has a task, and the most tokens of its reply."""
_CHARACTERS_PER_TOKEN = 4
Changes = dict[str, Any]


class Result(Struct, frozen=True):
    changes: Changes
    """These settings are faster than the defaults. There are none if nothing won."""
    default_seconds: list[float]
    tuned_seconds: list[float]


class _Timings(Struct):
    prompt_n: int
    prompt_ms: float
    predicted_n: int
    predicted_ms: float


class _Choice(Struct):
    message: Json


class _Reply(Struct):
    choices: tuple[_Choice]
    timings: _Timings


async def tune(spec: ModelSpec, settings: Settings, seconds: float, emit: Emit) -> Result:
    """Tune the model on the user's own boss, searching for `seconds`, and store the result."""
    budgets = (await capacity.measure(settings)).budgets
    launch = await asyncio.to_thread(EngineManager(spec.settings).plan, spec, budgets)
    # Each is named, so that nothing from an earlier tuning fills it in.
    defaults = replace(
        spec.settings,
        speculation=launch.speculation,
        threads=launch.threads,
        micro_batch=launch.micro_batch,
        flash_attention=launch.flash,
        saved_cache_mib=0,  # or later runs would restore what the first one read
    )

    async def run(changes: Changes) -> float:
        emit(Progress(f"Timing {describe(changes)}"))
        engine = replace(defaults, **changes)
        join = Join(model=spec.name, path=launch.path, window=launch.window, engine=engine)
        took = await _time(BossModel(join, settings), launch, emit)
        emit(Notice(f"{describe(changes)}: {took:.1f} s"))
        return took

    result = await search(candidates(launch, shape_of(spec.path)), run, seconds, emit)
    tuned.save(spec.settings, spec.path, result.changes)
    return result


def candidates(launch: Launch, shape: Shape) -> list[Changes]:
    """Return the changes that could matter for this launch, the most promising first."""
    cores, size = launch.threads, launch.micro_batch
    kinds = [*["mtp"] * shape.has_draft_head, "long", "short", "off"]
    threads = sorted({cores * 3 // 4, cores // 2, min(cores * 2, _logical_cores())})
    uses_cpu = fit.cpu_work(shape, launch) > fit.CpuWork.NOTHING
    others: dict[str, Sequence[object]] = {
        "speculation": [each for each in kinds if each != launch.speculation],
        "threads": [each for each in threads[::-1] if uses_cpu and each not in (0, cores)],
        "micro_batch": [size * 4 if size <= 512 else size // 2],
        "flash_attention": [] if fit.needs_flash(shape, launch.settings) else [not launch.flash],
    }
    return [{key: value} for key in tuned.unset(launch.settings) for value in others[key]]


async def search(
    changes: Sequence[Changes], run: Callable[[Changes], Awaitable[float]], limit: float, emit: Emit
) -> Result:
    """Return the changes that beat the defaults beyond noise. `run` times one load with some."""
    started = time.monotonic()
    defaults = [await run({})]
    best, best_seconds = Changes(), defaults[0]
    for number, change in enumerate(changes):
        if number and time.monotonic() - started > limit:
            left = "; ".join(map(describe, changes[number:]))
            emit(Notice(f"No time is left for: {left}. --minutes gives more.", "warning"))
            break
        try:
            if (seconds := await run(best | change)) < best_seconds * (1 - MARGIN):
                best, best_seconds = best | change, seconds
        except (ModelError, DoesNotFitError) as error:
            emit(Notice(f"Skipped {describe(change)}. {error}", "warning"))
    winners: list[float] = []
    while best and len(winners) < RUNS:
        if winners:
            defaults.append(await run({}))
        winners.append(await run(best))
        noise = max(defaults) / min(defaults) - 1
        if max(winners) >= min(defaults) * (1 - max(MARGIN, noise)):
            best = {}
    return Result(best, defaults, winners)


def describe(changes: Changes) -> str:
    written = (f"{key} = {encoded(value).decode()}" for key, value in changes.items())
    return ", ".join(written) or "the defaults"


async def _time(model: BossModel, launch: Launch, emit: Emit) -> float:
    """Load the model anew, and return the seconds of the conversation, without the load."""
    try:
        await model.load(lambda event: emit(event) if isinstance(event, Progress) else None)
        await _ask(model.chat, [{"role": "user", "content": "Hello"}], 4)  # to warm it up
        return await _converse(partial(_ask, model.chat), launch)
    finally:
        await model.release()
        await _unload(launch.path)


async def _converse(ask: Callable[[list[Json], int], Awaitable[_Reply]], launch: Launch) -> float:
    """Show the model code three times, to copy as in an edit or to explain, and sum the time."""
    tokens = min(2200 if launch.gpu_layers else 600, launch.window // 5)
    length, source = tokens * _CHARACTERS_PER_TOKEN, inspect.getsource(argparse)
    messages: list[Json] = []
    timings = []
    for step, (task, wanted) in enumerate(_TURNS, 1):
        code = source[step * 10_000 :][:length].partition("\n")[2].rpartition("\n")[0]
        messages.append({"role": "user", "content": f"{code}\n\n{task}"})
        reply = await ask(messages, wanted)
        messages.append(reply.choices[0].message)
        timings.append(reply.timings)
    # By the time of one token, since other settings may lead to other words and shorter replies.
    reading = sum(t.prompt_ms for t in timings) / max(sum(t.prompt_n for t in timings), 1)
    writing = sum(t.predicted_ms for t in timings) / max(sum(t.predicted_n for t in timings), 1)
    return sum(reading * tokens + writing * wanted for _, wanted in _TURNS) / 1000


async def _unload(path: str) -> None:
    """Unload a model and wait for that, so that it does not slow the next run."""
    if boss := local.running():
        await rpc.call(to := rpc.endpoint(boss), "POST", "unload", {"path": path})
        while any(
            each["path"] == path and each["state"] == "leaving"
            for each in (await rpc.call(to, "GET", "status"))["models"]
        ):
            await asyncio.sleep(0.1)


async def _ask(to: http.Endpoint, messages: list[Json], max_tokens: int) -> _Reply:
    body = {"messages": messages, "max_tokens": max_tokens, "temperature": 0}
    body |= {"chat_template_kwargs": {"enable_thinking": False}}
    _, data = await http.fetch(to, f"{to.url}/chat/completions", encoded(body))
    try:
        return msgspec.json.decode(data, type=_Reply)
    except msgspec.DecodeError:
        text = one_line(data.decode("utf-8", "replace"), 300)
        raise ModelError(f"The engine gave no timings: {text}. See its log.") from None


def _logical_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
