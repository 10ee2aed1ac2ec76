"""WebSearch: one request to the JSON interface of the user's SearXNG server."""

import re

import httpx2
from msgspec import DecodeError, Struct, json

from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.text import one_line
from kthulu.protocol.tool import Output
from kthulu.tools.web.fetch import get
from kthulu.tools.web.hosts import site_of

MAX_QUERY_LENGTH = 1000
MAX_RESULTS = 8
_CURES = {
    401: "Put a user name and password in web.search_url.",
    403: "Add json to search.formats in its settings.yml.",
    429: "Turn off server.limiter in its settings.yml, or wait.",
}


class Hit(Struct):
    url: str | None = None
    title: str | None = None
    content: str | None = None


class Results(Struct):
    results: list[Hit]
    unresponsive_engines: list[tuple[str, str]] = []


async def search(query: str, server: str, seconds: float, context: Context) -> Output:
    try:
        found = await _results(query, server, seconds)
    except ToolError as error:
        context.warn(f"Web search failed. {error}")  # only the user can fix it
        raise
    hits = [
        f"{one_line(hit.title or '', 200)}\n{hit.url}\n{one_line(hit.content or '', 400)}".strip()
        for hit in found.results
        if hit.url
    ]
    if not hits and found.unresponsive_engines:
        failed = ", ".join(f"{engine} ({why})" for engine, why in found.unresponsive_engines)
        raise ToolError(f"Nothing was found, and these engines failed: {one_line(failed, 400)}")
    return Output("\n\n".join(hits[:MAX_RESULTS]) or "Nothing was found. Try other words.")


async def _results(query: str, server: str, seconds: float) -> Results:
    # People also paste the address of a page of results.
    address = re.sub(r"(?:/search)?/?(?:\?.*)?$", "", server.strip(), count=1)
    address = address if "://" in address else f"http://{address}"
    if (site := site_of(address)) is None:
        raise ToolError("web.search_url is no http or https address. Correct it.")
    url = httpx2.URL(f"{address}/search", params={"q": query, "format": "json"})
    try:
        response, body = await get(str(url), site, None, seconds)
    except ToolError:  # its message holds the address, which may hold a password
        raise ToolError(f"{site} gave no answer. Start it, or correct web.search_url.") from None
    cure = _CURES.get(response.status_code, "Check that web.search_url names a SearXNG server.")
    if response.status_code != 200:
        raise ToolError(f"{site} answered HTTP {response.status_code}. {cure}")
    try:
        return json.decode(body, type=Results)
    except (DecodeError, UnicodeDecodeError):
        raise ToolError(f"{site} sent no search results. {cure}") from None
