from statistics import mean

import click
from msgspec.structs import replace

from kthulu.app.session import project_folder
from kthulu.boss.engines import advice, installed, locate, program
from kthulu.boss.hardware import machine
from kthulu.cli.common import run_interruptibly
from kthulu.config.load import load
from kthulu.config.settings import EngineSettings
from kthulu.headless.reporter import Reporter
from kthulu.protocol.errors import UsageError
from kthulu.protocol.events import ApprovalRequest
from kthulu.protocol.text import printable, size


@click.group(invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Show, install, tune and remove the llama.cpp that runs the embedded models."""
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
@click.option("--model", metavar="NAME", help="In place of the one that a session would use.")
@click.option(
    "--minutes", type=click.FloatRange(0, 600), default=3, help="How long to search. [default: 3]"
)
def tune(model: str | None, minutes: float) -> None:
    """Time the engine's settings for a model on this machine, and keep those that are faster."""
    from kthulu.app.embedded import downloaded_choice
    from kthulu.boss import tuning
    from kthulu.boss.engines.launch import ModelSpec
    from kthulu.boss.library import names
    from kthulu.boss.service import targets
    from kthulu.boss.wire import Join

    settings = load(project_folder(), {}).settings
    if not (written := model or settings.model or str(downloaded_choice() or "")):
        raise UsageError("There is no model to tune. `kthulu models pull` gets one.")
    path = names.parse(written).source if written.lower().endswith(".gguf") else ""
    spec = targets.resolve(settings, Join(model=path or written, path=path))
    if not isinstance(spec, ModelSpec):
        raise UsageError(f"{written} runs on another server. Name one of `kthulu models`.")
    spec = replace(spec, settings=replace(settings.engine, program=spec.settings.program))
    with Reporter() as reporter:
        result = run_interruptibly(tuning.tune(spec, settings, minutes * 60, reporter))
    if result.changes:
        ratio = mean(result.tuned_seconds) / mean(result.default_seconds)
        found = f"{tuning.describe(result.changes)} takes {ratio:.0%} of the defaults' time."
        click.echo(printable(f"{found} New sessions of {spec.name} use that."))
    else:
        click.echo(printable(f"Nothing was clearly faster, so {spec.name} keeps the defaults."))


@command.command()
def remove() -> None:
    """Delete the installed engine, and go back to the bundled one."""
    from kthulu.boss.install import installer

    with Reporter() as reporter:
        freed = run_interruptibly(installer.remove(reporter))
    click.echo(f"Removed; {size(freed)} freed." if freed else "No engine is installed.")


def _settings() -> EngineSettings:
    return load(project_folder(), {}).settings.engine
