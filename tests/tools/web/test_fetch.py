import gzip

import pytest

from kthulu.config.settings import PermissionSettings
from kthulu.protocol.errors import ToolError
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.services.permissions.policy import Policy
from kthulu.tools.web.hosts import parse_url
from kthulu.tools.web.markdown import markdown
from kthulu.workspace.guard import Guard
from tests.support.confined import answering
from tests.support.machine import free_port
from tests.support.server import call

DOCS = """<title>Quince</title><nav>Menu</nav><script>junk()</script><main><h1>Café</h1>
<p>See <a href="../more">more_of_it</a>.</p><h2 id="use">Use</h2>
<pre><code class="language-py">if a &lt; b:\n    pass</code></pre></main><footer>Legal</footer>"""


def fetch(url):
    return call("Fetch", url=url)


async def test_a_page_becomes_markdown_without_its_furniture(opened, server, sites):
    site = sites[0]
    site.pages["/a/b"] = DOCS
    server.will(call("WebFetch", url=f"{site.host}/a/b", prompt="?"), fetch(f"{site.url}/a/b#use"))
    async with opened() as session:
        await session.submit("Go")
    section = "## Use\n\n```py\nif a < b:\n    pass\n```"
    assert server.results() == [
        f"# Café\n\nSee [more_of_it]({site.url}/more).\n\n{section}",
        f"[From #use on]\n{section}",
    ]


@pytest.mark.parametrize(
    ("rule", "host", "covered"),
    [
        ("WebFetch(domain:a.example)", "a.example:81", True),
        ("WebFetch(domain:a.example:443)", "a.example", True),
        ("WebFetch(domain:a.example:82)", "a.example:81", False),
        ("WebFetch", "a.example", True),
        ("WebFetch", "", False),
        ("WebFetch(domain:*)", "", False),
    ],
)
def test_which_hosts_a_rule_covers_for_the_browser(project, tmp_path, rule, host, covered):
    policy = Policy(PermissionSettings(deny=(rule,)), Guard(project, (), tmp_path))
    action = Action("network", "", None, host=host, granted=True)
    assert policy.judge(ToolCall("Browser", {}), action).answer == ("deny" if covered else "allow")


async def test_each_host_asks_redirects_included(opened, server, sites):
    first, second = sites
    first.redirect("/", "/next")
    first.redirect("/next", f"{second.url}/end")
    second.pages["/end"] = "arrived"
    server.will(*[fetch(first.url)] * 3)
    async with opened(yes=False, interactive=True) as session:
        asked = answering(session, False, "always", False, True)
        await session.submit("Go")
    one, other = (f"WebFetch(domain:{site.host})" for site in sites)
    assert [each.always for each in asked] == [one, one, other, other]
    assert "redirects there" in asked[2].detail and "your machine" in asked[0].detail
    assert second.connections == 1
    assert server.results()[2] == f"[Redirected to {second.url}/end]\narrived"


async def test_a_deny_rule_beats_yes_after_a_redirect(opened, server, sites, configure):
    configure(f'permissions.deny = ["WebFetch(domain:{sites[1].host})"]')
    sites[0].redirect("/", sites[1].url)
    sites[0].redirect("/file", "file:///no/such/file")
    server.will(fetch(sites[0].url), fetch(sites[1].url), fetch(f"{sites[0].url}/file"))
    async with opened() as session:
        await session.submit("Go")
    *denied, file = server.results()
    assert all("rule denies" in each for each in denied) and not sites[1].connections
    assert "not an http or https address" in file


@pytest.mark.parametrize("options", [{}, {"allow_network": True}, {"no_sandbox": True}])
async def test_the_agents_server_needs_no_question(
    opened, server, project, sites, dev_server, options
):
    (project / "a.txt").write_text("mine")
    port = free_port()
    server.will(dev_server(port), fetch(f"localhost:{port}/a.txt"), "Done.", fetch(sites[0].url))
    async with opened(yes=False, **options) as session:
        await session.submit("Go")
        await session.submit("And the user's own")
    assert server.results()[1] == "mine"
    assert "approval" in server.results()[2] and not sites[0].connections


