import asyncio

import click

from kthulu.app.embedded import downloaded_choice
from kthulu.app.session import project_folder
from kthulu.boss import capacity, catalogue, local, rpc
from kthulu.boss.library import local_models, names
from kthulu.boss.library.obtain import Library
from kthulu.config.load import load
from kthulu.headless.reporter import Reporter, print_status
from kthulu.protocol.text import printable, size


@click.group(invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """List, pull and remove the models of the embedded engine."""
    if context.invoked_subcommand is None:
        context.invoke(list_models)


@command.command("list")
def list_models() -> None:
    """Show the downloaded models and the catalogue."""
    here, fitting = local_models.list_all(), (found := _capacity()).choices()
    default = str(downloaded_choice() or fitting[0].name)
    lines = ["Downloaded:" if here else "No model is downloaded."]
    for model in here:
        lines.append(
            f"{'*' if str(model.name) == default else ' '} {model.name}  {size(model.size)}"
        )
    lines.append("\nCatalogue, the most capable first:")
    for entry in catalogue.ENTRIES:
        suits = entry in fitting or found.suits(entry)
        verdict = "" if suits else "; too large or too slow here now"
        mark = "*" if entry.name == default and not here else " "
        lines += [f"{mark} {entry.name}", f"    {entry.download_gib:g} GiB; {entry.about}{verdict}"]
    lines.append("\n* is used when no model is named and no server is running.")
    click.echo(printable("\n".join(lines)))


@command.command()
@click.argument("name", required=False)
@click.option("-y", "--yes", is_flag=True, help="Download without asking.")
def pull(name: str | None, yes: bool) -> None:
    """Download NAME (owner/name[:quant]), or the best model that fits this machine."""

    with Reporter(yes=yes) as reporter:
        library = Library(reporter, reporter.insist)
        if name is None:
            wanted, path = asyncio.run(library.first_of(_capacity().choices()))
        else:
            path = asyncio.run(library.obtain(wanted := names.parse(name)))
    click.echo(printable(f"{wanted} is ready: {path}"))


@command.command()
@click.argument("name")
def remove(name: str) -> None:
    """Delete a downloaded or converted model."""
    known = (model.name for model in local_models.list_all() if str(model.name) == name)
    wanted = next(known, None) or names.parse(name)
    paths = [str(model.path) for model in local_models.find(wanted)]
    freed = local_models.remove(wanted)
    if paths and (boss := local.running()):
        asyncio.run(rpc.call(rpc.endpoint(boss), "POST", "unload", {"path": paths[0]}))
    click.echo(printable(f"Removed {wanted}; {size(freed)} freed."))


def _capacity() -> capacity.Capacity:
    found = asyncio.run(capacity.measure(load(project_folder(), {}).settings))
    if found.warning:
        print_status(f"kthulu: {found.warning}")
    return found
