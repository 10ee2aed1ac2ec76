"""Provides helpers that several commands share."""

import asyncio
import signal
import tomllib
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any, TypeVar

import click
import msgspec

from kthulu.config import secret
from kthulu.config.validation import validate
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import printable

T = TypeVar("T")
set_option = click.option(
    "--set", "assigned", multiple=True, metavar="KEY=VALUE", help="Change a setting."
)


def run_interruptibly(work: Awaitable[T]) -> T:
    """Run a coroutine, cancelling it and raising KeyboardInterrupt on SIGTERM or Ctrl-C."""

    async def main() -> T:
        if this := asyncio.current_task():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, this.cancel)
        return await work

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def parse_overrides(assigned: Sequence[str]) -> dict[str, Any]:
    lines = []
    for each in assigned:
        key, equals, value = each.partition("=")
        if not equals:
            raise UsageError(f"--set {each} has no value. Write --set solve.attempts=1.")
        try:
            tomllib.loads(f"key = {value}")
        except ValueError:  # the shell took its quotes
            value = msgspec.json.encode(value).decode()
        lines.append(f"{key} = {value}")
    try:
        found = validate(tomllib.loads("\n".join(lines)), "--set")
    except ValueError as error:
        raise UsageError(f"In --set: {error}. Give each key once, as in config.toml.") from None
    if any(secret.find_all(found)):
        raise UsageError(
            "--set is stored with the run. Give keys in KTHULU_API_KEY or in config.toml."
        )
    return found


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(printable(line).rstrip())
