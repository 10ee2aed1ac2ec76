import asyncio
import socket
from urllib.parse import quote

import click

from kthulu.config import extras

PORT = 3780


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 is every address.")
@click.option("--port", type=click.IntRange(0, 65535), default=PORT, help=f"[default: {PORT}]")
@click.option(
    "--folder",
    "folders",
    multiple=True,
    metavar="DIR",
    help="Sessions may start in it or below. [default: this one]",
)
@click.option("--workers", type=click.IntRange(1, 64), default=1, help="How many processes.")
@click.option("--model", metavar="NAME", help="The model of the sessions that it runs.")
@click.option("--base-url", metavar="URL", help="The model server to use.")
@click.option(
    "--show-push-token", is_flag=True, help="Print the token that can only push sessions, and exit."
)
def command(
    host: str,
    port: int,
    folders: tuple[str, ...],
    workers: int,
    model: str | None,
    base_url: str | None,
    show_push_token: bool,
) -> None:
    """Run the API and the dashboard.

    It needs no setup. A team names PostgreSQL in KTHULU_DATABASE_URL and Redis in KTHULU_REDIS_URL.
    """
    extras.require("server")
    from kthulu.api.options import HOW_TO_ALLOW, ServeOptions, allowed_folders, push_token
    from kthulu.app.connect import address
    from kthulu.app.session import project_folder
    from kthulu.config.load import load
    from kthulu.protocol.text import printable
    from kthulu.runtime.sockets import listen
    from kthulu.runtime.tokens import api_token

    here, token = project_folder(), api_token()
    if show_push_token:
        click.echo(push_token(token))
        return
    settings = load(here, {"model": model, "base_url": base_url}).settings
    if settings.base_url:
        address(settings, settings.base_url)
    allowed = allowed_folders((*folders, *settings.service.folders), here)
    options = ServeOptions(host=host, folders=allowed, model=model, base_url=base_url)
    listener = listen(host, port)
    from kthulu.api import pages, server

    def greet() -> None:
        bound, port = listener.getsockname()[:2]
        name = socket.gethostname() if bound in ("0.0.0.0", "::") else bound
        url = f"http://{f'[{name}]' if ':' in name else name}:{port}"
        # A browser sends the fragment to no server, so it is in no log and no Referer.
        lines = [f"Open {url}/#token={quote(token, safe='')}"]
        if allowed:
            lines.append(f"Sessions may start in {', '.join(allowed)}")
        else:
            lines.append(f"{here} is too broad for sessions to start in. {HOW_TO_ALLOW}")
        if not (bound.startswith("127.") or bound == "::1"):
            lines.append("This is plain HTTP: beyond a trusted network, use ssh -L or a TLS proxy.")
        if not pages.is_built():
            lines.append(pages.MISSING)
        click.echo(printable("\n".join(lines)))

    asyncio.run(server.serve(listener, options, settings, workers, greet))
