"""Defines `kthulu [PROMPT]`, which runs the agent in the REPL or headless."""

import asyncio
import io
import os
import re
import sys
from typing import Any

import click

from kthulu.cli import COMMANDS, importing
from kthulu.config.settings import PRIORITIES
from kthulu.protocol.errors import UsageError
from kthulu.protocol.text import well_formed
from kthulu.protocol.version import VERSION

_TEXT = re.compile(r"-(\d|\S*\s)")
_EXAMPLES = (
    "kthulu                                 talk to the agent in this folder",
    'kthulu "Explain @src/app.py"           start with a prompt and a file',
    "kthulu -c                              continue the last conversation",
    'kthulu -y -p "Fix the failing test"    do one task, unattended',
    'git diff | kthulu -p "Review this"     add piped text to the prompt',
    "kthulu --base-url http://gpu-box:8080  use a server of your own",
)
_EPILOG = "\n".join(
    [
        "\b\nCommands:",
        *(f"  kthulu {name:<12}{text}" for name, text in sorted(COMMANDS.items())),
        "\n\b\nExamples:",
        *(f"  {line}" for line in _EXAMPLES),
    ]
)


def _session_ids(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    from pathlib import Path

    from kthulu.store.sessions import listings

    return [each.id for each in listings(Path.cwd()) if each.id.startswith(typed)]


class TakesText(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Take "- an item", "--force is risky" and "-5" as text rather than unknown options."""
        options = [each for each in self.params if isinstance(each, click.Option)]
        valued = {name for each in options if not each.is_flag for name in each.opts}
        marked = [
            f"\0{each}"  # no real argument holds a NUL
            if _TEXT.match(each) and valued.isdisjoint((before, each.partition("=")[0]))
            else each
            for before, each in zip(["", *args], args, strict=False)
        ]
        return super().parse_args(ctx, marked)


@click.command(cls=TakesText, epilog=_EPILOG)
@click.argument("prompt", nargs=-1)
@click.option(
    "-p", "--print", "headless", is_flag=True, help="Do one task, print the answer, exit."
)
@click.option(
    "--output-format",
    type=click.Choice(["text", "json", "stream-json"], case_sensitive=False),
    help="What -p prints.",
)
@click.option(
    "--model", metavar="NAME", help="A server's model, a hub id, a GGUF file or a folder."
)
@click.option("--base-url", metavar="URL", help="The model server to use.")
@click.option("--context-window", type=int, metavar="N", help="The context window, in tokens.")
@click.option(
    "--mode",
    type=click.Choice(["plan", "act"], case_sensitive=False),
    help="Plan mode changes nothing.",
)
@click.option("--max-turns", type=int, metavar="N", help="Stop after N replies from the model.")
@click.option(
    "-c", "--continue", "continue_latest", is_flag=True, help="Resume the latest session."
)
@click.option(
    "-r", "--resume", metavar="ID", shell_complete=_session_ids, help="Resume this session."
)
@click.option("-w", "--worktree", is_flag=True, help="Work in a separate git worktree.")
@click.option("-y", "--yes", is_flag=True, help="Approve what would ask, downloads included.")
@click.option("--trust", is_flag=True, help="Honour this repository's settings.")
@click.option(
    "--add-dir",
    "add_dirs",
    multiple=True,
    metavar="DIR",
    type=click.Path(file_okay=False, readable=False),
    help="Another folder that the agent may work in.",
)
@click.option("--allow-network", is_flag=True, help="Let commands reach the network.")
@click.option("--no-sandbox", is_flag=True, help="Run commands without the sandbox.")
@click.option(
    "--attempts", type=int, metavar="N", help="Start afresh up to N times if checks fail."
)
@click.option(
    "--priority",
    type=click.Choice(PRIORITIES, case_sensitive=False),
    help="This session's priority for the boss's memory.",
)
@click.option("--verbose", is_flag=True, help="Show each tool's whole output.")
@click.version_option(VERSION, message="kthulu %(version)s")
def command(
    prompt: tuple[str, ...],
    headless: bool,
    output_format: str | None,
    verbose: bool,
    **options: Any,
) -> int:
    """A coding agent for the model on your own machine."""
    text = well_formed(" ".join(prompt)).replace("\0", "")
    if not headless:
        _refuse_misplaced_command(prompt)
    if options["continue_latest"] and options["resume"] is not None:
        raise UsageError("Give --continue or --resume, not both.")
    if output_format and not headless:
        raise UsageError("--output-format goes with -p. Add -p.")
    if headless or prompt:  # otherwise a pipe's lines are the REPL's input
        from kthulu.headless.stdin import read_piped, refuse_late_input

        text = "\n\n".join(part for part in (text, read_piped(needed=not prompt)) if part.strip())
    if not headless:
        if prompt and os.isatty(1) and not os.isatty(0):
            os.dup2(1, 0)  # the pipe has been read, and the keyboard takes its place
        return asyncio.run(_converse(text or None, options, verbose))

    with importing():
        from kthulu.headless.run import HeadlessRun

    if not text:
        raise UsageError('There is no prompt. Give one, as in kthulu -p "Fix the failing test".')
    status = asyncio.run(HeadlessRun(output_format or "text", verbose=verbose)(text, options))
    if not status:
        refuse_late_input()
    return status


def options_named(*names: str) -> list[click.Parameter]:
    """Return some of the agent's options, for another command that takes them too."""
    return [each for each in command.params if each.name in names]


async def _converse(prompt: str | None, options: dict[str, Any], verbose: bool) -> int:
    """Run the REPL with the view that the terminal or pipe supports."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a locale without our symbols
    options["offers"] = on_terminal = os.isatty(0) and os.isatty(1)
    if on_terminal and os.environ.get("TERM", "").lower() not in ("dumb", "unknown"):
        with importing():
            from kthulu.terminal.screen import ScreenView

        return await ScreenView(options, verbose=verbose).run(prompt)
    from kthulu.terminal.plain import PlainView

    return await PlainView(options, verbose=verbose).run(prompt)


def _refuse_misplaced_command(prompt: tuple[str, ...]) -> None:
    """Reject `kthulu -y undo` or `kthulu docter`, which are not meant as prompts."""
    if 0 < len(prompt) <= 2 and prompt[0] in COMMANDS:
        raise UsageError(f"A command comes before its flags: kthulu {' '.join(prompt)} …")
    if len(prompt) == 1 and prompt[0].isalpha():
        from difflib import get_close_matches

        if near := get_close_matches(prompt[0], [*COMMANDS, "help", "version"], 1, cutoff=0.8):
            meant = near[0] if near[0] in COMMANDS else f"--{near[0]}"
            raise UsageError(f"Did you mean `kthulu {meant}`? Else give a longer prompt.")
