"""Browser, Fetch and WebSearch. Only their definitions load at start."""

import asyncio
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct

from kthulu.config import extras
from kthulu.config.settings import Settings
from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context, Extension
from kthulu.protocol.text import one_line, well_formed
from kthulu.protocol.tool import Action, Tool, define
from kthulu.services import Finding, Services
from kthulu.tools.web.arguments import BrowserArguments

if TYPE_CHECKING:
    from kthulu.tools.web.browser import BrowserSession

DOCTOR_TOPIC = "Browser"


def create(services: Services) -> list[Extension | Tool]:
    searching = [WebSearch(services.settings)] if services.settings.web.search_url else []
    return [Browser(services), Fetch(services), *searching]


def findings(services: Services) -> Iterator[Finding]:
    from kthulu.tools.web.chromium import find_chromium, missing_message

    named = services.settings.browser.program
    if not extras.has("browser"):
        yield None, f"Browser is not installed. To add it: {extras.command('browser')}"
    elif program := find_chromium(named):
        yield True, f"Browser uses {program}"
    else:  # a missing browser is a fault only where the settings name one
        yield None if named == "auto" else False, missing_message(named)


class Browser(Extension, Tool):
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

    def __init__(self, services: Services) -> None:
        self._services = services
        self._session: BrowserSession | None = None

    async def prepare(self, arguments: BrowserArguments, context: Context) -> Action:
        if self._session is None:
            extras.require("browser")
            # Playwright is slow to import, and the screen should not wait for it.
            await asyncio.to_thread(import_module, "kthulu.tools.web.browser")
            from kthulu.tools.web.browser import BrowserSession

            self._session = BrowserSession(self._services)
        return await self._session.prepare(arguments, context)

    async def close(self) -> None:
        if self._session:
            await self._session.close()


class FetchArguments(Struct):
    url: str


class Fetch(Tool):
    definition = define("Fetch", "Read a web page as Markdown.", FetchArguments)
    arguments = FetchArguments
    aliases = ("WebFetch", "fetch_url")

    def __init__(self, services: Services) -> None:
        self._services = services

    async def prepare(self, arguments: FetchArguments, context: Context) -> Action:
        from kthulu.tools.web.fetch import prepare

        return await prepare(arguments.url, self._services, context)


class WebSearchArguments(Struct):
    query: str


class WebSearch(Tool):
    definition = define("WebSearch", "Search the web. Fetch reads a result.", WebSearchArguments)
    arguments = WebSearchArguments
    aliases = ("google_web_search", "search_web")
    argument_aliases = dict.fromkeys(("q", "search_term"), "query")

    def __init__(self, settings: Settings) -> None:
        self._url, self._seconds = settings.web.search_url, settings.browser.seconds

    async def prepare(self, arguments: WebSearchArguments, context: Context) -> Action:
        from kthulu.tools.web.search import MAX_QUERY_LENGTH, search

        query = " ".join(well_formed(arguments.query).split())
        if not 0 < len(query) <= MAX_QUERY_LENGTH:
            raise ToolError(f"The query must be 1 to {MAX_QUERY_LENGTH:,} characters.")
        # The server passes the words on to public engines, so this asks as a fetch does.
        run = partial(search, query, self._url, self._seconds, context)
        return Action("network", one_line(query), run, detail=query)
