"""Picks the subcommand, and turns a failure into one line and an exit status."""

import gc
import os
import sys
from importlib import import_module
from typing import NoReturn

from kthulu.cli import COMMANDS, COMPLETING, importing


def main() -> NoReturn:
    try:
        status = _run(sys.argv[1:])
    except KeyboardInterrupt:
        status = 130
    gc.freeze()  # or Python takes every module apart before it ends
    sys.exit(status)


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
