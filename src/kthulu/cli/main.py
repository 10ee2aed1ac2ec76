"""The `kthulu` command: picks the subcommand, and turns failures into a line and a status."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import NoReturn

COMMANDS = {
    "acp": "Serve an editor by the Agent Client Protocol",
    "boss": "Share the GPU between sessions and other work",
    "completion": "Print the completion script for bash, zsh or fish",
    "config": "Show each setting and where it came from",
    "doctor": "Check this machine, the settings and the model",
    "engine": "Show or install the llama.cpp that suits this machine",
    "eval": "Measure how many tasks a model solves",
    "feedback": "Rate a session",
    "map": "Print the repository's map",
    "mcp": "Add, list and remove MCP servers, or be one",
    "models": "List, pull and remove models",
    "search": "Search the code by words and by meaning",
    "serve": "Run the API and the dashboard",
    "sessions": "List, search, push or delete past sessions",
    "stats": "Show outcomes, tokens, speed and tool use",
    "train": "Turn verified sessions into a better model",
    "undo": "Take back the agent's last changes to files",
    "voice": "Talk to the agent, also over SSH",
    "worktrees": "List, apply or discard the work kept in worktrees",
}
"""Each is the object `command` in the module of its name, imported only when it runs."""
COMPLETING = "_KTHULU_COMPLETE"
"""Set by the shell's completion script."""


def main() -> NoReturn:
    try:
        status = _run(sys.argv[1:])
    except KeyboardInterrupt:
        status = 130
    gc.freeze()  # or Python takes every module apart before it ends
    sys.exit(status)


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects and no garbage, so the collector never walks them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _run(arguments: list[str]) -> int:
    with importing():
        import click

        from kthulu.protocol.errors import KthuluError
        from kthulu.protocol.text import printable

    if os.environ.get(COMPLETING):
        from kthulu.cli.completion import complete

        return complete()
    name, module = "kthulu", "agent"
    if arguments and arguments[0] in COMMANDS:
        name, module, arguments = f"kthulu {arguments[0]}", arguments[0], arguments[1:]
    with importing():
        command = import_module(f"kthulu.cli.{module}").command
    try:
        status = command.main(
            arguments, name, standalone_mode=False, help_option_names=["-h", "--help"]
        )
        return status if isinstance(status, int) else 0
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message(), file=sys.stderr)
        return 2
    except click.ClickException as error:
        message, status = f"{error.format_message()} See `{name} --help`.", error.exit_code
    except click.Abort:
        return 130
    except KthuluError as error:
        message, status = str(error), error.exit_status
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        message, status = f"{error.strerror or error}{where}. `kthulu doctor` may say why.", 1
    print(f"kthulu: {printable(message)}", file=sys.stderr)
    return status
