"""Word error rate and waiting times of the speech service, through its WebSockets.

    .venv/bin/python benchmarks/voice.py [--whisper NAME] [--requests 20] [--yes]

The requests are synthesized by a Piper voice other than the default, so the error rate is that
of clean speech from one speaker. With hints they are sent in real time, as a daemon sends them.
Models come from .cache if they are there. It exits 1 if a median misses its target.
"""

import argparse
import asyncio
import json
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from kthulu.boss import local as boss
from kthulu.protocol.events import Approval, Ask
from kthulu.voice import launcher, wire
from kthulu.voice.service import audio, backends, local, models
from tests.support.machine import CACHE
from tests.support.speech import dial

TALKER = "en_US-john-medium"
FRAME_SECONDS = 0.04
REQUESTS = [
    "Add a docstring to parse_config and run the tests.",
    "Why does fetch_invoice return none for a new customer?",
    "Rename the UserStore class to something clearer.",
    "Write a unit test for the retry_request function.",
    "Fix the failing import in cli.py.",
    "Make load_settings read environment variables first.",
    "Undo the last change and explain what went wrong.",
    "Replace the loop in merge_rows with a comprehension.",
    "Where do we call send_receipt after a refund?",
    "Commit these changes with a short message.",
    "The TokenBucket class leaks memory under load.",
    "Add type hints to everything in utils.py.",
    "Cache the result of compute_tax for each region.",
    "Show me the diff against the main branch.",
    "Raise a clear error when validate_schema gets an empty list.",
    "Move slugify into its own module.",
    "Run the linter and fix the warnings.",
    "Make the OrderQueue class safe for threads.",
    "Is there a race condition in acquire_lock?",
    "Delete the unused argument from render_page.",
]
OTHER_NAMES = [
    *("Invoice", "main.py", "apply_discount", "Customer", "save_order", "CartItem", "models.py"),
    *("format_price", "connect", "list_products", "PaymentError", "hash_password", "routes.py"),
]
ANSWERS = [
    "Done.",
    "The tests pass now.",
    "I added the docstring and ran the tests.",
    "The function returns nothing because the customer has no invoice yet.",
    "I changed the parser so that it reads the whole file before it checks any of the keys, which "
    "also fixes the confusing error that you saw when the last line had no line break.",
]
NAME = re.compile(r"\w+_\w+|\w+\.py|(?:[A-Z][a-z]+){2,}|slugify")


