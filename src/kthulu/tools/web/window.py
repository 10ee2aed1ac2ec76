"""The running Chromium: its pages, what they report, and the project's files as a site."""

import asyncio
import mimetypes
import os
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from playwright import async_api as pw

from kthulu.protocol.errors import ToolError
from kthulu.protocol.text import one_line
from kthulu.tools.web.connection_gate import ConnectionGate
from kthulu.tools.web.hosts import site_of
from kthulu.tools.web.proxy import SocksProxy
from kthulu.workspace.files import read_bytes
from kthulu.workspace.secrets.variables import harmless_variables
from kthulu.workspace.workspace import Workspace

MAX_REPORTS = 20
QUIET_SECONDS = 0.25
SETTLE_SECONDS = 3.0
_FLAGS = (
    # Whatever might go round the proxy finds no address.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    "--no-pings",
)


class BrowserWindow:
    def __init__(self, workspace: Workspace, gate: ConnectionGate) -> None:
        self._reports: Counter[str] = Counter()
        """Console errors and the like that the model has not been told of yet."""
        self._workspace, self._gate, self._proxy = workspace, gate, SocksProxy(gate.route)
        # A `file:` page could embed any other file. One from here gets what the guard gives.
        self._files = f"http://{os.urandom(6).hex()}.localhost"
        self._driver: pw.Playwright | None = None
        self._browser: pw.Browser | None = None
        self._context: pw.BrowserContext | None = None
        self._loading: set[pw.Request] = set()
        self._last_activity = 0.0

    @property
    def alive(self) -> bool:
        return bool(self._browser and self._browser.is_connected() and self._context)

    async def open(self, program: str) -> None:
        proxy: pw.ProxySettings = {"server": self._proxy.start(), "bypass": "<-loopback>"}
        self._driver = await pw.async_playwright().start()
        self._browser = await self._driver.chromium.launch(
            executable_path=program,
            args=_FLAGS,
            proxy=proxy,
            env=dict(harmless_variables(os.environ, ())),
            chromium_sandbox=os.getuid() != 0,  # it refuses to start as root with it
            handle_sigint=False,  # Ctrl-C ends a turn, not the session
        )
        context = await self._browser.new_context(
            viewport={"width": 1280, "height": 800}, service_workers="block", accept_downloads=False
        )
        await context.route(f"{self._files}/**", self._serve)
        context.on("page", self._watch)
        context.on("request", self._requested)
        context.on("requestfinished", self._finished)
        context.on("requestfailed", self._finished)
        context.on("console", self._logged)
        context.on("weberror", lambda failure: self._thrown(failure.error))
        context.on("dialog", self._accept)
        self._context = context

    async def page(self) -> pw.Page:
        """Return the newest page, so that a pop-up is followed and its opener comes back."""
        assert self._context is not None
        return self._context.pages[-1] if self._context.pages else await self._context.new_page()

    async def go(self, url: str, *, again: bool = True) -> None:
        try:
            await (await self.page()).goto(url, timeout=0, wait_until="domcontentloaded")
        except pw.Error as error:
            await self.settle()  # or its error page would interrupt the next attempt
            # Chromium gave up while the user was thinking, or the last page was still moving.
            if not (again and (self._gate.slow_answer or "by another navigation" in str(error))):
                raise
            await self.go(url, again=False)

    async def settle(self) -> None:
        """Wait until requests have been quiet for a moment, or time out, as some pages do."""
        self._last_activity = started = time.monotonic()
        while self._loading or time.monotonic() - self._last_activity < QUIET_SECONDS:
            if time.monotonic() - started > SETTLE_SECONDS:
                self._loading.clear()  # or an event stream would slow every later action
                break
            await asyncio.sleep(0.05)
        await self._gate.answered()

    def take_reports(self) -> list[str]:
        """Return and clear the blocked hosts and console errors, to be shown above the snapshot."""
        by_reason: dict[str, list[str]] = {}
        for host, reason in self._gate.blocked.items():
            by_reason.setdefault(reason, []).append(host)
        lines = [f"Blocked {one_line(', '.join(v), 300)}. {k}" for k, v in by_reason.items()]
        lines += [text + f" ({n} times)" * (n > 1) for text, n in self._reports.items()]
        self._gate.blocked.clear()
        self._reports.clear()
        return lines

    def url_of(self, path: Path) -> str:
        return f"{self._files}/{quote(self._workspace.guard.show(path))}"

    def shown(self, text: str) -> str:
        return text.replace(f"{self._files}/", "")

    async def close(self) -> None:
        with suppress(Exception):  # it may have crashed, and then there is nothing to close
            if self._browser:
                await asyncio.wait_for(self._browser.close(), 5)
        if self._driver:
            await self._driver.stop()
        await self._proxy.close()

    def _watch(self, page: pw.Page) -> None:
        self._last_activity = time.monotonic()
        page.on("websocket", lambda socket: self._wanted(socket.url, navigation=False))
        page.on("download", lambda file: self._report(f"Not downloaded: {file.suggested_filename}"))

    def _requested(self, request: pw.Request) -> None:
        self._loading.add(request)
        if not request.url.startswith(f"{self._files}/"):
            self._wanted(request.url, navigation=request.is_navigation_request())

    def _wanted(self, url: str, *, navigation: bool) -> None:
        """Report a request. A remote page's trackers are blocked without a question each."""
        pages = self._context.pages if self._context else []
        top = site_of(pages[-1].url) if pages else None
        may_ask = navigation or top is None or top.local or self._workspace.user.yes
        self._last_activity = time.monotonic()
        self._gate.requested(url, may_ask=may_ask)

    def _finished(self, request: pw.Request) -> None:
        self._loading.discard(request)
        self._last_activity = time.monotonic()

    def _logged(self, message: pw.ConsoleMessage) -> None:
        url, line = message.location["url"], message.location["lineNumber"]
        if message.type == "error" and not url.endswith("/favicon.ico"):
            where = url if message.text.startswith("Failed to load") else f"{url}:{line + 1}"
            text = message.text.replace(
                "net::ERR_SOCKS_CONNECTION_FAILED", "blocked or unreachable"
            )
            self._report(f"Console error: {one_line(text, 400)}" + f" ({where})" * bool(url))

    def _thrown(self, error: pw.Error) -> None:
        lines = (error.stack or f"{error.name}: {error.message}").splitlines()
        self._report(f"Uncaught {' '.join(lines[:3])}")

    async def _accept(self, dialog: pw.Dialog) -> None:
        self._report(f"Accepted a dialog ({dialog.type}): {dialog.message}")
        with suppress(pw.Error):
            await dialog.accept(dialog.default_value)

    def _report(self, text: str) -> None:
        text = one_line(self.shown(text), 600)
        full = len(self._reports) >= MAX_REPORTS and text not in self._reports
        self._reports["More were left out" if full else text] += 1

    async def _serve(self, route: pw.Route) -> None:
        guard, name = self._workspace.guard, unquote(urlsplit(route.request.url).path)[1:]
        try:
            path = guard.readable(name or ".")
            path = guard.readable(str(path / "index.html")) if path.is_dir() else path
            body = await asyncio.to_thread(read_bytes, path)
            status, kind = 404 if body is None else 200, mimetypes.guess_type(path)[0]
        except (ToolError, OSError) as error:
            status, kind, body = 403, "text/plain", str(error).encode()
        headers = {
            "content-type": f"{kind or 'text/plain'}; charset=utf-8",
            # No other site may read or embed the project's files.
            "access-control-allow-origin": self._files,
            "cross-origin-resource-policy": "same-origin",
            "referrer-policy": "same-origin",
        }
        with suppress(pw.Error):  # the page has gone
            await route.fulfill(status=status, headers=headers, body=body or b"")
