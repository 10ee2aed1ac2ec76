import asyncio
from typing import Any

import click

from kthulu.app.session import idle_services, project_folder
from kthulu.cli.agent import options_named
from kthulu.cli.common import print_lines, run_interruptibly
from kthulu.config import extras
from kthulu.config.load import SettingsSources
from kthulu.config.project import MCP
from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json
from kthulu.protocol.text import printable
from kthulu.tools.mcp import Mcp, config_files
from kthulu.tools.mcp.access import setting
from kthulu.tools.mcp.servers import McpServers

_WHERE = {"sandbox": "sandbox", "network": "sandbox with network", "all": "no sandbox"}


@click.group()
def command() -> None:
    """Add, list and remove MCP servers, sign in to them, or be one."""


@command.command(
    context_settings={"ignore_unknown_options": True},
    epilog="\b\nExamples:\n"
    "  kthulu mcp add db -- ./tools/db-server --read-only\n"
    "  kthulu mcp add tracker --allow-network -e 'TOKEN=${TOKEN}' -- npx -y tracker-mcp\n"
    "  kthulu mcp add wiki https://wiki.example/mcp -H 'Authorization: Bearer ${TOKEN}'",
)
@click.argument("name")
@click.argument("target", nargs=-1, required=True, metavar="URL | -- COMMAND…")
@click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", help="A variable for it.")
@click.option("-H", "--header", multiple=True, metavar="'NAME: VALUE'", help="For a URL.")
@click.option("-t", "--transport", type=click.Choice(["stdio", "http", "sse"]), help="Guessed.")
@click.option("--description", default="", help="Tells the model what it is for.")
@click.option("--project", is_flag=True, help=f"In the repository's {MCP}, not for you alone.")
@click.option("--allow-network", is_flag=True, help="Give its sandbox the network.")
@click.option("--no-sandbox", is_flag=True, help="Run it with all your access.")
def add(name: str, target: tuple[str, ...], **given: Any) -> None:
    """Add a server: a command, or the URL of one that speaks HTTP."""
    remote = target[0].lower().startswith(("http://", "https://"))
    kind = given["transport"] or ("http" if remote else "stdio")
    access = "all" if given["no_sandbox"] else "network" if given["allow_network"] else ""
    if target[0].startswith("-"):
        raise UsageError(f"There is no option {target[0]}. See `kthulu mcp add --help`.")
    if access and given["project"]:
        line = setting(name, access, project_folder())
        raise UsageError(f"{MCP} cannot open the sandbox. Put {line} in your config.toml.")
    entry: Json = {"type": kind}
    if kind == "stdio" and not given["header"]:
        entry |= {"command": target[0], "args": target[1:], "access": access}
        entry["env"] = _pairs(given["env"], "=")
    elif kind != "stdio" and len(target) == 1 and not given["env"]:
        entry |= {"url": target[0], "headers": _pairs(given["header"], ":")}
    else:
        raise UsageError("A command takes arguments and --env; a URL takes only --header.")
    entry["description"] = given["description"]
    folder = project_folder()
    path = config_files.project_file(folder) if given["project"] else config_files.user_file()
    config_files.add(path, name, {key: value for key, value in entry.items() if value})
    check = "kthulu mcp list --check" + " --trust" * given["project"]
    click.echo(printable(f"Added {name} to {path}. `{check}` tries it."))


@command.command("list", params=options_named("trust"))
@click.option("--check", is_flag=True, help="Start each server and count its tools.")
def listing(check: bool, trust: bool) -> int:
    """List the servers that a session here would have."""
    servers = _servers(trust)
    lines = [(False, problem) for problem in servers.problems]
    if check or not servers.entries:
        lines = asyncio.run(_checked(servers))
    else:
        for entry in servers.entries.values():
            where = _WHERE[entry.access] if entry.type == "stdio" else entry.type
            lines.append((True, f"{entry.name}: {entry.target}  ({where}; {entry.origin})"))
    if MCP in servers.workspace.trust.claims.files and not servers.workspace.trust.granted:
        lines.append((True, f"{MCP} is ignored until you trust it. --trust lists its servers."))
    for fine, line in lines:
        click.echo(printable(line), err=not fine)
    return int(not all(fine for fine, _ in lines))


@command.command()
@click.argument("name")
@click.option("--project", is_flag=True, help=f"From {MCP}, even if you have one of that name.")
def remove(name: str, project: bool) -> None:
    """Remove a server from your own list, or else from the repository's."""
    own = [] if project else [config_files.user_file()]
    for path in (*own, config_files.project_file(project_folder())):
        if config_files.remove(path, name):
            click.echo(printable(f"Removed {name} from {path}."))
            return
    raise UsageError(f"There is no server {name}. `kthulu mcp list` names them.")


@command.command(params=options_named("trust"))
@click.argument("name")
def login(name: str, trust: bool) -> None:
    """Sign in to an HTTP server in your browser, by OAuth."""
    done = run_interruptibly(_servers(trust).sign(name, lambda text: print_lines([text])))
    print_lines([done])


@command.command(params=options_named("trust"))
@click.argument("name")
def logout(name: str, trust: bool) -> None:
    """Revoke and forget your tokens for a server."""
    print_lines([run_interruptibly(_servers(trust).sign(name, click.echo, out=True))])


@command.command(params=options_named("mode", "trust", "add_dirs", "allow_network", "no_sandbox"))
@click.option("-y", "--yes", is_flag=True, help="Approve what would ask; the client may ask.")
def serve(**options: Any) -> None:
    """Offer Kthulu's tools for this folder to an MCP client, on stdin and stdout."""
    extras.require("mcp")
    from kthulu.app import mcp_serve

    asyncio.run(mcp_serve.serve(options))


def _servers(trust: bool) -> McpServers:
    """Return the servers that a session here would have."""
    sources = SettingsSources(folder := project_folder(), trust=trust)
    servers = idle_services(folder, sources).find(Mcp).servers()
    servers.problems += [each for each in sources.warnings if MCP in each]
    return servers


async def _checked(servers: McpServers) -> list[tuple[bool, str]]:
    try:
        return await servers.check()
    finally:
        await servers.close()
        await servers.workspace.close()


def _pairs(written: tuple[str, ...], separator: str) -> dict[str, str]:
    parts = [each.partition(separator) for each in written]
    if not all(name.strip() and found for name, found, _ in parts):
        raise UsageError(f"Write each as NAME{separator}VALUE.")
    return {name.strip(): value.strip() for name, _, value in parts}
