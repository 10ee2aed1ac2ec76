"""Browser and Fetch. Only their definitions load at start."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct

from kthulu.config import extras
from kthulu.config.settings import BrowserSettings
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.tool import Action, Tool, define
from kthulu.services import Finding, Services
from kthulu.services.permissions import PermissionChecker
from kthulu.tools.web.arguments import BrowserArguments
from kthulu.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kthulu.tools.web.browser import BrowserSession
    from kthulu.tools.web.hosts import HostPolicy

DOCTOR_TOPIC = "Browser"


def create(services: Services) -> list[Extension]:
    return [Web(services.settings.browser, services.workspace, services.permissions)]


def findings(services: Services) -> Iterator[Finding]:
    from kthulu.tools.web.chromium import find_chromium, missing_message

    named = services.settings.browser.program
    if not extras.has("browser"):
        yield None, f"Browser is not installed. To add it: {extras.command('browser')}"
    elif program := find_chromium(named):
        yield True, f"Browser uses {program}"
    else:  # a missing browser is a fault only where the settings name one
        yield None if named == "auto" else False, missing_message(named)


class Web(Extension):
    def __init__(
        self, settings: BrowserSettings, workspace: Workspace, permissions: PermissionChecker
    ) -> None:
        self.settings, self._workspace, self._permissions = settings, workspace, permissions

    @cached_property
    def hosts(self) -> "HostPolicy":
        from kthulu.tools.web.hosts import HostPolicy

        return HostPolicy(self._workspace, self._permissions)

    @cached_property
    def browser(self) -> "BrowserSession":
        from kthulu.tools.web.browser import BrowserSession

        return BrowserSession(self.settings, self._workspace, self.hosts)

    def tools(self) -> Sequence[Tool]:
        return Browser(self), Fetch(self)

    async def close(self) -> None:
        if "browser" in vars(self):
            await self.browser.close()


class Browser(Tool):
    definition = define(
        "Browser",
        "Try a web page: navigate, click, type, screenshot. Returns a snapshot and console errors.",
        BrowserArguments,
    )
    arguments = BrowserArguments
    argument_aliases: ClassVar = {
        **dict.fromkeys(("selector", "element", "target"), "ref"),
        **dict.fromkeys(("value", "key"), "text"),
    }

    def __init__(self, web: Web) -> None:
        self._web = web

    async def prepare(self, arguments: BrowserArguments, context: Context) -> Action:
        return await self._web.browser.prepare(arguments, context)


class FetchArguments(Struct):
    url: str


class Fetch(Tool):
    definition = define("Fetch", "Read a web page as Markdown.", FetchArguments)
    arguments = FetchArguments
    aliases = ("WebFetch", "fetch_url")

    def __init__(self, web: Web) -> None:
        self._web = web

    async def prepare(self, arguments: FetchArguments, context: Context) -> Action:
        from kthulu.tools.web.fetch import prepare

        return await prepare(arguments.url, self._web.hosts, self._web.settings.seconds, context)
