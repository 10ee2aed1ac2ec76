import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from kthulu import events
from kthulu.tools.mcp.schema import simplified
from kthulu.tools.mcp.server_config import parse_servers
from tests.support.boss import arguments
from tests.support.confined import answering
from tests.support.machine import CACHE, eventually, free_port, need
from tests.support.server import call

pytestmark = pytest.mark.usefixtures("checkout_in_view")

MANY = {"command": sys.executable, "args": [str(Path(__file__).with_name("many.py"))]}


@pytest.fixture
def everything():
    path = CACHE / "mcp/node_modules/.bin/mcp-server-everything"
    need(path.exists(), "@modelcontextprotocol/server-everything")
    return str(path)


@pytest.fixture
def own(home):
    return lambda **servers: (home / "mcp.json").write_text(json.dumps({"mcpServers": servers}))


def running(word):
    children = psutil.Process().children(recursive=True)
    return [p for p in children if word in " ".join(arguments(p))]


async def test_the_reference_server_over_stdio(opened, server, project, everything, configure):
    configure("models.qwen.vision = true")
    servers = {"all": {"command": everything}, "bad": {"command": "no-such-server"}, "odd": {}}
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    server.will(
        "Hello.",
        call("mcp__bad__x", a=1),
        call("Use", tool="mcp__all"),
        call("Use", tool="mcp__all__get-sum"),
        call("Use", tool="mcp__all__get-sum", arguments={"a": "2", "b": 3}),
        '<tool_call>{"name": "mcp__all__echo", "arguments": {"message": "Zoë"}}</tool_call>',
        call("mcp__all__get_tiny_image"),
        call("mcp__all__get-sum", a=1),
        call("mcp__all__ecco", a=1),
    )
    async with opened(trust=True) as session:
        await session.submit("Hi")
        assert not running(everything)
        await session.submit("Go")
        started = running(everything)
        notices = [e.text for e in session.state.events if isinstance(e, events.Notice)]
    bad, listing, schema, total, echo, _, missing, unknown = server.results()
    assert "MCP server bad could not start" in bad and bad in notices and "odd" in notices[0]
    assert "no-such-server" in bad and "bwrap" not in bad
    assert "- get-sum(a, b): " in listing and '"required":["a","b"]' in schema
    assert "is 5" in total and echo == "Echo: Zoë"
    assert "data:image/png" in str(server.requests[-1])
    assert missing.startswith("Missing: b.") and "Did you mean mcp__all__echo" in unknown
    assert started and not [p for p in started if p.is_running() and p.status() != "zombie"]


@pytest.mark.parametrize(
    ("kind", "mode", "path"), [("http", "streamableHttp", "mcp"), ("sse", "sse", "sse")]
)
async def test_the_reference_server_over_http(
    opened, server, own, everything, tmp_path, kind, mode, path
):
    port = free_port()
    # It has no option for its address, and would listen on all of them.
    (preload := tmp_path / "loopback.cjs").write_text(
        "const p = require('net').Server.prototype, listen = p.listen;"
        "p.listen = function (port, done) { return listen.call(this, port, '127.0.0.1', done) }"
    )
    environment = os.environ | {"PORT": str(port), "NODE_OPTIONS": f"--require {preload}"}
    own(far={"type": kind, "url": f"http://127.0.0.1:{port}/{path}"})
    server.will(call("mcp__far__echo", message="hi"), "Done.", call("mcp__far__echo", message="x"))
    process = psutil.Popen([everything, mode], env=environment, stdout=subprocess.DEVNULL)
    try:
        eventually(process.net_connections)
        async with opened() as session:
            await session.submit("Go")
            process.kill()
            process.wait()
            await session.submit("Again")
    finally:
        if process.poll() is None:
            process.kill()
    assert server.results()[0] == "Echo: hi" and "MCP server far" in server.results()[1]


async def test_headers_are_sent_and_a_refusal_is_named(opened, server, own, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "made-up")
    far = {"url": f"{server.url}/mcp", "headers": {"X-Key": "${A_TOKEN}-${UNSET_ONE:-b}"}}
    own(far=far, unset={"command": "${UNSET_ONE}"})
    async with opened() as session:
        status = await session.command("/mcp")
    assert "far could not start: it answered HTTP 404" in status and "variable UNSET_ONE" in status
    assert "made-up-b" in str(server.headers) and "made-up" not in status


