import asyncio
import base64
import re
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from kthulu import events
from kthulu.tools.web.chromium import find_chromium
from kthulu.tools.web.connection_gate import ConnectionGate
from kthulu.tools.web.hosts import Site
from tests.support.confined import answering
from tests.support.machine import need
from tests.support.server import call

APP = """<!doctype html><title>Greeter</title><div><div><h1>Hello</h1></div></div>
<form onsubmit="out.textContent = `${word.value} ${who.value}`; return false">
<label>Name <input id=who></label><select id=word aria-label=Word><option>Hi<option>Bye</select>
<button>Greet</button></form><p id=out></p><a href="/other.html" target=_blank>Other</a>
<button onclick="confirm('Sure?') && missing()">Break</button><img src=/gone.png>"""


@pytest.fixture(autouse=True)
def browser():
    need(find_chromium("auto"), "chromium")


def browse(action, **arguments):
    return call("Browser", action=action, **arguments)


def by_ref(action, element, **arguments):
    """As a model would: with the ref from the latest snapshot."""

    def answer(body):
        refs = re.findall(rf"{element} \[ref=(\w+)\]", "".join(map(_text, body["messages"])))
        return browse(action, ref=refs[-1], **arguments)

    return answer


def _text(message):
    return str(message.get("content"))


async def test_the_dev_server_is_used_without_a_question(
    opened, server, project, sites, dev_server
):
    (project / "index.html").write_text(APP)
    (project / "other.html").write_text("<title>Second</title>Pop-up")
    port = sites[0].server_port  # the user has a service on the same port
    server.will(
        dev_server(port),
        browse("navigate", url=f"localhost:{port}"),
        by_ref("type", 'textbox "Name"', text="Zoë"),
        by_ref("click", 'button "Greet"'),
        browse("type", ref="Word", text="Bye"),
        browse("press", ref="#who", text="Enter"),
        browse("click", ref="Break"),
        browse("click", ref="Other"),
        browse("back"),
        browse("click", ref="e999"),
        call("Use", tool="Browser", arguments={"action": "screenshot"}),
    )
    async with opened(yes=False) as session:
        await session.submit("Go")
        started = psutil.Process().children(recursive=True)
    _, page, _, greeted, _, pressed, broken, popup, back, stale, shot = server.results()
    assert page.startswith(f"Page: Greeter (http://localhost:{port}/)")
    assert re.search(r"Console error: .*404.*gone\.png", page) and "generic" not in page
    assert "Hi Zoë" in greeted and "Bye Zoë" in pressed and "404" not in greeted
    assert "Sure?" in broken and "ReferenceError: missing is not defined" in broken
    assert "Page: Second" in popup and "Page: Greeter" in back and "Take a snapshot" in stale
    assert "reads only text" in shot
    assert Path(re.search(r"saved as (.*)", shot)[1]).read_bytes().startswith(b"\x89PNG")
    assert not sites[0].connections
    left = psutil.wait_procs([p for p in started if p.is_running()], timeout=10)[1]
    assert not [p for p in left if p.status() != psutil.STATUS_ZOMBIE]


async def test_nothing_reaches_a_host_that_was_not_allowed(opened, server, sites, configure):
    allowed, other = sites
    configure(f'permissions.allow = ["WebFetch(domain:{allowed.host})"]')
    allowed.redirect("/away", other.url)
    allowed.pages["/"] = f"""<link rel=preconnect href={other.url}><img src=/away>
        <script src={other.url}/s.js></script><iframe src={other.url}></iframe>
        <button onclick="window.open('{other.url}')">Pop</button><script>
        new WebSocket('ws://{other.host}'); navigator.sendBeacon('{other.url}');
        new Worker(URL.createObjectURL(new Blob(["fetch('{other.url}')"])));
        const rtc = new RTCPeerConnection({{iceServers: [
            {{urls: 'turn:{other.host}?transport=tcp', username: 'u', credential: 'c'}}]}});
        rtc.createDataChannel('x'); rtc.setLocalDescription()</script>"""
    server.will(
        browse("navigate", url=allowed.url),
        browse("click", ref="Pop"),
        browse("navigate", url=f"{allowed.url}/away"),
        browse("navigate", url=other.url),
    )
    async with opened(yes=False) as session:
        await session.submit("Go")
    *blocked, direct = server.results()
    assert all(f"Blocked {other.host}" in each for each in blocked) and "approval" in direct
    assert "/away" in allowed.asked and not other.connections


