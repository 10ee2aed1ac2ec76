from contextlib import closing
from pathlib import Path

import click

from kthulu.codeintel.project_index import ProjectIndex
from kthulu.config.load import load
from kthulu.protocol.text import printable, well_formed


@click.command()
@click.argument("prompt", nargs=-1)
@click.option(
    "--tokens", type=click.IntRange(1, 100_000), default=2000, help="Its size; 2,000 by default."
)
def command(prompt: tuple[str, ...], tokens: int) -> None:
    """Print the project's most used definitions, or those that bear on PROMPT."""
    here = Path.cwd()
    with closing(ProjectIndex.at(here, load(here).settings)) as project:
        text = project.map(well_formed(" ".join(prompt)), tokens)
    if text:
        click.echo(printable(text))
    else:
        none = "no definition bears on that prompt" if prompt else "no definition was found here"
        click.echo(f"Nothing to map: {none}, or none fits --tokens.", err=True)