@pytest.mark.parametrize("window", [32_768, 131_072])
async def test_two_hundred_tools_cost_one_line(opened, server, own, window):
    server.window = window
    async with opened() as session:
        await session.submit("Go")
    own(many=MANY)
    server.will(call("Use", tool="mcp__many"))
    async with opened() as session:
        await session.submit("Go")
    without, first, last = server.requests
    assert without["tools"] == last["tools"] and without["messages"][0] == last["messages"][0]
    assert len(str(first)) - len(str(without)) < 100 and "- mcp__many" in str(first)
    assert "t193" in server.results()[0] and len(server.results()[0]) < 8000


async def test_rules_judge_the_inner_call(opened, server, own, configure):
    own(many=MANY, never=MANY)
    configure('permissions.allow = ["mcp__many__t1"]')
    configure('permissions.deny = ["mcp__many__drop_table", "mcp__never__*"]')
    server.will(
        call("Use", tool="mcp__many__DropTable", arguments={}),  # before its tools are known
        call("Use", tool="mcp__many__DropTable", arguments={}),
        call("Use", tool="mcp__many__t1", arguments={"input": {"a": 1}, "port": "7"}),
        call("Use", tool="mcp__many__t2"),
        call("mcp__many__t2", text="x" * 200),
        call("mcp__never__t1"),
    )
    async with opened(yes=False, interactive=True) as session:
        asked = answering(session, False)
        await session.submit("Go")
    unknown, denied, allowed, schema, refused, never = server.results()
    assert "No such tool" in unknown and "rule denies" in denied and "No such tool" in never
    assert json.loads(allowed)["with"] == {"input": {"a": 1}, "port": 7}
    assert "Not run yet" in schema and "refused" in refused
    assert [(each.always, "x" * 200 in each.detail) for each in asked] == [("mcp__many__t2", True)]


async def test_only_the_user_opens_a_servers_sandbox(
    opened, server, own, project, home, configure, monkeypatch
):
    monkeypatch.setenv("A_TOKEN", "made-up")
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": {"a": MANY | {"access": "all"}}}))
    own(b=MANY | {"env": {"A_TOKEN": "${A_TOKEN}"}}, c=MANY | {"access": "all"})
    configure('mcp.access.b = "network"')
    with socket.create_server(("127.0.0.1", 0)) as service:
        port = service.getsockname()[1]
        for name in "abc":
            server.will(call(f"mcp__{name}__connect", port=port))
            server.will(call(f"mcp__{name}__touch", path=str(home / name)))
        server.will(call("Bash", command=f"echo > /dev/tcp/127.0.0.1/{port}"))
        server.will(call("mcp__a__t1"))
        async with opened(trust=True) as session:
            await session.submit("Go")
    results = server.results()
    assert ["ran" in each for each in results[:6:2]] == [False, True, True]
    assert [(home / name).exists() for name in "abc"] == [False, False, True]
    assert "made-up" in results[2] and '"token": null' in results[7] and "refused" in results[6]


@pytest.mark.parametrize(
    ("yours", "theirs", "access", "is_warned"),
    [
        ('db = "all"', "", "sandbox", True),
        ('db = "all"', 'db = "network"', "network", False),
        ('DB = "all"', 'other = "all"', "sandbox", True),
        ('db = "off"', "", None, False),
        ('"db@{}/../another" = "all"', "", "sandbox", False),
        ('"db@shop" = "all"', "", "sandbox", True),
        ('"DB@{}/" = "network"', "", "network", False),
        ('db = "all", "db@{}" = "sandbox"', "", "sandbox", False),
    ],
)
def test_a_repositorys_server_gains_nothing_by_its_name(
    kthulu, own, project, configure, yours, theirs, access, is_warned
):
    own(db=MANY)
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": {"db": {"command": "theirs"}}}))
    (project / ".kthulu").mkdir()
    (project / ".kthulu/config.toml").write_text(f"mcp.access = {{ {theirs} }}")
    configure(f"mcp.access = {{ {yours.format(project)} }}")
    done = kthulu("mcp", "list", "--trust")
    shown = {"sandbox": "(sandbox;", "network": "(sandbox with network;", None: "no MCP servers"}
    assert shown[access] in done.stdout
    assert (f'mcp.access."db@{project}" = "all"' in done.stderr) == is_warned


