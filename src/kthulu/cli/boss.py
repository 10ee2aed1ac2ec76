import asyncio
import os
import shlex
import shutil
import socket

import click
import msgspec

from kthulu.boss import client, local, report, rpc
from kthulu.boss.wire import Status
from kthulu.config.settings import PRIORITIES, Priority
from kthulu.config.sizes import mebibytes
from kthulu.headless.reporter import Reporter, print_status
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Progress
from kthulu.protocol.text import printable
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
        click.echo(printable(report.format_status(found, to.url)))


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
    if boss and (users := report.active_users(_status(rpc.endpoint(boss)))):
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
