"""Signs in to an HTTP server through the SDK. Only the user's own command opens a browser."""

import logging
import os
import threading
import webbrowser
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
from mcp.client import oauth

from kthulu.config.home import home
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.text import one_line
from kthulu.tools.mcp.server_config import ServerConfig

for _name in ("mcp", "client"):  # or the SDK prints tracebacks over the user's screen
    logging.getLogger(_name).addHandler(logging.NullHandler())


def uses_proxy(url: str) -> bool:
    return httpx2.URL(url).host not in ("localhost", "127.0.0.1", "::1")


async def signed_in(entry: ServerConfig, url: str) -> oauth.UserAuth | None:
    """Return what adds and refreshes the user's token, or None if they have not signed in."""
    if _folder().exists() and await _auth(url).get_tokens():
        return _auth(url, await _settings(entry, url))
    return None


async def log_in(entry: ServerConfig, root: Path, say: Callable[[str], object]) -> str:
    async def open_url(start: str) -> None:
        say(f"Sign in to {entry.name} at {start}")
        if os.environ.get("SSH_CONNECTION"):
            port = urlsplit(start).port
            say(f"First, on the machine with the browser: ssh -L {port}:127.0.0.1:{port} THIS-HOST")
        else:  # some browsers block until they are closed
            threading.Thread(target=webbrowser.open, args=(start,), daemon=True).start()

    url = _url(entry, root)
    try:
        await oauth.authorize_in_browser(_auth(url, await _settings(entry, url)), open_url=open_url)
    except oauth.PreRegistrationRequiredError as error:
        raise KthuluError(
            f"{error.issuer} does not register clients by itself. Register Kthulu there with the "
            'redirect http://localhost:PORT/callback, and add "oauth": {"clientId": "…", '
            f'"callbackPort": PORT}} to {entry.name} in {entry.origin}.'
        ) from None
    except oauth.OAuthError as error:
        why = one_line(str(error), 300).rstrip(".")
        raise KthuluError(
            f"Cannot sign in to {entry.name}: {why}. Try again, or put a token in its headers."
        ) from None
    return f"Signed in to {entry.name}."


async def log_out(entry: ServerConfig, root: Path) -> str:
    await _auth(_url(entry, root)).delete_tokens()
    return f"Signed out of {entry.name}."


def _url(entry: ServerConfig, root: Path) -> str:
    if entry.type == "stdio":
        raise UsageError(f"{entry.name} is a program, with no sign-in. Put its keys in its env.")
    return entry.expanded(entry.url, root)


def _folder() -> Path:
    return home() / "mcp-oauth"


def _auth(url: str, settings: oauth.ServerSettings | None = None) -> oauth.UserAuth:
    app = oauth.OAuthApp(
        "Kthulu",
        store=oauth.FileOAuthStore(_folder(), encryption_key=None),
        server_settings={url: settings} if settings else None,
        http_client_factory=lambda: httpx2.AsyncClient(trust_env=uses_proxy(url)),
    )
    return app.auth(url, user_id="local")


async def _settings(entry: ServerConfig, url: str) -> oauth.ServerSettings:
    written = entry.oauth
    scopes = written.scopes.split() if isinstance(written.scopes, str) else written.scopes
    settings = oauth.ServerSettings(scopes=scopes or None)
    if written.callback_port:
        redirect = f"http://localhost:{written.callback_port}/callback"
        settings = replace(settings, redirect_uri=redirect, allow_fixed_redirect_uri=True)
    if written.client_id:
        issuer = (await _auth(url).discover()).authorization_server.issuer
        client = oauth.RegisteredClient(issuer=issuer, client_id=written.client_id)
        settings = replace(settings, client=client)
    return settings