async def test_a_redirect_asks_and_the_answer_lasts(opened, server, sites):
    first, second = sites
    first.redirect("/", second.url)
    second.pages["/"] = "Arrived"
    server.will(browse("navigate", url=first.url), browse("navigate", url=second.url))
    async with opened(yes=False, interactive=True) as session:
        asked = answering(session, True, True)
        await session.submit("Go")
    assert [each.always for each in asked] == [f"WebFetch(domain:{s.host})" for s in sites]
    assert all("Arrived" in each for each in server.results())


async def test_files_come_through_the_guard(opened, server, project, tmp_path, configure):
    configure('permissions.deny = ["Read(.env)"]\nmodels.qwen.vision = true')
    (tmp_path / "outside.txt").write_text("made-up secret")
    (project / ".env").write_text("made-up secret")
    (project / "link.txt").symlink_to(tmp_path / "outside.txt")
    (project / "a b.js").write_text("document.title = 'Scripted'")
    frames = (f"file://{tmp_path}/outside.txt", ".env", "link.txt", f"/.{tmp_path}/outside.txt")
    html = "".join(f"<iframe src='{each}'></iframe>" for each in frames)
    (project / "page.html").write_text(f"{html}<script type=module src='a b.js'></script>")
    server.will(
        browse("navigate", url=f"file://{tmp_path}/outside.txt"),
        browse("navigate", url="view-source:file:///"),
        browse("navigate", url=f"file://{project}/page.html"),
        browse("screenshot", url="page.html"),
    )
    async with opened(yes=False, mode="plan") as session:
        await session.submit("Go")
        results = [e for e in session.state.events if isinstance(e, events.ToolResult)]
    outside, source, page, shot = results
    assert "outside the project" in outside.content and "not an http" in source.content
    assert "Page: Scripted (page.html)" in page.content and "Read(.env)" in page.content
    assert "made-up secret" not in str(server.requests)
    assert base64.b64decode(shot.images[0].base64).startswith(b"\x89PNG")
    assert "data:image/png" in str(server.requests[-1])


async def test_a_page_that_hangs_is_closed_and_the_next_opens(opened, server, project, configure):
    configure("browser.seconds = 8")
    (project / "hang.html").write_text("<script>while (true);</script>")
    (project / "fine.html").write_text("Fine")
    server.will(browse("navigate", url="hang.html"), browse("navigate", url="fine.html"))
    async with opened() as session:
        await session.submit("Go")
    assert "No answer in 8 s" in server.results()[0] and server.results()[1].endswith("Fine")


async def test_what_no_page_asked_for_goes_nowhere_whatever_the_rules(monkeypatch):
    class Anything:
        async def own(self, site):
            return None

        def allowed(self, *_):
            return True

    monkeypatch.setattr("kthulu.tools.web.connection_gate.REQUEST_WAIT_SECONDS", 0.01)
    gate = ConnectionGate(Anything())
    gate.requested("https://docs.example/a", may_ask=False)
    assert await gate.route(Site("docs.example", 443)) == Site("docs.example", 443)
    assert await gate.route(Site("updates.example", 443)) is None and not gate.blocked


async def test_the_users_time_to_answer_is_not_counted():
    class Slow:
        async def own(self, site):
            return None

        def allowed(self, *_):
            return False

        async def refusal(self, *_):
            return await asyncio.sleep(0.6, "")

    gate, site = ConnectionGate(Slow()), Site("docs.example", 443)
    gate.requested("https://docs.example/a", may_ask=True)
    assert await gate.route(site) is None  # between calls nobody is asked
    async with gate.calling(SimpleNamespace(state=SimpleNamespace(mode="act")), 0.3):
        assert await gate.route(site) == site


async def test_a_call_that_cannot_work_says_why(opened, server, project, configure):
    configure('browser.program = "no-such-browser"')
    (project / "a.html").touch()
    server.will(browse("click", ref="e1"), browse("navigate"), browse("navigate", url="a.html"))
    async with opened() as session:
        await session.submit("Go")
    closed, bare, missing = server.results()
    assert "No page is open" in closed and "needs url" in bare and "browser.program" in missing


async def test_elements_keys_and_options_as_models_write_them(opened, server, project):
    (project / "index.html").write_text(APP)
    server.will(
        browse("navigate", url="index.html"),
        browse("type", ref='textbox "Name"', text="Al"),
        browse("click", text="Greet"),
        browse("type", ref="Word", text="bye"),
        browse("press", ref="Name", text="ctrl + a"),
        browse("press", text="x"),
        browse("press", text="ENTER"),
        browse("type", ref="Word", text="Ciao"),
    )
    async with opened() as session:
        await session.submit("Go")
    _, _, clicked, *_, entered, absent = server.results()
    assert "Hi Al" in clicked and "Bye x" in entered
    assert absent == "There is no option Ciao. The options: Hi, Bye"
