"""Serves the dashboard's static files, and `index.html` for any other page."""

import os
from pathlib import Path

from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from kthulu.api.middleware import is_api

FOLDER = Path(__file__).with_name("dashboard")
MISSING = (
    "The dashboard is not built. Install Node.js 20.19 or newer, and then Kthulu again; in a "
    "checkout, run scripts/dashboard."
)
# The system's table of types differs between machines, and a browser is told not to guess.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def is_built() -> bool:
    return (FOLDER / "index.html").is_file()


class DashboardMiddleware:
    def __init__(self, api: ASGIApp) -> None:
        self._api = api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._api if is_api(scope["path"]) else _page(scope["method"], scope["path"])
        await app(scope, receive, send)


def _page(method: str, path: str) -> Response:
    if method not in ("GET", "HEAD"):
        return PlainTextResponse("The API is under /api.\n", 405, {"allow": "GET, HEAD"})
    if not is_built():
        return PlainTextResponse(f"{MISSING}\nThe API works without it.\n", 404)
    file, is_asset = FOLDER / path.lstrip("/"), path.startswith("/assets/")
    if ".." in file.relative_to(FOLDER).parts or not os.path.isfile(file):
        if is_asset:
            return PlainTextResponse("There is no such file. Reload the page.\n", 404)
        file = FOLDER / "index.html"
    caching = "max-age=31536000, immutable" if is_asset else "no-cache"
    return FileResponse(file, 200, {"cache-control": caching}, _TYPES.get(file.suffix))
