import asyncio

import click

from kthulu.protocol.errors import UsageError


@click.command(epilog="\b\nExamples:\n  kthulu worktrees\n  kthulu worktrees apply session-3f2a")
@click.argument("action", type=click.Choice(["list", "diff", "apply", "discard"]), default="list")
@click.argument("name", default="")
@click.option("--force", is_flag=True, help="In a conflict, take the worktree's version.")
@click.option("-y", "--yes", is_flag=True, help="Apply or discard without asking.")
def command(action: str, name: str, force: bool, yes: bool) -> int:
    """List the worktrees that hold work for this repository; show, apply or discard one."""
    from kthulu.headless.run import HeadlessRun

    if (action == "list") == bool(name) or (force and action != "apply"):
        raise UsageError("Give list, diff NAME, apply NAME [--force] or discard NAME.")
    line = f"/worktrees {action} {name}{' force' * force}"
    return asyncio.run(HeadlessRun("text", verbose=False)(line, {"yes": yes}))
