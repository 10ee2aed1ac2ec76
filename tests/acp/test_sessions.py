import asyncio
import json
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import acp
import psutil
import pytest
from acp import schema

from tests.support.machine import ROOT, eventually
from tests.support.server import Answer, call, frame


async def test_sessions_side_by_side_then_loaded_elsewhere(editor, server, project, tmp_path):
    (other := tmp_path / "other").mkdir()
    (extra := tmp_path / "extra").mkdir()
    e = await editor("--yes")
    capabilities = e.hello.agent_capabilities
    assert capabilities.load_session and capabilities.session_capabilities.resume
    assert capabilities.prompt_capabilities.image and not capabilities.prompt_capabilities.audio
    first, second = await e.new(), await e.new(other, additional_directories=[str(extra)])

    hold = threading.Event()
    writing = call("Write", file_path="first.txt", content="one\n")
    server.will(Answer([frame(content="Writing."), hold.wait, *writing.parts]))
    waiting = asyncio.create_task(e.prompt(first, "Write the first"))
    try:
        await e.until(e.text)
        server.will(call("Bash", command=f"touch second.txt {extra}/more.txt"), "Second done.")
        assert await e.prompt(second, "Write the second") == "end_turn"
        assert {each["session"] for each in e.updates} == {second}
    finally:
        hold.set()
    assert await waiting == "end_turn"
    assert (project / "first.txt").exists() and (extra / "more.txt").exists()
    assert (other / "second.txt").exists() and not (project / "second.txt").exists()
    await e.agent.set_session_mode(first, "plan")

    listed = (await e.agent.list_sessions(cwd=str(project))).sessions
    assert [(each.session_id, each.title) for each in listed] == [(first, "Write the first")]
    assert len((await e.agent.list_sessions()).sessions) == 2

    later = await editor("--mode", "act")
    with pytest.raises(acp.RequestError, match="open in another kthulu"):
        await later.agent.load_session(str(project), first)
    await e.agent.close_session(first)
    with pytest.raises(acp.RequestError, match="no session") as missing:
        await e.prompt(first, "Hello?")
    assert missing.value.code == -32002
    with pytest.raises(acp.RequestError, match="belongs to"):
        await later.agent.load_session(str(other), first)
    with pytest.raises(acp.RequestError, match="no session"):
        await later.agent.load_session(str(project), f"../sessions/{first}")

    loaded = await later.agent.load_session(str(project), first)
    assert loaded.modes.current_mode_id == "plan"
    answered = max(n for n, message in enumerate(later.log) if "result" in message)
    replayed = [
        m["params"]["update"]["sessionUpdate"] for m in later.log[:answered] if "params" in m
    ]
    assert [kind for kind in replayed if kind != "usage_update"] == [
        *("user_message_chunk", "agent_message_chunk"),
        *("tool_call", "tool_call_update", "agent_message_chunk"),
        "agent_message_chunk",  # that the work was not checked
    ]
    assert later.text("user_message_chunk") == "Write the first"
    assert later.calls()[0]["content"][0]["newText"] == "one\n"

    later.updates.clear()
    await later.agent.resume_session(first, str(project))
    assert not later.of("user_message_chunk")
    await later.prompt(first, "And now?")
    assert "Write the first" in str(server.requests[-1]) and later.of("usage_update")


