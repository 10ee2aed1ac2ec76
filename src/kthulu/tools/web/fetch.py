"""Fetch: one GET, with each redirect judged like the first address."""

import asyncio
from urllib.parse import unquote, urljoin, urlsplit

import httpx2

from kthulu.protocol.errors import ToolError
from kthulu.protocol.extension import Context
from kthulu.protocol.text import one_line, size, well_formed
from kthulu.protocol.tool import Action, Output
from kthulu.protocol.version import VERSION
from kthulu.services import Services
from kthulu.tools.web.hosts import HostPolicy, Site, approval_detail, parse_url

MAX_PAGE_BYTES = 10 << 20
MAX_REDIRECTS = 10
_HEADERS = {
    "Accept": "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5",
    "User-Agent": f"Kthulu/{VERSION}",
}


async def prepare(written: str, services: Services, context: Context) -> Action:
    hosts, seconds = HostPolicy(services), services.settings.browser.seconds
    first, site = parse_url(written)
    mine = await hosts.own(site, wait=True) is not None

    async def run() -> Output:
        url, at, allowed = first, site, set() if mine else {str(site)}
        for _ in range(MAX_REDIRECTS + 1):
            own = await hosts.own(at)
            if not own and str(at) not in allowed:
                why = f"{site} redirects there."
                if refusal := await hosts.refusal(context, "Fetch", url, at, why):
                    raise ToolError(f"It redirects to {url}. {refusal}")
                allowed.add(str(at))
            response, body = await get(url, at, own, seconds)
            if not response.has_redirect_location:
                text = await asyncio.to_thread(_text, response, body, url)
                notes = [f"[Redirected to {url}]"] * (url != first)
                notes += [f"[HTTP {response.status_code}]"] * response.is_error
                return Output(well_formed("\n".join([*notes, text])), response.is_error)
            url, at = parse_url(urljoin(url, response.headers["location"]))
        raise ToolError(f"{first} redirects more than {MAX_REDIRECTS} times.")

    if mine:
        return Action("read", one_line(first), run)
    detail = approval_detail(first, site)
    return Action("network", one_line(first), run, detail=detail, host=str(site))


async def get(
    url: str, site: Site, own: Site | None, seconds: float
) -> tuple[httpx2.Response, bytes]:
    target, body = httpx2.URL(url), bytearray()
    headers = _HEADERS | {"Host": target.netloc.decode()}
    target = target.copy_with(host=own.name, port=own.port) if own else target
    try:
        # A job's certificate can only be one that it made itself.
        client = httpx2.AsyncClient(trust_env=not site.local, verify=not own, timeout=None)
        async with (
            asyncio.timeout(seconds),
            client,
            client.stream("GET", target, headers=headers) as response,
        ):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_PAGE_BYTES:
                    raise ToolError(f"{url} is over the limit of {size(MAX_PAGE_BYTES)}.")
    except TimeoutError:
        raise ToolError(f"{site} did not finish answering in {seconds:g} s.") from None
    except httpx2.HTTPError as error:
        hint = " No job of yours listens there." if site.local and not own else ""
        why = (str(error) or type(error).__name__).rstrip(".")
        raise ToolError(f"Cannot fetch {url}: {why}.{hint}") from None
    return response, bytes(body)


def _text(response: httpx2.Response, body: bytes, url: str) -> str:
    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if "html" in kind or (not kind and body.lstrip()[:9].lower() in (b"<!doctype", b"<html")):
        from kthulu.tools.web.markdown import markdown

        text = markdown(body, response.charset_encoding, url, unquote(urlsplit(url).fragment))
        return text or "The page has no text. If scripts draw it, use Browser."
    if kind == "application/pdf" or (b"\0" in body[:8192] and not response.charset_encoding):
        raise ToolError(f"{url} is {kind or 'binary'} ({size(len(body))}), not text.")
    return body.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")
