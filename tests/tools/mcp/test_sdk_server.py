"""Resources, prompts and OAuth, against a server made with the official SDK."""

import json
import sys
import webbrowser
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from kthulu.protocol.errors import UsageError
from tests.support.knowledge import slash
from tests.support.machine import eventually, free_port
from tests.support.server import call

pytestmark = pytest.mark.usefixtures("checkout_in_view")

SCRIPT = str(Path(__file__).with_name("sdk_server.py"))
ADD = call("mcp__wiki__add", a=2, b=3)


def configure_wiki(home, **entry):
    (home / "mcp.json").write_text(json.dumps({"mcpServers": {"wiki": entry}}))


def last_said(server):
    return server.requests[-1]["messages"][-1]["content"]


@pytest.fixture(scope="module")
def guarded():
    """The address of a server behind OAuth, and the callback port of the client that it knows."""
    port, callback = free_port(), free_port()
    process = psutil.Popen([sys.executable, SCRIPT, str(port), str(callback)])
    try:
        eventually(process.net_connections)
        yield f"http://127.0.0.1:{port}/mcp", callback
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def browser(monkeypatch):
    """The addresses that were opened. It follows their redirects."""
    seen = []

    def visit(url):
        seen.append(url)
        build_opener(ProxyHandler({})).open(url).close()

    monkeypatch.delenv("SSH_CONNECTION", raising=False)
    monkeypatch.setattr(webbrowser, "open", visit)
    return seen


async def test_resources_and_prompts(opened, server, home, project):
    configure_wiki(home, command=sys.executable, args=[SCRIPT])
    (project / "private.txt").write_text("NOT FOR THE SERVER TO ATTACH")
    reads = (
        call("mcp__wiki__read_resource", uri=uri) for uri in ("wiki://people/Zoe", "wiki://no")
    )
    server.will(call("Use", tool="mcp__wiki"), *reads)
    async with opened() as session:
        assert await session.command("/mcp") == "wiki: 1 tool, 2 resources, 1 prompt"
        overview = await session.command("/mcp wiki")
        assert "- @wiki:wiki://style: The style guide" in overview
        assert "- /mcp wiki review FILE [FOCUS]: Review a file" in overview

        await session.submit("Look around")
        listing, page, missing = server.results()
        assert "read_resource(uri)" in listing and "- wiki://people/{name}: A person's" in listing
        assert page == "Zoe likes quince." and "wiki://no" in missing

        await session.submit(
            "Follow @wiki:wiki://style, not `@wiki:wiki://people/Al` or me@wiki:a:b"
        )
        assert "three spaces" in last_said(server) and "Al likes" not in last_said(server)

        await slash(session, "/mcp wiki review a.py what's slow")
        assert "Review a.py for what's slow." in last_said(server)
        await slash(session, '/mcp wiki review focus=style "my file"')
        assert "Review my file for style." in last_said(server)
        assert "NOT FOR THE SERVER" not in str(server.requests)
        for line, why in (("review", "review FILE"), ("other", "no prompt other")):
            with pytest.raises(UsageError, match=why):
                await session.command(f"/mcp wiki {line}")


async def test_signing_in_refreshing_and_expiring(opened, server, home, guarded, browser):
    configure_wiki(home, url=guarded[0])
    server.will(ADD, "Done.", call("mcp__wiki__expire"), ADD, "Done.")
    server.will(call("mcp__wiki__expire", refresh_too=True), ADD)
    async with opened() as session:
        await session.submit("Add")
        assert "`kthulu mcp login wiki`" in server.results()[0] and not browser
        assert await session.command("/mcp login wiki") == "Signed in to wiki."
    async with opened() as session:
        await session.submit("Add")
        assert server.results() == ["Expired.", "5"]
        await session.submit("Again")
    assert "`kthulu mcp login wiki`" in server.results()[-1] and len(browser) == 1
    assert "access-" not in str(session.state.events)
    assert all(each.stat().st_mode & 0o077 == 0 for each in (home / "mcp-oauth").iterdir())


async def test_a_registered_client_and_signing_out(opened, home, guarded, browser):
    url, callback = guarded
    configure_wiki(home, url=url, oauth={"clientId": "known", "callbackPort": callback})
    async with opened() as session:
        await session.command("/mcp login wiki")
        assert f":{callback}/" in browser[0] and "2 tools" in await session.command("/mcp")
        await session.command("/mcp logout wiki")
        assert "HTTP 401" in await session.command("/mcp")


def test_a_sign_in_that_cannot_work_says_why(kthulu, server, home):
    configure_wiki(home, url=f"{server.url}/mcp")
    done = kthulu("mcp", "login", "wiki")
    assert done.returncode == 1 and done.stderr.startswith("kthulu: Cannot sign in to wiki: ")
    assert done.stderr.count("\n") == 1
