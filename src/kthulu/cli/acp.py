"""Defines `kthulu acp`, which runs the agent inside an editor."""

import asyncio
import os
import sys
from collections.abc import Mapping
from typing import Any

import click

from kthulu.cli.agent import options_named
from kthulu.config import extras

_SHARED_OPTIONS = (
    *("model", "base_url", "context_window", "mode", "max_turns", "attempts"),
    *("yes", "trust", "add_dirs", "allow_network", "no_sandbox"),
)


@click.command(params=options_named(*_SHARED_OPTIONS))
def command(**options: Any) -> None:
    """Serve an editor by the Agent Client Protocol, on stdin and stdout.

    The editor runs this, and names each session's folder. The flags hold for every session.
    """
    extras.require("acp")
    if os.isatty(0):
        print("kthulu: waiting for an editor's messages. Ctrl-C ends this.", file=sys.stderr)
    asyncio.run(_serve(options))


async def _serve(options: Mapping[str, Any]) -> None:
    from kthulu.acp.transport import StdioTransport

    transport = StdioTransport()  # before any library is imported that might print
    from kthulu.acp.agent import AcpAgent

    await AcpAgent(transport, options).serve()
