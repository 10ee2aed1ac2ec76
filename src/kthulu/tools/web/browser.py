"""The Browser tool's actions, and what the model is told after each."""

import base64
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from playwright import async_api as pw

from kthulu.protocol.errors import ToolError
from kthulu.protocol.events import Progress
from kthulu.protocol.extension import Context
from kthulu.protocol.messages import Image
from kthulu.protocol.text import one_line, well_formed
from kthulu.protocol.tool import Action, Output
from kthulu.services import Services
from kthulu.tools.web.arguments import BrowserArguments
from kthulu.tools.web.chromium import find_chromium, missing_message
from kthulu.tools.web.connection_gate import ConnectionGate
from kthulu.tools.web.hosts import HostPolicy, approval_detail, parse_url
from kthulu.tools.web.page_actions import act
from kthulu.tools.web.window import BrowserWindow

_REQUIRED_ARGUMENT = {"navigate": "url", "click": "ref", "type": "ref", "press": "text"}
_MILLISECONDS_AN_ELEMENT = 0.2
_NOISE = re.compile(r" \[(?:active|cursor=pointer)\]")
_REF = re.compile(r" \[ref=\w+\]")
_ONLY_READ = re.compile(
    r"(?:generic|paragraph|heading|list|listitem|table|rowgroup|row|cell|columnheader|main|banner"
    r"|navigation|contentinfo|separator|code|strong|emphasis|article|region|term|definition)\b"
)


class BrowserSession:
    def __init__(self, services: Services) -> None:
        self._settings, self._workspace = services.settings.browser, services.workspace
        self._hosts = HostPolicy(services)
        self._gate = ConnectionGate(self._hosts)
        self._window: BrowserWindow | None = None
        self._last_snapshot = ""

    async def prepare(self, arguments: BrowserArguments, context: Context) -> Action:
        verb, needed = arguments.action, _REQUIRED_ARGUMENT.get(arguments.action)
        by_words = verb == "click" and arguments.text.strip()
        if needed and not (getattr(arguments, needed).strip() or by_words):
            raise ToolError(f"{verb} needs {needed}.")
        target: str | Path = ""
        host = detail = ""
        # Models add a url to a screenshot and mean it. With a click they only repeat it.
        if arguments.url.strip() and verb in ("navigate", "snapshot", "screenshot"):
            if not (target := self._file(arguments.url.strip()) or ""):
                target, site = parse_url(arguments.url)
                if not await self._hosts.own(site, wait=True):
                    host, detail = str(site), approval_detail(target, site)
        elif self._window is None or not self._window.alive:
            raise ToolError("No page is open. Navigate to one first.")

        async def run() -> Output:
            if host:
                self._gate.admitted.add(host)
            return await self._run(arguments, target, context)

        shown = self._workspace.guard.show(target) if isinstance(target, Path) else target
        return Action(
            "network" if host or verb in ("click", "type", "press") else "read",
            one_line(f"{verb} {shown} {arguments.ref} {arguments.text}"),
            run,
            paths=(target,) if isinstance(target, Path) else (),
            detail=detail,
            host=host,
            granted=not host or host in self._gate.admitted,
        )

    async def close(self) -> None:
        window, self._window = self._window, None
        if window:
            await window.close()

    def _file(self, written: str) -> Path | None:
        guard = self._workspace.guard
        if written.lower().startswith("file:"):
            written = unquote(urlsplit(written).path)
        elif not written.startswith(("/", "./", "../", "~")):
            named = re.fullmatch(r"[^.:]*\.html?", written) or os.path.exists(guard.root / written)
            if "://" in written or not named:
                return None
        path = guard.readable(written)
        if not path.exists():
            raise ToolError(f"There is no file {written}. For a server, give its whole address.")
        return path

    async def _opened(self, context: Context) -> BrowserWindow:
        if self._window is None or not self._window.alive:
            await self.close()
            if (program := find_chromium(self._settings.program)) is None:
                raise ToolError(missing_message(self._settings.program))
            context.emit(Progress("Starting the browser"))
            self._window = BrowserWindow(self._workspace, self._gate)
            try:
                await self._window.open(program)
            except Exception as error:
                said = re.findall(r"\[err\] (.*)", str(error)) or [_reason(error)]
                why = one_line(" ".join(said), 400)
                raise ToolError(f"{program} did not start: {why}. See browser.program.") from None
        return self._window

    async def _run(self, call: BrowserArguments, target: str | Path, context: Context) -> Output:
        window, seconds = await self._opened(context), self._settings.seconds
        try:
            async with self._gate.calling(context, seconds):
                if target:
                    await window.go(window.url_of(target) if isinstance(target, Path) else target)
                else:
                    await act(await window.page(), call)
                await window.settle()
                page = await window.page()
                head = [f"Page: {await page.title()} ({window.shown(page.url)})"]
                if call.action == "screenshot":
                    return await self._screenshot(page, head + window.take_reports(), context)
                snapshot = _compact(await _snapshot(page))
        except TimeoutError:
            await self.close()  # a script that never ends would hang every later call
            problem = f"No answer in {seconds:g} s, so the browser was closed."
        except pw.Error as error:
            problem = _reason(error)
        else:
            same = snapshot == self._last_snapshot and call.action in ("click", "type", "press")
            self._last_snapshot = snapshot
            body = "The page looks as before." if same else snapshot or "The page is empty."
            return Output(well_formed("\n".join([*head, *window.take_reports(), "", body])))
        return Output(well_formed("\n".join([problem, *window.take_reports()])), is_error=True)

    async def _screenshot(self, page: pw.Page, lines: list[str], context: Context) -> Output:
        data = await page.screenshot(timeout=0)
        path = self._workspace.new_output_file("png")
        path.write_bytes(data)
        text = well_formed("\n".join([*lines, f"Screenshot saved as {path}"]))
        if not context.state.profile.vision:
            return Output(f"{text}\nThis model reads only text, so it cannot see it. Use snapshot.")
        return Output(text, images=(Image("image/png", base64.b64encode(data).decode()),))