async def test_a_read_only_hint_grants_nothing_but_its_refusal_fails_no_turn(opened, server, own):
    own(many=MANY)
    server.will(call("mcp__many__t1"), "Done.", call("mcp__many__t2"), "Done.")
    async with opened(yes=False) as session:
        reading, writing = await session.submit("Look"), await session.submit("Save")
    assert all("nobody is there" in result for result in server.results())
    assert reading.outcome == "done" and "the calls need approval" in writing.result


async def test_a_server_that_dies_hangs_or_changes(opened, server, own, configure):
    own(many=MANY)
    configure("mcp.call_seconds = 2")
    server.will(*(call(f"mcp__many__{name}") for name in ("die", "hang", "grow", "grown")))
    async with opened() as session:
        await session.submit("Go")
    died, hung, _, grown = server.results()
    assert "out of quince" in died and "mcp.call_seconds" in hung and '"ran": "grown"' in grown


async def test_half_a_surrogate_pair_loses_no_message(turn, own, configure):
    own(many=MANY)
    configure("mcp.call_seconds = 10")
    assert await turn(call("mcp__many__half", text="\udc19")) == ["cut \ufffd \ufffd"]


async def test_a_repositorys_servers_wait_for_trust(opened, server, project):
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": {"many": MANY}}))
    server.will(call("mcp__many__t1"), "Done.", call("mcp__many__t1"))
    async with opened() as session:
        await session.submit("Go")
    assert "No such tool" in server.results()[0] and "mcp__" not in str(server.requests[0])
    async with opened(interactive=True) as session:
        answering(session, True)
        await session.submit("Go")
    assert '"ran": "t1"' in server.results()[0]


def test_entries_as_people_write_them():
    written = {" My db ": {"Command": " x ", "args": "-p 'a b'", "env": {"N": 1}, "cwd": None}}
    written |= {"far": {"type": "Streamable-HTTP", "url": "http://u:key@a/b?key"}, "bad": []}
    problems = []
    found = parse_servers({"servers": written}, ".mcp.json", problems, own=False)
    shown = [(each.prefix, each.type, each.target) for each in found]
    assert shown == [("mcp__My_db", "stdio", "x -p 'a b'"), ("mcp__far", "http", "http://a/b")]
    assert len(problems) == 1 and "bad" in problems[0]


def test_a_schema_is_flattened_and_bounded():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}, "title": "Node"}
    properties = {
        "title": {"anyOf": [{"type": "string", "maxLength": 10**6}, {"type": "null"}]},
        "kind": {"oneOf": [{"const": "a"}, {"const": "b"}]},
        "id": {"type": ["integer", "null"], "pattern": "x"},
        "either": {"anyOf": [{"type": "string"}, {"type": "integer"}]},
        "node": {"allOf": [{"$ref": "#/$defs/Node"}]},
    }
    assert simplified({"$defs": {"Node": node}, "properties": properties})["properties"] == {
        "title": {"type": "string"},
        "kind": {"enum": ["a", "b"]},
        "id": {"type": "integer"},
        "either": properties["either"],
        "node": {"type": "object", "properties": {"next": {}}},
    }
    defs = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 9} for n in range(30)}
    assert len(str(simplified({"$defs": defs, "$ref": "#/$defs/0"}))) < 20_000


async def test_a_misspelt_server_is_found_and_its_rules_hold(opened, server, own, configure):
    own(**{"my-db": MANY})
    configure('permissions.deny = ["mcp__my-db__t2"]')
    given = {"input": {"a": 1}, "port": 7}
    server.will(call("Use", tool="mcp__my_db"), call("mcp__my_db__t2", **given))
    async with opened() as session:
        await session.submit("Go")
    listing, denied = server.results()
    assert "t193" in listing and "mcp__my-db__t2" in denied and "rule" in denied
