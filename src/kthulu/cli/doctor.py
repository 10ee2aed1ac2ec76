import asyncio

import click

from kthulu.app.doctor import Finding, examine
from kthulu.app.session import project_folder
from kthulu.config import extras
from kthulu.protocol.text import printable


@click.command()
@click.option("--model", metavar="NAME", help="Check this model.")
@click.option("--base-url", metavar="URL", help="Check this server.")
@click.option("--trust", is_flag=True, help="Honour this repository's settings.")
def command(trust: bool, **flags: str | None) -> int:
    """Check this machine, the settings and the model. Exits with 1 if something would fail."""
    findings = asyncio.run(examine(project_folder(), flags, trust=trust))
    if extras.has("server"):
        from kthulu.api import pages

        if not pages.is_built():
            findings.append(Finding("Dashboard", pages.MISSING, "warning"))
    for each in findings:
        click.echo(printable(f"{each.level:<9}{each.topic:<10}{each.text}"))
    return int(any(each.level == "error" for each in findings))