async def _snapshot(page: pw.Page) -> str:
    """Take a snapshot with a growing timeout, since a frame that never loads uses all of it."""
    # Chromium finishes a snapshot that has timed out, so a large page needs the time at once.
    milliseconds = 1000 + await page.locator("*").count() * _MILLISECONDS_AN_ELEMENT
    while True:
        try:
            return await page.aria_snapshot(mode="ai", timeout=milliseconds)
        except pw.TimeoutError:
            milliseconds *= 4


def _compact(snapshot: str) -> str:
    """Drop wrapper elements, and the refs of plain text, which can be named by its words."""
    lines, kept = list[str](), list[int]()
    for line in snapshot.splitlines():
        depth, text = len(line) - len(line.lstrip()), line.strip().removeprefix("- ")
        while kept and kept[-1] >= depth:
            kept.pop()
        if _ONLY_READ.match(text) and "[cursor=pointer]" not in text:
            text = _REF.sub("", text, count=1)
        text = _NOISE.sub("", text).removesuffix(":")
        if text in ("generic", "rowgroup", "paragraph", '/url: "#"'):
            continue
        if text.startswith("/baseURI: "):
            continue
        if text.startswith("/url: ") and lines:
            lines[-1] += f" -> {one_line(text[6:], 80)}"
            continue
        lines.append(" " * len(kept) + re.sub(r"^(?:generic|text|paragraph): ", "", text))
        kept.append(depth)
    return "\n".join(lines)


def _reason(error: Exception) -> str:
    """Return Playwright's first line, and what its log says kept an element from being used."""
    first, *log = str(error).splitlines() or [type(error).__name__]
    if found := re.search(r"ERR_SOCKS_CONNECTION_FAILED at (\S+)", first):
        return f"Cannot reach {found[1]}, or where it redirects."
    causes = [line.strip(" -") for line in log if re.search("is not |intercepts|did not", line)]
    return one_line(" ".join([re.sub(r"^\w+\.\w+: ", "", first), *causes[-1:]]), 400)
