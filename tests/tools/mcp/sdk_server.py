"""A server made with the official SDK: over stdio, or with a port over HTTP behind OAuth."""

import secrets
import sys
import time

from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken


class Provider:
    """Lets everybody in, and keeps all in memory."""

    def __init__(self, known):
        self.clients = {each.client_id: each for each in known}
        self.codes, self.access, self.refresh = {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code, given = secrets.token_hex(), params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 60, client_id=client.client_id, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, *_):
        access, refresh = f"access-{secrets.token_hex()}", f"refresh-{secrets.token_hex()}"
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=[])
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()


def with_oauth(port, callback_port):
    url = f"http://127.0.0.1:{port}"
    known = OAuthClientInformationFull(
        client_id="known",
        redirect_uris=[f"http://localhost:{callback_port}/callback"],
        token_endpoint_auth_method="none",
    )
    provider = Provider([known])
    auth = AuthSettings(
        issuer_url=url,
        resource_server_url=f"{url}/mcp",
        validate_token_resource=False,
        client_registration_options=ClientRegistrationOptions(enabled=True),
        revocation_options=RevocationOptions(enabled=True),
    )
    made = MCPServer("wiki", auth_server_provider=provider, auth=auth, log_level="ERROR")

    @made.tool()
    def expire(refresh_too: bool = False) -> str:
        provider.access.clear()
        if refresh_too:
            provider.refresh.clear()
        return "Expired."

    return made


server = with_oauth(*sys.argv[1:]) if sys.argv[1:] else MCPServer("wiki", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.resource("wiki://style", description="The style guide")
def style() -> str:
    return "Indent with three spaces."


@server.resource("wiki://people/{name}", description="A person's page")
def person(name: str) -> str:
    return f"{name} likes quince."


@server.prompt(description="Review a file")
def review(file: str, focus: str = "bugs") -> str:
    return f"Review {file} for {focus}. Compare @private.txt"


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
