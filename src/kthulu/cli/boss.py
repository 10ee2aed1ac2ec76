import asyncio
import os
import shlex
import shutil
import socket
from collections.abc import Sequence

import click
import msgspec

from kthulu.boss import client, local, rpc
from kthulu.boss.wire import LeaseStatus, ModelStatus, Status, format_mib
from kthulu.config.settings import PRIORITIES, Priority
from kthulu.config.sizes import mebibytes
from kthulu.headless.reporter import Reporter, print_status
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Progress
from kthulu.protocol.text import one_line, printable
from kthulu.runtime import tokens
from kthulu.runtime.http import Endpoint
from kthulu.runtime.sockets import LOOPBACK, listen

PORT = 3782
STATUS_SECONDS = 30
_BASE_URL = click.option("--base-url", metavar="URL", help="A shared boss, in place of your own.")


@click.group()
def command() -> None:
    """Share this machine's model memory between sessions and other work."""


@command.command()
@click.option("--host", default=LOOPBACK, show_default=True, help="0.0.0.0 is every address.")
@click.option("--port", type=click.IntRange(0, 65535), default=PORT, help=f"[default: {PORT}]")
@click.option("--memory", metavar="MIB", help="How much of each device to hand out; or as 20G.")
def serve(host: str, port: int, memory: str | None) -> None:
    """Run the boss in the foreground, for others to use with its token."""
    from kthulu.boss.service import boss, server

    memory_mib = None if memory is None else mebibytes(memory, "--memory")
    tokens.api_token()
    boss.user_settings()

    async def serving() -> None:
        async with local.starting():
            if (other := local.running()) and not other.automatic:
                raise KthuluError(f"A boss is at {other.url} already. `kthulu boss stop` ends it.")
            listener = listen(host, port)
            await local.take_over()  # the lock is this process's until it ends
            me = local.publish(local.new_state(listener, os.getpid(), automatic=False))
        is_public = listener.getsockname()[0] in ("0.0.0.0", "::")
        url = (
            f"http://{socket.gethostname()}:{listener.getsockname()[1]}/v1" if is_public else me.url
        )
        where = tokens.VARIABLE if os.environ.get(tokens.VARIABLE) else tokens.token_file()
        greeting = f"The boss is at {url}\nIts token is in {where}"
        await server.serve(
            listener, me, memory_mib=memory_mib, host=host, on_ready=lambda: click.echo(greeting)
        )

    asyncio.run(serving())


@command.command()
@click.option("--json", "as_json", is_flag=True, help="Print it as JSON.")
@_BASE_URL
def status(as_json: bool, base_url: str | None) -> None:
    """Show devices, leases, the queue and models."""
    if base_url:
        to = client.remote_endpoint(base_url)
    elif boss := local.running() or (local.has_leases() and asyncio.run(local.started())):
        to = rpc.endpoint(boss)
    else:
        message = "The boss is not running. It starts when it is needed."
        click.echo('{"running":false}' if as_json else message)
        return
    found = _status(to)
    if as_json:
        click.echo(
            msgspec.json.encode({"running": True, "url": to.url} | msgspec.to_builtins(found))
        )
    else:
        click.echo(printable(_format_status(found, to.url)))


@command.command(context_settings={"allow_interspersed_args": False})
@click.option("--memory", required=True, metavar="SIZE", help="Such as 20G, or a number of MiB.")
@click.option("--priority", type=click.Choice(PRIORITIES, case_sensitive=False), default="normal")
@click.option("--device", "devices", multiple=True, metavar="ID", help="Such as gpu1, or cpu.")
@click.option("--wait", type=click.FloatRange(0), metavar="SECONDS", help="Give up after this.")
@_BASE_URL
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND", type=click.UNPROCESSED)
def run(
    memory: str,
    priority: Priority,
    devices: tuple[str, ...],
    wait: float | None,
    base_url: str | None,
    words: tuple[str, ...],
) -> int:
    """Run a command once there is memory for it, and end it if more urgent work needs that."""
    from kthulu.boss.leased_command import LeasedCommand

    memory_mib = mebibytes(memory, "--memory")
    if not (shutil.which(words[0]) or os.path.exists(words[0])):  # before a long wait
        print_status(f"kthulu: There is no command {words[0]}. Check its name.")
        return 127
    reporter, job = Reporter(), LeasedCommand(words, lambda text: print_status(f"kthulu: {text}"))

    async def running() -> int:
        async with client.lease(
            memory_mib,
            holder=shlex.join([os.path.basename(words[0]), *words[1:3]]),
            priority=priority,
            devices=devices,
            wait_seconds=client.FOREVER if wait is None else min(client.FOREVER, wait),
            on_wait=lambda text: reporter(Progress(text)),
            base_url=base_url,
            pids=job.pids,
        ) as held:
            reporter.clear()
            return await job.run(held)

    with reporter:
        return asyncio.run(running())


