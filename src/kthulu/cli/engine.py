import click

from kthulu.app.session import project_folder
from kthulu.boss.engines import advice, installed, locate, program
from kthulu.boss.hardware import machine
from kthulu.cli.common import run_interruptibly
from kthulu.config.load import load
from kthulu.config.settings import EngineSettings
from kthulu.headless.reporter import Reporter
from kthulu.protocol.events import ApprovalRequest
from kthulu.protocol.text import printable, size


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
    with reporter:
        record = run_interruptibly(installer.install(wanted, here, reporter, agree))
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

    with Reporter() as reporter:
        freed = run_interruptibly(installer.remove(reporter))
    click.echo(f"Removed; {size(freed)} freed." if freed else "No engine is installed.")


def _settings() -> EngineSettings:
    return load(project_folder(), {}).settings.engine