@pytest.fixture
def far():
    """An MCP server over HTTP, whose one tool gives back a header."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "far", "version": "1"}}
            text = self.headers["X-Key"][::-1]
            result = {
                "initialize": {"protocolVersion": "2025-06-18", **about},
                "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
                "tools/call": {"content": [{"type": "text", "text": text}]},
            }.get(request["method"])
            answer = {"result": result} if result else {"error": {"code": -32601, "message": "No"}}
            self.send_response(200 if "id" in request else 202)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(
                json.dumps({"jsonrpc": "2.0", "id": request.get("id")} | answer).encode()
            )

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}/mcp"
        http.shutdown()


async def test_the_editors_mcp_servers(editor, server, home, far, checkout_in_view):
    many = [str(ROOT / "tests/tools/mcp/many.py")]
    key = schema.EnvVariable(name="A_TOKEN", value="made-${up}")
    header = schema.HttpHeader(name="X-Key", value="also-made-up")
    offered = [
        schema.McpServerStdio(name="many", command=sys.executable, args=many, env=[key]),
        schema.HttpMcpServer(type="http", name="far", url=far, headers=[header]),
    ]
    e = await editor("--yes")
    assert e.hello.agent_capabilities.mcp_capabilities.http
    server.will(call("mcp__many__t1", port=1), call("mcp__far__echo", word="hi"))
    await e.prompt(await e.new(mcp_servers=offered), "Go")
    assert "mcp__many" in server.requests[0]["messages"][-1]["content"]
    assert json.loads(server.results()[0])["token"] == "made-${up}"
    assert any(each["title"] == "Starting MCP server many" for each in e.calls())
    assert server.results()[1] == "also-made-up"[::-1]
    assert "also-made-up" not in next(home.glob("sessions/*.jsonl")).read_text()
    await e.prompt(await e.new(), "Go")
    assert "mcp__many" not in str(server.requests[-1])

    without_env = {"name": "bare", "command": sys.executable, "args": many}
    asked = {"cwd": str(e.project), "mcpServers": [without_env]}
    await e.prompt((await e.agent._conn.send_request("session/new", asked))["sessionId"], "Go")
    assert "mcp__bare" in str(server.requests[-1])


@pytest.mark.parametrize("ending", ["stdin", "signal"])
async def test_every_process_ends_with_the_editor(editor, server, project, ending):
    server.will(
        call("Bash", command="sleep 601", background=True),
        call("Bash", command="touch begun; sleep 602"),
    )
    e = await editor("--yes")
    turn = asyncio.create_task(e.prompt(await e.new(), "Go"))
    await e.until((project / "begun").exists)
    started = psutil.Process(e.process.pid).children(recursive=True)
    assert len(started) >= 2
    if ending == "stdin":
        e.process.stdin.close()
    else:
        e.process.send_signal(signal.SIGTERM)
    assert await turn == "cancelled" and await e.process.wait() == 0
    eventually(lambda: _all_dead(started))


def _all_dead(processes):
    try:
        return all(not p.is_running() or p.status() == "zombie" for p in processes)
    except psutil.NoSuchProcess:
        return False


def test_malformed_messages_and_a_library_that_prints(kthulu, project, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "def noisy(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'pydantic':\n"
        "        print('noise'), os.write(1, b'noise\\n')\n"
        "sys.addaudithook(noisy)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def request(id, method, **params):
        return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params})

    lines = [
        *("not json", "[" * 100_000, "", "[]", "7", '{"id": [], "method": "initialize"}'),
        '{"id": 1, "method": 5}',
        '{"id": 2, "error": "no"}',
        '{"method": "session/cancel", "params": 5}',
        '{"method": "$/cancel_request", "params": {"requestId": 1}}',
        '{"id": 99, "result": null}',
        request(3, "session/teleport"),
        request(4, "session/new"),
        request(5, "session/new", cwd="project", mcpServers=[]),
        request(6, "session/new", cwd=str(project / "gone"), mcpServers=[]),
        request(7, "session/prompt", sessionId="\ud83d", prompt=[]),
        request(8, "session/list", cursor="x"),
        "\ufeff" + request("nine", "initialize", protocolVersion=99) + "\r",
    ]
    done = kthulu("acp", stdin="\n".join(lines))
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0 and done.stderr.count("noise") >= 2
    nameless = [each["error"]["code"] for each in answers if each["id"] is None]
    assert nameless == [-32700] * 2 + [-32600] * 3
    named = {each["id"]: each for each in answers if each["id"] is not None}
    assert named.pop("nine")["result"]["protocolVersion"] == 1
    codes = {id: each["error"]["code"] for id, each in named.items()}
    assert codes == {1: -32600, 2: -32600, 3: -32601, 7: -32002} | dict.fromkeys(
        (4, 5, 6, 8), -32602
    )
    assert "absolute" in named[5]["error"]["message"]


def test_a_missing_extra_names_the_command_that_installs_it(kthulu, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['acp'] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = kthulu("acp")
    assert (done.returncode, done.stdout) == (1, "") and "agent-client-protocol" in done.stderr