@command.command()
@click.option("--force", is_flag=True, help="Even while it is in use.")
def stop(force: bool) -> None:
    """Unload every model, and end the boss."""
    boss = None if force else local.running()
    if boss and (users := _active_users(_status(rpc.endpoint(boss)))):
        raise KthuluError(
            f"The boss is in use by: {', '.join(users)}. `kthulu boss stop --force` stops it all "
            "the same; jobs then run on, and keep their leases."
        )
    click.echo("Stopped the boss." if asyncio.run(local.stop()) else "The boss is not running.")


def _status(to: Endpoint) -> Status:
    try:
        asking = asyncio.wait_for(rpc.call(to, "GET", "status"), STATUS_SECONDS)
        return msgspec.convert(asyncio.run(asking), Status)
    except TimeoutError:
        raise KthuluError(
            f"The boss at {to.url} does not answer. `kthulu boss stop --force` there ends it."
        ) from None
    except msgspec.ValidationError:
        raise KthuluError(f"{to.url} does not answer as a boss does. Check --base-url.") from None


def _format_status(status: Status, url: str) -> str:
    devices = [
        (
            each.id,
            *map(format_mib, (each.total_mib, each.leased_mib, each.strangers_mib, each.free_mib)),
            each.name,
        )
        for each in status.devices
    ]
    queue = [
        (f"{place}. {row[0]}", *row[1:]) for place, row in enumerate(map(_lease, status.queue), 1)
    ]
    sessions = [
        (each.session, each.priority, "working" if each.working else "idle", each.model)
        for each in status.sessions
    ]
    columns = ("Memory", "Priority", "State", "For")
    parts = [
        f"The boss is at {url} (process {status.pid}).",
        _table(("Device", "Total", "Leased", "Others", "Free", ""), devices),
        _table(("Lease", *columns), [*map(_lease, status.leases)]) or "No lease is held.",
        _table(("Queue", *columns), queue),
        *map(_model, status.models),
        _table(("Session", "Priority", "State", "Model"), sessions),
    ]
    return "\n\n".join(filter(None, parts))


def _active_users(status: Status) -> list[str]:
    """Return the jobs and busy models that stopping the boss would interrupt."""
    jobs = (each for each in (*status.leases, *status.queue) if each.kind == "job")
    busy = (each for each in status.models if each.requests or each.state == "working")
    return [one_line(name, 60) for name in (*(j.holder for j in jobs), *(m.name for m in busy))]


def _lease(lease: LeaseStatus) -> tuple[str, ...]:
    memory = ", ".join(f"{format_mib(mib)} {device}" for device, mib in lease.memory_mib.items())
    holder = lease.holder.rpartition("/")[2] if lease.kind == "model" else lease.holder
    return one_line(holder, 34), memory, lease.priority, lease.state, _duration(lease.seconds)


def _model(model: ModelStatus) -> str:
    state: str = model.state
    if model.requests:
        state += f", {model.requests} request{'s' * (model.requests > 1)}"
    elif state == "idle":
        state += f" for {_duration(model.idle_seconds)}"
    slots = f", {model.slots} slots" * (model.slots > 1)
    process = f", process {model.pid}" * bool(model.pid)
    rows = {
        "Model": model.name,
        "State": state + f"; restarts: {model.restarts}" * bool(model.restarts),
        "Window": f"{model.window:,} tokens{slots}" if model.window else "",
        "Uses": ", ".join(f"{format_mib(mib)} {at}" for at, mib in model.measured_mib.items()),
        "Runs on": model.where + process,
        "Log": model.log,
    }
    return "\n".join(f"{label:<9}{value}" for label, value in rows.items() if value)


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in (head, *rows))
    return "\n".join(lines) if rows else ""


def _duration(seconds: int) -> str:
    if seconds < 120:
        return f"{seconds} s"
    return f"{seconds // 60} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
