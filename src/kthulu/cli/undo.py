from contextlib import ExitStack
from pathlib import Path

import click

from kthulu.config.load import load
from kthulu.config.project import folders_to_repo_root
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import printable
from kthulu.store.annotations import set_undone
from kthulu.workspace.changes.history import has_turns, open_undo
from kthulu.workspace.worktrees.worktree import list_worktrees


@click.command()
@click.option("--redo", is_flag=True, help="Take back the last undo.")
@click.option("--list", "listing", is_flag=True, help="List the turns that changed files.")
@click.option("--force", is_flag=True, help="Also revert files that were changed afterwards.")
def command(redo: bool, listing: bool, force: bool) -> None:
    """Take back what the agent changed in its last turn here. Again takes back the one before."""
    if redo + listing + force > 1:
        raise UsageError("Give only one of --redo, --list and --force.")
    here = Path.cwd()
    if not (places := _places(here)):
        nothing = f"The agent has changed nothing in {here}."
        if not listing:
            raise KthuluError(f"{nothing} Run this in the folder where the session ran.")
        click.echo(printable(nothing))
        return
    with ExitStack() as stack:
        undos = {
            title: stack.enter_context(open_undo(root, load(own).settings.checkpoints, set_undone))
            for title, root, own in places
        }
        if listing:
            report = "\n".join(title + undo.listing() for title, undo in undos.items())
        else:
            title = max(undos, key=lambda each: undos[each].latest_time(redo=redo, force=force))
            report = title + (undos[title].redo() if redo else undos[title].undo(force=force))
    click.echo(printable(report))


def _places(here: Path) -> list[tuple[str, Path, Path]]:
    """A heading, a folder with checkpoints, and the user's folder whose settings hold there.

    They are the nearest such folder, and the worktrees that sessions started here have left.
    """
    chain = folders_to_repo_root(here)
    found = [
        ("" if each == here else f"In {each}:\n", each, each) for each in chain if has_turns(each)
    ][:1]
    for each in list_worktrees(here):
        origin = Path(each.record.repository, each.record.folder)
        if origin in chain and has_turns(each.root) and not (each.record.session or each.in_use):
            found.append((f"In worktree {each.name}:\n", each.root, origin))
    return found
