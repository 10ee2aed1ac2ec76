"""Network by host. Every name and every connection leads to a server of the test's own."""

import asyncio
import os
import socket
from types import SimpleNamespace

import pytest

from kthulu import events
from kthulu.workspace.sandbox import proxy, sandbox
from tests.support import confined
from tests.support.confined import KINDS, answering, only
from tests.support.machine import need
from tests.support.server import call

user = confined.user
ADDRESSES = {"lan.test": "10.1.2.3", "self.test": "127.0.0.1", "link.test": "169.254.7.7"}
PUBLIC = "198.51.100.7"


def get(*hosts):
    """One command that prints the response of each host, or its error."""
    code = (
        "import sys, urllib.request as r\nfor h in sys.argv[1:]:\n"
        " try: print(r.urlopen(f'http://{h}/a?b').read().decode())\n"
        " except OSError as e: print(e)"
    )
    return call("Bash", command=f'python -Sc "{code}" {" ".join(hosts)}')


@pytest.fixture
async def web(monkeypatch):
    seen = SimpleNamespace(looked_up=[], connected=[], requests=[])

    async def answer(reader, writer):
        seen.requests.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
        if head.startswith("CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nserved")
        writer.close()

    async def resolve(host, port):
        seen.looked_up.append(host)
        return [ADDRESSES.get(host, PUBLIC)]

    async def connect(host, port, **options):
        seen.connected.append(host)
        return await asyncio.open_connection("127.0.0.1", seen.port)

    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(proxy, "resolve", resolve)
    patched = SimpleNamespace(**vars(asyncio) | {"open_connection": connect})
    monkeypatch.setattr(proxy, "asyncio", patched)
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as listening:
        seen.port = listening.sockets[0].getsockname()[1]
        yield seen


async def test_without_namespaces_no_port_is_opened_for_a_proxy(
    opened, server, configure, monkeypatch
):
    only(monkeypatch, "Landlock-alone")
    configure('permissions.allow = ["Network(a.test)"]')
    with socket.create_server(("127.0.0.2", 0)) as elsewhere:
        port = elsewhere.getsockname()[1]
        monkeypatch.setattr(sandbox, "listen", lambda host, _: socket.create_server((host, port)))
        command = f'echo "proxy=$HTTPS_PROXY."; echo > /dev/tcp/127.0.0.2/{port}'
        server.will(call("Bash", command=command))
        async with opened(interactive=True) as session:
            asked = answering(session)
            await session.submit("go")
        need("no sandbox" not in server.results()[0], "Landlock")
        elsewhere.setblocking(False)
        with pytest.raises(BlockingIOError):
            elsewhere.accept()
    assert "proxy=." in server.results()[0] and "reach no server" in server.results()[0]
    assert [each.question for each in asked] == [
        "Run this outside the sandbox, with all your access?"
    ]


@pytest.mark.parametrize("kind", [each for each in KINDS if each != "Landlock-alone"])
async def test_a_registry_is_one_question_for_one_turn(opened, server, web, monkeypatch, kind):
    only(monkeypatch, kind)
    server.will(get("pypi.org", "files.pythonhosted.org"), "Done.", get("pypi.org"))
    async with opened(interactive=True) as session:
        asked = answering(session, True, False)
        await session.submit("go")
        need(asked[0].kind == "network", kind)
        assert len(asked) == 1 and server.results()[0].split() == ["served", "served"]
        await session.submit("again")
    assert len(asked) == 2 and "blocked: pypi.org" in server.results()[1]
    assert web.connected == [PUBLIC] * 2
    assert web.requests[0].startswith("GET /a?b HTTP/1.1\r\nHost: pypi.org\r\n")
    assert "proxy-" not in web.requests[0].lower()


async def test_always_is_a_rule_for_that_host_and_the_web_s_ports(opened, server, web):
    server.will(get("a.test"), "Done.", get("A.test.", "a.test:22", "b.a.test"))
    async with opened(interactive=True) as session:
        answering(session, "always")
        await session.submit("go")
    async with opened() as session:
        await session.submit("go")
        assert "project: Network(a.test)\n" in await session.command("/permissions")
    assert server.results()[-1].count("served") == 1 and len(web.connected) == 2