async def test_what_is_not_a_page_says_so(opened, server, sites):
    site = sites[0]
    site.redirect("/loop", "/loop")
    site.pages["/big"] = 200, {"Content-Encoding": "gzip"}, gzip.compress(b"a" * (11 << 20))
    site.pages["/png"] = 200, {"Content-Type": "image/png"}, b"\x89PNG\0\0"
    site.pages["/old"] = 200, {"Content-Type": "text/plain; charset=latin-1"}, b"caf\xe9"
    said = {"loop": "10 times", "big": "10.0 MiB", "png": "not text", "old": "café", "x": "404"}
    server.will(*(fetch(f"{site.url}/{path}") for path in said))
    async with opened() as session:
        await session.submit("Go")
    for words, result in zip(said.values(), server.results(), strict=True):
        assert words in result


@pytest.mark.parametrize(
    ("written", "url", "host"),
    [
        (" Docs.Example./a b", "https://docs.example/a%20b", "docs.example"),
        ("localhost:3000", "http://localhost:3000/", "localhost:3000"),
        ("http://a.example\\@b.example", "http://a.example/@b.example", "a.example"),
        ("http://127.1", "http://127.0.0.1/", "127.0.0.1:80"),
        ("HTTP://[::1]:8/", "http://[::1]:8/", "[::1]:8"),
        ("bücher.example", "https://xn--bcher-kva.example/", "xn--bcher-kva.example"),
    ],
)
def test_an_address_has_one_reading(written, url, host):
    found, site = parse_url(written)
    assert (found, str(site)) == (url, host)


@pytest.mark.parametrize("written", ["", "javascript:x()", "ftp://a", "http://a:x", "http://u@a"])
def test_other_addresses_are_refused(written):
    with pytest.raises(ToolError, match=r"not an http or https address|user name or password"):
        parse_url(written)


def test_a_table_has_one_rule_and_preformatted_text_keeps_its_blank_lines():
    html = b"<table> <tr><th>a<th>b</tr> <tr><td>1<td>2</tr><!-- --><tr><th>3<th>4</table>"
    assert markdown(html, None, "", "") == "| a | b |\n| --- | --- |\n| 1 | 2 |\n| 3 | 4 |"
    html = b"<pre><span><i>a\n</i><i>\nb</i></span></pre>"
    assert markdown(html, None, "", "") == "```\na\n\nb\n```"


def test_endless_nesting_still_gives_the_text():
    assert markdown(b"<div>" * 3000 + b"deep", None, "", "") == "deep"


@pytest.mark.parametrize(
    ("html", "sent", "text"),
    [
        (b"<meta charset=iso-8859-1><p>\x93caf\xe9\x94", None, "“café”"),
        (b"<p>\x93caf\xe9\x94", "latin-1", "“café”"),
        ("<p>Zoë".encode("utf-16"), "utf-8", "Zoë"),
        ("<p>Zoë".encode("utf-8-sig"), "iso-8859-1", "Zoë"),
        (b"<ul><li>a<ul><li>b</ul><li><p>c<li>d</ul>", None, "- a\n  - b\n- c\n- d"),
        (b"<ol start=9><li>a<li>b<ol><li>c</ol><li>d</ol>", None, "9. a\n10. b\n    1. c\n11. d"),
        (b"<p>a<button>b</button><svg></svg> <img alt=c><b hidden>d</b> e", None, "a c e"),
        (b"<main hidden>a</main><p>b<div role=main>c<i role=search>d</i></div>", None, "c"),
        (b"<table><tr><th>a<th>b<tr><td>1<td>2", None, "| a | b |\n| --- | --- |\n| 1 | 2 |"),
    ],
)
def test_html_is_read_as_a_browser_reads_it(html, sent, text):
    assert markdown(html, sent, "", "") == text


def test_an_empty_page_puts_nothing_on_the_screen(kthulu, server, sites):
    sites[0].pages["/"] = ""
    server.will(fetch(f"<{sites[0].url}/>"))
    assert kthulu("-p", "Go", "-y", "--base-url", server.url).stderr == ""
    assert "no text" in server.results()[0]
