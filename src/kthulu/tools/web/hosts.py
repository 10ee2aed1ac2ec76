"""Tells the agent's own servers from hosts that the user has to allow."""

import asyncio
import re
import socket
from contextlib import suppress
from urllib.parse import SplitResult, quote, urlsplit

from msgspec import Struct

from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.text import one_line, well_formed
from kthulu.protocol.tool import Action, no_work
from kthulu.runtime import processes
from kthulu.services import Services

MAX_URL_LENGTH = 8000
STARTING_SECONDS = 5.0
_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_NOT_QUOTED = "%/:?#[]@!$&'()*+,;=~"


class Site(Struct, frozen=True):
    name: str
    port: int

    def __str__(self) -> str:
        """Return the site as rules name it. Each local port counts as another service."""
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port in (80, 443) and not self.local else f"{name}:{self.port}"

    @property
    def local(self) -> bool:
        named = self.name == "localhost" or self.name.endswith(".localhost")
        return named or self.name in ("127.0.0.1", "0.0.0.0", "::1", "::")


def site_of(url: str) -> Site | None:
    """Return a URL's host and port, or None if it is not a web address."""
    with suppress(ValueError, KeyError):
        parts = urlsplit(url)
        name, default = (parts.hostname or "").rstrip("."), _PORTS[parts.scheme]
        name = name.encode("idna").decode().lower()
        if re.fullmatch(r"[\w.-]+|[0-9a-f:.]+", name):
            with suppress(OSError):  # 127.1 and 0x7f000001 must not slip past a rule
                name = socket.inet_ntoa(socket.inet_aton(name))
            return Site(name, parts.port or default)
    return None


def parse_url(written: str) -> tuple[str, Site]:
    """Parse an address as people type it, and rebuild it so that every parser reads one host."""
    url = well_formed(written).strip().strip('<>"`').replace("\\", "/")
    if "://" not in url:
        guess = site_of(f"http://{url}")
        plain = guess and (guess.local or guess.port not in (80, 443))
        url = f"{'http' if plain else 'https'}://{url}"
    site = site_of(url)
    if site is None or not url.lower().startswith("http") or len(url) > MAX_URL_LENGTH:
        raise ToolError(f"{one_line(written)!r} is not an http or https address.")
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise ToolError("An address cannot hold a user name or password. Leave them out.")
    name = f"[{site.name}]" if ":" in site.name else site.name
    host = f"{name}:{site.port}" if parts.port else name
    rest = (quote(each, _NOT_QUOTED) for each in (parts.path or "/", parts.query, parts.fragment))
    return SplitResult(parts.scheme, host, *rest).geturl(), site


class HostPolicy:
    def __init__(self, services: Services) -> None:
        self._shell, self._permissions = services.workspace.shell, services.permissions

    async def own(self, site: Site, *, wait: bool = False) -> Site | None:
        """Return where to connect if one of this session's jobs listens there, or soon does."""
        for _ in range(int(STARTING_SECONDS * 4) if wait else 1):
            jobs = [job for job in self._shell.jobs.values() if job.active]
            if not site.local or not jobs:
                break
            sandbox = self._shell.current_sandbox if self._shell.confined else None
            backend = sandbox.backend if sandbox and not sandbox.settings.network else None
            if backend and backend.namespaces:
                inside = self._shell.forward_ports()
                if site.port in inside or site.port in inside.values():
                    return Site("127.0.0.1", inside.get(site.port, site.port))
            else:
                for job in jobs:
                    if site.port in await asyncio.to_thread(processes.listening_ports, job.mark):
                        return Site("localhost", site.port)
            await asyncio.sleep(0.25 if wait else 0)
        return None

    def allowed(self, tool: str, url: str, site: Site) -> bool:
        """Return whether a rule allows the request."""
        return self._permissions.allows(*_request(tool, url, site, ""))

    async def refusal(self, context: Context, tool: str, url: str, site: Site, why: str) -> str:
        """Return why the request is refused, or nothing if a rule or the user allows it."""
        denial = await self._permissions.check(context, *_request(tool, url, site, why))
        return denial.reason if denial else ""


def approval_detail(url: str, site: Site) -> str:
    """Return what an approval question should add to its summary."""
    mine = "This is a service on your machine, not a server that the agent started."
    return "\n".join([url] * (one_line(url) != url) + [mine] * site.local)


def _request(tool: str, url: str, site: Site, why: str) -> tuple[ToolCall, Action]:
    arguments = {"url": url} | ({"action": "navigate"} if tool == "Browser" else {})
    detail = f"{why}\n{approval_detail(url, site)}".strip()
    action = Action("network", one_line(url), no_work, detail=detail, host=str(site))
    return ToolCall(tool, arguments), action
