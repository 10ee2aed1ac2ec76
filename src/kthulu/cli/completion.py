"""Defines `kthulu completion SHELL`, and answers its script's requests at each Tab."""

import os
from importlib import import_module

import click
from click.shell_completion import get_completion_class, shell_complete, split_arg_string

from kthulu.cli import COMMANDS, COMPLETING

SHELLS = ("bash", "zsh", "fish")


@click.command(
    epilog="\b\nAdd the line for your shell to its start-up file:\n"
    '  eval "$(kthulu completion bash)"\n'
    '  eval "$(kthulu completion zsh)"\n'
    "  kthulu completion fish | source"
)
@click.argument("shell", type=click.Choice(SHELLS, case_sensitive=False), required=False)
def command(shell: str | None) -> None:
    """Print the script that lets a shell, by default $SHELL, complete what you type."""
    shell = shell or os.path.basename(os.environ.get("SHELL", ""))
    if shell not in SHELLS:
        raise click.UsageError("Name the shell: bash, zsh or fish.")
    kind = get_completion_class(shell)
    assert kind is not None
    click.echo(kind(command, {}, "kthulu", COMPLETING).source())


def complete() -> int:
    """Print the completions, importing only the command that is being typed."""
    from kthulu.cli.agent import command as agent

    words = split_arg_string(os.environ.get("COMP_WORDS", ""))[1:]
    options = [each for each in agent.params if isinstance(each, click.Option)]
    top = click.Group("kthulu", params=list(options))
    for name, text in COMMANDS.items():
        if words[:1] == [name]:
            top.add_command(import_module(f"kthulu.cli.{name}").command, name)
        elif len(words) < 2:  # a command is one only as the first word
            top.add_command(click.Command(name, help=text))
    return shell_complete(top, {}, "kthulu", COMPLETING, os.environ[COMPLETING])
