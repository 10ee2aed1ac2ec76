import asyncio
from contextlib import closing
from pathlib import Path

import click

from kthulu.boss.library.hub_config import offline
from kthulu.codeintel.project_index import MAX_QUERY_LENGTH, ProjectIndex
from kthulu.config import extras
from kthulu.config.load import load
from kthulu.features.code_search.embedding_model import REPOSITORY, EmbeddingModel
from kthulu.headless.reporter import Reporter
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import printable, well_formed

MAX_OUTPUT = 100_000


@click.command()
@click.argument("query", nargs=-1)
@click.option("-n", "--results", type=click.IntRange(1, 100), help="How many to show.")
@click.option("--index", is_flag=True, help="First index every file, however long it takes.")
@click.option("--embed", is_flag=True, help="First embed the code, to search by meaning too.")
@click.option("-y", "--yes", is_flag=True, help="With --embed, download the model without asking.")
def command(
    query: tuple[str, ...], results: int | None, index: bool, embed: bool, yes: bool
) -> None:
    """Find code by what it does, or by a name."""
    text, here = well_formed(" ".join(query)).strip(), Path.cwd()
    if not (text or index or embed) or len(text) > MAX_QUERY_LENGTH:
        raise UsageError(f"Say what to search for, in at most {MAX_QUERY_LENGTH:,} characters.")
    settings = load(here).settings
    model = EmbeddingModel(settings.search)
    with closing(ProjectIndex.at(here, settings)) as project:
        if index:
            click.echo("Indexing the code. If interrupted, it resumes from there.", err=True)
            project.complete()
        if embed:
            if not settings.search.embeddings:
                raise UsageError("search.embeddings is off. Turn it on, or leave out --embed.")
            files = asyncio.run(_model_files(model, yes))
            click.echo("Embedding the code. If interrupted, it resumes from there.", err=True)
            project.embed(files)
        if text:
            found = project.search(
                text, results or settings.search.results, MAX_OUTPUT, model.files()
            )
            nothing = "Nothing found. Try other words."
            click.echo(printable(found.text) or nothing, err=not found.text)
            if found.gap:
                click.echo(f"{found.gap} `kthulu search --index` does the rest.", err=True)


async def _model_files(model: EmbeddingModel, yes: bool) -> tuple[Path, Path]:
    extras.require("search")
    if model.files() is None:
        if offline():
            raise KthuluError(f"{REPOSITORY} is not here, and HF_HUB_OFFLINE is set. Unset it.")
        if await model.agreed(Reporter(yes=yes).agree):
            await model.download()
    if (files := model.files()) is None:
        raise KthuluError(f"{REPOSITORY} is not downloaded. Add --yes to download it.")
    return files