async def test_yes_and_other_rules_open_nothing_and_the_user_is_told(
    opened, server, web, configure
):
    configure('permissions.allow = ["*", "WebFetch(domain:a.test)"]')
    seen = []
    server.will(get("a.test"))
    async with opened(on_event=seen.append) as session:
        await session.submit("go")
    assert not web.looked_up and not web.connected
    assert any(isinstance(e, events.Notice) and "Network(a.test)" in e.text for e in seen)


async def test_what_a_wildcard_does_not_open(opened, server, web, configure):
    configure('[permissions]\nallow = ["Network(*)"]\ndeny = ["WebFetch(domain:*.bad.test)"]')
    server.will(get("x.bad.test:81", "self.test", "link.test", "0x7f000002", "lan.test", "ok.test"))
    async with opened(interactive=True) as session:
        asked = answering(session, False)
        await session.submit("go")
    assert [each.always for each in asked] == ["Network(10.1.2.3)"]
    assert web.connected == [PUBLIC] and "x.bad.test" not in web.looked_up


async def test_a_private_registry_needs_its_address_allowed(opened, server, web, configure):
    configure('permissions.allow = ["Network(lan.test)", "Network(10.1.2.3)"]')
    server.will(get("lan.test"))
    async with opened() as session:
        await session.submit("go")
    assert web.connected == ["10.1.2.3"]


async def test_questions_stop_after_three_refusals(opened, server, web):
    server.will(get(*(f"{n}.test" for n in "abcde")))
    async with opened(interactive=True) as session:
        asked = answering(session)
        await session.submit("go")
    assert len(asked) == 3 and not web.looked_up


async def test_a_late_answer_counts_and_undo_takes_what_was_written_meanwhile(
    opened, server, web, project
):
    connect = "python -Sc \"import urllib.request as r; r.urlopen('http://a.test')\""
    wait = "until [ -e asked ]; do sleep .01; done; sleep .05; touch written; kill $!; false"
    server.will(call("Bash", command=f"{connect} & {wait}"))
    questions = asyncio.Queue()
    async with opened(interactive=True) as session:
        session.subscribe(
            lambda e: isinstance(e, events.ApprovalRequest) and questions.put_nowait(e)
        )
        turn = asyncio.ensure_future(session.submit("go"))
        question = await questions.get()
        (project / "asked").touch()
        while not (project / "written").exists():
            await asyncio.sleep(0.1)
        await asyncio.sleep(0.1)
        session.answer(question.id, True)
        await turn
        assert "run it again" in server.results()[0]
        await session.command("/undo")
    assert not (project / "written").exists()


async def test_tunnels_bad_requests_and_the_user_s_own_proxy(
    opened, server, web, configure, monkeypatch
):
    configure('permissions.allow = ["Network(a.test)"]')
    monkeypatch.setenv("https_proxy", "http://me:pw@theirs.test:3128")
    send = (
        'ask() { exec 3<>/dev/tcp/127.0.0.1/${HTTPS_PROXY##*:}; printf "$1\\r\\n\\r\\n" >&3; '
        "cat <&3; }; login=${HTTPS_PROXY#*//}; "
        'auth="Proxy-Authorization: Basic $(printf ${login%@*} | base64)"; '
    )
    requests = (
        r"CONNECT a.test:443 HTTP/1.1\r\n$auth\r\n\r\nGET /inner HTTP/1.1",
        "CONNECT a.test:443 HTTP/1.1",
        r"CONNECT a.test\033[2J:443 HTTP/1.1\r\n$auth",
        "nonsense",
    )
    server.will(*(call("Bash", command=f'{send} ask "{each}"') for each in requests))
    async with opened() as session:
        await session.submit("go")
    assert [each.split()[1] for each in server.results()] == ["200", "407", "400", "400"]
    assert web.connected == ["theirs.test"] and "served" in server.results()[0]
    assert "CONNECT a.test:443" in web.requests[0] and "Basic bWU6cHc=" in web.requests[0]


@pytest.mark.parametrize(
    ("scope", "addresses"),
    [
        ("local", "127.0.0.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1 169.254.1.1 fe80::1 64:ff9b::7f00:1"),
        ("private", "10.0.0.1 172.31.0.1 192.168.1.1 100.100.1.1 fd00::1 2002:a00:1::"),
        ("public", f"{PUBLIC} ::ffff:{PUBLIC} 2001:db8::1"),
    ],
)
def test_whose_an_address_is(scope, addresses):
    assert {proxy.scope(each) for each in addresses.split()} == {scope}
