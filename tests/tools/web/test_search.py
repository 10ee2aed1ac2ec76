"""WebSearch, against a server that answers as SearXNG does."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.server import call

SEARCH = call("WebSearch", query="zoë & format=html")
HITS = [{"url": f"https://{n}.example/", "title": f"Page {n}", "content": None} for n in range(30)]


@pytest.fixture
def searxng(configure):
    made = SimpleNamespace(status=200, body={"results": HITS}, asked=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            parts = urlsplit(self.path)
            made.asked.append((parts.path, parse_qs(parts.query), self.headers["Authorization"]))
            self.send_response(made.status)
            self.end_headers()
            self.wfile.write(json.dumps(made.body).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        configure(f'web.search_url = "http://me:pw@127.0.0.1:{http.server_port}/searx/search?q=x"')
        yield made
        http.shutdown()


async def test_it_is_off_until_a_server_is_named(turn, server):
    await turn(SEARCH)
    assert server.results()[0].startswith("No such tool")
    assert "WebSearch" not in str(server.requests[0])


async def test_a_search_needs_approval_and_gives_the_first_results(turn, server, searxng):
    await turn(SEARCH, yes=False)
    assert server.results()[0].startswith("Not allowed") and not searxng.asked
    await turn(SEARCH, yes=False, settings={"permissions": {"allow": ["WebSearch"]}})
    query = {"q": ["zoë & format=html"], "format": ["json"]}
    assert searxng.asked == [("/searx/search", query, "Basic bWU6cHc=")]
    assert server.results()[0].startswith("Page 0\nhttps://0.example/\n\nPage 1")
    assert "Page 8" not in server.results()[0]


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (403, "", "Add json to search.formats"),
        (200, "<html>", "names a SearXNG server"),
        (200, {"results": [], "unresponsive_engines": [["bing", "timeout"]]}, "bing (timeout)"),
        (200, {"results": []}, "Try other words"),
    ],
)
async def test_a_search_that_gives_nothing_says_why(turn, server, searxng, status, body, said):
    searxng.status, searxng.body = status, body
    await turn(SEARCH)
    assert said in server.results()[0] and "pw@" not in server.results()[0]
