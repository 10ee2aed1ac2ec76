"""`kthulu engine`."""

import asyncio
import signal
from collections.abc import Awaitable
from typing import TypeVar

import click

from kthulu.app.session import project_folder
from kthulu.boss.engines import advice, installed, locate, program
from kthulu.boss.hardware import machine
from kthulu.config.load import load
from kthulu.config.settings import EngineSettings
from kthulu.headless.reporter import Reporter
from kthulu.protocol.events import ApprovalRequest
from kthulu.protocol.text import printable, size

T = TypeVar("T")


@click.group(invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Show, install and remove the llama.cpp that runs the embedded models."""
    if context.invoked_subcommand is None:
        context.invoke(status)


@command.command()
def status() -> None:
    """Show which engine runs, and what of this machine it leaves unused."""
    settings = _settings()
    lines = [f"Engine: {advice.describe(runs := locate.find(settings))}"]
    if (record := installed.record()) and not advice.is_installed(runs):
        lines.append(f"Installed but not in use: {record}")
    lines += advice.report(runs, settings.program, machine()) or ["It suits this machine."]
    click.echo(printable("\n".join(lines)))


@command.command()
@click.option("-y", "--yes", is_flag=True, help="Download and compile without asking.")
@click.option(
    "--backend",
    type=click.Choice(list(installed.BACKENDS), case_sensitive=False),
    help="In place of the one that suits the GPU found.",
)
@click.option("--compile", is_flag=True, help="Compile even where there is a prebuilt one.")
def install(yes: bool, backend: str | None, compile: bool) -> None:
    """Get the best llama.cpp for this machine, test it, and then switch to it."""
    from kthulu.boss.install import builds, installer

    async def agree(question: str) -> bool:
        return (await reporter.agree(ApprovalRequest(question, "download"))).allowed

    settings, here, reporter = _settings(), machine(), Reporter(yes=yes)
    has_metal = any(gpu.maker == "apple" for gpu in program.usable(locate.BUNDLED, here))
    if has_metal and not (backend or compile or installed.record()):
        click.echo("The bundled engine already uses Metal, so there is nothing to install.")
        return
    wanted = builds.candidates(here, backend, compile=compile)
    record = _run(installer.install(wanted, here, reporter, agree), reporter)
    lines = [f"Installed and tested: {record}."]
    if advice.is_installed(runs := locate.find(settings)):
        lines.append("New sessions use it.")
    else:
        how = f'set program = "{locate.INSTALLED}" under [engine]'
        lines.append(f"{runs} still comes first. To use the new engine, {how}.")
    click.echo(printable("\n".join(lines)))


@command.command()
def remove() -> None:
    """Delete the installed engine, and go back to the bundled one."""
    from kthulu.boss.install import installer

    reporter = Reporter()
    freed = _run(installer.remove(reporter), reporter)
    click.echo(f"Removed; {size(freed)} freed." if freed else "No engine is installed.")


def _settings() -> EngineSettings:
    return load(project_folder(), {}).settings.engine


def _run(work: Awaitable[T], reporter: Reporter) -> T:
    """SIGTERM cancels it as Ctrl-C does, so that no compiler is left running."""

    async def guarded() -> T:
        task = asyncio.ensure_future(work)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await task

    try:
        return asyncio.run(guarded())
    except asyncio.CancelledError:
        raise click.Abort from None
    finally:
        reporter.clear()