def spoken(text: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", text).replace(".py", " dot pie")


def errors(wanted: str, got: str) -> tuple[int, int]:
    """Words to change, of how many. A name counts as its parts, however they are joined."""
    right, heard = (
        re.findall(r"[a-z0-9']+", spoken(text).lower().replace("dot py", "dot pie"))
        for text in (wanted, got)
    )
    row = list(range(len(heard) + 1))
    for word in right:
        above, row = row, [row[0] + 1]
        for n, other in enumerate(heard):
            row.append(min(above[n] + (word != other), above[n + 1] + 1, row[n] + 1))
    return row[-1], len(right)


def accuracy(label: str, pairs: list[tuple[str, str]]) -> None:
    wrong, words = map(sum, zip(*(errors(*pair) for pair in pairs), strict=True))
    names = [name in got for wanted, got in pairs for name in NAME.findall(wanted)]
    print(
        f"{label}: word error rate {wrong / words:.1%} ({wrong} of {words}); "
        f"{sum(names)} of {len(names)} names spelled exactly"
    )


def cached(name: str) -> str:
    found = [*CACHE.glob(name.removeprefix("openai/")), *CACHE.glob(f"piper-*/**/{name}.onnx")]
    return str(found[0]) if found else name


async def recordings(texts: list[str], ask: Ask) -> list[bytes]:
    await models.obtain([voice := models.PiperVoice(cached(TALKER))], lambda _: None, ask)
    await (piper := backends.Piper(voice, 1.0)).start({})
    try:
        return [audio.resample(*await piper.speak(spoken(text)), wire.RATE) for text in texts]
    finally:
        await piper.stop()


async def talk(daemon, session, sound: bytes, *, live: bool) -> tuple[str, float]:
    """The transcript, and the seconds from the key's release, which is at the last sample."""
    await daemon.send(wire.Talk(partials=live))
    began, step = time.monotonic(), int(FRAME_SECONDS * wire.RATE) * 2
    for start in range(0, len(sound), step):
        frame = sound[start : start + step]
        if live:
            await asyncio.sleep(began + (start + len(frame)) / 2 / wire.RATE - time.monotonic())
        await daemon.send(frame)
    released = time.monotonic()
    await daemon.send(wire.Done())
    return (await session.until(wire.Final)).text, time.monotonic() - released


async def first_sound(daemon, session, text: str) -> float:
    began = time.monotonic()
    await session.send(wire.Speak(0, text))
    await daemon.until(bytes)
    waited = time.monotonic() - began
    await session.send(wire.Hush())
    await daemon.until(wire.Hush)
    return waited


async def measure(options: argparse.Namespace) -> bool:
    async def ask(request):
        return Approval("", options.yes)

    texts = REQUESTS[: options.requests]
    sounds = await recordings(texts, ask)
    service = await launcher.ensure_service(lambda _: None, ask)
    async with (
        dial(service, wire.DAEMON, wire.Hello("benchmark", 48_000)) as daemon,
        dial(service, wire.SESSION, wire.Link()) as session,
    ):
        await session.until(wire.Status(True))
        plain = [(await talk(daemon, session, sound, live=False))[0] for sound in sounds]
        names = sorted({*NAME.findall(" ".join(REQUESTS)), *OTHER_NAMES})
        await session.send(wire.Hints(tuple(names)), wire.Speak(0, ""))
        await daemon.until(wire.Mark)  # so the hints have arrived
        hinted = [await talk(daemon, session, sound, live=True) for sound in sounds]
        rounds = ANSWERS * max(len(texts) // len(ANSWERS), 1)
        waits = [await first_sound(daemon, session, text) for text in rounds]

    lengths = [len(sound) / 2 / wire.RATE for sound in sounds]
    ratios = [wait / length for (_, wait), length in zip(hinted, lengths, strict=True)]
    for before, (text, wait), length in zip(plain, hinted, lengths, strict=True):
        print(f"{wait:5.2f} s after {length:.1f} s  {text}" + f"  | {before}" * (before != text))
    accuracy("Without hints", list(zip(texts, plain, strict=True)))
    accuracy(f"With {len(names)} hints", [(a, b) for a, (b, _) in zip(texts, hinted, strict=True)])
    ratio, wait = statistics.median(ratios), statistics.median(waits)
    print(f"Key release to transcript, of its length: median {ratio:.2f}, most {max(ratios):.2f}")
    print(f"First sentence to first sound: median {wait:.2f} s, most {max(waits):.2f} s")
    return ratio < 0.5 and wait < 0.5


async def main(options: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as home:
        os.environ["KTHULU_HOME"] = home
        default = local.user_settings()
        whisper = models.WhisperModel(options.whisper or models.choose(default).whisper.name).name
        print(f"{whisper} hears {TALKER}, and {default.voice} answers.")
        whisper = whisper if os.path.isabs(whisper) else cached(whisper)
        chosen = {"whisper": whisper, "voice": cached(default.voice), "port": 0}
        lines = (f"voice.{key} = {json.dumps(value)}\n" for key, value in chosen.items())
        Path(home, "config.toml").write_text("".join(lines))
        try:
            return await measure(options)
        finally:
            await local.SERVICE.stop()
            await boss.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--whisper", help="as voice.whisper")
    parser.add_argument("--requests", type=int, default=len(REQUESTS))
    parser.add_argument("--yes", action="store_true", help="download what is missing")
    sys.exit(0 if asyncio.run(main(parser.parse_args())) else 1)
